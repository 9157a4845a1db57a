"""The runner for hooks that read a pass's shape: the passes that transformers' `generate` makes."""

from typing import Any

import numpy as np
import torch

from workbench.model.architecture import UnsupportedError
from workbench.model.plain import PlainRunner
from workbench.model.probe import ParityProbe
from workbench.model.runner import Batch, Indices, Span

_CHECKED_TOKENS = 3


class StepwiseRunner(PlainRunner):
    """Runs a sequence's prompt in one pass, and each later token in a pass of its own.

    A token's logits then depend on its path and the prompt's length, whatever else has run.
    """

    kind = "stepwise"
    needs_prompt_length = True

    def __init__(self, model: Any) -> None:
        super().__init__(model, "token by token")

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        """A row at a time, since a hook on the head may act on a pass's last token alone."""
        return torch.cat([self.blocks.lens(row) for row in hidden.split(1)])

    def _pass_ends(self, span: Span, start: int, length: int) -> list[int]:
        if self._cache_argument is None:
            return [length]
        prompt = min(span.prompt_length or length, length)
        return list(range(max(start + 1, prompt), length + 1))

    def _cached_length(self, span: Span, path: Indices) -> int:
        """The cached length, or 0 if it ends inside the prompt, which must run in one pass."""
        length = super()._cached_length(span, path)
        return length if 0 < span.prompt_length <= length else 0


def check_against_generate(probe: ParityProbe) -> None:
    """Raise UnsupportedError unless the runner gives `generate`'s logits on the probe's path."""
    model, prompt = probe.model, probe.tokens[:1]
    options = {"do_sample": False, "num_beams": 1, "use_cache": True, "pad_token_id": 0}
    with torch.inference_mode():
        written = model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=_CHECKED_TOKENS,
            max_length=None,
            output_logits=True,
            return_dict_in_generate=True,
            **options,
        )
    expected = torch.cat(written.logits).float().cpu().clamp(min=-1e4)
    tokens = written.sequences[0, :-1].cpu().numpy()
    places, length = np.arange(len(tokens)), prompt.shape[1]
    span = Span(slice(0, len(tokens)), places + 1, length)
    batch = Batch(tokens, places, places + 1, [span], places[length - 1 :])
    error = (StepwiseRunner(model).forward(batch).logits.clamp(min=-1e4) - expected).abs().max()
    if not probe.allows(float(error)):
        raise UnsupportedError(f"its logits differ from those of generate by {error:.2g}")
