"""A few tokens through a runner and through plain transformers, to see that they agree."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.errors import ModelError, describe
from workbench.model.architecture import UnsupportedError, is_unmodified, private_copy
from workbench.model.compact import by_torch
from workbench.model.conversion import quantized_layers
from workbench.model.hooks import code_of
from workbench.model.runner import Batch, Runner, Span

_START, _SHARED, _LENGTH = 2, 4, 7
_BUCKETS, _CLAMP = 16, 1000
NARROW_WINDOW = 3
"""A sliding window that the probe reaches past, as it cannot reach past a real one."""
_NOISE_DRAWS, _NOISE_MARGIN = 3, 3.0
_LEAST_NUDGE = 2**-13
"""Enough to change how TF32 or a quantized layer rounds, while its square is lost in float32."""


def tolerance(spread: float, dtype: torch.dtype) -> float:
    """How far the same pass may move a logit, as on another machine.

    It is relative to the logits' spread, so that a test is as sharp for a random model.
    """
    return spread * (5e-4 if dtype.itemsize >= 4 else 0.25)


def _logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    # No runner has a second row, and a hook that takes `output[0]` would miss it.
    batches = [tokens] if is_unmodified(model) else tokens.split(1)
    with torch.inference_mode(), by_torch():
        parts = [model(input_ids=one, use_cache=False).logits for one in batches]
    return torch.cat(parts).float().cpu()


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
        self.model = model
        self.tokens = torch.from_numpy(self._paths).to(model.device)
        try:
            self._expected = _logits(model, self.tokens)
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
        self.tolerance = tolerance(spread, model.dtype)
        self._least_allowed, self._noise = tolerance(spread, torch.float32), list[float]()
        self._most_for_user_code = tolerance(spread, torch.bfloat16)

    def allows(self, error: float) -> bool:
        """Whether a difference from transformers' logits is no more than rounding makes.

        In float32 it is small. A larger one is held against the noise of this model's arithmetic
        on this device, which is measured only then. There is a ceiling if the model has hooks or
        patches: they are not also checked in float32, and their faults must not pass for noise.
        """
        if error > self._most_for_user_code and code_of(self.model):
            return False
        while not error <= max([self._least_allowed, *self._noise]):
            if len(self._noise) == _NOISE_DRAWS:
                return False
            self._noise.append(_NOISE_MARGIN * self._measure_noise(seed=len(self._noise)))
        return True

    def _measure_noise(self, seed: int) -> float:
        """The largest difference between two passes that differ only in how they round.

        Nudging the embeddings makes every later step round anew. Opposite nudges cancel in the
        mean of their logits, which leaves the rounding alone.
        """
        model, size = private_copy(self.model), max(torch.finfo(self.model.dtype).eps, _LEAST_NUDGE)

        def nudged(by: float) -> torch.Tensor:
            def nudge(module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
                generator = torch.Generator().manual_seed(seed)
                signs = 2 * torch.randint(2, output.shape[-1:], generator=generator) - 1
                return output + output * (by * signs).to(output)

            with model.get_input_embeddings().register_forward_hook(nudge):
                return _logits(model, self.tokens)

        return self._error((nudged(size) + nudged(-size)) / 2, self._expected)

    def _agrees_at(self, length: int) -> bool:
        found = _logits(self.model, self.tokens[:1, :length])
        return self.allows(self._error(found, self._expected[:1, :length]))

    def check_causal(self) -> None:
        if (error := self._error(*self._expected[:, :_SHARED])) <= self.tolerance:
            return
        self.check_repeatable()
        # Rounding is no excuse in passes of one shape, but bitsandbytes' 8-bit layers round by
        # all the rows of a pass.
        if not (quantized_layers(self.model) and self.allows(error)):
            name = type(self.model).__name__
            raise ModelError(f"{name} is not causal: its logits depend on later tokens")

    def check_repeatable(self) -> None:
        if not self._error(_logits(self.model, self.tokens), self._expected) <= self.tolerance:
            raise ModelError(
                f"{type(self.model).__name__} gives other logits each time for the same tokens: a "
                "hook or module draws random numbers or counts its calls, so no result can be kept"
            )

    def depends_on_the_pass(self) -> bool:
        """Whether the same tokens get other logits in a shorter pass."""
        return not (self._agrees_at(1) and self._agrees_at(_SHARED))

    def summary(self) -> NDArray[np.float64]:
        """A few hundred numbers to which every logit contributes, each with a logit's spread.

        Sweep folders hold them, so how they are made must not change.
        """
        logits = self._expected.clamp(min=-_CLAMP, max=_CLAMP).double().flatten(0, 1).numpy()
        ids = np.arange(self.width, dtype=np.int64)
        signs = 1 - 2 * (ids * ids * 40503 % 65521 & 1)
        sums = [np.bincount(ids % _BUCKETS, row * signs, _BUCKETS) for row in logits]
        scaled: NDArray[np.float64] = np.concatenate(sums) * (_BUCKETS / self.width) ** 0.5
        return scaled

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
        """Raise UnsupportedError unless the runner agrees: in a prefill, a fork, and decoding."""
        slots = np.arange(1, 2 * _LENGTH + 1).reshape(2, _LENGTH)
        slots[1, :_SHARED] = slots[0, :_SHARED]
        last = _LENGTH - 1
        for ranges in ([(0, _START)], [(_START, last), (_SHARED, last)], [(last, _LENGTH)] * 2):
            paths = np.concatenate([np.full(b - a, i) for i, (a, b) in enumerate(ranges)])
            positions = np.concatenate([np.arange(a, b) for a, b in ranges])
            spans: list[Span] = []
            for i, (a, b) in enumerate(ranges):  # each path keeps its recurrent state in slot i
                row = spans[-1].rows.stop if spans else 0
                checkpoint = i if a in (_START, last) else None
                spans.append(Span(slice(row, row + b - a), slots[i, :b], checkpoint=checkpoint))
            # Not all the rows of a prefill, to test the selection.
            outputs = np.arange(1 if len(paths) > len(spans) else 0, len(paths))
            tokens, written = self._paths[paths, positions], slots[paths, positions]
            saved = {span.rows.stop - 1: i for i, span in enumerate(spans)}
            batch = Batch(tokens, positions, written, spans, outputs, checkpoints=saved)
            expected = self._expected[paths[outputs], positions[outputs]]
            error = self._error(runner.forward(batch).logits, expected)
            if not self.allows(error):
                raise UnsupportedError(f"its logits differ from transformers' by {error:.2g}")
