"""When a constraint's mask is made. All three schedules draw the same token for the same seed."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter

import numpy as np

from workbench.constraints.state import ConstraintState
from workbench.control.options import MaskSchedule
from workbench.control.shared import Shared
from workbench.sampling.stage import Stage
from workbench.text.token_set import Mask

_worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="workbench-masks")


class Gate:
    """The tokens that a constraint lets into one draw."""

    def __init__(
        self,
        shared: Shared,
        state: ConstraintState,
        banned: Sequence[int],
        schedule: MaskSchedule,
        stages: Sequence[Stage],
        *,
        may_give_up: bool,
    ) -> None:
        self._shared, self._state, self._banned = shared, state, banned
        self.open = may_give_up
        """Whether any token may be drawn, so that an illegal one can say that the value is over."""
        commutes = all(getattr(stage, "commutes_with_mask", False) for stage in stages)
        self.schedule = "eager" if schedule == "optimistic" and not commutes else schedule
        self._eager = self._compute() if self.schedule == "eager" else None
        self._future: Future[tuple[Mask, float]] | None = None

    def _compute(self) -> Mask:
        mask = np.ones(len(self._state.vocab), dtype=np.bool_) if self.open else self._state.mask()
        if self._banned:
            mask[list(self._banned)] = False
        return mask

    def _timed(self) -> tuple[Mask, float]:
        started = perf_counter()
        return self._compute(), perf_counter() - started

    def before_pass(self) -> None:
        if self.schedule == "overlapped":
            self._future = _worker.submit(self._timed)

    def allows(self, token: int) -> bool:
        return token not in self._banned and (self.open or self._state.allows(token))

    def mask(self) -> Mask:
        if self._future is None:
            return self._compute() if self._eager is None else self._eager
        mask, seconds = self._future.result()
        self._shared.overlapped_seconds += seconds
        return mask
