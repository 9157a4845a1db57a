"""How often the statistics are right, on simulated sweeps whose truth is known."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from workbench.experiments.statistics.differences import compare
from workbench.experiments.statistics.summary import summarise
from workbench.experiments.statistics.tuning import best_by_budget

rng = np.random.default_rng(0)
World = Callable[[int, int], Any]
"""From a number of strategies and of prompts to values [strategies, prompts, seeds]."""
SIZES = (8, 30, 100)
OTHERS = 5


def table_of(values: Any) -> pd.DataFrame:
    strategy, prompt, seed = np.indices(values.shape).reshape(3, -1)
    labels = {"model": "m", "strategy": strategy.astype(str), "family": "f", "error": None}
    return pd.DataFrame({**labels, "prompt": prompt, "seed": seed, "x": values.ravel()})


def solved(chances: Any, seeds: int) -> Any:
    return rng.random((*chances.shape, seeds)) < chances[..., None]


def noise(*shape: int) -> Any:
    return rng.standard_normal(shape)


MEANS: dict[str, tuple[World, float]] = {
    "normal, strong prompt effects, 16 seeds": (
        lambda k, n: 3 * noise(k, n, 1) + noise(k, n, 16),
        0,
    ),
    "exponential": (lambda k, n: rng.exponential(size=(k, n, 1)), 1),
    "log-normal, sigma 1": (lambda k, n: np.exp(noise(k, n, 1)), np.exp(0.5)),
    "log-normal, sigma 2": (lambda k, n: np.exp(2 * noise(k, n, 1)), np.exp(2)),
    "zero on 70% of prompts, else exponential": (
        lambda k, n: rng.exponential(size=(k, n, 1)) * (rng.random((k, n, 1)) < 0.3),
        0.3,
    ),
    "0/1 at 50%, 1 seed": (lambda k, n: solved(np.full((k, n), 0.5), 1), 0.5),
    "0/1 at 50%, strong prompt effects, 16 seeds": (
        lambda k, n: solved(rng.beta(0.3, 0.3, (k, n)), 16),
        0.5,
    ),
    "0/1 at 50%, prompts all alike, 16 seeds": (lambda k, n: solved(np.full((k, n), 0.5), 16), 0.5),
    "0/1 at 95%, strong prompt effects, 16 seeds": (
        lambda k, n: solved(rng.beta(0.95, 0.05, (k, n)), 16),
        0.95,
    ),
    "0/1 at 2%, 1 seed": (lambda k, n: solved(np.full((k, n), 0.02), 1), 0.02),
}


def against_steady(k: int, n: int) -> Any:
    values = rng.exponential(size=(k, n, 1))
    values[0] = 1
    return values


def near_copies(k: int, n: int) -> Any:
    values = 0.2 * noise(k, n, 1)
    values[0] = noise(n, 1)
    return values


TIES: dict[str, World] = {
    "normal": lambda k, n: 3 * noise(1, n, 1) + noise(k, n, 4),
    "near copies of one strategy": near_copies,
    "log-normal": lambda k, n: np.exp(noise(k, n, 1)),
    "exponential against a constant baseline": against_steady,
    "0/1, 1 seed": lambda k, n: solved(np.full((k, n), 0.5), 1),
    "0/1, prompt effects, 4 seeds": lambda k, n: solved(rng.beta(1, 1, n) * np.ones((k, 1)), 4),
}


def coverage(world: World, truth: float, prompts: int) -> float:
    found = summarise(table_of(world(2000, prompts)), ["x"])
    return float(((found["x_low"] <= truth) & (truth <= found["x_high"])).mean())


def false_alarms(world: World, prompts: int) -> float:
    found = (compare(table_of(world(OTHERS + 1, prompts)), "x", "0") for _ in range(1000))
    return float(np.mean([frame["significant"].any() for frame in found]))


def power(prompts: int) -> float:
    """Of finding one strategy better by 0.7 standard deviations of the paired difference."""
    gain = 0.7 * np.sqrt(2) * (np.arange(OTHERS + 1) == 1)[:, None, None]
    tables = (table_of(noise(OTHERS + 1, prompts, 1) + gain) for _ in range(500))
    return float(np.mean([compare(table, "x", "0")["significant"].iloc[0] for table in tables]))


def tuning_coverage(spread: float, prompts: int) -> float:
    """At the full budget of ten settings, whose true scores are evenly spaced up to `spread`."""
    merits = np.linspace(0, spread, 10)
    picks = (merits + noise(100_000, 10) / np.sqrt(0.8 * prompts)).argmax(axis=1)
    truth = merits[picks].mean()
    tables = (table_of(merits[:, None, None] + noise(10, prompts, 1)) for _ in range(400))
    found = (best_by_budget(table, "x").iloc[-1] for table in tables)
    return float(np.mean([row["low"] <= truth <= row["high"] for row in found]))


def show(name: str, measure: Callable[..., float], *arguments: object) -> None:
    print(f"| {name} |", *(f"{measure(*arguments, size):.1%} |" for size in SIZES), flush=True)


if __name__ == "__main__":
    print(f"Coverage of the summary, with {SIZES} prompts")
    for name, (world, truth) in MEANS.items():
        show(name, coverage, world, truth)
    print(f"Any false alarm in {OTHERS} comparisons")
    for name, world in TIES.items():
        show(name, false_alarms, world)
    show("power", power)
    print("Coverage of the score by budget")
    rng = np.random.default_rng(1)
    for spread in (0, 1, 3):
        show(f"true scores over {spread} standard deviations", tuning_coverage, spread)
