"""Graph layout for an automaton: a small version of the layered method of Graphviz's dot.

1. Turn round the edges that close a cycle, and give each state a column to the right of all that
   lead to it. States take the even columns.
2. Give an edge a box in every column that it passes, with its label in one of them. Lines and
   labels then take up room as states do, so nothing is drawn over anything else.
3. Sweep to and fro, moving each box towards its neighbours, which undoes most crossings.
"""

import itertools
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from statistics import fmean

from workbench.constraints.regex.automaton import Automaton, Edge
from workbench.widgets.formats import Json, shorten

RADIUS = 17
_CHARACTER_WIDTH = 8
_LABEL_CHARACTERS = 16
_LOOP_HEIGHT = 44
_GAP = 9
_MARGIN = 30
_ASPECT = 2.6
_SWEEPS = 16


@dataclass(eq=False)
class _Box:
    """The space that a state, a label or a passing edge takes in one column."""

    column: int
    width: float = 0
    above: float = 2
    below: float = 2
    x: float = 0
    y: float = 0
    neighbours: list["_Box"] = field(default_factory=list)


def lay_out(automaton: Automaton) -> Json:
    """The positions of an automaton's states and edges, in pixels.

    An edge is a line through `points`, and its label stands at `at`.
    """
    ranks = _ranks(automaton)
    states = [_Box(2 * rank, 2 * RADIUS, RADIUS + 4, RADIUS + 4) for rank in ranks]
    routes = {edge: _route(edge, states) for edge in automaton.edges}
    boxes = dict.fromkeys(itertools.chain(states, *routes.values()))
    columns: list[list[_Box]] = [[] for _ in range(2 * max(ranks) + 1)]
    for box in boxes:
        columns[box.column].append(box)
    _arrange(columns)

    top = min(box.y - box.above for box in boxes) - _GAP
    height = max(box.y + box.below for box in boxes) + _GAP - top
    widths = [max((box.width for box in column), default=0) for column in columns]
    # A tall picture is spread out, or its edges would be too steep to follow.
    gap = min(5 * _GAP, max(_GAP, (_ASPECT * height - sum(widths)) / len(columns)))
    x = float(_MARGIN)
    for column, width in zip(columns, widths, strict=True):
        for box in column:
            box.x, box.y = x + width / 2, round(box.y - top, 1)
        x += width + gap
    return {
        "width": x - gap + _GAP,
        "height": height,
        "radius": RADIUS,
        "current": automaton.current,
        "states": [
            {
                "at": [box.x, box.y],
                "accepting": state in automaton.accepting,
                "unexplored": state in automaton.unexplored,
            }
            for state, box in enumerate(states)
        ],
        "edges": [_edge_json(edge, route) for edge, route in routes.items()],
    }


def _ranks(automaton: Automaton) -> list[int]:
    """The length of the longest path to each state, once the cycles are broken."""
    targets: list[list[int]] = [[] for _ in range(automaton.size)]
    for edge in automaton.edges:
        targets[edge.source].append(edge.target)
    earlier: dict[int, set[int]] = {}

    def visit(state: int, path: frozenset[int]) -> None:
        earlier[state] = set()
        for target in targets[state]:
            if target not in earlier:
                visit(target, path | {target})
            if target not in path:
                earlier[target].add(state)

    for state in range(automaton.size):  # the current state can lie beyond the explored ones
        if state not in earlier:
            visit(state, frozenset({state}))
    ranks = [0] * automaton.size
    for state in TopologicalSorter(earlier).static_order():
        ranks[state] = max((ranks[other] + 1 for other in earlier[state]), default=0)
    return ranks


def _caption(edge: Edge) -> str:
    """An edge's short label. A letter or digit loses its quotes; punctuation needs them to show."""
    if edge.label == "' '":
        return "space"
    if len(edge.label) == 3 and edge.label[0] == "'" and edge.label[1].isalnum():
        return edge.label[1]
    return shorten(edge.label, _LABEL_CHARACTERS)


def _route(edge: Edge, states: list[_Box]) -> list[_Box]:
    """The boxes from the source to the target. The second holds the label."""
    source, target = states[edge.source], states[edge.target]
    width = _CHARACTER_WIDTH * len(_caption(edge))
    if source is target:
        source.above, source.width = RADIUS + _LOOP_HEIGHT, max(source.width, width)
        return [source]
    step = 1 if target.column > source.column else -1
    between = [_Box(column) for column in range(source.column + step, target.column, step)]
    between[0].width, between[0].above = max(width, 20), 19
    route = [source, *between, target]
    for one, other in itertools.pairwise(route):
        one.neighbours.append(other)
        other.neighbours.append(one)
    return route


def _arrange(columns: list[list[_Box]]) -> None:
    """Order the boxes of each column and set their heights.

    The first sweeps look at one side and reorder. The rest look at both, and straighten.
    """
    for sweep, side in enumerate([-1, 1, -1, 1, -1] + [0] * _SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            for box in column:
                near = [n.y for n in box.neighbours if side in (0, n.column - box.column)]
                box.y = fmean(near) if near else box.y
            if side:
                column.sort(key=lambda box: box.y)
            _separate(column)


def _separate(column: list[_Box]) -> None:
    """Move the boxes as little as keeps them apart and in order: any that collide move as one."""
    gaps = (upper.below + _GAP + lower.above for upper, lower in itertools.pairwise(column))
    offsets = list(itertools.accumulate(gaps, initial=0.0))
    blocks: list[list[float]] = []
    for box, offset in zip(column, offsets, strict=False):
        blocks.append([box.y - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    levels = itertools.chain(*([fmean(block)] * len(block) for block in blocks))
    for box, level, offset in zip(column, levels, offsets, strict=False):
        box.y = level + offset


def _edge_json(edge: Edge, route: list[_Box]) -> Json:
    source = route[0]
    if len(route) == 1:
        at = [source.x, source.y - source.above + 14]
    else:
        at = [route[1].x, route[1].y - 6]
    return {
        "source": edge.source,
        "target": edge.target,
        "label": _caption(edge),
        "title": edge.label,
        "at": at,
        "points": [[box.x, box.y] for box in route],
    }
