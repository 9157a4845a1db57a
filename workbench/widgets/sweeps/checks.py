"""Checks of the arguments that the views of a sweep share."""

from workbench.checks import check_choice
from workbench.errors import InputError
from workbench.experiments.results import Results


def check_results(results: object) -> None:
    if not isinstance(results, Results):
        raise InputError(f"expected the Results of a sweep, not a {type(results).__name__}")
    if results.table.empty:
        raise InputError("the results have no cells to show")


def check_metric(argument: str, name: object, results: Results) -> str:
    if not results.metrics:
        raise InputError(f"no cell has a value to plot: {results!r}")
    return check_choice(argument, name, results.metrics)
