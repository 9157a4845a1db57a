"""Paired differences between families, each tuned with the same budget.

Half of the prompts pick the settings, and the other half test them. The test knows nothing of the
picking, so its error rate is that of any other comparison. Cross-validation would use more of the
data, but its folds depend on each other.
"""

from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import InputError, check_integer
from workbench.experiments.statistics.cells import Cells
from workbench.experiments.statistics.differences import compare
from workbench.experiments.statistics.tuning import chances, direction


def compare_tuned(
    table: pd.DataFrame,
    metric: str,
    baseline: str | tuple[str, str],
    *,
    budget: int | None = None,
    higher_is_better: bool | None = None,
    confidence: float = 0.95,
    failed_as: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`compare` with a row for each family. The `budget` is by default the smallest grid's size."""
    cells, sign = Cells(table, failed_as), direction(metric, higher_is_better)
    rng = np.random.default_rng(check_integer("seed", seed, minimum=0))
    picks = rng.permutation(cells.prompt.max() + 1)[cells.prompt] % 2 == 1
    scores = table[["model", "family", "strategy", "prompt", "seed"]].assign(
        value=cells.metric(metric).values, picks=picks, failed=cells.failed
    )
    families = dict(iter(scores.groupby(["model", "family"], sort=False)))
    sizes = [family["strategy"].nunique() for family in families.values()]
    smallest = min((size for size in sizes if size > 1), default=1)
    budget = smallest if budget is None else check_integer("budget", budget, minimum=1)
    if budget > smallest:
        raise InputError(
            f"a budget of {budget} is more than the smallest grid's {smallest} settings"
        )
    held_out = pd.concat(_held_out(family, sign, budget) for family in families.values())
    frame = compare(
        held_out.rename(columns={"value": metric}),
        metric,
        baseline,
        confidence=confidence,
        seed=seed,
    )
    frame.attrs["budget"] = budget
    return frame


def _held_out(family: pd.DataFrame, sign: int, budget: int) -> pd.DataFrame:
    """On each testing cell, the expected score of the best of `budget` random settings."""
    wide: Any = family.pivot_table("value", ["picks", "prompt", "seed"], "strategy")
    wide = wide.reindex(columns=family["strategy"].unique()).dropna()
    model, name = family.iloc[0][["model", "family"]]
    if wide.index.get_level_values("picks").nunique() < 2 or np.isinf(wide).any(axis=None):
        raise InputError(
            f"{name!r} cannot be tuned: every setting needs finite values, on prompts to pick "
            "with and on prompts to test with"
        )
    merits = wide.loc[True].groupby("prompt").mean().mean().to_numpy()
    weights = chances(sign * merits)[:, min(budget, len(merits)) - 1]
    scored = (wide.loc[False] @ weights).rename("value").reset_index()
    failed = family.loc[family["failed"] & ~family["picks"], ["prompt", "seed"]].assign(
        error="failed"
    )
    cells: pd.DataFrame = pd.concat([scored, failed]).assign(model=model, strategy=name)
    return cells
