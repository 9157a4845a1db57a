class MultipleOfSeven(wb.Recognizer[int]):
    """The state is the remainder so far, or -1 before the first digit."""

    def initial(self) -> int:
        return -1

    def step(self, state: int, byte: int) -> int | None:
        if chr(byte) not in "0123456789":
            return None
        return (10 * max(state, 0) + int(chr(byte))) % 7

    def accepts(self, state: int) -> bool:
        return state == 0
