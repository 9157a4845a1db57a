"""The stages that the sampler lab offers, and the sliders of any stage."""

import inspect
import math
import numbers
from typing import Any, NamedTuple

from workbench.sampling import catalogue as built_in
from workbench.sampling.stage import Stage
from workbench.values import constructor_arguments


class Range(NamedTuple):
    """A slider's bounds and step."""

    low: float
    high: float
    step: float
    """An int, for a field that takes only integers."""

    def including(self, value: float) -> "Range":
        return Range(min(self.low, value), max(self.high, value), self.step)


_SHARE = Range(0, 1, 0.01)
_WINDOW = {"window": Range(1, 512, 1)}
_FEEDBACK = {"target": Range(0, 10, 0.1), "learning_rate": _SHARE}

MENU: list[tuple[Stage, dict[str, Range]]] = [
    (built_in.Temperature(0.8), {"t": Range(0, 3, 0.05)}),
    (built_in.TopK(40), {"k": Range(1, 100, 1)}),
    (built_in.TopP(0.9), {"p": _SHARE}),
    (built_in.MinP(0.05), {"p": Range(0, 1, 0.005)}),
    (built_in.Greedy(), {}),
    (built_in.Typical(0.9), {"p": _SHARE}),
    (built_in.Epsilon(0.0009), {"epsilon": Range(0, 0.02, 0.0001)}),
    (built_in.Eta(0.0009), {"epsilon": Range(0, 0.02, 0.0001)}),
    (built_in.TopH(0.4), {"h": _SHARE, "candidates": Range(1, 500, 1)}),
    (built_in.TopNSigma(1.0), {"n": Range(0, 5, 0.05)}),
    (built_in.PLess(), {}),
    (
        built_in.DynamicTemperature(),
        {"t": Range(0, 3, 0.05), "delta": Range(0, 2, 0.05), "exponent": Range(0, 4, 0.05)},
    ),
    # It always acts here, or half of the steps would show nothing.
    (built_in.XTC(1.0), {"probability": _SHARE, "threshold": Range(0, 0.5, 0.005)}),
    (built_in.Mirostat1(), {**_FEEDBACK, "candidates": Range(2, 500, 1)}),
    (built_in.Mirostat2(), _FEEDBACK),
    (built_in.RepetitionPenalty(1.2), {"penalty": Range(0.5, 2, 0.01), **_WINDOW}),
    (built_in.FrequencyPenalty(0.5), {"penalty": Range(-2, 2, 0.05), **_WINDOW}),
    (built_in.PresencePenalty(0.5), {"penalty": Range(-2, 2, 0.05), **_WINDOW}),
    (built_in.NoRepeatNGram(3), {"n": Range(1, 10, 1), **_WINDOW}),
    (
        built_in.DRY(),
        {
            "multiplier": Range(0, 5, 0.05),
            "base": Range(1, 4, 0.05),
            "allowed_length": Range(1, 10, 1),
            **_WINDOW,
        },
    ),
    (
        built_in.Watermark(),
        {"bias": Range(0, 10, 0.1), "fraction": Range(0.05, 0.95, 0.05), "key": Range(1, 2**24, 1)},
    ),
]
"""The menu: each stage as it is added, and its sliders. A range that is left out is guessed."""


def arguments(stage: Stage) -> dict[str, Any]:
    """A stage's constructor arguments; empty if they cannot be read."""
    return {} if inspect.isroutine(stage) else constructor_arguments(stage) or {}


def with_argument(stage: Stage, name: str, value: float) -> Stage:
    """A new stage with one argument changed. Its constructor may refuse that."""
    kind: Any = type(stage)
    other: Stage = kind(**{**arguments(stage), name: value})
    return other


def ranges(stage: Stage) -> dict[str, Range]:
    """A slider for each argument that is a number."""
    known = next((own for offer, own in MENU if type(offer) is type(stage)), {})
    return {
        name: (known.get(name) or _guess_range(stage, name, value)).including(_plain(value))
        for name, value in arguments(stage).items()
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    }


def values(stage: Stage) -> dict[str, float]:
    return {name: _plain(arguments(stage)[name]) for name in ranges(stage)}


def _plain(value: Any) -> float:
    """Convert to Python's own int or float, since NumPy's numbers are not JSON."""
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _guess_range(stage: Stage, name: str, value: Any) -> Range:
    """A slider's range for an argument that `MENU` does not list.

    It goes from zero to a round number at least twice the value, and as far below zero if the value
    is negative.
    """
    parameter = inspect.signature(type(stage)).parameters[name]
    fractional = "float" in str(parameter.annotation) or isinstance(parameter.default, float)
    whole = isinstance(value, numbers.Integral) and not fractional
    size = abs(float(value)) or 0.5
    unit = 10.0 ** math.floor(math.log10(size))
    high = next((n * unit for n in (2, 5, 10) if n * unit >= 2 * size), 20 * unit)
    if whole:
        high = max(10, int(high))
    elif 0.1 <= size < 1:  # likely a probability
        high = 1.0
    step = 1 if whole else 10.0 ** math.floor(math.log10(high / 50))
    return Range(-high if value < 0 else 0, high, step)
