"""What a function does with the names that it takes from outside, read from its bytecode.

This is a part of the format of keys: it decides which globals, closure variables and modules a
user's function counts with, and in what order. A better guess would make stored cells run again.
"""

import dis
import functools
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from types import CodeType

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR")
_ADDING = {"add", "append", "appendleft", "extend", "insert", "update"}
_LOGS = (int, float, list, dict, set, deque, Counter, defaultdict)


class Uses:
    """The names that some code takes from outside, that of its inner functions included."""

    def __init__(self, code: CodeType) -> None:
        self.globals: dict[str, None] = {}
        self.read: set[str] = set()
        """The names that it does more with than add to them: `log.append(x)`, `calls += 1`."""
        self.whole: set[str] = set()
        """The names that it does more with than take their attributes."""
        self.imports: list[tuple[str, int]] = []
        """Each module, and how many dots stand before it."""
        self.attributes = sorted({name for one in _nested(code) for name in one.co_names})
        for one in _nested(code):
            self._read(
                [step for step in dis.get_instructions(one) if step.opname != "EXTENDED_ARG"]
            )

    def is_log(self, name: str, value: object) -> bool:
        """Whether the code only adds to this value, which then has no bearing on what it does."""
        return name not in self.read and type(value) in _LOGS

    def _read(self, steps: list[dis.Instruction]) -> None:
        # The target of a store, such as `counts[key]`, starts in the source where its name does.
        targets = {_start(step) for step in steps if step.opname in _STORES} - {None}
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                self.imports.append((step.argval, steps[index - 2].argval))
            if step.opname in _GLOBAL:
                self.globals[step.argval] = None
            elif step.opname not in ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
                continue
            following = steps[index + 1]
            dotted = following.opname in _ATTRIBUTE
            if not dotted:
                self.whole.add(step.argval)
            if _start(step) not in targets and not (dotted and following.argval in _ADDING):
                self.read.add(step.argval)


uses_of = functools.lru_cache(1024)(Uses)


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
