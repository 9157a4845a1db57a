"""Sequences by hand: the lowest of the three levels."""

from typing import Self

import torch

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.errors import InputError, check_integer
from workbench.text.prompt import first_token
from workbench.text.vocabulary import Tokens


class Sequence:
    """A path in the engine's prefix tree. Only `logprobs` and `request` involve the model."""

    def __init__(self, engine: Engine, tokens: list[int]) -> None:
        engine.check_length(len(tokens), "the prompt")
        self._engine = engine
        self._tokens = list(tokens)
        self._node = engine.tree.extend(engine.tree.root, tokens)

    @property
    def tokens(self) -> list[int]:
        """Every token, the prompt's included."""
        return list(self._tokens)

    @property
    def text(self) -> str:
        """The whole text. Control tokens add nothing to it."""
        vocab = self._engine.vocab
        return vocab.sequence_text(vocab.join(self._tokens))

    def __len__(self) -> int:
        return len(self._tokens)

    def __repr__(self) -> str:
        return f"<Sequence of {len(self)} tokens: {self.text!r}>"

    def fork(self) -> Self:
        """An independent sequence at the same node. No KV is copied."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _tokens=list(self._tokens))
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def append(self, content: str | int | Tokens) -> None:
        """Add plain text or token ids."""
        tokens = self._engine.vocab.to_tokens(content)
        self._engine.check_length(len(self) + len(tokens), "the longer sequence")
        node = self._engine.tree.extend(self._node, tokens)
        self._node, self._tokens = node, self._tokens + tokens

    def rewind(self, count: int) -> None:
        """Drop the last `count` tokens, which may reach into the prompt."""
        length = length_after_rewind(len(self), count)
        node = self._node
        while node.position >= length:
            node = node.parent
        self._node, self._tokens = node, self._tokens[:length]

    def _request(self) -> Request:
        if self._tokens:
            return Request([self._node])
        return Request([self._engine.tree.child(self._node, first_token(self._engine.vocab))])

    def request(self) -> Request:
        """Queue for the next `lm.engine.step()`. Once `.done`, the request has `.logprobs()`."""
        return self._engine.submit(self._request())

    def logprobs(self) -> torch.Tensor:
        """The next token's logprobs: a new float32 tensor, [vocabulary], on the CPU."""
        request = self._request()
        self._engine.complete([request])
        return request.logprobs()


def length_after_rewind(length: int, count: int) -> int:
    if check_integer("the number of tokens to drop", count, minimum=0) > length:
        raise InputError(f"cannot drop {count} tokens from a sequence of {length}")
    return length - int(count)
