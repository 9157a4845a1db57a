"""A constraint inside `transformers.generate`."""

import math
from dataclasses import dataclass, field

import torch

from workbench.constraints.state import ConstraintState, fault_of, takes
from workbench.errors import ConstraintError


@dataclass
class _Seen:
    state: ConstraintState | None
    """None for a row that is only padded: one that has ended, or a beam with no score."""
    children: dict[int, "_Seen"] = field(default_factory=dict)


class ConstraintProcessor:
    """A transformers logits processor, for one call of `generate`.

    It takes the first rows that it sees as the prompts, and keeps a tree of what followed them. So
    rows may be reordered, as beams are, or go back, as they do after a rejected draft.
    """

    def __init__(self, start: ConstraintState) -> None:
        self._start = start
        self._prompts: dict[tuple[int, ...], _Seen] = {}
        self._prompt_length = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows, vocab = [tuple(row) for row in input_ids.tolist()], self._start.vocab
        if any(row[: self._prompt_length] not in self._prompts for row in rows):
            self._prompts = {row: _Seen(self._start) for row in rows}
            self._prompt_length = len(rows[0])
        states = list(map(self._state_of, rows))
        allowed = torch.zeros(scores.shape, dtype=torch.bool)
        width = min(scores.shape[1], len(vocab))
        for index, state in enumerate(states):
            mask = vocab.eos.mask.copy() if state is None else state.mask()
            allowed[index, :width] = torch.from_numpy(mask[:width])
        masked = scores.masked_fill(~allowed.to(scores.device), -math.inf)
        for state, best in zip(states, masked.amax(-1).tolist(), strict=True):
            if best == -math.inf and state is not None:
                fault = fault_of(state)
                reason = fault.reason if fault else "no token with a finite score fits"
                raise ConstraintError(f"the constraint met a dead end: {reason}")
        return masked

    def _state_of(self, row: tuple[int, ...]) -> ConstraintState | None:
        seen, vocab = self._prompts[row[: self._prompt_length]], self._start.vocab
        for position, token in enumerate(row[self._prompt_length :], self._prompt_length):
            if token not in seen.children:
                if position < len(row) - 1:
                    raise ConstraintError(
                        "this input goes on from an earlier prompt with text that the processor "
                        "did not constrain; make a new processor for each call of generate"
                    )
                state = seen.state if token < len(vocab) else None
                if state and token in vocab.eos_ids and not takes(state, token):
                    state = None
                following = state.advance(token) if state and state.allows(token) else None
                seen.children[token] = _Seen(following)
            seen = seen.children[token]
        return seen.state
