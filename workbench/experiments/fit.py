"""Testing a strategy against a distribution."""

import math
from collections.abc import Mapping
from typing import Any

from workbench.checks import check_number
from workbench.errors import DistributionError, InputError
from workbench.experiments.samples import take_samples
from workbench.experiments.strategy import Strategy
from workbench.interrupts import guarded
from workbench.lm import LM, check_model
from workbench.text.prompt import Prompt

_MIN_EXPECTED = 5
"""Rarer texts are pooled, since the test's approximation does not hold for them."""
_ROWS_SHOWN = 5
_SUM_TOLERANCE = 1e-3


@guarded
def assert_distribution(
    lm: LM,
    strategy: Strategy,
    expected: Mapping[str, float],
    prompt: Prompt = "",
    *,
    samples: int = 2000,
    level: float = 0.001,
    seed: int = 0,
    **options: Any,
) -> float:
    """Raise a DistributionError unless a strategy writes each text as often as `expected` says.

    It is a chi-squared test, which a right strategy fails for a share `level` of seeds. Gives the
    p-value. The options are `generate`'s.
    """
    from scipy.stats import chi2

    check_model(lm)
    level, shares = check_number("level", level, minimum=0, maximum=1), _shares(expected)
    found = take_samples(lm, strategy, prompt, samples, seed, options).texts
    if impossible := [text for text, _ in found.most_common() if not shares.get(text, 0)]:
        what = "no valid answer" if impossible[0] is None else f"{impossible[0]!r:.80}"
        times = f"{found[impossible[0]]:,} of {samples:,} samples"
        raise DistributionError(f"{times} gave {what}, which should never happen")
    cells = _pooled([(samples * share, found[text]) for text, share in shares.items() if share])
    if len(cells) < 2 and len(shares) > 1 and max(shares.values()) < 1:
        raise InputError(f"{samples:,} samples are too few to test this distribution")
    statistic = sum((seen - due) ** 2 / due for due, seen in cells)
    p_value = float(chi2.sf(statistic, len(cells) - 1)) if len(cells) > 1 else 1.0
    if p_value < level:
        worst = sorted(shares, key=lambda text: -abs(found[text] / samples - shares[text]))
        first, *others = (
            f"{text!r:.60}: {found[text] / samples:.1%}, not {shares[text]:.1%}"
            for text in worst[:_ROWS_SHOWN]
        )
        heading = f"{samples:,} samples do not fit (p = {p_value:.2g}). Furthest off is {first}"
        raise DistributionError("\n  ".join([heading, *others]))
    return p_value


def _shares(expected: object) -> dict[str | None, float]:
    if not isinstance(expected, Mapping):
        raise InputError(
            "expected is a dict from text to probability, such as truth.conditional, "
            f"not a {type(expected).__name__}"
        )
    shares = {
        t: check_number(f"the probability of {t!r}", p, minimum=0) for t, p in expected.items()
    }
    total = math.fsum(shares.values())
    if abs(total - 1) > _SUM_TOLERANCE:
        raise InputError(f"the expected probabilities add up to {total:.4g}, not 1")
    return {text: share / total for text, share in shares.items()}


def _pooled(cells: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Pairs of an expected and a seen count, with the rarest joined until none is too rare."""
    pooled: list[tuple[float, int]] = []
    for due, seen in sorted(cells, key=lambda cell: cell[0]):
        if pooled and pooled[-1][0] < _MIN_EXPECTED:
            due, seen = due + pooled[-1][0], seen + pooled.pop()[1]
        pooled.append((due, seen))
    if len(pooled) > 1 and pooled[-1][0] < _MIN_EXPECTED:
        (due, seen), (last_due, last_seen) = pooled[-2:]
        pooled[-2:] = [(due + last_due, seen + last_seen)]
    return pooled
