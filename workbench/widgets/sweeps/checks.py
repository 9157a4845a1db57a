"""Checks of the arguments that the views of a sweep share."""

from collections.abc import Collection

from workbench.errors import InputError
from workbench.experiments.results import Results
from workbench.experiments.statistics.cells import listed


def check_results(results: object) -> None:
    if not isinstance(results, Results):
        raise InputError(f"expected the Results of a sweep, not a {type(results).__name__}")
    if results.table.empty:
        raise InputError("the results have no cells to show")


def check_metric(argument: str, name: object, results: Results) -> str:
    if not results.metrics:
        raise InputError(f"no cell has a value to plot: {results!r}")
    return check_choice(argument, name, results.metrics)


def check_choice(argument: str, name: object, choices: Collection[str]) -> str:
    if not isinstance(name, str) or name not in choices:
        raise InputError(f"{argument} cannot be {name!r:.80}; choose from: {listed(choices)}")
    return name
