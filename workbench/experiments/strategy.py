"""The forms that a strategy can take."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from workbench.constraints.constraint import Constraint
from workbench.errors import InputError, describe
from workbench.programs.controller import Controller
from workbench.programs.program import Program
from workbench.programs.script import Script
from workbench.sampling.stage import Sampler
from workbench.steering import Steering
from workbench.trace.storage.values import describe_value

Strategy: TypeAlias = (
    Controller | Script | Constraint | Sampler | Steering | Mapping[str, Any] | None
)
"""A program, a constraint, stages, a steering, options of `generate` or of `run`, or none."""


def options_of(strategy: Strategy) -> Mapping[str, Any]:
    if isinstance(strategy, Grid):
        raise InputError("a Grid is several strategies; it goes straight into a sweep's dict")
    if isinstance(strategy, PerPrompt):
        raise InputError("a PerPrompt is a whole strategy of a sweep, or what a Grid there makes")
    kind = strategy if isinstance(strategy, type) else type(strategy)
    if issubclass(kind, Program):
        return {"program": strategy}
    if issubclass(kind, Constraint):
        return {"constraint": strategy}
    if isinstance(strategy, Steering):
        return {"steering": strategy}
    if isinstance(strategy, Mapping):
        return strategy
    return {} if strategy is None else {"sampler": strategy}


@dataclass(frozen=True)
class PerPrompt:
    """A strategy that depends on the dataset's row, which `make` is given as a dict.

    PerPrompt(lambda row: wb.Substring(row["source"]))
    """

    make: Callable[[dict[str, Any]], Strategy]

    def __post_init__(self) -> None:
        if not callable(self.make):
            raise InputError(f"PerPrompt takes a function of a row, not {self.make!r:.80}")


class Grid:
    """A strategy for every combination of the values, which `make` is given by name.

    Grid(wb.MinP, p=[0.05, 0.1])
    Grid(lambda t, p: [wb.Temperature(t), wb.TopP(p)], t=[0.7, 1.0], p=[0.9, 0.95])
    """

    def __init__(self, make: Callable[..., Strategy | PerPrompt], /, **axes: Iterable[Any]) -> None:
        if not callable(make) or not axes:
            raise InputError("a grid is a class or function and lists: Grid(wb.MinP, p=[0.1, 0.2])")
        self._make = make
        self._axes = {name: _axis(name, values) for name, values in axes.items()}

    def __repr__(self) -> str:
        return f"<Grid over {', '.join(self._axes)}>"


def expand_grid(grid: Grid) -> Iterator[tuple[dict[str, Any], Strategy | PerPrompt]]:
    """Each combination of the values as a table shows them, and the strategy that is made of it."""
    axes = grid._axes.values()
    combinations = itertools.product(*axes), itertools.product(*map(_labels, axes))
    for values, labels in zip(*combinations, strict=True):
        parameters = dict(zip(grid._axes, values, strict=True))
        try:
            strategy = grid._make(**parameters)
        except Exception as error:
            raise InputError(f"the grid failed at {parameters}. {describe(error)}") from error
        yield dict(zip(grid._axes, labels, strict=True)), strategy


def _labels(values: list[Any]) -> list[object]:
    """Numbers and strings as they are, and objects by name. Those with one name are numbered."""
    names = {
        index: describe_value(value)
        for index, value in enumerate(values)
        if not isinstance(value, int | float | str)
    }
    counts, labels = Counter(names.values()), list(values)
    for index, name in names.items():
        labels[index] = f"{name} #{index + 1}" if counts[name] > 1 else name
    return labels


def _axis(name: str, given: object) -> list[Any]:
    listed = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    values = list(given) if listed and isinstance(given, Iterable) else []
    if not values:
        raise InputError(f"the grid's {name} must be a list of values, not {given!r:.80}")
    return [value.item() if isinstance(value, np.generic) else value for value in values]
