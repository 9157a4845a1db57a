"""A request, the engine's one primitive: what is wanted at some positions of one path."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch

from workbench.engine.tree import Node
from workbench.errors import InputError, WorkbenchError
from workbench.sampling.prediction import Prediction
from workbench.steering import Vectors
from workbench.text.vocabulary import Vocabulary
from workbench.trace.candidates import Score

State = Literal["waiting", "running", "swapped"]

_numbers = itertools.count()


class Ticket:
    """A run's place in an engine's queues. A `Policy` reads it, and the engine writes it."""

    def __init__(self, name: str = "a sequence", priority: float = 0) -> None:
        self.name, self.priority = name, priority
        self.number = next(_numbers)
        """Counts up in the order of arrival."""
        self.state: State = "waiting"
        self.sequences = self.tokens = 0
        """How many sequences it last asked about, and the length of the longest."""
        self.idle_steps = 0
        """The passes that have gone by since one completed a request of its own."""
        self.answers = 0
        """How many of its requests the passes have completed."""
        self.preemptions = 0
        self.latest: Sequence[Request] = ()
        """The requests of its last round, whose KV it will want again."""
        self.served_at = 0.0
        self.caller = 0
        """Who made those requests. Only `ThreadedEngine` uses it."""
        self.tally: Counter[str] = Counter()
        """What has happened to it since its run last looked, by the names in a `QueueRecord`."""

    def __repr__(self) -> str:
        return f"<Ticket {self.name}: {self.state}, priority {self.priority:g}>"


@dataclass(frozen=True, eq=False)
class Pass:
    """The report of one forward pass."""

    sequences: int
    computed_tokens: int
    forward_seconds: float
    evicted_tokens: int
    served: int
    """How many requests it served. Several can share one sequence."""
    queues: tuple[int, int, int]
    """How many runs were running, waiting and swapped."""


class NestedCost:
    """A log of the engines' work for the `lm` calls that a run's program makes itself."""

    def __init__(self) -> None:
        self.rounds: deque[tuple[Any, list[Node]]] = deque()
        """For each batch of requests, the engine and their tips."""
        self.passes: deque[tuple[Pass, int, int]] = deque()
        """Each pass that served one, the tokens that it computed for it, and how many again."""

    def close(self) -> None:
        """Keep nothing from now on. A copied context, or an interrupt, can outlast the run."""
        self.rounds, self.passes = deque(maxlen=0), deque(maxlen=0)


charged_to: ContextVar[tuple[NestedCost, ...]] = ContextVar("charged_to", default=())
"""The logs of the runs whose programs the caller is inside."""


class Request:
    """Asks for the predictions after some nodes, their scores or their hidden states, on one path.

    A score is reduced as soon as its row is computed, so a long text holds no rows of logits.
    """

    def __init__(
        self,
        predict: Sequence[Node] = (),
        score: Sequence[Node] = (),
        ticket: Ticket | None = None,
        read: Mapping[Node, Collection[int]] | None = None,
        top_logprobs: int = 0,
    ) -> None:
        """`read` has the layers whose hidden states are wanted at each node.

        Each score comes with so many `top_logprobs`. Nodes keep their scores without those.
        """
        self._top_logprobs = top_logprobs
        self.ticket = ticket or Ticket()
        self.charged_to: tuple[NestedCost, ...] = ()
        self._predict, self._score = predict, score
        self._predictions: dict[Node, Prediction] = {}
        self._scores: dict[Node, Score] = {}
        self.read = read or {}
        self.hidden: dict[Node, Vectors] = {node: {} for node in self.read}
        """By node and then by layer. The arrays are shared, so copy one before writing to it."""
        self.wanted: dict[Node, Node | None] = dict.fromkeys([*predict, *self.read])
        """The nodes that must still run for it, each with the child to score, if any."""
        self.wanted.update((node.parent, node) for node in score)
        self.to_predict = frozenset(predict)
        self.tip = max(self.wanted, key=lambda node: node.position)
        """The last node whose outputs are used."""
        self.asked = self.tip
        """The `tip`, without any `guesses`."""
        self.guess: Callable[[int], Sequence[Node]] | None = None
        """Gives up to so many nodes that may follow the tip, if a pass has room for them."""
        self.guesses: Sequence[Node] = ()
        self.ticket.sequences, self.ticket.tokens = 1, self.tip.position + 1
        self.error: WorkbenchError | None = None
        self.suspect = False
        """Whether it was in a pass that failed. It then runs alone, to find the one at fault."""
        self.passes: list[Pass] = []
        self.computed_tokens = 0
        """Tokens run for this request. One that several requests need counts for the first."""
        self.recomputed_tokens = 0

    @property
    def done(self) -> bool:
        return not self.wanted or self.error is not None

    def add_guesses(self, nodes: Sequence[Node]) -> None:
        """Want the same of these nodes as of the tip, which they follow."""
        if not nodes:
            return
        self.guesses, self.tip = nodes, nodes[-1]
        self.to_predict |= frozenset(nodes)
        if layers := self.read.get(self.asked):
            self.hidden.update({node: {} for node in nodes})
            self.read = {**self.read, **dict.fromkeys(nodes, layers)}
        self.wanted.update(dict.fromkeys(nodes))

    def drop_guesses(self) -> bool:
        """Gives whether it had any."""
        guesses, self.guesses = self.guesses, ()
        for node in guesses:
            self.wanted.pop(node, None)
        self.tip = self.asked
        return bool(guesses)

    def needs_logits(self, node: Node) -> bool:
        """Whether one of the `wanted` nodes is wanted for more than its hidden states."""
        return node in self.to_predict or self.wanted[node] is not None

    def take_known_scores(self) -> None:
        """Take the scores that the nodes hold, and want no logits for those."""
        for parent, child in [] if self._top_logprobs else list(self.wanted.items()):
            if child is not None and (score := child.score) is not None:
                self._scores[child] = score
                if parent in self.to_predict or parent in self.read:
                    self.wanted[parent] = None
                else:
                    del self.wanted[parent]

    def receive(
        self, node: Node, prediction: Prediction | None, hidden: Vectors, vocab: Vocabulary
    ) -> None:
        """Take all that it wants of a node. The prediction may be None unless it `needs_logits`."""
        if prediction is not None and node in self.to_predict:
            self._predictions[node] = prediction
        if prediction is not None and (child := self.wanted[node]) is not None:
            score = child.score or Score.of(prediction, child.token, vocab)
            self._scores[child] = child.score = score
            if self._top_logprobs:
                top = prediction.top_logprobs(self._top_logprobs)
                self._scores[child] = score._replace(top_logprobs=top)
        if node in self.read:  # all at once, since its run may be looking from another thread
            self.hidden[node].update({layer: hidden[layer] for layer in self.read[node]})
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
