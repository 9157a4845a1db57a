"""A family's colour and marker, which are the same in every view of one sweep."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

# Okabe and Ito's colours suit any colour vision. Grey and brown stand in for their black and
# yellow, which would vanish in one theme or the other.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#808080", "#a6761d")
MARKERS = "os^Dv"
"""Five against eight colours, so that forty families differ."""


class Look(NamedTuple):
    colour: str
    marker: str


def looks_of(names: Iterable[str]) -> dict[str, Look]:
    """In the order in which the names first come."""
    looks = map(Look, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return dict(zip(dict.fromkeys(names), looks, strict=False))
