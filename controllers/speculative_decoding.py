"""Speculative decoding (Leviathan et al., 2023; Chen et al., 2023), and prompt lookup."""

import math
from dataclasses import dataclass

import torch

import workbench as wb
from controllers._checks import check_counts, check_kind

Guess = tuple[int, torch.Tensor]
"""A token, and the probabilities that it was drawn with."""


@dataclass
class SpeculativeDecoding(wb.Script):
    """Guesses up to `lookahead` tokens cheaply, and checks them all in one pass of the model.

    Target: ordinary sampling, with its mask and stages, and no fast-forward. It is exact, whatever
    the guesses. They come from a `draft` model; or without one, from what followed the last
    occurrence of the text's final `ngram` tokens, or of fewer.

    The output is annotated with the tokens `drafted` and `accepted`, and the `acceptance` rate:
    the share of the guesses that were judged, which leaves out those after a refused one.
    """

    draft: wb.LM | None = None
    lookahead: int = 4
    ngram: int = 3

    def __post_init__(self) -> None:
        check_kind(self, "draft", wb.LM, "a model from wb.load or wb.toy", optional=True)
        check_counts(self, "lookahead", "ngram")

    async def main(self, seq: wb.ScriptSequence) -> None:
        writer, drafter = seq.writer(memory_from="drawn"), None
        if self.draft:
            seq.vocab.check_same(self.draft.vocab)
            drafter = seq.open(seq.tokens, lm=self.draft).writer()
        drafted = accepted = refused = 0
        while not writer.finished:
            guesses = await self._ask(drafter, writer) if drafter else self._look_up(writer)
            await writer.look(ahead=[token for token, _ in guesses])
            good, bad = await _verify(writer, guesses)
            drafted, accepted, refused = drafted + len(guesses), accepted + good, refused + bad
        if drafter:
            drafter.prune("the draft")
        rate = accepted / (accepted + refused) if accepted + refused else math.nan
        writer.annotate(drafted=drafted, accepted=accepted, acceptance=rate)
        seq.keep([writer])

    async def _ask(self, drafter: wb.Writer, writer: wb.Writer) -> list[Guess]:
        """Bring the draft level with the text, then let it write on."""
        text, draft = writer.generated, drafter.generated
        pairs = enumerate(zip(text, draft, strict=False))
        common = next((i for i, (a, b) in pairs if a != b), min(len(text), len(draft)))
        drafter.rewind(common)
        if not drafter.finished:
            await drafter.look(ahead=text[common:])
        for token in text[common:]:
            if not drafter.finished:  # its context can be the shorter one
                await drafter.look()
                drafter.take(token)
        guesses: list[Guess] = []
        while len(guesses) < self.lookahead and not drafter.finished:
            odds = (await drafter.look()).drawn.exp()
            if (guess := drafter.draw()) is not None:
                guesses.append((guess, odds))
        return guesses

    def _look_up(self, writer: wb.Writer) -> list[Guess]:
        tokens = writer.tokens
        for size in range(self.ngram, 0, -1):
            for end in range(len(tokens) - 1, size - 1, -1):
                if tokens[end - 1] == tokens[-1] and tokens[end - size : end] == tokens[-size:]:
                    ids = torch.arange(len(writer.vocab))
                    return [(t, (ids == t).float()) for t in tokens[end : end + self.lookahead]]
        return []


async def _verify(writer: wb.Writer, guesses: list[Guess]) -> tuple[int, int]:
    """Accept each guess with probability p / q, then draw. Counts the accepted and the refused."""
    for index, (token, q) in enumerate(guesses):
        p = (await writer.look()).drawn.exp()
        if writer.rng.random() * float(q[token]) >= float(p[token]):
            # What the guesses propose too seldom. Rounding can leave nothing, where p is q.
            rest = (p - q).clamp(0)
            writer.draw(proposal=(rest if rest.any() else p).log())
            return index, 1
        if writer.take(token) != token:  # `run.branch` has changed it
            return index, 1
        if writer.finished:
            return index + 1, 0
    await writer.look()
    writer.draw()
    return len(guesses), 0
