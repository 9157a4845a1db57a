"""Paired differences from a baseline, with one error rate for all of them together."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from workbench.checks import check_integer, listed
from workbench.errors import InputError
from workbench.experiments.statistics import methods
from workbench.experiments.statistics.cells import Cells, Floats, Integers, error_rate
from workbench.experiments.statistics.intervals import (
    NO_BOUNDS,
    Student,
    all_equal,
    can_be_bounded,
    clipped,
    mean,
)
from workbench.experiments.statistics.multiplicity import MaxT
from workbench.experiments.statistics.noted import NotedFrame, percent
from workbench.experiments.traits import NO_TRAITS, Limits, Traits

_Test = tuple[float, float, float, float]
"""A row's two bounds, its p-value, and its adjusted p-value."""


def compare(
    table: pd.DataFrame,
    metric: str,
    baseline: str | tuple[str, str],
    traits: Mapping[str, Traits] = NO_TRAITS,
    /,
    *,
    confidence: float = 0.95,
    failed_as: float | None = None,
    limits: Mapping[str, Limits] | None = None,
    method: str = "default",
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each other strategy: its `difference` from the baseline, on cells that both have.

    `low` and `high` hold for all rows at once, and leave out zero when the row is
    `significant`. `failed` counts the failed cells of both sides. With several models, a name is
    the baseline within each model, and a (model, strategy) tuple is the baseline of all.
    """
    cells, alpha = Cells(table, traits, failed_as, limits), error_rate(confidence)
    method, seed = methods.check_test(method), check_integer("seed", seed, minimum=0)
    measured, pairs = cells.metric(metric), _pairs(cells, baseline)
    paired = [cells.paired(measured, *pair) for pair in pairs]
    if method == "default":
        tests = _max_t_tests(paired, measured.binary, alpha, seed)
    else:
        tests = _bonferroni_tests([differences for _, differences in paired], method, alpha, seed)
    span = measured.limits[1] - measured.limits[0]

    records = []
    for pair, (_, differences), (low, high, p, p_adjusted) in zip(
        pairs, paired, tests, strict=True
    ):
        low, high = clipped((low, high), (-span, span))
        records.append(
            {
                "difference": mean(differences),
                "low": low,
                "high": high,
                "p": p,
                "p_adjusted": p_adjusted,
                "significant": p_adjusted < alpha,
                "prompts": len(differences),
                "failed": sum(int(cells.failed[cells.rows[side]].sum()) for side in pair),
            }
        )
    frame = NotedFrame(records, index=cells.index[[strategy for strategy, _ in pairs]])
    frame.attrs = {"metric": metric, "baseline": baseline, "confidence": confidence}
    frame.attrs |= {"method": method, "note": _note(frame, method, measured.binary, confidence)}
    return frame


def _max_t_tests(
    paired: list[tuple[Integers, Floats]], binary: bool, alpha: float, seed: int
) -> list[_Test]:
    estimates = [_estimate(differences, binary) for _, differences in paired]
    tested = [pair for pair, estimate in zip(paired, estimates, strict=True) if estimate]
    correction = MaxT(tested, np.random.default_rng(seed))
    alpha_each, tests = correction.alpha_each(alpha), []
    for (_, differences), estimate in zip(paired, estimates, strict=True):
        if estimate:
            (low, high), p = estimate.bounds(alpha_each), estimate.p_value()
            difference = mean(differences)
            tests.append((min(low, difference), max(high, difference), p, correction.adjust(p)))
        else:
            p = 1.0 if can_be_bounded(differences) else math.nan
            tests.append((*NO_BOUNDS, p, p))
    return tests


def _bonferroni_tests(rows: list[Floats], method: str, alpha: float, seed: int) -> list[_Test]:
    """Textbook tests under Bonferroni's correction. Holm's has no intervals that agree with it."""
    tests = (methods.textbook(differences, method, alpha / len(rows), seed) for differences in rows)
    return [(low, high, p, float(np.minimum(p * len(rows), 1))) for low, high, p in tests]


def _note(frame: pd.DataFrame, method: str, binary: bool, confidence: float) -> str:
    name = methods.SHARE_TEST if binary and method == "default" else methods.TESTS[method]
    bounds = "no" if method == "permutation" else percent(confidence)
    note = f"Two-sided {name} over prompts, with {bounds} intervals."
    if len(frame) > 1:
        correction = "max-T" if method == "default" else "Bonferroni"
        what = "Adjusted p holds" if method == "permutation" else "Intervals and adjusted p hold"
        note += f" {what} for all {len(frame)} rows at once ({correction})."
    if frame["p"].isna().any():
        flat = ", no spread" * (method in ("t", "bootstrap"))
        note += f" A row has no test if it has under two prompts{flat} or an infinite value."
    return note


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
