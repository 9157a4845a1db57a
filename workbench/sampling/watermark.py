"""A green-list watermark, and the test that finds it in a text without the model."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from workbench.checks import check_flag, check_integer
from workbench.errors import InputError
from workbench.interrupts import guarded
from workbench.sampling.parameters import Parameters, check_tokens
from workbench.sampling.stage import StageContext
from workbench.text.vocabulary import Vocabulary, as_vocabulary


@dataclass(frozen=True)
class Detection:
    """The evidence for a watermark in one text."""

    scored: int
    """How many tokens were counted."""
    green: int
    """How many of those were green."""
    z: float
    """How many standard deviations that is above chance."""
    p_value: float
    """The chance of so many green tokens or more in a text written without the key."""
    marks: tuple[bool | None, ...] = field(repr=False)
    """Whether each token was green; None for one that was not counted."""


@dataclass(frozen=True, repr=False)
class Watermark(Parameters):
    """Add `bias` to a green list: a `fraction` of the vocabulary, picked by the previous token.

    The lists are those of transformers' default scheme, "lefthash", on the CPU, and so is the
    default `key`: either's detector finds the other's watermark. The key is no secret from
    whoever has the run, since the trace names it.
    """

    bias: float = 2.0
    fraction: float = 0.25
    key: int = 15485863

    commutes_with_mask = True

    def __post_init__(self) -> None:
        self._number("bias")
        self._number("fraction", 0, 1, ends=False)
        self._integer("key", 1)

    def _green_count(self, size: int) -> int:
        return max(1, int(size * self.fraction))  # a toy's share could round down to none

    def _green_list(self, previous: int, size: int) -> torch.Tensor:
        # Not `context.rng`: the detector must find the same list, knowing only the key.
        generator = torch.Generator().manual_seed(self.key * previous % (2**64 - 1))
        return torch.randperm(size, generator=generator)[: self._green_count(size)]

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if history := context.history:
            logits[self._green_list(history[-1], len(logits))] += self.bias
        return logits

    def detect(
        self, text: str | Iterable[int], vocab: Vocabulary | int, *, ignore_repeats: bool = True
    ) -> Detection:
        """Test a text, or its token ids, for this watermark. Leave the prompt out.

        `vocab` is the vocabulary of the model that wrote it; for ids, its size will do.

        A pair of tokens has the same colour each time, so a repeat is no new evidence, and by
        default it is counted once. transformers by default counts every repeat, as
        `ignore_repeats=False` does; the p-value of a repetitive text then means little.
        The p-value is the exact binomial tail, not the normal approximation from `z`.
        """
        ignore_repeats = check_flag("ignore_repeats", ignore_repeats, or_none=True)
        if not isinstance(vocab, numbers.Number | int):
            vocab = as_vocabulary(vocab)
            size, ids = len(vocab), vocab.encode(text) if isinstance(text, str) else text
        elif isinstance(text, str):
            raise InputError("to detect a watermark in a string, give the model's Vocabulary")
        else:
            size, ids = check_integer("the vocabulary's size", vocab, minimum=2), text
        chance = self._green_count(size) / size
        marks = self._marks(check_tokens("the text", ids, size), size, ignore_repeats)
        green, scored = marks.count(True), len(marks) - marks.count(None)
        deviation = math.sqrt(scored * chance * (1 - chance))
        z = (green - scored * chance) / deviation if scored else 0.0
        return Detection(scored, green, z, _binomial_tail(green, scored, chance), tuple(marks))

    def _marks(self, tokens: tuple[int, ...], size: int, ignore_repeats: bool) -> list[bool | None]:
        # Grouped by the previous token, since making a list costs a shuffle of the vocabulary.
        places: dict[int, list[int]] = defaultdict(list)
        for place, previous in enumerate(tokens[:-1], start=1):
            places[previous].append(place)
        marks: list[bool | None] = [None] * len(tokens)
        for previous, following in places.items():
            green = torch.zeros(size, dtype=torch.bool)
            green[self._green_list(previous, size)] = True
            seen = set()
            for place in following:
                if not (ignore_repeats and tokens[place] in seen):
                    marks[place] = bool(green[tokens[place]])
                seen.add(tokens[place])
        return marks


@guarded
def _binomial_tail(successes: int, trials: int, chance: float) -> float:
    """The probability of at least so many successes."""
    from scipy.special import bdtrc  # `import workbench` does without scipy

    return float(bdtrc(successes - 1, trials, chance)) if successes else 1.0
