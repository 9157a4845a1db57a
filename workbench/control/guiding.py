"""A constraint at work in a passage: its state, forced tokens, and retries."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import fault_of
from workbench.control.branch import Branch
from workbench.control.links import Guide, Mark
from workbench.control.masking import Gate
from workbench.control.options import Settings
from workbench.control.retrying import Retries
from workbench.sampling.stage import Stage


class Guiding:
    """A constraint's state is kept with each token, so it follows forks and backtracking."""

    def __init__(self, branch: Branch, settings: Settings) -> None:
        self._branch, self._settings = branch, settings
        self._owner = object()  # shared with forks; an earlier passage's states are not ours
        self._retries: dict[int, tuple[Constraint, Retries]] = {}  # by the text's offset

    def on(self, fork: Branch) -> "Guiding":
        twin = copy.copy(self)
        twin._branch, twin._retries = fork, dict(self._retries)
        return twin

    def latest(self) -> Guide | None:
        """The guide of the branch's last token, if this passage wrote it under a constraint."""
        guide = self._branch.guide
        return guide if guide and guide.owner is self._owner else None

    def guide(self, constraint: Constraint, start: Mark) -> Guide:
        """The constraint's state here: continued if the last token was written under it."""
        if (guide := self.latest()) and guide.constraint == constraint:
            return guide
        data = self._branch.data
        # The passage's own constraint covers all its text, such as the rest of a healed token.
        offset = start.offset if constraint is self._settings.constraint else len(data)
        state = constraint.start(self._branch.vocab).feed(bytes(data[offset:]))
        return Guide(self._owner, constraint, offset, state)

    def forced(self, guide: Guide) -> Guide:
        """The guide, with the tokens to fast-forward queued. They are encoded all at once."""
        if guide.queued or not self._settings.fast_forward:
            return guide
        return replace(guide, queued=tuple(guide.state.forced_tokens()))

    def advanced(self, guide: Guide, token: int) -> Guide:
        queued = guide.queued[1:] if guide.queued[:1] == (token,) else ()
        return replace(guide, state=guide.state.advance(token), queued=queued)

    def _retries_of(self, guide: Guide) -> Retries:
        constraint, retries = self._retries.get(guide.offset, (None, Retries()))
        return retries if constraint == guide.constraint else Retries()

    def gate(self, guide: Guide, stages: Sequence[Stage]) -> Gate:
        state, retries = guide.state, self._retries_of(guide)
        banned = retries.banned_tokens(state.vocab, self._text(guide)) if retries.count else []
        # A refused number could take more digits, so only the model can say that it has ended.
        refused = bool(fault_of(state)) and not state.complete
        may_give_up = refused and self._text(guide) not in retries.unfinished
        schedule = self._settings.mask_schedule
        shared, start = self._branch.shared, len(self._branch.data)
        return Gate(shared, guide, start, banned, schedule, stages, may_give_up=may_give_up)

    def _text(self, guide: Guide) -> bytes:
        return bytes(self._branch.data[guide.offset :])

    def retry(self, guide: Guide) -> bool:
        """At a dead end that a judge caused, go back to the offending value, if retries remain."""
        branch, retries, fault = self._branch, self._retries_of(guide), fault_of(guide.state)
        if fault is None and not retries.count:
            return False
        start, text = guide.constraint.start(branch.vocab), self._text(guide)
        spent = retries.count >= self._settings.max_retries
        plan = None if spent else retries.after(start, text, fault)
        if last := branch.last_record:
            outcome = f"Retry {retries.count + 1}" if plan else "No retry is left"
            last.note = f"{outcome}: {fault.reason if fault else 'every way on is banned'}"
        if plan is None:
            return False
        retries, offset = plan
        self._retries[guide.offset] = guide.constraint, retries
        length = branch.length_within(guide.offset + offset)
        if length and branch.links[length - 1].end < guide.offset:
            branch.cut(guide.offset)  # a healed token holds text from before the constraint
        else:
            branch.rewind(length)
        branch.start_over()
        return True
