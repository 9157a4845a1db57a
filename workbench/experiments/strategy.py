"""The forms that a strategy can take."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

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


class Label(NamedTuple):
    """A grid's value as plain data."""

    key: object
    """What a cell's key has of it. This does not depend on the axis's other values."""
    shown: object
    """What the table and the strategy's name have: numbered, if another value prints alike."""


def expand_grid(grid: Grid) -> Iterator[tuple[dict[str, Label], Strategy | PerPrompt]]:
    """The labels of each combination of the values, and the strategy that is made of it."""
    axes = grid._axes.values()
    combinations = itertools.product(*axes), itertools.product(*map(_labels, axes))
    for values, labels in zip(*combinations, strict=True):
        parameters = dict(zip(grid._axes, values, strict=True))
        try:
            strategy = grid._make(**parameters)
        except Exception as error:
            raise InputError(f"the grid failed at {parameters}. {describe(error)}") from error
        yield dict(zip(grid._axes, labels, strict=True)), strategy


def _labels(values: list[Any]) -> Iterator[Label]:
    """An object that is listed twice gets one number, so the sweep refuses it as a repeat."""
    names = {id(v): describe_value(v) for v in values if not isinstance(v, int | float | str)}
    places = {id(value): place for place, value in enumerate(values, 1)}
    counts = Counter(names.values())
    for value in values:
        key = names.get(id(value), value)
        alike = id(value) in names and counts[key] > 1
        yield Label(key, f"{key} #{places[id(value)]}" if alike else key)


def _axis(name: str, given: object) -> list[Any]:
    listed = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    values = list(given) if listed and isinstance(given, Iterable) else []
    if not values:
        raise InputError(f"the grid's {name} must be a list of values, not {given!r:.80}")
    return [value.item() if isinstance(value, np.generic) else value for value in values]
