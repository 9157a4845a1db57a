"""The checks of lesson 5, on masks and recognizers."""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import product

import regex
from exercises import checking

import workbench as wb
from checks.comparing import Function, compare, show

_MAX_STATES = 8
_EVERY_BYTE = [chr(byte) for byte in range(256)]
_ISDIGIT = 'A string\'s `isdigit` is also true of "²", byte 178. Test `chr(byte) in "0123456789"`.'
_WHY = {
    b"s": "A letter may always come.",
    b"_": "A token need not finish the name. A word can still follow the underscore.",
    b"_case": "We are in a word, so an underscore may come first.",
    b"s_": "A token need not finish the name. A word can still follow the underscore.",
    b"__": "After one underscore we are before a word, where a second cannot come.",
    b"Case": "Capital letters are not part of a name.",
    b" case": "The space is one of the token's bytes, and is not part of a name.",
    b"sCase": "Every byte of a token must be allowed, not just the first.",
    b"s__s": "The state changes inside a token too, and two underscores cannot come in a row.",
}


def _by_pattern(pattern: str) -> Function:
    def verdict(text: str) -> str:
        found = regex.fullmatch(pattern, text, partial=True)
        return "refused" if not found else "incomplete" if found.partial else "complete"

    return verdict


def _state_after(recognizer: wb.Recognizer[Hashable], text: str) -> Hashable:
    state = recognizer.initial()
    for byte in map(ord, text):
        if state is not None:
            state = recognizer.step(state, byte)
    return state


def _verdict(make: Function, text: str) -> str:
    """Unlike `matches`, this tells a refusal from an unfinished text, as a mask must."""
    recognizer = make()
    if (state := _state_after(recognizer, text)) is None:
        return "refused"
    return "complete" if recognizer.accepts(state) else "incomplete"


def _describe(text: str) -> str:
    return f"for the text {text!r}, your recognizer"


@checking()
def mask_by_hand(answer: set[bytes]) -> None:
    unknown = set(answer) - set(_WHY)
    assert not unknown, (
        f"{show(unknown)} was not in the set.\nOnly delete tokens, and keep the `b`."
    )
    verdict = _by_pattern("[a-z]+(_[a-z]+)*")
    for token, why in _WHY.items():
        allowed = verdict("snake" + token.decode()) != "refused"
        mistake = f"you deleted {token!r}, but it is allowed" if allowed else f"you kept {token!r}"
        assert (token in answer) == allowed, f"{mistake}.\n{why}"


@checking()
def number(answer: Function) -> None:
    texts = ["".join(parts) for length in range(6) for parts in product("1.x", repeat=length)]
    texts += [*"0123456789", *(f"0.{digit}" for digit in range(10)), "9" * 40]
    texts += [start + one for start in ("", "1", "1.", "1.1") for one in _EVERY_BYTE]
    mistakes = {
        r"[0-9]+": 'It allows no point. `byte` is a number, so compare `chr(byte)` with ".".',
        r"[0-9¹²³]+(\.[0-9¹²³]+)?": _ISDIGIT,
        r"[0-9]+(\.[0-9]*)?": "A digit must follow the point, so the text cannot end there.",
        r"[0-9]+(\.[0-9]+)*": "It allows a second point. Digits after one need their own state.",
        r"[0-9]+|[0-9]*\.[0-9]+": "A digit must come before the point.",
        r"[0-9]+\.[0-9]+": "The point is optional, so the text may end before it.",
        r"([0-9]+(\.[0-9]+)?)?": "The empty text is not a number, so do not accept at the start.",
        r"[0-9]+(\.[0-9])?": "More than one digit may follow the point.",
    }
    compare(
        partial(_verdict, answer),
        _by_pattern(r"[0-9]+(\.[0-9]+)?"),
        [(text,) for text in texts],
        {sentence: _by_pattern(pattern) for pattern, sentence in mistakes.items()},
        describe=_describe,
    )


@checking()
def multiple_of_seven(answer: Function) -> None:
    def by(value: Callable[[str], int], empty: str = "incomplete", also: str = "") -> Function:
        def verdict(text: str) -> str:
            if not text or text.strip("0123456789" + also):
                return "refused" if text else empty
            return "incomplete" if value(text) % 7 else "complete"

        return verdict

    def of_bytes(text: str) -> int:
        return sum(ord(digit) * 10**power for power, digit in enumerate(reversed(text)))

    texts = [*map(str, range(500)), "", "7a", "a", "-7", "007", str(7**40), str(7**40 + 1)]
    texts += [start + one for start in ("", "1", "7") for one in _EVERY_BYTE]
    compare(
        partial(_verdict, answer),
        by(int),
        [(text,) for text in texts],
        {
            "It accepts every number. The state must remember something.": by(lambda text: 0),
            "The empty text is not a number. The start needs a state of its own.": by(
                int, empty="complete"
            ),
            "You add up the digits. A new digit first makes the number ten times as large.": by(
                lambda text: sum(map(int, text))
            ),
            _ISDIGIT: by(int, also="¹²³"),
            "You look at the last digit alone. Use the state too.": by(lambda text: int(text[-1])),
            "`byte` is the character's number, 48 for '0'. The digit is `int(chr(byte))`.": by(
                of_bytes
            ),
        },
        describe=_describe,
    )
    recognizer, texts = answer(), ["", *map(str, range(500)), "007", str(7**40)]
    states = {_state_after(recognizer, text) for text in texts}
    assert len(states) <= _MAX_STATES, (
        f"the texts '0' to '499' and a few more lead to {len(states)} different states.\n"
        "Numbers such as 1 and 8 can share a state: only the remainder matters."
    )
