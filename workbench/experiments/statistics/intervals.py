"""Confidence intervals for the mean of one score a prompt."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from workbench.experiments.statistics.cells import Floats

NO_BOUNDS = (math.nan, math.nan)
_ROUNDING = 1e-12
"""Scores that differ by less than this share of their size are equal but for rounding."""


@dataclass(frozen=True)
class Student:
    """Student's interval, reaching further on the side to which the scores are skewed."""

    centre: float
    error: float
    freedom: float
    lean: float = 0.0

    @classmethod
    def of(cls, scores: Floats) -> "Student":
        count, size = len(scores), float(np.abs(scores).max())
        residuals = scores / size - (scores / size).mean()  # a perplexity's cube can overflow
        spread = float(residuals.std(ddof=1))
        skew = float((residuals**3).mean() / residuals.std() ** 3)
        root = math.sqrt(count)
        return cls(mean(scores), size * spread / root, count - 1, skew / (3 * root))

    def bounds(self, alpha: float) -> tuple[float, float]:
        reach = -float(special.stdtrit(self.freedom, alpha / 2))
        below = reach + max(-self.lean, 0) * reach**2
        above = reach + max(self.lean, 0) * reach**2
        return self.centre - below * self.error, self.centre + above * self.error

    def p_value(self) -> float:
        """The `alpha` at which a bound is zero."""
        distance = abs(self.centre) / self.error
        lean = max(-self.lean if self.centre > 0 else self.lean, 0)
        reach = 2 * distance / (1 + math.sqrt(1 + 4 * lean * distance))
        return 2 * float(special.stdtr(self.freedom, -reach))


def mean(scores: Floats) -> float:
    with np.errstate(invalid="ignore"):
        return float(scores.mean()) if len(scores) else math.nan


def can_be_bounded(scores: Floats) -> bool:
    return len(scores) > 1 and bool(np.isfinite(scores).all())


def all_equal(scores: Floats) -> bool:
    return bool(np.ptp(scores) <= _ROUNDING * np.abs(scores).max())


def interval(scores: Floats, alpha: float, *, binary: bool) -> tuple[float, float]:
    if not can_be_bounded(scores):
        return NO_BOUNDS
    if binary:
        return _share_interval(scores, alpha)
    return NO_BOUNDS if all_equal(scores) else Student.of(scores).bounds(alpha)


def _share_interval(shares: Floats, alpha: float) -> tuple[float, float]:
    count = len(shares) + 1
    centre = (shares.sum() + 0.5) / count
    variance = (((shares**2).sum() + 0.5) / count - centre**2) / (count + 1)
    weight = centre * (1 - centre) / variance - 1
    low, high = special.betaincinv(
        centre * weight, (1 - centre) * weight, [alpha / 2, 1 - alpha / 2]
    )
    return min(float(low), mean(shares)), max(float(high), mean(shares))
