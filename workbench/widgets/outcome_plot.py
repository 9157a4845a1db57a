"""The figure of `forking_paths`: the text in lines, each under the outcomes' stacked shares."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from numpy.typing import NDArray

from workbench.experiments.outcome_shares import OutcomeShares
from workbench.trace.candidates import Role
from workbench.widgets.formats import shorten
from workbench.widgets.outcomes import Legend, shares_only, summary, written
from workbench.widgets.palette import INK, MUTED
from workbench.widgets.plotting import NotebookFigure, escape_missing_glyphs

_WIDTH, _LEFT, _RIGHT = 6.5, 0.5, 0.1
"""In inches, as are the heights."""
_TEXT_HEIGHT, _LEGEND_ROW, _NOTE_LINE = 0.36, 0.18, 0.13
_COLUMNS, _SLACK = 90, 3
"""The characters that fill a line in that font, and how many more can be squeezed in."""
_LEGEND_CHARACTERS, _NOTE_CHARACTERS = 80, 102
_FONT = FontProperties(family=["monospace"], size=7.5)
_SIGNS = str.maketrans({"\n": "↵", "\t": "→"})


class _Token(NamedTuple):
    """A token of the text, with the shares at its left edge and at its right."""

    label: str
    before: NDArray[Any]
    after: NDArray[Any]
    sampled: bool
    forks: bool


def outcome_figure(table: OutcomeShares) -> Figure:
    legend = Legend.of(table)
    lines = _lines(_tokens(table, legend))
    height = max(0.6, 1.7 / len(lines))
    columns = max(1, _LEGEND_CHARACTERS // (max(map(len, legend.labels)) + 6))
    top = 0.2 + _LEGEND_ROW * -(-len(legend.labels) // columns)
    marked = "A boxed token forks." if table.tokens["forks"].any() else "No token forks."
    note = textwrap.wrap(f"{marked} {'; '.join(summary(table))}.", _NOTE_CHARACTERS)
    total = top + len(lines) * (height + _TEXT_HEIGHT) + _NOTE_LINE * len(note) + 0.1
    made = NotebookFigure(figsize=(_WIDTH, total))
    span = max(sum(len(token.label) for token in line) for line in lines)
    for row, line in enumerate(lines):
        bottom = total - top - height - row * (height + _TEXT_HEIGHT)
        place = _LEFT / _WIDTH, bottom / total, 1 - (_LEFT + _RIGHT) / _WIDTH, height / total
        _draw_line(made.add_axes(place), line, legend.colours, span, height)
    key = made.legend(
        [Patch(color=colour) for colour in legend.colours],
        ["-"] * len(legend.labels),  # matplotlib would drop a label like `_name`
        loc="upper left",
        bbox_to_anchor=(_LEFT / _WIDTH, 1 - 0.08 / total),
        ncols=columns,
        frameon=False,
        fontsize=8,
        handlelength=1,
        handletextpad=0.5,
        borderpad=0,
        borderaxespad=0,
    )
    for text, label in zip(key.get_texts(), legend.labels, strict=True):
        text.set(text=escape_missing_glyphs(label, text.get_fontproperties()), parse_math=False)
    made.text(_LEFT / _WIDTH, 0.08 / total, "\n".join(note), size=7, color=MUTED, va="bottom")
    return made


def _tokens(table: OutcomeShares, legend: Legend) -> list[_Token]:
    """The output's tokens, each with the shares before and after it.

    The shares after a token are those at the next draw, so a forced token leaves them level. In a
    search, other branches draw in between. There they are those after the token alone.
    """
    own = (
        table.alternatives.groupby(level="record", sort=False).head(1).to_numpy() @ legend.grouping
    )
    shares = np.vstack([shares_only(table).to_numpy() @ legend.grouping, own[-1:]])
    run, root = table.run, table.run.outputs[table.output].branch[0]
    is_search = sum(one.branch[0] == root for one in (*run.outputs, *run.pruned)) > 1
    after = own if is_search else shares[1:]
    tokens, row = [], 0
    for record, text in written(table):
        sampled = record.id in table.index
        forks = sampled and bool(table.tokens["forks"][record.id])
        known = record.candidates and record.candidates.find(record.token)
        text = "<eos>" if known and known.role == Role.EOS else shorten(text, 20).translate(_SIGNS)
        label = escape_missing_glyphs(text if text.strip() else "·" * max(1, len(text)), _FONT)
        label = f" {label.strip()} " if forks else label
        tokens.append(
            _Token(label, shares[row], after[row] if sampled else shares[row], sampled, forks)
        )
        row += sampled
        if row == len(table) and record.draw is not None and not sampled:
            return tokens[:-1]  # the sampling was interrupted here
    return tokens


def _lines(tokens: list[_Token]) -> list[list[_Token]]:
    """Lines of about equal length, so that the last is not a stub."""
    lines: list[list[_Token]] = [[]]
    total = sum(len(token.label) for token in tokens)
    even = total / math.ceil(total / _COLUMNS)
    for token in tokens:
        used = sum(len(one.label) for one in lines[-1])
        if used and (used >= even or used + len(token.label) > _COLUMNS + _SLACK):
            lines.append([])
        lines[-1].append(token)
    return lines


def _draw_line(
    axes: Axes, line: list[_Token], colours: list[str], span: int, height: float
) -> None:
    edges = np.cumsum([0, *(len(token.label) for token in line)])
    shares = np.array([side for token in line for side in (token.before, token.after)])
    axes.stackplot(edges.repeat(2)[1:-1], shares.T, colors=colours, linewidth=0)
    axes.vlines(edges[1:-1], 0, 1, color="white", linewidth=0.4, alpha=0.35)
    axes.set(xlim=(0, span), ylim=(0, 1), xticks=[])
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    axes.tick_params(labelsize=7, length=2, colors=MUTED)
    axes.spines[:].set_visible(False)
    for token, left, right in zip(line, edges, edges[1:], strict=False):
        words = axes.annotate(
            token.label,
            ((left + right) / 2, 0),
            (0, -11),
            textcoords="offset points",
            ha="center",
            fontproperties=_FONT,
            color=INK if token.sampled else MUTED,
            fontstyle="normal" if token.sampled else "oblique",
            parse_math=False,
        )
        if token.forks:
            words.set_fontweight("bold")
            below = -0.22 / height  # down to under the text
            axes.axvspan(left, right, below, 1, fill=False, color=INK, linewidth=1, clip_on=False)
