"""The shared variables of a replay, which must know who reads them."""

from collections.abc import Callable
from typing import Any

_READING = (
    *("__getitem__", "__contains__", "__iter__", "__reversed__", "__len__", "__eq__", "__ne__"),
    *("__repr__", "__or__", "__ror__", "__delitem__", "get", "keys", "values", "items", "copy"),
    *("setdefault", "pop", "popitem"),
)


class WatchedVariables(dict[str, Any]):
    """Calls `on_read` before anything that tells of its contents. Storing a value does not."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        super().__init__()
        self.on_read = on_read

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _watching(name: str) -> Callable[..., Any]:
    def method(self: WatchedVariables, *arguments: Any) -> Any:
        self.on_read()
        return getattr(dict, name)(self, *arguments)

    return method


for _name in _READING:
    setattr(WatchedVariables, _name, _watching(_name))
