"""Lays the token tree out as rows, one for each unbranched stretch.

Every row has a dot in one of the vertical lanes to its left. Its children hang off that lane:

    o  the prompt               depth 0
    |-o  a dropped stretch      depth 1, an elbow; lane 0 passes by
    o  the text that was kept   depth 0, straight on
    |-o  one fork
    '-o  another

Going straight on keeps a run that backtracks a hundred times from being indented a hundred times.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from workbench.trace.records import Output
from workbench.trace.run import Run

CROWDED_DEPTH = 6
"""From here on the largest child goes straight on, so depth grows only with the log of the size."""


@dataclass
class Row:
    tokens: list[int]
    """Record ids, each the child of the one before."""
    depth: int = 0
    joint: Literal["root", "elbow", "straight"] = "root"
    passing: tuple[int, ...] = ()
    """The lanes that run past this row, to rows below it."""
    has_children: bool = False
    ends: list[Output] = field(default_factory=list)
    """The outputs that end with this row."""


class Outline:
    def __init__(self, run: Run) -> None:
        self._children: dict[int | None, list[int]] = defaultdict(list)
        self._ends: dict[int | None, list[Output]] = defaultdict(list)
        for output in run.outputs:
            self._ends[output.last_record].append(output)
        for record in sorted(run.records, key=lambda record: record.branch):
            self._children[record.parent].append(record.id)
        self._kept = set(self._ends)
        self._sizes = [1] * len(run.records)
        for record in reversed(run.records):
            if record.parent is not None:
                self._sizes[record.parent] += self._sizes[record.id]
                if record.id in self._kept:
                    self._kept.add(record.parent)

    def successor(self, record: int) -> int | None:
        """The token to read on with: the first that leads to an output, or else the last tried."""
        children = self._children[record]
        kept = (child for child in children if child in self._kept)
        return next(kept, children[-1] if children else None)

    def rows(self) -> list[Row]:
        """From top to bottom. Outputs with no token at all share an empty row at the end."""
        rows = []
        waiting = [Row([root]) for root in reversed(self._children[None])]
        while waiting:
            row = waiting.pop()
            last = row.tokens[-1]
            while len(self._children[last]) == 1 and last not in self._ends:
                last = self._children[last][0]
                row.tokens.append(last)
            row.ends, row.has_children = self._ends.get(last, []), bool(self._children[last])
            rows.append(row)
            waiting += reversed(self._rows_below(row))
        return [*rows, Row([], ends=self._ends[None])] if None in self._ends else rows

    def _rows_below(self, row: Row) -> list[Row]:
        children = self._children[row.tokens[-1]]
        straight = self._straight_on(children, row.depth)
        below = [
            Row([child], row.depth + 1, "elbow", (*row.passing, row.depth))
            for child in children
            if child != straight
        ]
        if straight is not None:
            below.append(Row([straight], row.depth, "straight", row.passing))
        elif below:
            below[-1].passing = row.passing
        return below

    def _straight_on(self, children: list[int], depth: int) -> int | None:
        if depth >= CROWDED_DEPTH:
            return max(children, key=self._sizes.__getitem__, default=None)
        kept = [child for child in children if child in self._kept]
        return kept[0] if len(kept) == 1 else None
