"""The one thing that an engine is asked: the logits at some positions of one path."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from workbench.engine.ticket import Ticket
from workbench.engine.tree import Node
from workbench.errors import InputError, WorkbenchError
from workbench.sampling.prediction import Prediction
from workbench.text.vocabulary import Vocabulary
from workbench.trace.candidates import Candidates


class Score(NamedTuple):
    """What is kept of a row of logits when the token that follows is already known."""

    logprob: float
    entropy: float
    candidates: Candidates


@dataclass(frozen=True, eq=False)
class Pass:
    """What one call of `Engine.step` ran."""

    sequences: int
    computed_tokens: int
    forward_seconds: float
    evicted_tokens: int
    served: int
    """How many requests it brought on. Several can share one sequence."""
    queues: tuple[int, int, int]
    """How many runs were running, waiting and swapped."""


class Request:
    """Asks for the predictions after some nodes, and the scores of others, all on one path.

    A score is reduced as soon as its row is computed, so a long text holds no rows of logits.
    """

    def __init__(
        self, predict: Sequence[Node] = (), score: Sequence[Node] = (), ticket: Ticket | None = None
    ) -> None:
        self.ticket, self.thread = ticket or Ticket(), threading.get_ident()
        self._predict, self._score = predict, score
        self._predictions: dict[Node, Prediction] = {}
        self._scores = {node: known for node in score if (known := node.score) is not None}
        self.wanted: dict[Node, Node | None] = dict.fromkeys(predict)
        """The nodes whose logits are still missing, each with the child to score, if any."""
        self.wanted.update((node.parent, node) for node in score if node not in self._scores)
        self.keeps = frozenset(predict)
        self.tip = max([*predict, *(node.parent for node in score)], key=lambda n: n.position)
        """The last node whose logits are used."""
        if ticket is None:
            self.ticket.sequences, self.ticket.tokens = 1, self.tip.position + 1
        self.error: WorkbenchError | None = None
        self.suspect = False
        """Whether it was in a pass that failed. It then runs alone, to show whose fault it was."""
        self.passes: list[Pass] = []
        self.computed_tokens = 0
        """Tokens run for this request. One that several requests need counts for the first."""

    @property
    def done(self) -> bool:
        return not self.wanted or self.error is not None

    def receive(self, node: Node, prediction: Prediction, vocab: Vocabulary) -> None:
        if node in self.keeps:
            self._predictions[node] = prediction
        if (child := self.wanted[node]) is not None:
            if (score := child.score) is None:
                candidates = Candidates.of_model(prediction, child.token, vocab)
                score = Score(prediction.logprob(child.token), prediction.entropy, candidates)
            self._scores[child] = child.score = score
        del self.wanted[node]

    def _check_done(self) -> None:
        if self.error is not None:
            raise self.error
        if self.wanted:
            raise InputError("the request is not done: call lm.engine.step() until it is")

    def predictions(self) -> list[Prediction]:
        self._check_done()
        return [self._predictions[node] for node in self._predict]

    def scores(self) -> list[Score]:
        self._check_done()
        return [self._scores[node] for node in self._score]

    def logprobs(self) -> torch.Tensor:
        """The last prediction, as a float32 tensor of shape [vocabulary]."""
        return self.predictions()[-1].logprobs()
