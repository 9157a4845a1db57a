"""A token's hidden states, and the logit lens on them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from workbench.checks import check_flag
from workbench.engine.engine import Engine
from workbench.engine.tree import Node
from workbench.errors import InputError, ModelError
from workbench.sampling.prediction import Prediction
from workbench.steering import Vectors
from workbench.trace.records import LensRecord

_LENS_ROWS = 64
"""The most rows of logits that the lens makes, or keeps, at a time."""


class Activations:
    """The outputs of some blocks at one token."""

    def __init__(
        self, engine: Engine, hidden: Vectors, layers: Sequence[int], *, kept: bool
    ) -> None:
        """Hold `hidden`, which a request fills. Unless `kept`, it is emptied once `top` is read."""
        self._engine, self._hidden, self.layers, self._kept = engine, hidden, layers, kept
        self.model_changes = engine.changes
        """The engine's count of changes when the states were made. Set it again once they come."""
        self._lens: dict[int, Prediction] = {}
        self.top: tuple[LensRecord, ...] = ()
        """The lens's likeliest token at each layer, once `read_top_tokens` has run."""

    @property
    def is_unread(self) -> bool:
        """Whether the hidden states have come, and `top` is still to be worked out."""
        return bool(self._hidden) and not self.top

    def _layer(self, layer: object) -> int:
        if (index := self._engine.runner.block_shape().layer(layer)) not in self.layers:
            raise InputError(
                f"layer {layer} was not read; add it to layers={list(self.layers)} in the options"
            )
        return index

    def hidden(self, layer: object) -> torch.Tensor:
        return torch.tensor(self._hidden[self._layer(layer)])

    def lens(self, layer: object) -> torch.Tensor:
        """Logprobs. The following layers' come from the same product, which costs little more."""
        if (index := self._layer(layer)) not in self._lens:
            if self._engine.changes != self.model_changes:
                raise ModelError(f"{self._engine.name} has changed since these odds were made")
            layers = self.layers[self.layers.index(index) :][:_LENS_ROWS]
            rows = self._engine.lens(np.stack([self._hidden[one] for one in layers]))
            self._lens |= zip(layers, map(Prediction, rows), strict=True)
        return self._lens[index].logprobs()


def read_top_tokens(tokens: Sequence[tuple[Node, Activations]]) -> None:
    """Fill in `top`, with few products. If one is enough, its logits are kept for `lens`."""
    readers: dict[Engine, dict[tuple[Node, int], list[Activations]]] = {}
    for node, token in tokens:
        for layer in token.layers:  # forks read the same nodes
            readers.setdefault(token._engine, {}).setdefault((node, layer), []).append(token)
    for engine, by_place in readers.items():
        wanted = [(layer, own) for (_, layer), own in by_place.items()]
        for start in range(0, len(wanted), _LENS_ROWS):
            some = wanted[start : start + _LENS_ROWS]
            rows = engine.lens(np.stack([own[0]._hidden[layer] for layer, own in some]))
            for (layer, own), row in zip(some, rows, strict=True):
                lens, best = Prediction(row), int(row.argmax())
                top = LensRecord(layer, best, engine.vocab[best], lens.logprob(best))
                for token in own:
                    token.top = tuple(sorted([*token.top, top]))
                    if token._kept and len(wanted) <= _LENS_ROWS:
                        token._lens[layer] = lens
    for _, token in tokens:
        if not token._kept:
            token._hidden.clear()


class HiddenQuery:
    """A call of `hidden`, or of `logprobs` with a layer: what it reads, and its answer."""

    def __init__(
        self,
        engine: Engine,
        tip: Node,
        layer: object,
        all_tokens: object = False,
        norm: object = False,
    ) -> None:
        shape = engine.runner.block_shape()
        self._engine, self._tip, self._layer = engine, tip, shape.layer(layer)
        self._all_tokens = check_flag("all_tokens", all_tokens)
        self._norm = check_flag("norm", norm)
        # One token is read at every layer, so that a loop over the layers takes one pass.
        self.reads: dict[Node, Sequence[int]] = (
            dict.fromkeys(tip.path(), (self._layer,)) if all_tokens else {tip: range(shape.layers)}
        )

    def hidden(self, found: Mapping[Node, Vectors]) -> torch.Tensor:
        rows = np.stack([found[node][self._layer] for node in self.reads])
        rows = self._engine.final_norm(rows) if self._norm else rows
        return torch.from_numpy(rows if self._all_tokens else rows[0])

    def lens(self, found: Mapping[Node, Vectors]) -> torch.Tensor:
        return Prediction(self._engine.lens(found[self._tip][self._layer][None])[0]).logprobs()
