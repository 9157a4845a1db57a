"""The data of the sampler lab's charts for one draw: by level, by token, and by rank."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.sampling import noise
from workbench.sampling.prediction import Prediction
from workbench.trace.draw import Draw
from workbench.widgets.characters import unfinished_in
from workbench.widgets.formats import Json, number, share
from workbench.widgets.labs.lab import token_json
from workbench.widgets.labs.mixture import Mixture

_ROWS = 12
_EXTRA_ROWS = 4
_BINS = 160


def probabilities(prediction: Prediction) -> NDArray[np.float64]:
    """A prediction's probabilities in float64; all zero if no token is left."""
    if prediction.peak == -math.inf:
        return np.zeros(len(prediction.logits))
    return np.exp(prediction.logprobs_of(slice(None)), dtype=np.float64)


class SamplerChart:
    """Builds the charts' JSON from one draw's `Mixture`.

    Level 0 is the model, level 1 the mask, and each stage is one more.
    """

    def __init__(self, draw: Draw, mixed: Mixture) -> None:
        self._vocab, chain, seeded = draw.vocab, mixed.chain, mixed.seeded
        self._mean_kept = dict(enumerate(mixed.kept, 2))
        self._pending = unfinished_in(draw.vocab, draw.history)
        self._levels = [chain.model, chain.masked, *(shaped for _, shaped in chain.stages)]
        self._model, self._drawn = probabilities(chain.model), probabilities(chain.final)
        self._alive = np.stack([level.logits > -np.inf for level in self._levels])
        # A stage may bring back what an earlier one removed, so the last removal is what counts.
        self._levels_survived = len(self._levels) - self._alive[::-1].argmax(axis=0)
        self._levels_survived[~self._alive.any(axis=0)] = 0
        self._order = np.argsort(-chain.model.logits, kind="stable")
        self.winner = None if seeded.is_empty else noise.draw(seeded.final.logits, draw.key)

    def levels(self) -> list[Json]:
        """For each level: the tokens left, the share of probability kept, and the entropy."""
        rows = []
        for index, (level, alive) in enumerate(zip(self._levels, self._alive, strict=True)):
            kept = self._levels[index - 1].mass(alive) if index else None
            rows.append(
                {
                    "size": int(alive.sum()),
                    "kept": None if kept is None else share(self._mean_kept.get(index, kept)),
                    "entropy": number(level.entropy) if alive.any() else None,
                }
            )
            if not alive.any():
                break
        return rows

    def bars(self, asked: Sequence[int]) -> Json:
        """The likeliest tokens, in the model's order so that they hold still under a slider."""
        possible = self._order[self._alive[0][self._order]]
        favoured = np.argsort(-self._drawn, kind="stable")[:_EXTRA_ROWS]
        shown = np.zeros(len(self._order), dtype=np.bool_)
        shown[possible[:_EXTRA_ROWS]] = True  # also if they are masked
        shown[possible[self._alive[1][possible]][:_ROWS]] = True
        shown[favoured[self._drawn[favoured] > 0]] = True
        shown[[*asked, *([] if self.winner is None else [self.winner])]] = True
        rows = [
            {**self.token(token), "asked": token in asked}
            for token in self._order[shown[self._order]].tolist()
        ]
        rest = {
            "count": int((~shown & self._alive.any(axis=0)).sum()),
            "model": share(self._model[~shown].sum()),
            "drawn": share(self._drawn[~shown].sum()),
        }
        return {"rows": rows, "rest": rest}

    def token(self, token: int) -> Json:
        return {
            **token_json(self._vocab, token, self._pending),
            "model": share(self._model[token]),
            "drawn": share(self._drawn[token]),
            "removed_at": self._removal(self._levels_survived[token]),
        }

    def curve(self) -> list[Json]:
        """Probability by rank of all unmasked tokens, in log-spaced bins.

        Each bin shows its best token.
        """
        order = self._order[self._alive[1][self._order]]
        edges = np.unique(np.geomspace(1, len(order) + 1, _BINS).round().astype(np.intp))
        model, drawn, survived = (
            self._model[order],
            self._drawn[order],
            self._levels_survived[order],
        )
        return [
            {
                "ranks": [first, end],
                "model": number(model[first - 1 : end - 1].max()),
                "drawn": number(drawn[first - 1 : end - 1].max()),
                "removed_at": self._removal(survived[first - 1 : end - 1].max()),
            }
            for first, end in itertools.pairwise(edges.tolist())
        ]

    def _removal(self, survived: int) -> int | None:
        return None if survived == len(self._levels) else int(survived)
