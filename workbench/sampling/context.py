"""The signature of a stage, and the context that it is given."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from workbench.sampling.noise import address
from workbench.text.vocabulary import Vocabulary


class StageContext:
    """What a stage may know besides the logits. It is valid during the call alone."""

    def __init__(
        self, tokens: Sequence[int], start: int, vocab: Vocabulary | None, key: int, state: Any
    ) -> None:
        self._tokens, self._start, self._key = tokens, start, key
        self.vocab = vocab
        """The model's vocabulary; None under `distribution`, which has no model."""
        self.state = state
        """The state of a `StatefulStage`; otherwise None."""

    @property
    def history(self) -> list[int]:
        """Every token so far, the prompt included."""
        return list(self._tokens)

    @property
    def generated(self) -> list[int]:
        """The tokens after the prompt."""
        return list(self._tokens[self._start :])

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers for this stage at this draw, fixed by the run's seed."""
        return np.random.default_rng(address(self._key, "stage"))


Stage = Callable[[torch.Tensor, StageContext], torch.Tensor]
"""Maps float32 logits, [vocabulary], to new ones; -inf removes a token. It may write in place."""
