"""Guessing a branch's next tokens: the text is taken to go on as it did after an earlier match."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from workbench.sampling.repetition import suffix_matches
from workbench.trace.records import BranchPath

_MIN_CHANCE = 0.3
"""A guess costs a tenth to a fifth of a pass, and saves a whole one if it is used."""
_DOUBT = 3
"""A match of n tokens is expected to go on with a chance of n / (n + `_DOUBT`)."""
_MEMORY = 0.9
"""The weight that earlier outcomes keep with each new one."""


class _Forecast(NamedTuple):
    position: int
    token: int
    chance: float


class Guesser:
    """Guesses for the branches of one run, and backs off if they are right less than expected.

    It checks each first guess against what came, whether or not that was worth computing. So it
    also notices, at no cost, when guessing would pay again.
    """

    def __init__(self) -> None:
        self._forecasts: dict[BranchPath, _Forecast] = {}
        self._hits = self._expected = 1.0

    def guess(self, path: BranchPath, tokens: list[int], limit: int) -> list[int]:
        """The next tokens, `limit` at most, for as long as all are likely enough to be right."""
        self._learn(self._forecasts.pop(path, None), tokens)
        place, length = max(suffix_matches(tokens), key=lambda match: match[1], default=(0, 0))
        if not length:
            return []
        self._forecasts[path] = _Forecast(len(tokens), tokens[place], _chance(length))
        source, trust = tokens[place : place + limit], self._hits / self._expected
        chances = accumulate((min(1, trust * _chance(length + n)) for n in range(limit)), mul)
        count = sum(chance >= _MIN_CHANCE for chance in chances)
        return [source[index % len(source)] for index in range(count)]  # a loop goes round again

    def _learn(self, forecast: _Forecast | None, tokens: Sequence[int]) -> None:
        if forecast and forecast.position < len(tokens):
            self._hits = self._hits * _MEMORY + (tokens[forecast.position] == forecast.token)
            self._expected = self._expected * _MEMORY + forecast.chance


def _chance(length: int) -> float:
    return length / (length + _DOUBT)
