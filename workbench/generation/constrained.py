"""Constrained decoding: a constraint's state, the tokens that it forces, its mask, and retries."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from workbench.constraints.binding import token_escapes
from workbench.constraints.constraint import Constraint
from workbench.constraints.state import fault_of
from workbench.generation.branch import Branch
from workbench.generation.masks import LazyMask
from workbench.generation.options import Settings
from workbench.generation.retries import Retries
from workbench.generation.thought import Thought
from workbench.generation.token_state import ConstraintCursor, Mark, ReplyRules
from workbench.sampling.stage import Stage


class ConstrainedDecoder:
    """The constraints of one generation. Their states are kept with the branch's tokens."""

    def __init__(self, branch: Branch, settings: Settings, rules: ReplyRules) -> None:
        self._branch, self._settings, self._depth = branch, settings, len(branch.marks) - 1
        self._owner = replace(rules)  # a copy, to be this generation's own; shared with forks
        self._own = rules.calls or settings.constraint
        self.thought = Thought(branch, rules, settings.think) if rules.thought else None
        self._retries: dict[int, tuple[Constraint, Retries]] = {}  # by the text's offset

    def for_fork(self, fork: Branch) -> Self:
        twin = copy.copy(self)
        twin._branch, twin._retries = fork, dict(self._retries)
        twin.thought = self.thought and self.thought.for_fork(fork)
        return twin

    def constraint(self, asked: Constraint | None = None) -> Constraint | None:
        """The next token's constraint: the thought's, then the one `asked` for, or else its own."""
        if self.thought and self.thought.answer_start() is None:
            return self._owner.thought if self.thought.is_open else None
        return asked or self._own

    def _start_of(self, constraint: Constraint) -> Mark:
        """Where a constraint's text starts. The generation's own include a healed token's rest."""
        branch, start = self._branch, self._owner.call_start
        if constraint is self._own and start is not None:
            return Mark(start, branch.states[start - 1].end)
        if constraint is self._own and self.thought:
            return self.thought.answer_start() or branch.here()
        own = constraint is self._own or constraint is self._owner.thought
        return branch.marks[self._depth] if own else branch.here()

    def latest(self) -> ConstraintCursor | None:
        """The cursor after the last token, if this generation wrote that under a constraint."""
        cursor = self._branch.cursor
        return cursor if cursor and cursor.owner is self._owner else None

    def cursor(self, constraint: Constraint) -> ConstraintCursor:
        """The constraint's state here: continued if the last token was written under it."""
        if (cursor := self.latest()) and cursor.constraint == constraint:
            return cursor
        branch = self._branch
        mark = self._start_of(constraint)
        text = branch.as_read(constraint, mark.index, mark.offset)
        state = constraint.start(branch.vocab).feed(text)
        silent = sum(
            len(branch.vocab[token])
            for token in branch.tokens[mark.index :]
            if not branch.vocab.text_bytes[token]
        )
        return ConstraintCursor(self._owner, constraint, mark.offset, mark.index, state, silent)

    def own_cursor(self) -> ConstraintCursor | None:
        """The cursor of the generation's own constraint, if there is one."""
        constraint = self.constraint()
        return None if constraint is None else self.cursor(constraint)

    def with_forced(self, cursor: ConstraintCursor) -> ConstraintCursor:
        """The cursor, with the tokens to fast-forward queued. They are encoded all at once."""
        if cursor.queued or not self._settings.fast_forward:
            return cursor
        return replace(cursor, queued=tuple(cursor.state.forced_tokens()))

    def lazy_mask(self, cursor: ConstraintCursor, stages: Sequence[Stage]) -> LazyMask:
        state, retries = cursor.state, self._retries_of(cursor)
        banned = self._banned(cursor, retries) if retries.count else []
        # A refused number could take more digits, so only the model can say that it has ended.
        refused = bool(fault_of(state)) and not state.complete
        allows_all = refused and self._text(cursor) not in retries.unfinished
        schedule = self._settings.mask_schedule
        commutes = (getattr(stage, "commutes_with_mask", False) for stage in stages)
        if schedule == "optimistic" and not all(commutes):
            schedule = "eager"
        return LazyMask(cursor, schedule, banned, allows_all=allows_all)

    def retry(self, cursor: ConstraintCursor) -> bool:
        """At a dead end that a judge caused, go back to the offending value, if retries remain."""
        branch, retries, fault = self._branch, self._retries_of(cursor), fault_of(cursor.state)
        if fault is None and not retries.count:
            return False
        start, text = cursor.constraint.start(branch.vocab), self._text(cursor)
        spent = retries.count >= self._settings.max_retries
        plan = None if spent else retries.after(start, text, fault)
        if last := branch.last_record:
            outcome = f"Retry {retries.count + 1}" if plan else "No retry is left"
            last.note = f"{outcome}: {fault.reason if fault else 'every way on is banned'}"
        if plan is None:
            return False
        retries, offset = plan
        self._retries[cursor.offset] = cursor.constraint, retries
        length = self._length_within(cursor, offset)
        if length and branch.states[length - 1].end < cursor.offset:
            branch.cut(cursor.offset)  # a healed token holds text from before the constraint
        else:
            branch.rewind(length)
        branch.reset_growth()
        return True

    def _retries_of(self, cursor: ConstraintCursor) -> Retries:
        constraint, retries = self._retries.get(cursor.offset, (None, Retries()))
        return retries if constraint == cursor.constraint else Retries()

    def _text(self, cursor: ConstraintCursor) -> bytes:
        return self._branch.as_read(cursor.constraint, cursor.index, cursor.offset)

    def _banned(self, cursor: ConstraintCursor, retries: Retries) -> list[int]:
        vocab = self._branch.vocab
        escapes = token_escapes(cursor.constraint, vocab)
        return retries.banned_tokens(vocab, escapes, self._text(cursor))

    def _length_within(self, cursor: ConstraintCursor, offset: int) -> int:
        """How many of the branch's tokens end at or before an offset in `_text`."""
        branch, end = self._branch, cursor.offset + offset
        escapes = token_escapes(cursor.constraint, branch.vocab)
        for index in range(cursor.index, len(branch.tokens)):
            if (token := branch.tokens[index]) in escapes:
                end -= len(escapes[token]) - len(branch.vocab.text_bytes[token])
            if branch.states[index].end > end:
                return index
        return len(branch.tokens)
