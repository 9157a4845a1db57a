"""Asking the model about a branch: to predict its next token, or to score given ones."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from workbench.control.branch import Branch
from workbench.control.links import Link
from workbench.control.tasks import ModelCall
from workbench.engine.request import Request, Score
from workbench.engine.tree import Node
from workbench.sampling.prediction import Prediction
from workbench.text.prompt import first_token
from workbench.trace.records import TokenKind, TokenRecord

T = TypeVar("T")


def ensure_context(branch: Branch) -> None:
    """A branch that was rewound to nothing starts from BOS, as an empty prompt does."""
    if not branch.tokens:
        branch.push(first_token(branch.vocab), TokenKind.PROMPT)
        for mark in branch.marks:
            mark.index = 1


def _unscored(branch: Branch) -> list[Link]:
    """The forced tokens since the last pass."""
    first = len(branch.links)
    while first and branch.links[first - 1].unscored:
        first -= 1
    return branch.links[first:]


def _note_scores(links: Sequence[Link], scores: Sequence[Score]) -> None:
    for link, score in zip(links, scores, strict=True):
        link.logprob, link.unscored = score.logprob, False
        if record := link.record:
            record.logprob, record.entropy, record.candidates = score


def predict(branch: Branch, then: Callable[[Prediction], T]) -> ModelCall[T]:
    """Ask for the next token's logits. Tokens forced before it are scored in the same pass."""
    ensure_context(branch)
    call, tip = predict_along(branch, ()), branch.tip
    return ModelCall(call.engine, call.requests, lambda: then(call.finish()[tip]))


def predict_along(branch: Branch, tokens: Sequence[int]) -> ModelCall[dict[Node, Prediction]]:
    """`predict`, and in the same pass also after each of these tokens that fits."""
    engine, nodes, forced = branch.engine, [branch.tip], _unscored(branch)
    for token in tokens[: engine.max_length - len(branch.tokens)]:
        nodes.append(engine.tree.child(nodes[-1], token))
    branch.count_unshared(len(branch.tokens) + len(nodes) - 1)
    request = Request(nodes, [link.node for link in forced])

    def finish() -> dict[Node, Prediction]:
        _note_scores(forced, request.scores())
        return dict(zip(nodes, request.predictions(), strict=True))

    return ModelCall(engine, [request], finish)


def recall_scores(branch: Branch, following: TokenRecord, records: Sequence[TokenRecord]) -> None:
    """Stand in for `predict` in a replay. `following` is the branch's next token, in `records`."""
    branch.count_unshared(len(branch.tokens))
    for link in reversed(_unscored(branch)):
        assert following.parent is not None
        following = records[following.parent]
        if following.candidates:
            scored = Score(following.logprob, following.entropy, following.candidates)
            _note_scores([link], [scored])


def score(
    branch: Branch, length: int, options: Sequence[Sequence[int]]
) -> ModelCall[list[list[Score]]]:
    """The score of each token of each option, after the branch's first `length` tokens."""
    engine = branch.engine
    forced = _unscored(branch)
    paths = []
    for option in options:
        engine.check_length(length + len(option), "the sequence with an option")
        nodes = [branch.links[length - 1].node]
        for token in option:
            nodes.append(engine.tree.child(nodes[-1], token))
        paths.append(nodes[1:])
    branch.count_unshared(length, extra=sum(len(option[1:]) for option in options))
    requests = [
        Request(score=nodes) if nodes else None for nodes in [[f.node for f in forced], *paths]
    ]

    def finish() -> list[list[Score]]:
        scores = [request.scores() if request else [] for request in requests]
        _note_scores(forced, scores[0])
        return scores[1:]

    return ModelCall(engine, [request for request in requests if request], finish)


def force_scored(
    branch: Branch, tokens: Sequence[int], scores: Sequence[Score], healed: int
) -> None:
    """Force tokens that were scored, and so fit. Those before byte `healed` are healed."""
    for token, known in zip(tokens, scores, strict=True):
        branch.force([token], TokenKind.HEALED if len(branch.data) < healed else TokenKind.FORCED)
        _note_scores(branch.links[-1:], [known])
