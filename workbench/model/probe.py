"""A few tokens through a runner and through plain transformers, to see that they agree."""

from typing import Any

import numpy as np
import torch

from workbench.errors import ModelError, describe
from workbench.model.architecture import UnsupportedError
from workbench.model.runner import Batch, Runner, Span

_SHARED, _LENGTH = 4, 7
NARROW_WINDOW = 3
"""A sliding window that the probe reaches past, as it cannot reach past a real one."""


def tolerance(spread: float, dtype: torch.dtype) -> float:
    """Relative to the logits' spread, so that the test is as sharp for a random model."""
    return spread * (5e-4 if dtype.itemsize >= 4 else 0.25)


class ParityProbe:
    """Two paths with a common start, and the logits that transformers gives for each alone."""

    def __init__(self, model: Any) -> None:
        size = model.get_input_embeddings().weight.shape[0]
        self._paths = np.random.default_rng(0).integers(size // 8, size // 2 + 1, (2, _LENGTH))
        padding = getattr(model.config.get_text_config(), "pad_token_id", None)
        if isinstance(padding, int) and 0 <= padding < size:  # some models give it no position
            self._paths[0, 2] = padding
        self._paths[1, :_SHARED] = self._paths[0, :_SHARED]
        self._paths[1, _SHARED] = (self._paths[0, _SHARED] + 1) % size
        try:
            with torch.inference_mode():
                tokens = torch.from_numpy(self._paths).to(model.device)
                self._expected = model(input_ids=tokens, use_cache=False).logits.float().cpu()
        except Exception as error:
            raise ModelError(
                f"{type(model).__name__} does not run as a causal language model. {describe(error)}"
            ) from error
        if self._expected.ndim != 3 or self._expected.shape[1] != _LENGTH:
            raise ModelError(f"{type(model).__name__} does not give logits for the next token")
        if not (self._expected < torch.inf).all():
            raise ModelError(f"the model gives NaN or infinite logits in {model.dtype}")
        self.width: int = self._expected.shape[2]
        spread = float(self._possible(self._expected).std(-1).mean())
        self._tolerance = tolerance(spread, model.dtype)
        if not self._error(*self._expected[:, :_SHARED]) <= self._tolerance:
            raise ModelError(
                f"{type(model).__name__} is not causal: its logits depend on later tokens"
            )

    @property
    def last_logits(self) -> torch.Tensor:
        """transformers' own, at the end of the second path."""
        logits: torch.Tensor = self._expected[1, -1]
        return logits

    def _possible(self, logits: torch.Tensor) -> torch.Tensor:
        """Without the ids that a model rules out with a huge negative logit."""
        return logits[..., (self._expected > -1e4).all(0).all(0)]

    def _error(self, found: torch.Tensor, expected: torch.Tensor) -> float:
        return float((self._possible(found) - self._possible(expected)).abs().max())

    def check(self, runner: Runner) -> None:
        """Raise UnsupportedError unless the runner agrees, in a forked prefill and in decoding."""
        slots = np.arange(1, 2 * _LENGTH + 1).reshape(2, _LENGTH)
        slots[1, :_SHARED] = slots[0, :_SHARED]
        last = _LENGTH - 1
        for ranges in ([(0, last), (_SHARED, last)], [(last, _LENGTH)] * 2):
            paths = np.concatenate([np.full(b - a, i) for i, (a, b) in enumerate(ranges)])
            positions = np.concatenate([np.arange(a, b) for a, b in ranges])
            cut = ranges[0][1] - ranges[0][0]
            spans = [
                Span(slice(0, cut), slots[0, : ranges[0][1]]),
                Span(slice(cut, len(paths)), slots[1, : ranges[1][1]]),
            ]
            outputs = np.arange(1 if cut > 1 else 0, len(paths))  # not all, to test the selection
            batch = Batch(
                self._paths[paths, positions], positions, slots[paths, positions], spans, outputs
            )
            expected = self._expected[paths[outputs], positions[outputs]]
            error = self._error(runner.forward(batch).logits, expected)
            if not error <= self._tolerance:
                raise UnsupportedError(f"its logits differ from transformers' by {error:.2g}")
