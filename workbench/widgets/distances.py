"""A matplotlib figure that compares strategies with the true conditional distribution."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from workbench.experiments.distance import Distances
from workbench.widgets.formats import shorten
from workbench.widgets.palette import BLUE, GREEN, INK, ORANGE, PURPLE, SKY, VERMILION
from workbench.widgets.plotting import NotebookFigure, plain

_TEXTS_SHOWN = 8
_COLOURS = (VERMILION, BLUE, GREEN, PURPLE, ORANGE, SKY, INK)
_MARKERS = "os^Dv<>PX"


def _label(text: str) -> str:
    return plain(shorten(text, 24))


def distance_figure(distances: Distances) -> Figure:
    figure = NotebookFigure(figsize=(9, 3.8), layout="constrained")
    texts, costs = figure.subplots(1, 2)
    shares, names = distances.shares, list(distances.table.index)
    shown = shares.loc[shares.max(axis=1).nlargest(_TEXTS_SHOWN).index]
    rows = np.arange(len(shown))
    handles: list[Any] = [texts.barh(rows, shown["truth"], 0.8, color="#dddddd")]
    styles = zip(names, itertools.cycle(_COLOURS), itertools.cycle(_MARKERS), strict=False)
    for index, (name, colour, marker) in enumerate(styles):
        offset = 0.6 * ((index + 0.5) / len(names) - 0.5)
        handles += texts.plot(shown[name], rows + offset, marker, color=colour, ms=4, clip_on=False)
        row = distances.table.loc[name]
        costs.plot(row["tokens"], row["total_variation"], marker, color=colour, ms=7, clip_on=False)
    texts.set_yticks(rows, [_label(repr(text)) for text in shown.index], family="monospace")
    texts.set(xlabel="share of the answers", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    texts.xaxis.set_major_formatter(PercentFormatter(1))
    _frame_costs(costs, distances)
    for axes in (texts, costs):
        axes.spines[["top", "right"]].set_visible(False)
    labels = ["truth", *map(_label, names)]
    figure.legend(handles, labels, loc="outside right upper", frameon=False)
    return figure


def _frame_costs(axes: Axes, distances: Distances) -> None:
    floor = distances.noise_floor
    axes.axhline(floor, color="#777777", linestyle=":", linewidth=1)
    place = axes.get_yaxis_transform()
    axes.text(
        0.01, floor, "a perfect sampler", transform=place, va="bottom", color="#555555", size=8
    )
    axes.set(xlabel="tokens written for one answer", ylabel="total variation from the truth")
    top = axes.get_ylim()[1]
    axes.set_ylim(-0.05 * top, top)  # so that a floor near zero is clear of the axis
    least, most = distances.table["tokens"].agg(["min", "max"])
    if least > 0 and most >= 10 * least:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 100 * least else (1,)))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.08 * most or 1)
        axes.locator_params(axis="x", nbins=5)
