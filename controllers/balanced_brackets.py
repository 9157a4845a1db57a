"""A recognizer whose state is a stack."""

import workbench as wb

CLOSER = {ord("("): b")", ord("["): b"]", ord("{"): b"}"}


class BalancedBrackets(wb.Recognizer[bytes]):
    """ASCII text in which each bracket is closed by its own kind. The state is what is owed."""

    def initial(self) -> bytes:
        return b""

    def step(self, state: bytes, byte: int) -> bytes | None:
        if byte in CLOSER:
            return CLOSER[byte] + state
        if byte in b")]}":
            return state[1:] if state.startswith(bytes([byte])) else None
        return state if byte < 0x80 else None

    def accepts(self, state: bytes) -> bool:
        return not state

    def describe(self, state: bytes) -> str | None:
        return f"with {state.decode()!r} still to close" if state else None
