"""Noticing that a job's classes or functions have been defined again, and taking up the new ones.

Running a notebook's cell again makes a new class under the old name. Objects keep the old one.
"""

import copy
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

import torch

from workbench.errors import InputError, describe
from workbench.fingerprint import fingerprint, is_users
from workbench.fingerprint.uses import uses_of
from workbench.programs.program import Call, Program, call_of
from workbench.runtime.job import Job
from workbench.values import constructor_arguments

Definition = type | FunctionType

_START_AGAIN = "To use the new code, call lm.debug again"


class Edits:
    """Watches the names of the user's classes and functions that a job runs."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._watched = [one for one in _definitions(_code_in(job)) if _now_named(one) is one]

    def found(self) -> dict[Definition, Definition]:
        """The new definition of each one that has been replaced."""
        pairs = ((old, _now_named(old)) for old in self._watched)
        return {old: new for old, new in pairs if new is not None and new is not old}

    def applied(self) -> Job:
        """The job with the new definitions. Its objects are made again from their arguments."""
        job, edits = self._job, self.found()
        for kind in self._watched:
            for base in getattr(kind, "__mro__", ()) if kind not in edits else ():
                if base in edits:
                    raise InputError(
                        f"{kind.__name__} still derives from the old {base.__name__}: "
                        "run its cell again too"
                    )
        program, sampler, predicates, constraint = _updated(_code_in(job), edits, {})
        stop = replace(job.settings.stop, predicates=predicates)
        settings = replace(job.settings, sampler=sampler, stop=stop, constraint=constraint)
        return replace(job, program=program, settings=settings)


def _code_in(job: Job) -> tuple[Any, ...]:
    settings = job.settings
    return job.program, settings.sampler, settings.stop.predicates, settings.constraint


def _now_named(old: Definition) -> Any:
    """The class or function that has this one's name today, if there is one."""
    module = sys.modules.get(old.__module__)
    found = reduce(
        lambda owner, name: getattr(owner, name, None), old.__qualname__.split("."), module
    )
    return found if isinstance(found, type if isinstance(old, type) else FunctionType) else None


def _may_hold_code(value: object) -> bool:
    own = isinstance(value, Program) or is_users(type(value).__module__)
    return own and not isinstance(value, torch.nn.Module)


def _definitions(root: object) -> Iterator[Definition]:
    """The user's classes and functions that a value holds, derives from, or calls by name."""
    seen: dict[int, object] = {}
    waiting = [root]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Definition):
            if is_users(value.__module__):
                yield value
                waiting += _used_by(value)
        elif type(value) in (list, tuple, dict):
            waiting += value.values() if isinstance(value, dict) else value  # type: ignore[arg-type]
        elif type(value) in (partial, MethodType):
            waiting += _bound_parts(value)
        elif _may_hold_code(value):
            waiting += [type(value), *getattr(value, "__dict__", {}).values()]


def _bound_parts(value: Any) -> tuple[Any, ...]:
    """What a partial or a bound method is made of."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    return value.__func__, value.__self__


def _used_by(definition: Definition) -> Iterable[Definition]:
    used: list[object]
    if isinstance(definition, type):
        members = vars(definition).values()
        used = [*definition.__bases__, *(getattr(one, "__func__", one) for one in members)]
        used += [one.fget for one in members if isinstance(one, property)]
    else:
        used = [definition.__globals__.get(name) for name in uses_of(definition.__code__).globals]
    return [one for one in used if isinstance(one, Definition)]


def _updated(
    value: Any, edits: dict[Definition, Definition], done: dict[int, tuple[Any, Any]]
) -> Any:
    """The value with the new definitions in it; the very same object if it has none of the old.

    `done` has each value that was met beside its result, so that its id is not used again.
    """
    if isinstance(value, Definition):
        return edits.get(value, value)
    if type(value) in (partial, MethodType):
        if (bound := _updated(held := _bound_parts(value), edits, done)) is held:
            return value
        if isinstance(value, partial):
            return partial(bound[0], *bound[1], **bound[2])
        return MethodType(*bound)
    is_container = type(value) in (list, tuple, dict)
    if id(value) in done:
        return done[id(value)][1]
    if not (is_container or _may_hold_code(value)):
        return value
    if isinstance(value, Enum):
        return getattr(edits.get(type(value)), value.name, value)
    twin, done[id(value)] = value, (value, value)
    parts = value if is_container else getattr(value, "__dict__", {})
    old = parts if isinstance(parts, dict) else dict(enumerate(parts))
    new = {key: _updated(part, edits, done) for key, part in old.items()}
    if any(new[key] is not old[key] for key in old):
        if is_container:
            twin = new if isinstance(value, dict) else type(value)(new.values())
        else:
            vars(twin := copy.copy(value)).update(new)
    if isinstance(kind := edits.get(type(value)), type):
        twin = _as_instance_of(kind, twin, _updated(_call_that_made(value), edits, done))
    done[id(value)] = value, twin
    return twin


def _as_instance_of(kind: type, old: Any, call: Call | None) -> Any:
    """What the call that made `old` would give now. If that is unknown, `old` with a new class."""
    if call is None and _constructor(kind) != _constructor(type(old)):
        raise InputError(
            f"the constructor of {kind.__name__} has changed, and the old object's attributes "
            f"do not tell what it was given. {_START_AGAIN}"
        )
    try:
        if call is not None:
            return kind(*call[0], **call[1])
        twin = copy.copy(old)
        object.__setattr__(twin, "__class__", kind)
    except Exception as error:
        raise InputError(
            f"the new {kind.__name__} cannot be made as the old one was ({describe(error)}). "
            f"{_START_AGAIN}"
        ) from error
    return twin


def _call_that_made(value: object) -> Call | None:
    """Arguments that make an equal object: those that were noted, or else its attributes.

    Of attributes it takes the fewest that suffice, so that an edited default takes effect.
    """
    wanted = fingerprint(value)

    def suffice(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        with suppress(Exception):
            return fingerprint(type(value)(*args, **kwargs)) == wanted
        return False

    if any(call := call_of(value)) and suffice(*call):
        return call
    if not suffice((), arguments := constructor_arguments(value) or {}):
        return None
    for name in list(arguments):
        if suffice((), fewer := {key: one for key, one in arguments.items() if key != name}):
            arguments = fewer
    return (), arguments


def _constructor(kind: type) -> list[object]:
    """What a class's constructor does, wherever in its cell it stands."""
    methods = (getattr(kind, name, None) for name in ("__init__", "__post_init__"))
    return [
        (code.co_code, code.co_names, fingerprint((code.co_consts, method.__defaults__)))
        for method in methods
        if isinstance(method, FunctionType) and (code := method.__code__)
    ]
