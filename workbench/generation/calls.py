"""What a coroutine awaits to use the model: a prediction, scores, or a draw."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.tree import Node
from workbench.generation.branch import Branch
from workbench.generation.chooser import Choice, PendingDraw
from workbench.generation.token_state import TokenState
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


@dataclass
class DrawCall(Suspension[int | None]):
    """Waits one round for a draw's logits. The round chooses its token, and calls `append`."""

    logits: ModelCall[Prediction | None]
    draw: PendingDraw
    append: Callable[[PendingDraw, Choice | None], int | None]


def _set_scores(states: Sequence[TokenState], scores: Sequence[Score]) -> None:
    for state, score in zip(states, scores, strict=True):
        state.set_score(score)


def predict(branch: Branch, ahead: Sequence[int] = ()) -> ModelCall[dict[Node, Prediction]]:
    """Ask for the logits at the branch's tip, and after each of the tokens `ahead` that fits.

    The tokens that were forced since the last pass are scored in the same one.
    """
    engine, nodes, forced = branch.engine, [branch.tip], branch.unscored()
    for token in ahead[: engine.max_length - len(branch.tokens)]:
        nodes.append(engine.tree.child(nodes[-1], token))
    branch.count_unshared(len(branch.tokens) + len(nodes) - 1)
    request = Request(nodes, [state.node for state in forced])

    def finish() -> dict[Node, Prediction]:
        _set_scores(forced, request.scores())
        return dict(zip(nodes, request.predictions(), strict=True))

    return ModelCall(engine, [request], finish)


async def score_forced(branches: Iterable[Branch]) -> None:
    """Give a logprob to the forced tokens at the ends of the branches, if any still lack one."""
    waiting: dict[Engine, list[list[TokenState]]] = {}
    for branch in branches:
        if forced := branch.unscored():
            branch.count_unshared(len(branch.tokens) - 1)
            waiting.setdefault(branch.engine, []).append(forced)
    for engine, groups in waiting.items():
        requests = [Request(score=[state.node for state in forced]) for forced in groups]
        await ModelCall(engine, requests, lambda: None)
        for forced, request in zip(groups, requests, strict=True):
            _set_scores(forced, request.scores())


def score(
    branch: Branch, length: int, options: Sequence[Sequence[int]]
) -> ModelCall[list[list[Score]]]:
    """Ask for the score of each token of each option, after the branch's first `length` tokens."""
    engine, forced = branch.engine, branch.unscored()
    paths = [[state.node for state in forced]]
    for option in options:
        engine.check_length(length + len(option), "the sequence with an option")
        nodes = [branch.states[length - 1].node]
        for token in option:
            nodes.append(engine.tree.child(nodes[-1], token))
        paths.append(nodes[1:])
    branch.count_unshared(length, extra=sum(len(option[1:]) for option in options))
    requests = [Request(score=nodes) if nodes else None for nodes in paths]

    def finish() -> list[list[Score]]:
        scores = [request.scores() if request else [] for request in requests]
        _set_scores(forced, scores[0])
        return scores[1:]

    return ModelCall(engine, [request for request in requests if request], finish)
