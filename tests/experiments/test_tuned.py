"""Comparing grids at an equal budget."""

import numpy as np
import pandas as pd
import pytest
import toys

import workbench as wb
from workbench.experiments.statistics.tuned import compare_tuned


def simulated(rng, truths, prompts=20):
    rows = [
        ("m", family, f"{family} {setting}", str(prompt), 0, None, truth + effect + rng.normal())
        for prompt, effect in enumerate(rng.normal(0, 3, prompts))
        for family, settings in truths.items()
        for setting, truth in enumerate(settings)
    ]
    return pd.DataFrame(
        rows, columns=["model", "family", "strategy", "prompt", "seed", "error", "x"]
    )


@pytest.mark.slow
def test_a_larger_grid_gets_no_free_win_and_a_better_one_is_found():
    rng = np.random.default_rng(0)
    null = [
        compare_tuned(simulated(rng, {"many": [0] * 12, "one": [0]}), "x", "one")
        for _ in range(100)
    ]
    rows = pd.concat(null)
    assert rows["significant"].mean() <= 0.1
    assert abs(rows["difference"].mean()) < 0.15
    table = simulated(rng, {"new": [0, 0, 0, 6], "old": [1, 3]}, prompts=400)
    # Two settings of four hold the good one half of the time, and the rival always finds its best.
    assert compare_tuned(table, "x", "old")["difference"].item() == pytest.approx(0, abs=0.3)
    lowest = compare_tuned(table, "x", "old", higher_is_better=False)
    assert lowest["difference"].item() == pytest.approx(-1, abs=0.3)
    assert lowest["significant"].item()


@pytest.mark.slow
def test_on_a_sweep():
    results = toys.sweep(prompts=[*toys.PROMPTS, "!!!"])
    frame = results.compare_tuned("tokens", "top-k")
    assert list(frame.index) == [name for name in toys.strategies() if name != "top-k"]
    failed = {results.compare_tuned("tokens", "top-k", seed=s)["failed"]["plain"] for s in range(6)}
    assert failed == {0, 9}  # by whether the prompt that fails is among those that test
    with pytest.raises(wb.InputError, match="smallest grid's 2"):
        results.compare_tuned("tokens", "top-k", budget=3)


def test_the_picks_and_the_budget_are_named():
    table = simulated(np.random.default_rng(0), {"new": [0, 9, 3], "old": [5, 0], "lone": [0]})
    frame = compare_tuned(table, "x", "old")
    assert frame.index.name == "family"
    assert frame[["picked", "baseline_picked", "budget"]].values.tolist() == [
        ["new 1: 67%; new 2: 33%", "old 0", 2],
        ["lone 0", "old 0", 2],
    ]
    both = pd.concat([table, table.assign(model="n", x=-table["x"])])
    frame = compare_tuned(both, "x", "old")
    assert frame.index.names == ["model", "family"]
    assert frame["baseline_picked"].tolist() == ["old 0", "old 0", "old 1", "old 1"]
    assert set(compare_tuned(both, "x", ("n", "old"))["baseline_picked"]) == {"old 1"}
    with pytest.raises(wb.InputError, match="not a family; choose from: 'new', 'old', 'lone'"):
        compare_tuned(table, "x", "old 0")
