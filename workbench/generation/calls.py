"""What a coroutine awaits to use the model: a prediction, scores, hidden states or a draw."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Generic, TypeVar

from workbench.engine.activations import Activations
from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.tree import Node
from workbench.generation.branch import Branch
from workbench.generation.chooser import Choice, PendingDraw
from workbench.generation.token_state import TokenState, by_path
from workbench.sampling.prediction import Prediction
from workbench.trace.candidates import Score

T = TypeVar("T")


class Suspension(Generic[T]):
    """An awaitable that hands itself to the run's task scheduler, which resumes with a T."""

    def __await__(self) -> Generator[Any, T, T]:
        return (yield self)


@dataclass
class ModelCall(Suspension[T]):
    """Waits one round for the requests. The task goes on with what `finish` returns."""

    engine: Engine
    requests: Sequence[Request]
    finish: Callable[[], T]
    activations: Sequence[tuple[Node, Activations]] = ()
    """For each node that predicts, the outputs of the `layers`. A traced round reads their lens."""


@dataclass
class DrawCall(Suspension[int | None]):
    """Waits one round for a draw's logits. The round chooses its token, and calls `append`."""

    logits: ModelCall[Prediction | None]
    draw: PendingDraw
    append: Callable[[PendingDraw, Choice | None], int | None]


def _call(
    branch: Branch,
    forced: Sequence[TokenState],
    layers: Sequence[int],
    nodes: Sequence[Node] = (),
    read: Mapping[Node, Sequence[int]] | None = None,
) -> ModelCall[dict[Node, Prediction]]:
    """One request, for the scores of the forced tokens and the logits after the nodes."""
    engine, read = branch.engine, read or {}
    # Nothing but the trace looks at the layers before a forced token.
    predicting = [*(one.node.parent for one in forced if one.record), *nodes] if layers else []
    reads = {**read, **{node: (*layers, *read.get(node, ())) for node in predicting}}
    scored = [state.node for state in forced]
    request = Request(nodes, scored, read=reads, top_logprobs=branch.run.top_logprobs)
    activations = {
        node: Activations(engine, request.hidden[node], layers, kept=node in nodes or node in read)
        for node in predicting
    }

    def finish() -> dict[Node, Prediction]:
        for state, score in zip(forced, request.scores(), strict=True):
            state.set_score(score, activations.get(state.node.parent))
        for one in activations.values():
            one.model_changes = engine.changes
        return dict(zip(nodes, request.predictions(), strict=True))

    return ModelCall(engine, [request], finish, list(activations.items()))


def _scoring(branch: Branch, layers: Sequence[int]) -> list[ModelCall[Any]]:
    return [_call(branch, forced, layers) for forced in by_path(branch.unscored())]


def _together(engine: Engine, calls: Sequence[ModelCall[Any]]) -> ModelCall[list[Any]]:
    requests = [request for call in calls for request in call.requests]
    activations = [pair for call in calls for pair in call.activations]
    return ModelCall(engine, requests, lambda: [call.finish() for call in calls], activations)


def _nodes_after(branch: Branch, tokens: Sequence[int]) -> list[Node]:
    """The nodes that the branch would get with those of the tokens that fit."""
    engine, nodes = branch.engine, [branch.tip]
    for token in tokens[: engine.max_length - len(branch.tokens)]:
        nodes.append(engine.tree.child(nodes[-1], token, branch.steering.in_force))
    return nodes[1:]


def _guess(branch: Branch, limit: int) -> list[Node]:
    """A guess ends before a control token, which ends the text or stands for an image."""
    tokens = branch.run.guesser.guess(branch.path, branch.tokens, limit)
    return _nodes_after(branch, list(takewhile(branch.vocab.text_bytes.__getitem__, tokens)))


def predict(
    branch: Branch,
    layers: Sequence[int],
    ahead: Sequence[int] = (),
    read: Mapping[Node, Sequence[int]] | None = None,
    guesses: int = 0,
) -> ModelCall[dict[Node, Prediction]]:
    """Ask for the logits at the branch's tip, and after each of the tokens `ahead` that fits.

    The tokens that were forced since the last pass are scored in the same one. The `layers` are
    read at each of those places, and the request also has the hidden states that `read` names.
    Unless there are tokens `ahead`, a pass may add up to so many `guesses`.
    """
    engine, nodes = branch.engine, [branch.tip, *_nodes_after(branch, ahead)]
    branch.count_unshared(len(branch.tokens) + len(nodes) - 1)
    groups = by_path(branch.unscored())
    forced = groups.pop() if groups and groups[-1][-1].node.parent is branch.tip.parent else []
    call = _call(branch, forced, layers, nodes, read)
    if guesses > 0 and not ahead:
        call.requests[0].guess = lambda room: _guess(branch, min(room, guesses))
    if not groups:
        return call
    both = _together(engine, [call, *(_call(branch, group, layers) for group in groups)])
    return ModelCall(engine, both.requests, lambda: both.finish()[0], both.activations)


async def score_forced(branches: Iterable[Branch], layers: Sequence[int] = ()) -> None:
    """Give a logprob to the forced tokens at the ends of the branches, if any still lack one."""
    waiting: dict[Engine, list[ModelCall[Any]]] = {}
    for branch in branches:
        if branch.unscored():
            branch.count_unshared(len(branch.tokens) - 1)
            waiting.setdefault(branch.engine, []).extend(_scoring(branch, layers or branch.layers))
    for engine, own in waiting.items():
        await _together(engine, own)


async def score(branch: Branch, length: int, options: Sequence[Sequence[int]]) -> list[list[Score]]:
    """The score of each token of each option, after the branch's first `length` tokens."""
    engine, tree = branch.engine, branch.engine.tree
    calls, start = _scoring(branch, branch.layers), branch.steering.node_at(length)
    for option in options:
        engine.check_length(length + len(option), "the sequence with an option")
        nodes = [start]
        for token in option:
            nodes.append(tree.child(nodes[-1], token, branch.steering.in_force))
        own = [Request(score=nodes[1:], top_logprobs=branch.run.top_logprobs)] if option else []
        calls.append(ModelCall(engine, own, own[0].scores if own else list))
    branch.count_unshared(length, extra=sum(len(option[1:]) for option in options))
    return (await _together(engine, calls))[len(calls) - len(options) :]
