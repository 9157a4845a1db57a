"""`Tape`: an earlier run's records and effects, in a queue for each branch.

A program is a function of its choices, so running a pristine copy with the recorded ones brings
back its state, whatever that is made of.

After a change, only what cannot depend on it stays on the tape. A controller's branches know of
each other only by reading `seq.variables`. A script sees all the sequences that it has made.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from workbench.trace.records import BranchPath, Effect, TokenRecord
from workbench.trace.run import Run

T = TypeVar("T", TokenRecord, Effect)


def _by_branch(items: Iterable[T]) -> dict[BranchPath, deque[T]]:
    queues: dict[BranchPath, deque[T]] = defaultdict(deque)
    for item in items:
        queues[item.branch].append(item)
    return queues


def records_after_prompt(run: Run) -> list[TokenRecord]:
    """A run's records without the prompt's, which name the first root but belong to all."""
    return run.records[len(run.prompt.tokens) :]


class Tape:
    """What each branch did in an earlier run, for as long as no change can have reached it."""

    def __init__(self, run: Run, *, scripted: bool, later_effects: Sequence[Effect] = ()) -> None:
        """Queue a run's records and effects. `later_effects`, from `unused_effects`, follow."""
        self.run = run
        self._to_change: Collection[int] = ()
        self._changed: set[int] = set()
        self._depth = 1 if scripted else None
        self._dependent: set[BranchPath] = set()
        self._records, self._effects = _by_branch(run.records), _by_branch(run.effects)
        self._later_effects = _by_branch(later_effects)

    def expect_change(self, source: int, roots: Collection[int]) -> None:
        """Say which roots are to make the change. Any but `source` gets a copy of its tape."""
        self._to_change = roots
        records = [one for one in records_after_prompt(self.run) if one.branch[0] == source]
        effects = [one for one in self.run.effects if one.branch[0] == source]
        for root in set(roots) - {source}:
            self._records |= {(root, *path[1:]): own for path, own in _by_branch(records).items()}
            self._effects |= {(root, *path[1:]): own for path, own in _by_branch(effects).items()}

    def awaits_change(self, path: BranchPath) -> bool:
        """Whether the branch's root is to make the change, and has not yet."""
        return path[0] in self._to_change and path[0] not in self._changed

    @property
    def changed(self) -> bool:
        """Whether the replay has made its change, in every root that is to."""
        return len(self._changed) == len(self._to_change) > 0

    def mark_dependent(self, path: BranchPath) -> None:
        """Note that a change, once it is made, can reach this branch and its forks."""
        self._dependent.add(path[: self._depth])

    def change(self, path: BranchPath) -> None:
        self._changed.add(path[0])
        self.mark_dependent(path)

    def _is_dependent(self, path: BranchPath) -> bool:
        return any(path[: length + 1] in self._dependent for length in range(len(path)))

    def follows(self, path: BranchPath) -> bool:
        """Whether the branch is still on the tape."""
        return not self._changed or self.awaits_change(path) or not self._is_dependent(path)

    def repeats(self, path: BranchPath, step: int) -> bool:
        """Whether the branch did in the earlier run what it does in this step."""
        # A last round in which branches only ended has no record.
        rounds = len(self.run.step_records) + (not self.run.paused)
        return self.follows(path) and step < rounds

    def next_record(self, path: BranchPath) -> TokenRecord | None:
        """The record that the branch is to write next, if it is still on the tape."""
        records = self._records.get(path)
        return records[0] if records and self.follows(path) else None

    def pop_record(self, path: BranchPath) -> None:
        self._records[path].popleft()

    def pop_effect(self, path: BranchPath) -> Effect | None:
        recorded = self._effects.get(path) and self.follows(path)
        return self._effects[path].popleft() if recorded else None

    def pop_later_effect(self, path: BranchPath) -> Effect | None:
        known = self._later_effects.get(path) and not self._is_dependent(path)
        return self._later_effects[path].popleft() if known else None

    def unused_effects(self) -> list[Effect]:
        """What still lies ahead of the branches that no change has reached."""
        queues = (*self._effects.items(), *self._later_effects.items())
        return [
            effect for path, queue in queues if not self._is_dependent(path) for effect in queue
        ]
