"""Scoring given continuations, and choosing among them."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from workbench.checks import check_choice, check_flag, is_list
from workbench.errors import InputError
from workbench.generation import calls
from workbench.generation.branch import Branch
from workbench.text.decoder import to_bytes
from workbench.text.healing import heal_options
from workbench.text.vocabulary import Tokens
from workbench.trace.candidates import Score
from workbench.trace.records import TokenKind

SelectMode = Literal["score", "mean", "greedy"]


class Selection(str):
    """The chosen option, as a string that also says how it was chosen."""

    mode: SelectMode
    scores: dict[str, float]
    """Each option's summed logprob; under "mean", divided by its number of tokens."""

    def __repr__(self) -> str:
        scores = ", ".join(f"{option!r}: {score:.3f}" for option, score in self.scores.items())
        return f"Selection({str(self)!r}, mode={self.mode!r}, scores={{{scores}}})"


class _Scored(NamedTuple):
    tokens: list[int]
    scores: list[Score]

    @property
    def total(self) -> float:
        return math.fsum(score.logprob for score in self.scores)


def _listed(options: Iterable[str | Tokens]) -> list[str | Tokens]:
    if isinstance(options, set | frozenset) or not is_list(options):
        raise InputError(f"the options are a list of strings, not {options!r:.80}")
    return list(options)


async def _score(
    branch: Branch, options: Sequence[str | Tokens], heal: bool
) -> tuple[int, list[_Scored]]:
    """How many of the branch's tokens the options come after, and each option scored."""
    branch.ensure_context()
    vocab, taken_back = branch.vocab, 0
    if check_flag("heal", heal):
        texts = [to_bytes(option) for option in options if isinstance(option, str)]
        if len(texts) < len(options):
            raise InputError("healing encodes the options again, so they must be strings")
        taken_back, encoded = heal_options(vocab, branch.tokens, texts)
    else:
        encoded = [vocab.to_tokens(option) for option in options]
    length = len(branch.tokens) - taken_back
    scores = await calls.score(branch, length, encoded)
    return length, list(map(_Scored, encoded, scores))


async def score(branch: Branch, options: Iterable[str | Tokens], *, heal: bool) -> list[float]:
    branch.begin_action(writes=False)
    _, scored = await _score(branch, _listed(options), heal)
    return [option.total for option in scored]


async def select(
    branch: Branch, options: Iterable[str], *, mode: SelectMode, heal: bool
) -> Selection:
    """Choose an option, and force it onto the branch."""
    given = _listed(options)
    texts = [option for option in given if isinstance(option, str) and option]
    if not texts or len(texts) != len(given):
        raise InputError(f"select needs one or more non-empty strings, not {given!r:.80}")
    check_choice("mode", mode, get_args(SelectMode))
    with branch.writing():
        branch.log(f"select({len(texts)} options, mode={mode!r})")
        length, scored = await _score(branch, texts, heal)
    values = [o.total / len(o.tokens) if mode == "mean" else o.total for o in scored]
    if max(values) == -math.inf:
        raise InputError("the model gives every option a probability of zero")
    best = _walk_greedily(scored) if mode == "greedy" else values.index(max(values))
    best, overruled = branch.run.chooser.choose_option(branch.path, texts, values, best)
    text_length = len(branch.data)
    branch.truncate(length)
    for token, known in zip(*scored[best], strict=True):
        healed = len(branch.data) < text_length
        branch.force([token], TokenKind.HEALED if healed else TokenKind.FORCED)
        branch.states[-1].set_score(known)
    if first := branch.states[length].record:
        first.options, first.option = tuple(zip(texts, values, strict=True)), best
        first.kind = TokenKind.CHOSEN if overruled else first.kind
    selection = Selection(texts[best])
    selection.mode, selection.scores = mode, dict(zip(texts, values, strict=True))
    return selection


def _walk_greedily(options: Sequence[_Scored]) -> int:
    """Follow the likeliest token that some option has next.

    Where one option ends and others go on, ending has the probability of all other tokens.
    """
    alive, depth = [i for i, option in enumerate(options) if option.total > -math.inf], 0
    while len(alive) > 1:
        going_on = [i for i in alive if depth < len(options[i].tokens)]
        chance = {options[i].tokens[depth]: options[i].scores[depth].logprob for i in going_on}
        chances = list(map(math.exp, chance.values()))
        ended = [i for i in alive if depth == len(options[i].tokens)]
        if ended and 1 - sum(chances) >= max(chances, default=0):
            return ended[0]
        best = max(chance, key=chance.__getitem__)
        alive, depth = [i for i in going_on if options[i].tokens[depth] == best], depth + 1
    return alive[0]
