"""A family's colour and marker, which are the same in every view of one sweep."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from workbench.widgets.palette import BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION

# Grey and brown stand in for Okabe and Ito's black and yellow, which each vanish in one theme.
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#808080", "#a6761d")
MARKERS = "os^Dv"
"""Five markers against eight colours, so that forty families differ."""


class Style(NamedTuple):
    """How one family or model is drawn."""

    colour: str
    marker: str


def styles_of(names: Iterable[str]) -> dict[str, Style]:
    """A style for each distinct name, in the order in which the names first come."""
    styles = map(Style, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return dict(zip(dict.fromkeys(names), styles, strict=False))
