"""A run and the runs branched from it, merged into one tree."""

from typing import NamedTuple

from workbench.trace.records import TokenKind, TokenRecord
from workbench.trace.run import Run, lineage


class Node(NamedTuple):
    """One token of a `RunTree`."""

    parent: int | None
    run: int
    """The index of the first run that has the token."""
    record: TokenRecord


class RunTree:
    """The token records of related runs as one tree, in which a token they share is one node."""

    def __init__(self, run: Run) -> None:
        self.runs: list[Run] = []
        self.nodes: list[Node] = []
        self.node_of: list[list[int]] = []
        """For each run, the node of each of its records."""
        self.kept_by_later_run: set[int] = set()
        """The nodes that their first run backtracked over and a later one kept."""
        for each in reversed(lineage(run)):
            self.add(each)

    def add(self, run: Run) -> None:
        """Merge in a run that was branched from one of the others."""
        known = {_identity(node.parent, node.record): i for i, node in enumerate(self.nodes)}
        self.runs.append(run)
        self.node_of.append([])
        self._merge_last_run(known)

    def grow(self, run: Run) -> None:
        """Replace the last run by a later snapshot of it."""
        self.runs[-1] = run
        self._merge_last_run({})

    def continues(self, run: Run) -> bool:
        """Whether a run is a later snapshot of the last."""
        records = self.runs[-1].records
        return bool(records) and bool(run.records) and run.records[0] is records[0]

    def _merge_last_run(self, known: dict[tuple[object, ...], int]) -> None:
        """Give the last run's new records their nodes, reusing those in `known`."""
        node_of = self.node_of[-1]
        for record in self.runs[-1].records[len(node_of) :]:
            parent = None if record.parent is None else node_of[record.parent]
            node = known.pop(_identity(parent, record), None) if known else None
            if node is None:
                node = len(self.nodes)
                self.nodes.append(Node(parent, len(self.runs) - 1, record))
            elif not record.backtracked:
                self.kept_by_later_run.add(node)
            node_of.append(node)

    def locate(self, run: int, node: int) -> tuple[int, TokenRecord]:
        """A node's record in this run if it has one, and otherwise in the first run that does."""
        _, first, record = self.nodes[node]
        if run != first and node in self.node_of[run]:
            return run, self.runs[run].records[self.node_of[run].index(node)]
        return first, record


def _identity(parent: int | None, record: TokenRecord) -> tuple[object, ...]:
    """The key by which records of different runs are merged into one node.

    A replay that repeats a record has its candidates, so the two have the same numbers.
    """
    place = parent, record.branch, record.step, record.token, record.kind
    figures = record.candidates and record.candidates.table.tobytes()
    return *place, figures, record.option, repr(record.annotations)


def first_selection(run: Run) -> int | None:
    """The record to select first: the token a run was branched with, or its first choice.

    That choice is the first of its first output.
    """
    if run.origin is not None:
        pairs = zip(run.records, run.origin.records, strict=False)
        for record, old in pairs:
            if (record.token, record.kind, record.option) != (old.token, old.kind, old.option):
                return record.id
    path = run.path(run.outputs[0].last_record) if run.outputs else run.records
    written = [record for record in path if record.kind != TokenKind.PROMPT]
    choices = [record for record in written if record.is_choice or record.options]
    return next((record.id for record in (*choices, *written, *path[-1:])), None)
