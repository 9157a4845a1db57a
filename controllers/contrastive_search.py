"""Contrastive search (Su et al., 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import normalize

import workbench as wb
from controllers._checks import check_counts, check_number


@dataclass
class ContrastiveSearch(wb.Script):
    """Takes, of the `k` likeliest tokens, one that is likely and unlike the tokens before it.

    A token's score is (1 - alpha) * its probability - alpha * its highest cosine similarity with an
    earlier token. As in transformers, the probability is after the mask and the stages, and the
    similarity is of the last hidden states after the final norm. It draws nothing.

    `k` forks follow the text and try its candidates, in a pass that also gives the winner's logits.
    """

    k: int = 4
    alpha: float = 0.6

    def __post_init__(self) -> None:
        check_counts(self, "k")
        check_number(self, "alpha", least=0, most=1)

    async def main(self, seq: wb.ScriptSequence) -> None:
        writer = seq.writer()
        forks = seq.fork(min(self.k, len(seq.vocab)))
        context = normalize(await seq.hidden(-1, all_tokens=True, norm=True))
        while not writer.finished:
            drawn = (await writer.look()).drawn
            likeliest = drawn.topk(len(forks)).indices.tolist()
            if not (tokens := [token for token in likeliest if drawn[token] > -math.inf]):
                writer.draw()  # a dead end
                break
            states = await _states_of(forks[: len(tokens)], tokens)
            similarity = (states @ context.T).amax(1)
            scores = (1 - self.alpha) * drawn[tokens].exp() - self.alpha * similarity
            for fork, score in zip(forks, scores.tolist(), strict=False):
                fork.annotate(contrastive_score=score)
                fork.rewind(1)
            best = int(scores.argmax())
            state = states[best]
            if (taken := writer.take(tokens[best])) != tokens[best]:  # `run.branch` has changed it
                state = normalize(await seq.hidden(-1, norm=True), dim=0)
            context = torch.cat([context, state[None]])
            for fork in () if writer.finished else forks:
                fork.append(taken)
        for fork in forks:
            fork.prune("tried the candidates")
        seq.keep([writer])


async def _states_of(forks: list[wb.ScriptSequence], tokens: list[int]) -> torch.Tensor:
    """Append a token to each fork, and give their last hidden states, as rows of length 1."""
    for fork, token in zip(forks, tokens, strict=True):
        fork.append(token)
    states: list[Any] = await wb.gather(*(fork.hidden(-1, norm=True) for fork in forks))
    return normalize(torch.stack(states))
