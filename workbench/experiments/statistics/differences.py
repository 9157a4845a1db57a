"""Paired differences from a baseline, with one error rate for all of them together."""

import math

import numpy as np
import pandas as pd

from workbench.checks import check_integer, listed
from workbench.errors import InputError
from workbench.experiments.statistics.cells import Cells, Floats, error_rate
from workbench.experiments.statistics.intervals import (
    NO_BOUNDS,
    Student,
    all_equal,
    can_be_bounded,
    mean,
)
from workbench.experiments.statistics.multiplicity import MaxT


def compare(
    table: pd.DataFrame,
    metric: str,
    baseline: str | tuple[str, str],
    *,
    confidence: float = 0.95,
    failed_as: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each other strategy: its `difference` from the baseline, on cells that both have.

    `low` and `high` hold for all rows at once, and leave out zero exactly when the row is
    `significant`. `failed` counts the failed cells of both sides. With several models, a name is
    the baseline within each model, and a (model, strategy) tuple is the baseline of all.
    """
    cells, alpha = Cells(table, failed_as), error_rate(confidence)
    rng = np.random.default_rng(check_integer("seed", seed, minimum=0))
    measured, pairs = cells.metric(metric), _pairs(cells, baseline)
    paired = [cells.paired(measured, *pair) for pair in pairs]
    estimates = [_estimate(differences, measured.binary) for _, differences in paired]
    tested = [pair for pair, estimate in zip(paired, estimates, strict=True) if estimate]
    correction = MaxT(tested, rng)
    alpha_each, limit = correction.alpha_each(alpha), 1.0 if measured.binary else math.inf

    records = []
    for pair, (_, differences), estimate in zip(pairs, paired, estimates, strict=True):
        difference, (low, high) = mean(differences), NO_BOUNDS
        p = p_adjusted = 1.0 if can_be_bounded(differences) else math.nan
        if estimate:
            low, high = estimate.bounds(alpha_each)
            low, high = min(max(low, -limit), difference), max(min(high, limit), difference)
            p = estimate.p_value()
            p_adjusted = correction.adjust(p)
        records.append(
            {
                "difference": difference,
                "low": low,
                "high": high,
                "p": p,
                "p_adjusted": p_adjusted,
                "significant": p_adjusted < alpha,
                "prompts": len(differences),
                "failed": sum(int(cells.failed[cells.rows[side]].sum()) for side in pair),
            }
        )
    frame = pd.DataFrame(records, index=cells.index[[strategy for strategy, _ in pairs]])
    frame.attrs = {"metric": metric, "baseline": baseline, "confidence": confidence}
    return frame


def _pairs(cells: Cells, baseline: object) -> list[tuple[int, int]]:
    """The number of each strategy to compare, and that of its baseline."""
    keys = list(zip(cells.strategies["model"], cells.strategies["strategy"], strict=True))
    pairs = []
    for strategy, (model, _) in enumerate(keys):
        wanted = (model, baseline) if isinstance(baseline, str) else baseline
        if not isinstance(wanted, tuple) or wanted not in keys:
            named = not isinstance(baseline, tuple)
            choices = [name for owner, name in keys if owner == model] if named else keys
            whose = f" of the model {model!r}" if named and cells.several_models else ""
            families = zip(
                cells.strategies["model"], cells.strategies.get("family", ()), strict=False
            )
            tune = (
                ", but a family. To compare families, use compare_tuned or "
                "plot_differences(..., tuned=True). Or"
            )
            known = isinstance(wanted, tuple) and wanted in list(families)
            raise InputError(
                f"the baseline {baseline!r} is not a strategy{whose}{tune if known else ';'} "
                f"choose from: {listed(choices)}"
            )
        if keys[strategy] != wanted:
            pairs.append((strategy, keys.index(wanted)))
    if not pairs:
        hint = "; to compare models, give a (model, strategy) tuple" if cells.several_models else ""
        raise InputError(f"there is no other strategy to compare with {baseline!r}{hint}")
    return pairs


def _estimate(differences: Floats, binary: bool) -> Student | None:
    if not can_be_bounded(differences):
        return None
    if not binary and not all_equal(differences):
        return Student.of(differences)
    # A few wins and no loss have little spread, which would pass for certainty. So add half a
    # prompt won and half a prompt lost, by the largest margin seen.
    margin = float(np.abs(differences).max()) or float(binary)
    if not margin:
        return None
    count, scaled = len(differences) + 1, differences / margin
    centre = float(scaled.sum()) / count
    variance = (float((scaled**2).sum()) + 1) / count - centre**2
    return Student(margin * centre, margin * math.sqrt(variance / count), count - 1)
