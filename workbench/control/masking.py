"""When a constraint's mask is made. All three schedules draw the same token for the same seed."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter

import numpy as np

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import refusal_of
from workbench.control.links import Guide
from workbench.control.options import MaskSchedule
from workbench.control.shared import Shared
from workbench.sampling.stage import Stage
from workbench.text.token_set import Mask
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource, TokenRecord

_BANS = MaskRecord(MaskSource.RETRY, "what does not lead to a refused value")
_worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="workbench-masks")


class Gate:
    """The tokens that a constraint lets into one draw."""

    def __init__(
        self,
        shared: Shared,
        guide: Guide,
        start: int,
        banned: Sequence[int],
        schedule: MaskSchedule,
        stages: Sequence[Stage],
        *,
        may_give_up: bool,
    ) -> None:
        self._shared, self._state, self._banned = shared, guide.state, banned
        self._guide, self._start = guide, start
        self.open = may_give_up
        """Whether any token may be drawn, so that an illegal one can say that the value is over."""
        commutes = all(getattr(stage, "commutes_with_mask", False) for stage in stages)
        self.schedule = "eager" if schedule == "optimistic" and not commutes else schedule
        self._mask = self._compute() if self.schedule == "eager" else None
        self._future: Future[tuple[Mask, float]] | None = None

    def _compute(self) -> Mask:
        return np.ones(len(self._state.vocab), dtype=np.bool_) if self.open else self._state.mask()

    def _timed(self) -> tuple[Mask, float]:
        started = perf_counter()
        return self._compute(), perf_counter() - started

    def before_pass(self) -> None:
        if self.schedule == "overlapped":
            self._future = _worker.submit(self._timed)

    def allows(self, token: int) -> bool:
        return token not in self._banned and (self.open or self._state.allows(token))

    def refusal(self, token: int) -> str | None:
        return refusal_of(self._state, self._state.vocab[token])

    def masks(self) -> list[NamedMask]:
        if self._future is not None:
            self._mask, seconds = self._future.result()
            self._shared.overlapped_seconds += seconds
            self._future = None
        elif self._mask is None:
            self._mask = self._compute()
        masks = [(_name(self._guide.constraint), self._mask)]
        if self._banned:
            masks.append((_BANS, ~self._state.vocab.only(self._banned).mask))
        return masks

    def describe(self, record: TokenRecord) -> None:
        record.mask_schedule = self.schedule
        self._guide.describe(record, self._start)


def _name(constraint: Constraint) -> MaskRecord:
    return MaskRecord(MaskSource.CONSTRAINT, sys.intern(type(constraint).__name__.lstrip("_")))
