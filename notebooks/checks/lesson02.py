"""The checks of lesson 2, on healing, tokenizing and spellings."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from exercises import checking

from checks.comparing import Function, compare

_MAX_LOOKUPS = 100_000


@checking()
def healing_allows(answer: Function) -> None:
    def where(rule: Callable[[bytes, bytes], bool]) -> Function:
        return lambda tokens, last: [i for i, data in enumerate(tokens) if rule(data, last)]

    tokens = [b"a", b"an", b"and", b"man", b"ant"]
    compare(
        answer,
        where(bytes.startswith),
        [(tokens, last) for last in (b"an", b"a", b"man")],
        {
            "The token that was taken back may be chosen again, so allow it too.": where(
                lambda data, last: data.startswith(last) and data != last
            ),
            "A token must have `last` at its start, not just somewhere in it.": where(
                lambda data, last: last in data
            ),
            "It is the other way round: the token must start with `last`.": where(
                lambda data, last: last.startswith(data)
            ),
            "Those are the right tokens. Return their ids.": (
                lambda tokens, last: [data for data in tokens if data.startswith(last)]
            ),
            "Those are the right ids. Return them as a list.": (
                lambda tokens, last: set(where(bytes.startswith)(tokens, last))
            ),
        },
    )


def _tokenizer(choose: Callable[[list[bytes], set[bytes]], Iterable[bytes]]) -> Function:
    """A tokenizer that takes the last of the beginnings that `choose` gives it."""

    def tokenize(data: bytes, known: set[bytes]) -> list[bytes]:
        if not data:
            return []
        *_, token = choose([data[:n] for n in range(1, len(data) + 1)], known)
        return [token, *tokenize(data[len(token) :], known)]

    return tokenize


_longest_first = _tokenizer(lambda starts, known: filter(known.__contains__, starts))


@checking()
def tokenize(answer: Function) -> None:
    def from_the_right(data: bytes, known: set[bytes]) -> list[bytes]:
        backwards = _longest_first(data[::-1], {token[::-1] for token in known})
        return [token[::-1] for token in reversed(backwards)]

    known = {b"a", b"c", b"s", b"t", b"at", b"ts", b"cat"}
    compare(
        answer,
        _longest_first,
        [(data, known) for data in (b"ats", b"cats", b"cat", b"s", b"catcatsat", b"")],
        {
            "You take the shortest token that fits. Take the longest.": _tokenizer(
                lambda starts, known: starts[:1]
            ),
            "You stop at the first length that is no token, but a longer one may be.": _tokenizer(
                lambda starts, known: takewhile(known.__contains__, starts)
            ),
            "That is the first token alone. Go on with the rest of the text.": (
                lambda data, known: _longest_first(data, known)[:1]
            ),
            "You work from the end of the text. Work from its start.": from_the_right,
        },
    )


def _spellings(data: bytes, known: set[bytes]) -> Iterator[list[bytes]]:
    if not data:
        yield []
    for token in filter(data.startswith, known):
        yield from ([token, *rest] for rest in _spellings(data[len(token) :], known))


class _CountingSet(set[bytes]):
    """A set that fails when it is used too often, which unlike a time is the same anywhere."""

    uses = 0

    def _count(self) -> None:
        self.uses += 1
        assert self.uses <= _MAX_LOOKUPS, (
            f"for b'at' * 40 it looked into `known` over {_MAX_LOOKUPS:,} times.\n"
            "You count the same piece of text again and again. Keep each count, and use it again."
        )

    def __contains__(self, item: object) -> bool:
        self._count()
        return super().__contains__(item)

    def __iter__(self) -> Iterator[bytes]:
        self._count()
        return super().__iter__()


@checking()
def count_spellings(answer: Function) -> None:
    def right(data: bytes, known: set[bytes]) -> int:
        return len(list(_spellings(data, known)))

    known = {b"a", b"c", b"t", b"at", b"cat"}
    compare(
        answer,
        right,
        [(data, known) for data in (b"at", b"cat", b"tac", b"catat", b"cut", b"atatat", b"a")],
        {
            "That counts every way to cut the text. Each piece must be in `known`.": (
                lambda data, known: 2 ** (len(data) - 1)
            ),
            "Every count is 0. The empty text has one spelling, and the others build on it.": (
                lambda data, known: 0
            ),
            "That only says whether there is a spelling. Add up the ways.": (
                lambda data, known: min(1, right(data, known))
            ),
            "You try tokens of one or two bytes only. They can be longer.": (
                lambda data, known: right(data, {token for token in known if len(token) <= 2})
            ),
        },
    )
    found = answer(b"at" * 40, _CountingSet(known))
    assert found == 2**40, f"for b'at' * 40 it gave {found}. It should give {2**40}."
