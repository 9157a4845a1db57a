"""A constraint at work in a passage: its state, forced tokens, and retries."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Fault
from workbench.control.branch import Branch, Guide, Mark
from workbench.control.masking import Gate
from workbench.control.options import Settings
from workbench.control.retrying import Retries
from workbench.sampling.stage import Stage

_ALL_TRIED = Fault(0, 0, "every way on from here has been tried")


class Guidance:
    """A constraint's state is kept with each token, so it follows forks and backtracking."""

    def __init__(self, branch: Branch, settings: Settings) -> None:
        self._branch, self._settings = branch, settings
        self._owner = object()  # shared with forks; an earlier passage's states are not ours
        self._retries: dict[int, Retries] = {}  # by the offset at which the constraint began

    def on(self, fork: Branch) -> "Guidance":
        twin = copy.copy(self)
        twin._branch, twin._retries = fork, dict(self._retries)
        return twin

    def latest(self) -> Guide | None:
        """The guide of the branch's last token, if this passage wrote it under a constraint."""
        guide = self._branch.links[-1].guide if self._branch.links else None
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

    def gate(self, guide: Guide, stages: Sequence[Stage]) -> Gate:
        banned: list[int] = []
        if retries := self._retries.get(guide.offset):
            banned = retries.banned_tokens(self._branch.vocab, self._text(guide))
        return Gate(self._branch.shared, guide.state, banned, self._settings.mask_schedule, stages)

    def _text(self, guide: Guide) -> bytes:
        return bytes(self._branch.data[guide.offset :])

    def retry(self, guide: Guide) -> bool:
        """At a dead end that a judge caused, go back to the offending value, if retries remain."""
        branch, retries = self._branch, self._retries.get(guide.offset, Retries())
        fault = guide.state.fault or (_ALL_TRIED if retries.bans else None)
        if fault is None:
            return False
        start, text = guide.constraint.start(branch.vocab), self._text(guide)
        spent = len(retries.bans) >= self._settings.max_retries
        plan = None if spent else retries.after(start, text, fault)
        if last := branch.ending or (branch.links[-1].record if branch.links else None):
            outcome = f"Retry {len(retries.bans) + 1}" if plan else "No retry is left"
            last.note = f"{outcome}: {fault.reason}"
        if plan is None:
            return False
        self._retries[guide.offset], offset = plan
        length = branch.length_within(guide.offset + offset)
        if length and branch.links[length - 1].end < guide.offset:
            branch.cut(guide.offset)  # a healed token holds text from before the constraint
        else:
            branch.rewind(length)
        branch.start_over()
        return True
