"""A model given as a Python function: exact, instant, and small enough to enumerate."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from workbench.checks import check_number, is_list
from workbench.errors import InputError, ModelError, describe
from workbench.model.runner import Batch, Forward, TokenRunner
from workbench.text.decoder import to_bytes, to_text
from workbench.text.vocabulary import Vocabulary

ToyFunction = Callable[[str], Mapping[Any, float]]

_CONTROL = (b"<eos>", b"<bos>")


def _spelling(token: object) -> object:
    return to_bytes(token) if isinstance(token, str) else token


def toy_vocabulary(tokens: Iterable[str | bytes]) -> Vocabulary:
    """The tokens in the order given, then `<eos>` and `<bos>` unless they are among them."""
    if not (isinstance(tokens, str) or is_list(tokens)):
        raise InputError(f"a toy needs a list of tokens, not {tokens!r:.80}")
    spellings: list[bytes] = []
    seen = set()
    for token in tokens:
        data = _spelling(token)
        if not isinstance(data, bytes) or not data:
            raise InputError(f"a toy token is a non-empty string or bytes, not {token!r}")
        if data in seen:
            raise InputError(f"the toy token {token!r} is listed twice")
        seen.add(data)
        spellings.append(data)
    spellings += [name for name in _CONTROL if name not in seen]
    eos, bos = map(spellings.index, _CONTROL)
    return Vocabulary(spellings, eos_ids=[eos], bos_id=bos, control_ids=[eos, bos])


class ToyRunner(TokenRunner):
    kind = "toy"

    def __init__(self, vocab: Vocabulary, predict: ToyFunction) -> None:
        if not callable(predict):
            raise InputError(f"a toy needs a function from text to a dict, not {predict!r:.80}")
        self._vocab, self._predict = vocab, predict
        self._id_of: dict[object, int] = {data: token for token, data in enumerate(vocab)}
        super().__init__()

    def check_shifts(self) -> None:
        """A toy knows no positions, so its slots can move as they are."""

    def forward(self, batch: Batch) -> Forward:
        texts = [
            to_text(self._vocab.table.join(path[: position + 1].tolist()))
            for path, positions in self._paths(batch)
            for position in positions
        ]
        logits = np.full((len(texts), len(self._vocab)), -np.inf, dtype=np.float32)
        for row, text in zip(logits, texts, strict=True):
            try:
                for token, logprob in self._logprobs(self._predict(text)).items():
                    row[token] = logprob
            except Exception as error:
                raise ModelError(
                    f"the toy failed after {text[-40:]!r}. {describe(error)}"
                ) from error
        return Forward.of(batch, torch.from_numpy(logits), {})

    def _logprobs(self, weights: object) -> dict[int, float]:
        if not isinstance(weights, Mapping):
            raise InputError(f"it must return a dict of probabilities, not {weights!r:.80}")
        by_id = {}
        for token, weight in weights.items():
            if _spelling(token) not in self._id_of:
                raise InputError(f"{token!r} is not one of its tokens")
            if check_number(f"the probability of {token!r}", weight, minimum=0):
                by_id[self._id_of[_spelling(token)]] = weight
        if not by_id:
            raise InputError("no token has a probability above zero")
        log_total = math.log(math.fsum(by_id.values()))
        return {token: math.log(weight) - log_total for token, weight in by_id.items()}
