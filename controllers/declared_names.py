"""A recognizer with a set that grows during the run, which no context-free grammar can have."""

import re

import workbench as wb

State = tuple[frozenset[bytes], bytes]
"""The names declared so far, and the unfinished line."""

DECLARATION = re.compile(rb"let ([a-z]{1,8}) = [0-9]{1,4}\n")
START_OF_DECLARATION = re.compile(rb"l|le|let|let [a-z]{0,8}|let [a-z]{1,8}( | =| = [0-9]{0,4})")


class DeclaredNames(wb.Recognizer[State]):
    """Lines of `let name = number` and `print name`, where only a declared name can be printed."""

    def initial(self) -> State:
        return frozenset(), b""

    def step(self, state: State, byte: int) -> State | None:
        names, line = state[0], state[1] + bytes([byte])
        if declared := DECLARATION.fullmatch(line):
            return names | {declared[1]}, b""
        if any((b"print " + name + b"\n").startswith(line) for name in names):
            return names, b"" if line.endswith(b"\n") else line
        return (names, line) if START_OF_DECLARATION.fullmatch(line) else None

    def accepts(self, state: State) -> bool:
        return bool(state[0]) and not state[1]

    def describe(self, state: State) -> str:
        return f"with {', '.join(sorted(name.decode() for name in state[0])) or 'nothing'} declared"
