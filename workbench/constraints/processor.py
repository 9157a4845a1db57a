"""A constraint inside `transformers.generate`."""

import math

import torch

from workbench.constraints.state import ConstraintState
from workbench.errors import ConstraintError

Row = tuple[int, ...]


class ConstraintProcessor:
    """A transformers logits processor. It finds each row's state by the row's tokens, so batches
    and beams may be reordered, and a row that continues none that it knows starts afresh.
    """

    def __init__(self, start: ConstraintState) -> None:
        self._start = start
        self._states: dict[Row, ConstraintState | None] = {}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = [tuple(row) for row in input_ids.tolist()]
        self._states = {row: self._state_of(row) for row in rows}
        allowed = torch.zeros(scores.shape, dtype=torch.bool)
        width = min(scores.shape[1], len(self._start.vocab))
        for index, row in enumerate(rows):
            state = self._states[row]
            mask = self._start.vocab.eos.mask.copy() if state is None else state.mask()
            allowed[index, :width] = torch.from_numpy(mask[:width])
        masked = scores.masked_fill(~allowed.to(scores.device), -math.inf)
        for row, best in zip(rows, masked.amax(-1).tolist(), strict=True):
            if best == -math.inf and (state := self._states[row]) is not None:
                reason = state.fault.reason if state.fault else "no token with a finite score fits"
                raise ConstraintError(f"the constraint met a dead end: {reason}")
        return masked

    def _state_of(self, row: Row) -> ConstraintState | None:
        """None for a row that is only padded: one that has ended, or a beam with no score."""
        if row[:-1] not in self._states:
            return self._start
        state, token, vocab = self._states[row[:-1]], row[-1], self._start.vocab
        if state is None or token in vocab.eos_ids or token >= len(vocab):
            return None
        return state.advance(token) if state.allows(token) else None
