"""wasmtime's bindings read a function's types anew at every call, which was most of a step.

Types never change, and the worker is a process of our own, so here each is read once.
"""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from wasmtime import component

_PARTS = {
    component.ListType: ["element"],
    component.OptionType: ["payload"],
    component.RecordType: ["fields"],
    component.ResultType: ["ok", "err"],
    component.TupleType: ["elements"],
    component.VariantType: ["cases"],
}


def remember_parts() -> None:
    for kind, names in _PARTS.items():
        for name in names:
            cached = cached_property(vars(kind)[name].fget)
            cached.__set_name__(kind, name)
            setattr(kind, name, cached)
    for kind in (component.OptionType, component.ResultType, component.VariantType):
        for name in ("_cases", "_tagged"):
            if method := getattr(kind, name, None):
                setattr(kind, name, _once(method))


def _once(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    key = f"known{method.__name__}"

    def remembering(self: Any) -> Any:
        if key not in vars(self):
            vars(self)[key] = method(self)
        return vars(self)[key]

    return remembering


def with_known_type(function: Any, store: Any) -> Any:
    read = function.type(store)
    known = SimpleNamespace(params=read.params, result=read.result)
    function.type = lambda _: known
    return function
