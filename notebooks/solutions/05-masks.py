allowed_after_snake = {b"s", b"_", b"_case", b"s_"}


class Number(wb.Recognizer):
    def initial(self):
        return "start"

    def step(self, state, byte):
        if chr(byte) in "0123456789":
            return "fraction" if state in ("point", "fraction") else "whole"
        if chr(byte) == "." and state == "whole":
            return "point"
        return None

    def accepts(self, state):
        return state in ("whole", "fraction")


class MultipleOfSeven(wb.Recognizer):
    """After the first digit, the state is the remainder of the number so far."""

    def initial(self):
        return "no digits"

    def step(self, state, byte):
        if chr(byte) not in "0123456789":
            return None
        remainder = 0 if state == "no digits" else state
        return (10 * remainder + int(chr(byte))) % 7

    def accepts(self, state):
        return state == 0
