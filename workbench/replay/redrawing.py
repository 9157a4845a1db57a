"""The chooser of a replay under edited code, which may no longer do what the tape has."""

from collections.abc import Sequence

from workbench.generation.chooser import Choice, Chooser, PendingDraw, intersection
from workbench.replay.tape import Tape
from workbench.replay.tape_chooser import choice_of
from workbench.trace.records import BranchPath, Effect, TokenKind, TokenRecord
from workbench.trace.summary import branch_name


class RedrawingChooser(Chooser):
    """Makes every draw live, and compares the tokens with a tape's as far as the record `last`.

    Noise goes by address, so unchanged code draws the same tokens. Up to `last` or the first
    difference, the tape gives what noise cannot: the user's own choices, and the effects.
    """

    def __init__(self, tape: Tape, last: TokenRecord) -> None:
        self._tape, self._last = tape, last
        self.on_tape = True
        self.divergence: str | None = None
        """Where and how the run first differed, if that was before it had passed `last`."""

    def _chosen_by_user(self, path: BranchPath) -> TokenRecord | None:
        old = None if self.divergence else self._tape.next_record(path)
        return old if old and old.kind == TokenKind.CHOSEN and old.step <= self._last.step else None

    def choose(self, pending: PendingDraw) -> Choice | None:
        old = self._chosen_by_user(pending.path)
        if old and old.position == len(pending.history):
            mask = intersection(pending.masks())
            if mask is None or mask[old.token]:
                return choice_of(old.token, TokenKind.CHOSEN, pending)
        return super().choose(pending)

    def choose_option(
        self, path: BranchPath, options: Sequence[str], scores: Sequence[float], best: int
    ) -> tuple[int, bool]:
        old = self._chosen_by_user(path)
        if old and old.option is not None and (text := old.options[old.option][0]) in options:
            return options.index(text), True
        return best, False

    def known_effect(self, path: BranchPath) -> Effect | None:
        return self._tape.pop_effect(path) if self.on_tape else None

    def observe(self, record: TokenRecord) -> None:
        old = self._tape.next_record(record.branch)
        if old and (old.position, old.token) == (record.position, record.token):
            self._tape.pop_record(record.branch)
            self.on_tape &= old is not self._last
            if old.step > self._last.step:  # the other branches have left that of `last` behind
                self.note_missing()
        elif old is None:
            self._diverge(record, f"now writes {record.text!r}, where it had written nothing")
        elif old.position == record.position:
            self._diverge(record, f"now writes {record.text!r} in the place of {old.text!r}")
        else:
            places = (
                f"at position {record.position}, and had written {old.text!r} at {old.position}"
            )
            self._diverge(record, f"now writes {record.text!r} {places}")

    def note_missing(self) -> None:
        """The run will not come to `last`, unless it has: blame the first token that it lacks."""
        if self.on_tape:
            old = self._tape.next_record(self._last.branch) or self._last
            self._diverge(old, f"no longer writes {old.text!r}")

    def _diverge(self, record: TokenRecord, difference: str) -> None:
        if self.on_tape:
            self.on_tape = False
            self.divergence = (
                f"step {record.step}: branch {branch_name(record.branch)} {difference}"
            )
