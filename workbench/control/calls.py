"""The three ways in which a branch uses the model: to predict, to draw, and to score."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from workbench.control.branch import Branch, Link
from workbench.control.masking import Gate
from workbench.control.tasks import ModelCall
from workbench.engine.request import Request, Score
from workbench.sampling import noise
from workbench.sampling.funnel import Funnel
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.text.prompt import first_token
from workbench.text.token_set import Mask
from workbench.trace.recorder import describe_draw
from workbench.trace.records import TokenKind

T = TypeVar("T")


class Drawn(NamedTuple):
    token: int
    kept: bool
    """False for a token that ends the text without joining it."""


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
    forced = _unscored(branch)
    request = Request([branch.tip], [link.node for link in forced])

    def finish() -> T:
        _note_scores(forced, request.scores())
        return then(request.predictions()[0])

    return ModelCall(branch.engine, [request], finish)


def draw(
    branch: Branch,
    mask: Mask | None,
    stages: Sequence[Stage],
    *,
    ending: Callable[[int], bool],
    kind: TokenKind = TokenKind.SAMPLED,
    gate: Gate | None = None,
) -> ModelCall[Drawn | None]:
    """Draw a token and add it to the branch, unless `ending` holds for it. None is a dead end."""
    shared, vocab = branch.shared, branch.vocab
    watch = shared.stopwatch
    masks = [mask, None if vocab.drawable is None else vocab.drawable.mask]

    def attempt(prediction: Prediction, key: int, gate: Gate | None) -> tuple[Funnel, int | None]:
        with watch.phase("mask"):
            given = [m for m in (*masks, gate.mask() if gate else None) if m is not None]
            funnel = Funnel(prediction, reduce(operator.and_, given) if given else None)
        start, memory = branch.marks[0].index, branch.memory
        funnel.run(stages, tokens=branch.tokens, start=start, vocab=vocab, key=key, memory=memory)
        return funnel, None if funnel.is_empty else noise.draw(funnel.final.logits, key)

    def choose(prediction: Prediction) -> Drawn | None:
        key, masked = branch.next_draw_key(), True
        # The winner among all tokens, if it is legal, is also the winner among the legal ones.
        if gate and gate.schedule == "optimistic":
            funnel, token = attempt(prediction, key, None)
            with watch.phase("mask"):
                masked = token is None or not gate.allows(token)
        if masked:
            funnel, token = attempt(prediction, key, gate)
        if token is None:
            return None
        memory, logprob = funnel.remember(token, branch.memory), prediction.logprob(token)
        with watch.phase("recording"):
            if kept := not ending(token):
                link = branch.push(token, kind)
                link.logprob, link.memory, record = logprob, memory, link.record
            else:
                record = branch.ending = branch.record(token, kind)
            if record:
                record.mask_schedule = gate.schedule if gate else None
                describe_draw(record, funnel, vocab, masked=masked)
            shared.usage.sampled_tokens += 1
            if shared.usage.time_to_first_token is None:
                shared.usage.time_to_first_token = watch.total()
        return Drawn(token, kept)

    call = predict(branch, choose)
    call.before_pass = gate.before_pass if gate else None
    return call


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
