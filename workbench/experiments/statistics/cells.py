"""A sweep's table, checked and reduced to one score a prompt."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.checks import listed
from workbench.errors import InputError
from workbench.experiments.traits import SHARE, UNLIMITED, Limits, Traits

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]

ROUNDING = 1e-12
"""Scores that differ by less than this share of their size are equal but for rounding."""
_SLACK = 1e-4
"""A score may pass its limit by this much, since models compute in float32 or less."""
_LABELS = ("model", "strategy", "prompt", "seed", "error")
_NOT_METRICS = {*_LABELS, "family", "prompt_id", "text", "finish_reason"}


@dataclass(frozen=True)
class Measured:
    """A metric's column, checked."""

    values: Floats
    """One for each cell, NaN where it has none."""
    binary: bool
    """Every value is 0 or 1, so a mean is a share. So is that of pass@k or majority@k."""
    limits: Limits
    """No value lies outside these, so no bound may."""


class Cells:
    """A checked table, whose strategies, prompts and draws are numbered as they first appear."""

    def __init__(
        self,
        table: pd.DataFrame,
        traits: Mapping[str, Traits],
        failed_as: float | None,
        limits: Mapping[str, Limits] | None,
    ) -> None:
        _check_table(table)
        if failed_as is not None and not (_is_number(failed_as) and np.isfinite(failed_as)):
            raise InputError(f"failed_as must be None or a finite number, not {failed_as!r}")
        self.table, self.traits, self.failed_as = table, traits, failed_as
        self._stated = _stated_limits(limits, table)
        self.several_models = table["model"].nunique(dropna=False) > 1
        self.failed = table["error"].notna().to_numpy()
        self.prompt = _numbered(table, "prompt")
        self.draw = _numbered(table, "prompt", "seed")
        strategy = _numbered(table, "model", "strategy")
        self._seeds_of = _numbered(table, "model", "strategy", "prompt")
        self.rows = [np.flatnonzero(strategy == s) for s in range(strategy.max() + 1)]
        """Each strategy's positions in the table."""
        self.strategies = table.iloc[[rows[0] for rows in self.rows]].reset_index(drop=True)
        """Each strategy's first cell."""

    @property
    def index(self) -> "pd.Index[Any]":
        if self.several_models:
            return pd.MultiIndex.from_frame(self.strategies[["model", "strategy"]].astype(str))
        return pd.Index(self.strategies["strategy"].astype(str))

    def metric(self, name: str) -> Measured:
        usable = [c for c in self.table if c not in _NOT_METRICS and _is_numeric(self.table[c])]
        if not isinstance(name, str) or name not in usable:
            known = isinstance(name, str) and name in self.table
            cause = "is not a numeric metric" if known else "is not a column of the table"
            raise InputError(f"{name!r} {cause}; choose from: {listed(usable)}")
        values = np.array(self.table[name].astype(float), dtype=np.float64)
        values[self.failed] = np.nan
        traits, present = self.traits.get(name, Traits()), values[~np.isnan(values)]
        low, high = self._limits(name, traits.limits, present)
        binary = bool(np.isin(present, (0, 1)).all()) or (
            traits.attempts is not None and (low, high) == SHARE
        )
        if binary:
            low, high = max(low, 0), min(high, 1)
        values, scored = values.clip(low, high), self.failed
        if traits.attempts:  # the prompt's other cells have counted these as wrong already
            shared = pd.Series(values).groupby(self._seeds_of).transform("mean")
            values = np.where(self.failed, shared, values)  # or a pairing by seed would lose them
            scored = ~np.isin(self._seeds_of, self._seeds_of[~self.failed])
        if self.failed_as is not None and scored.any():
            values[scored] = self.failed_as
            binary = binary and 0 <= self.failed_as <= 1
            low, high = min(low, self.failed_as), max(high, self.failed_as)
        return Measured(values, binary, (low, high))

    def _limits(self, name: str, known: Limits, values: Floats) -> Limits:
        low, high = self._stated.get(name, known)
        outside = values[(values < low - _SLACK) | (values > high + _SLACK)]
        if len(outside) and name in self._stated:
            raise InputError(
                f"{name!r} has the value {outside[0]:g}, outside its limits {low, high}"
            )
        # The table is the user's to edit: a share that became a percentage is no share any more.
        return UNLIMITED if len(outside) else (low, high)

    def by_prompt(self, metric: Measured, strategy: int) -> tuple[Integers, Floats]:
        """The prompts on which a strategy has a value, and its mean on each."""
        rows = self._measured(metric, strategy)
        return _means(self.prompt[rows], metric.values[rows])

    def paired(self, metric: Measured, strategy: int, baseline: int) -> tuple[Integers, Floats]:
        """The prompts that both have, and the mean difference over the seeds that both have."""
        rows, base_rows = self._measured(metric, strategy), self._measured(metric, baseline)
        draws, ours = _means(self.draw[rows], metric.values[rows])
        base_draws, theirs = _means(self.draw[base_rows], metric.values[base_rows])
        shared, here, there = np.intersect1d(draws, base_draws, return_indices=True)
        prompt_of = np.empty(self.draw.max() + 1, dtype=np.intp)
        prompt_of[self.draw[rows]] = self.prompt[rows]
        with np.errstate(invalid="ignore"):  # inf - inf stays NaN, and spoils the mean as it should
            differences = ours[here] - theirs[there]
        # A test is blind to scale, so it would find even a steady rounding error significant.
        differences[np.abs(differences) < ROUNDING * np.abs(ours[here])] = 0
        return _means(prompt_of[shared], differences)

    def _measured(self, metric: Measured, strategy: int) -> Integers:
        rows = self.rows[strategy]
        return rows[~np.isnan(metric.values[rows])]


def error_rate(confidence: float) -> float:
    if not (_is_number(confidence) and 0.5 <= confidence < 1):
        raise InputError(
            f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence!r}"
        )
    return 1 - float(confidence)


def _stated_limits(limits: Any, table: pd.DataFrame) -> dict[str, Limits]:
    stated = {} if limits is None else limits
    if not isinstance(stated, Mapping):
        raise InputError(f'limits is a dict such as {{"share": (0, 1)}}, not {limits!r:.80}')
    for name, ends in stated.items():
        if name not in table:
            raise InputError(f"limits names {name!r}, which is not a column of the table")
        pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(map(_is_number, ends))
        if not (pair and ends[0] < ends[1]):
            raise InputError(
                f"the limits of {name!r} must be a lower and a higher number, such as (0, 1) or "
                f"(0, math.inf), not {ends!r:.80}"
            )
    return {name: (float(low), float(high)) for name, (low, high) in stated.items()}


def _check_table(table: object) -> None:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a sweep's table, not a {type(table).__name__}")
    if not len(table):
        raise InputError("the table has no cells")
    if missing := [label for label in _LABELS if label not in table]:
        raise InputError(f"the table lacks the columns {listed(missing)}")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"the table has more than one column named {listed(twice)}")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_numeric(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "biuf"


def _numbered(table: pd.DataFrame, *columns: str) -> Integers:
    # Not pandas.factorize, which takes two strings to be the same if they are up to a NUL.
    seen: dict[tuple[object, ...], int] = {}
    keys = zip(*(table[column].to_numpy(object, na_value="") for column in columns), strict=True)
    return np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.intp)


def _means(keys: Integers, values: Floats) -> tuple[Integers, Floats]:
    distinct, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return distinct, np.bincount(group, values, len(distinct)) / counts
