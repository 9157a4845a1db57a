"""What a metric is, and what it is shown."""

import copy
import numbers
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import InputError
from workbench.experiments.sweeps.columns import check_column_name
from workbench.experiments.traits import Traits
from workbench.trace.run import Run

if TYPE_CHECKING:
    from workbench.experiments.sweeps.prompts import Item


@dataclass
class Cell:
    """What one strategy wrote for one prompt with one seed."""

    text: str
    prompt: str
    row: dict[str, Any]
    """The dataset's columns for this prompt."""
    seed: int
    strategy: str
    model: str
    values: dict[str, Any] = field(repr=False)
    """Its row of the table: the grid's parameters, the measures, and earlier metrics."""
    _item: "Item" = field(repr=False)
    _load_run: Callable[[], Run] = field(repr=False)
    _attempts: int = field(default=1, repr=False)

    @cached_property
    def run(self) -> Run:
        """The run that wrote it. From a folder, it is read on first use."""
        return self._load_run()

    @property
    def answer(self) -> str:
        """Its text without a chat model's thought and tool calls. This reads its run."""
        return self.run.answer if self.run.outputs else ""


def item_of(cell: Cell) -> "Item":
    """The cell's prompt as the sweep was given it, for a metric that encodes it again."""
    return cell._item


def attempts_of(cell: Cell) -> int:
    """How many cells its strategy has for its prompt, with those that failed."""
    return cell._attempts


@dataclass(frozen=True)
class Metric:
    """Measures together the cells that differ only in their seed, and gives a value for each.

    For a cell on which it fails, `measure` gives the exception in place of a value.
    """

    __fingerprint_tag__ = "Metric"

    name: str
    measure: Callable[[Sequence[Cell]], Iterable[Any]]
    columns: tuple[str, ...] = ()
    """The dataset's columns that it reads."""
    traits: Traits = field(default=Traits(), init=False)
    """Set by `having`. As an argument, it would enter the key of a strategy that holds a metric."""

    def having(self, traits: Traits) -> "Metric":
        made = copy.copy(self)
        object.__setattr__(made, "traits", traits)
        return made

    def values(self, cells: Sequence[Cell]) -> list[float | str | Exception | None]:
        try:
            return attempt_each(_checked, self.measure(cells))
        except Exception as error:
            return [error] * len(cells)


Metrics = Mapping[str, Metric | Callable[[Cell], Any]] | Iterable[Metric | Callable[[Cell], Any]]


def attempt_each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """The function's result for each item, or the exception that it raised there."""
    results = []
    for item in items:
        try:
            results.append(function(item))
        except Exception as error:
            results.append(error)
    return results


def _checked(value: object) -> float | str | Exception | None:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, numbers.Real | np.bool_):
        return float(value)
    if value is None or isinstance(value, str | Exception):
        return value
    raise InputError(f"it must give a number, a truth value, a string or None, not {value!r:.80}")


def as_function(extract: str | re.Pattern[str] | Callable[[str], Any]) -> Callable[[str], Any]:
    """A function of a text. A pattern's gives its first match, or the first group of that."""
    if callable(extract):
        return extract
    try:
        pattern = re.compile(extract)
    except (re.error, TypeError) as error:
        raise InputError(f"{extract!r:.80} is neither a function nor a pattern: {error}") from error
    return lambda text: match[min(1, pattern.groups)] if (match := pattern.search(text)) else None


def check_columns(name: str, *columns: object) -> None:
    for column in columns:
        if not isinstance(column, Hashable):
            raise InputError(f"{name} takes the name of the dataset's column, not {column!r:.80}")


def of_each(name: str, function: Callable[[Cell], Any], *columns: str) -> Metric:
    check_columns(name, *columns)
    return Metric(name, lambda cells: attempt_each(function, cells), columns)


def read_metrics(
    given: Metrics,
    parameters: Collection[str],
    rows: Sequence[Mapping[str, Any]],
    seeds: int | None = None,
) -> dict[str, Metric]:
    """The metrics by name, checked against a sweep's parameters, dataset and number of seeds."""
    if isinstance(given, Metric) or callable(given):
        given = [given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"metrics must be a dict of functions by name, not {given!r:.80}")
    pairs = given.items() if isinstance(given, Mapping) else ((_name(one), one) for one in given)
    metrics = {}
    for name, one in pairs:
        metric = as_metric(name, one)
        if name in metrics or name in parameters:
            raise InputError(f"two columns would be called {name!r}; name the metrics in a dict")
        if seeds is not None:
            check_attempts(name, metric.traits.attempts or 1, seeds)
        for column in metric.columns:
            if lacking := next((row for row in rows if column not in row), None):
                raise InputError(
                    f"the metric {name!r} reads the column {column!r}, "
                    f"and the dataset has {list(lacking)}"
                )
        metrics[check_column_name(name, "a metric", may_replace=True)] = metric
    return metrics


def check_attempts(name: str, k: int, seeds: int) -> None:
    if seeds < k:
        raise InputError(
            f"{name!r} needs at least {k} seeds for a prompt, and there are {seeds}; "
            f"sweep with seeds=range({k}) or more"
        )


def _name(metric: object) -> str:
    name = metric.name if isinstance(metric, Metric) else getattr(metric, "__name__", "")
    if callable(metric) and name in ("", "<lambda>"):
        raise InputError('a metric without a name goes in a dict: {"name": function}')
    return name


def as_metric(name: str, given: object) -> Metric:
    if isinstance(given, Metric):
        return Metric(name, given.measure, given.columns).having(given.traits)
    if not callable(given):
        raise InputError(f"a metric is a function of a cell, or from wb.metrics, not {given!r:.80}")
    public = getattr(given, "__qualname__", "").isidentifier()
    if public and getattr(given, "__module__", None) == "workbench.experiments.metrics":
        if _name(given) == "last_number":
            raise InputError("last_number is for extract=; as a metric, use same_number()")
        raise InputError(f"{name!r} makes a metric, so call it: wb.metrics.{_name(given)}(...)")
    return of_each(name, given)
