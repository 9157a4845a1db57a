"""Why a token is refused."""

from dataclasses import dataclass
from typing import Any

from workbench.constraints.matcher import Matcher
from workbench.constraints.named_tokens import ESCAPE, Escaped, cut, with_names
from workbench.text.decoder import to_label

_EXPECTED_SHOWN = 12


@dataclass(frozen=True)
class Explanation:
    """Whether a constraint allows a token and, if not, why. `print` it for a sentence.

    For an allowed token, `offset` and `byte` are None.
    """

    token: int
    allowed: bool
    offset: int | None
    """The index in the token's bytes of the first that cannot come; None for EOS and the like."""
    byte: int | None
    expected: tuple[str, ...]
    """What could have come there: texts, classes of characters or kinds of value."""
    place: str | None
    """Where that is: a grammar's rules, or a path in a JSON value."""
    sentence: str

    def __str__(self) -> str:
        return self.sentence


def explain(matcher: Matcher[Any], state: Any, token: int) -> Explanation:
    vocab = matcher.vocab
    data = vocab[token]
    name, offset, problem = repr(to_label(data)), None, None
    refused = b""
    if token in matcher.escapes:
        ends = token in vocab.eos_ids and matcher.accepts(state)
        fits = ends or matcher.feed_token(state, token) is not None
        problem = None if fits else "the constraint names this token, but not here"
    elif token in vocab.eos_ids:
        problem = None if matcher.accepts(state) else "the text is not complete"
    elif not vocab.text_bytes[token]:
        problem = "a control token is not text" if data else "this id is padding, not a token"
    else:
        fits = matcher.feed_token(state, token) is not None
        offset, state = first_refusal(matcher, state, data)
        problem = None if offset is None else describe_refusal(data, offset)
        refused = b"" if offset is None else data[offset:]
        if not problem and not fits:  # it spells the start of an escape
            problem = "the byte 0xFF is not text"
    sentence = f"{name} is allowed."
    if problem:
        sentence = f"{name} is refused: {problem}{describe_situation(matcher, state, refused)}"
    byte = None if offset is None else data[offset]
    expected, place = matcher.expected(state), matcher.place(state)
    return Explanation(token, not problem, offset, byte, expected, place, sentence)


def first_refusal(matcher: Matcher[Any], state: Any, data: bytes) -> tuple[int | None, Any]:
    """The offset of the first byte that cannot come, if any, and the state that meets it."""
    offset = 0
    while offset < len(data):
        end = _end_of_escape(data, offset) or offset + 1
        following = matcher.feed(state, data[offset:end])
        if following is None:
            return offset, state
        state, offset = following, end
    return None, state


def _end_of_escape(data: bytes, offset: int) -> int:
    """Where the named token ends that begins at an offset; 0 if none does."""
    begins = isinstance(data, Escaped) and data.startswith(ESCAPE, offset)
    return data.find(ESCAPE, offset + 1) + 1 if begins else 0


def describe_refusal(data: bytes, offset: int) -> str:
    start = offset
    while start and data[start] & 0xC0 == 0x80 and data[start - 1] >= 0x80:
        start -= 1  # to the start of the character
    char = data[start : start + 4].decode(errors="surrogateescape")[0]
    if end := _end_of_escape(data, offset):
        culprit = f"the token {to_label(data[offset + 1 : end - 1])}"
    elif "\udc80" <= char <= "\udcff" or start + len(char.encode()) <= offset:
        culprit, start = f"byte 0x{data[offset]:02X}", offset
    else:
        culprit = repr(char)
    before = to_label(with_names(cut(data, 0, start)))[-20:]
    return f"{culprit} cannot come " + (f"after {before!r}" if start else "next")


def describe_situation(matcher: Matcher[Any], state: Any, refused: bytes = b"") -> str:
    """The end of an error's sentence: the place, why `refused` cannot come, and what could."""
    options = list(matcher.expected(state))
    if not options and (fault := matcher.fault(state)):
        return f". The value is invalid: {fault.reason}."
    if len(options) > _EXPECTED_SHOWN:
        options[_EXPECTED_SHOWN:] = [f"{len(options) - _EXPECTED_SHOWN} more"]
    options += ["the end of the text"] * matcher.accepts(state)
    place = f" {where}" if (where := matcher.place(state)) else ""
    if refused and (cause := matcher.cause(state, refused)):
        place += f": {cause}"
    elif not refused and not matcher.accepts(state) and (fault := matcher.fault(state)):
        place = f". As it stands, the value is invalid: {fault.reason}"  # more digits may mend it
    if not options:
        return f"{place}. Nothing can."
    listed = " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))
    return f"{place}. Expected {listed}."
