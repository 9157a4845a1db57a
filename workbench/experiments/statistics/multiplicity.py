"""The single-step max-T correction for making several comparisons at once.

If no strategy differs from the baseline, the comparisons' normal scores are a vector Z with some
correlation R, and a p-value with score z is adjusted to P(max |Z| > z). Near copies of one setting
then cost about as much as one comparison, where Bonferroni's correction would charge for each.

Counting draws of Z would give a step function that is zero in the tail. But Z is a direction times
an independent length, whose square is chi-squared. So only directions are drawn, and along each the
chance of passing z is exact.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from workbench.experiments.statistics.cells import Floats, Integers

_DIRECTIONS = 4000
_DOUBT = 3
"""Few prompts overstate correlations, so they are shrunk as if this many more had shown none."""


class MaxT:
    def __init__(self, paired: Sequence[tuple[Integers, Floats]], rng: np.random.Generator) -> None:
        """Each comparison is its prompts' numbers and the difference on each."""
        self._count = len(paired)
        if self._count > 1:
            directions = rng.standard_normal((_DIRECTIONS, self._count))
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            root = np.linalg.cholesky(_correlation(paired))
            self._peaks = np.abs(directions @ root.T).max(axis=1)

    def adjust(self, p: float) -> float:
        if self._count < 2:
            return p
        lengths = special.ndtri(p / 2) / self._peaks
        chance = float(special.chdtrc(self._count, lengths**2).mean())
        return min(max(chance, p), self._count * p)

    def alpha_each(self, alpha: float) -> float:
        """The p-value that is adjusted to `alpha`."""
        if self._count < 2:
            return alpha
        least = alpha / (self._count + 1)
        return float(optimize.brentq(lambda p: self.adjust(p) - alpha, least, alpha, xtol=1e-300))


def _correlation(paired: Sequence[tuple[Integers, Floats]]) -> Floats:
    residuals = np.zeros((len(paired), max(prompts.max() for prompts, _ in paired) + 1))
    for row, (prompts, differences) in zip(residuals, paired, strict=True):
        scaled = differences / (np.abs(differences).max() or 1)
        row[prompts] = scaled - scaled.mean()
        count = len(prompts)
        row *= np.sqrt(count / (count + _DOUBT)) / (np.linalg.norm(row) or 1)
    correlation: Floats = residuals @ residuals.T
    np.fill_diagonal(correlation, 1)
    return correlation
