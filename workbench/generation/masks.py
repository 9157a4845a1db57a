"""The masks that the decode loop makes itself: a constraint's, and token healing's."""

import _thread
import sys
from collections.abc import Sequence
from queue import SimpleQueue
from time import perf_counter

import numpy as np

from workbench.constraints.binding import token_escapes
from workbench.constraints.constraint import Constraint
from workbench.constraints.named_tokens import Escaped
from workbench.constraints.state import refusal_of, tokens_after
from workbench.generation.options import MaskSchedule
from workbench.generation.token_state import ConstraintCursor
from workbench.text import healing
from workbench.text.decoder import to_label
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource
from workbench.trace.stopwatch import Stopwatch

_BANS = MaskRecord(MaskSource.RETRY, "what does not lead to a refused value")


class LazyMask:
    """A constraint's mask for one draw. `schedule` says when it is made, never what it holds."""

    def __init__(
        self,
        cursor: ConstraintCursor,
        schedule: MaskSchedule,
        banned: Sequence[int] = (),
        *,
        allows_all: bool = False,
    ) -> None:
        self._constraint, self._state, self._banned = cursor.constraint, cursor.state, banned
        self.schedule = schedule
        self.allows_all = allows_all
        """Whether any token may be drawn, so that an illegal one can say that the value is over."""
        self._mask = self._compute() if schedule == "eager" else None
        self._pending: SimpleQueue[tuple[Mask | BaseException, float]] | None = None
        """Gets an overlapped mask and its seconds. An interrupt could leave a `Future` locked."""

    @property
    def is_made(self) -> bool:
        return self._mask is not None

    def _compute(self) -> Mask:
        if self.allows_all:
            return np.ones(len(self._state.vocab), dtype=np.bool_)
        return self._state.mask()

    def _compute_into(self, pending: SimpleQueue[tuple[Mask | BaseException, float]]) -> None:
        started = perf_counter()
        try:
            pending.put((self._compute(), perf_counter() - started))
        except BaseException as error:
            pending.put((error, 0.0))

    def before_pass(self) -> None:
        if self.schedule == "overlapped":
            self._pending = SimpleQueue()
            _thread.start_new_thread(self._compute_into, (self._pending,))

    def allows(self, token: int) -> bool:
        """`mask[token]`, without making the mask."""
        if token in self._banned:
            return False
        if self._mask is not None:
            return bool(self._mask[token])
        return self.allows_all or self._state.allows(token)

    def refusal(self, token: int) -> str | None:
        vocab = self._state.vocab
        escapes = token_escapes(self._constraint, vocab)
        data = Escaped(escapes.get(token, vocab[token])) if escapes else vocab[token]
        return refusal_of(self._state, data)

    def masks(self, stopwatch: Stopwatch) -> list[NamedMask]:
        """The constraint's mask, and then that of the bans, if there are any."""
        if (pending := self._pending) is not None:
            self._pending = None
            made, seconds = pending.get()
            if isinstance(made, BaseException):
                raise made
            self._mask = made
            stopwatch.overlapped += seconds
        elif self._mask is None:
            self._mask = self._compute()
        name = sys.intern(type(self._constraint).__name__.lstrip("_"))
        masks = [(MaskRecord(MaskSource.CONSTRAINT, name), self._mask)]
        if self._banned:
            masks.append((_BANS, ~self._state.vocab.only(self._banned).mask))
        return masks


def both(one: NamedMask | None, other: NamedMask | None) -> NamedMask | None:
    """The tokens that two masks allow."""
    if one is None or other is None:
        return one or other
    description = f"{one[0].description}; {other[0].description}"
    return one[0]._replace(description=description), one[1] & other[1]


def healing_mask(vocab: Vocabulary, tail: list[int], constraint: Constraint | None) -> NamedMask:
    """The tokens that write the prompt's `tail` again: its first, or one that covers it all."""
    data = vocab.table.join(tail)
    rule = f"the next tokens must write {to_label(data)!r} again"
    if constraint is None:
        allowed = healing.rewrites(vocab, tail)
    else:
        allowed = vocab.only([tail[0], *tokens_after(constraint.start(vocab), data)])
        rule += ", and go on as the constraint allows"
    return MaskRecord(MaskSource.HEALING, rule), allowed.mask
