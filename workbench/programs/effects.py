"""Side effects: they happen once, and a replay is given what came of them."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.errors import ControllerError, InputError
from workbench.generation.branch import Branch
from workbench.trace.records import Effect

T = TypeVar("T")


def effect(branch: Branch, function: Callable[[], T]) -> T:
    run = branch.run
    if not callable(function):
        raise InputError(f"effect takes a function of no arguments, not {function!r:.80}")
    if run.discarded:
        raise ControllerError("this replay has been discarded, so it has no effects")
    if run.in_effect:
        return function()
    effects = run.recorder.effects if run.recorder else []
    if old := run.chooser.known_effect(branch.path):
        effects.append(old)
        outcome: T = copy_or_share(old.outcome)
        if old.raised and isinstance(outcome, Exception):
            raise outcome
        return outcome
    run.in_effect = True
    try:
        result = function()
    except Exception as error:
        effects.append(Effect(branch.path, copy_or_share(error), raised=True))
        raise
    finally:
        run.in_effect = False
    effects.append(Effect(branch.path, copy_or_share(result), raised=False))
    return result


def copy_or_share(value: Any) -> Any:
    """A deep copy, since the program may change it; or the value itself, if it has no copy."""
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
