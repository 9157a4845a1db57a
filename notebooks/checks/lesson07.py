"""The checks of lesson 7, on sharing KV and on who gets the pool."""

from collections.abc import Callable
from itertools import pairwise

from exercises import checking

from checks.comparing import Function, compare

Tokens = list[int]
Runs = list[tuple[int, Tokens]]


def _first_difference(a: Tokens, b: Tokens) -> int | None:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)


def _shared(a: Tokens, b: Tokens) -> int:
    at = _first_difference(a, b)
    return min(len(a), len(b)) if at is None else at


def _unshared(sequences: list[Tokens]) -> int:
    return sum(map(len, sequences))


def _slots(sequences: list[Tokens]) -> int:
    return len({tuple(one[: at + 1]) for one in sequences for at in range(len(one))})


@checking()
def shared_tokens(answer: Function) -> None:
    no_difference = "If the shorter sequence ends before any difference, all of it is shared."
    compare(
        answer,
        _shared,
        [
            ([5, 6, 7], [5, 6, 8, 9]),
            ([5, 6, 7], [5, 8, 7]),
            ([5, 6], [6, 5]),
            ([5, 6], [5, 6, 7]),
            ([5, 5, 6, 7], [5, 5, 6]),
            ([5, 6, 7], [5, 6, 7]),
            ([4, 6, 7], [5, 6, 7]),
            ([10, 11, 12], [10, 11, 13]),
            ([], [5]),
        ],
        {
            "You count tokens that agree after a difference. Stop at the first difference.": (
                lambda a, b: sum(x == y for x, y in zip(a, b, strict=False))
            ),
            "You count the different tokens that are in both. Only a common prefix is shared.": (
                lambda a, b: len(set(a) & set(b))
            ),
            "You count a token wherever it is in the other. Only a common prefix is shared.": (
                lambda a, b: sum(token in b for token in a)
            ),
            "That is the common prefix itself. Return its length.": lambda a, b: a[: _shared(a, b)],
            f"{no_difference} You return nothing then.": _first_difference,
            f"{no_difference} You return 0 then.": lambda a, b: _first_difference(a, b) or 0,
            "You read past the end of `b`. Stop where the shorter sequence ends.": (
                lambda a, b: next((at for at in range(len(a)) if a[at] != b[at]), len(a))
            ),
        },
    )


@checking()
def slots_needed(answer: Function) -> None:
    def sharing_one_prefix(sequences: list[Tokens]) -> int:
        common = min(_shared(sequences[0], one) for one in sequences)
        return _unshared(sequences) - common * (len(sequences) - 1)

    cases = [
        [[5, 6, 7], [5, 6, 8]],
        [[5, 6, 5]],
        [[5, 7], [6, 7]],
        [[5, 6], [5, 6]],
        [[5, 6], [7], [5, 8]],
        [[5, 6, 7], [5, 6], [5, 8], [5, 6, 7, 9]],
        [[5, 6, 7, 8], [4, 6, 7, 8], [4, 6, 9]],
        [[1, 11], [11, 1]],
    ]
    compare(
        answer,
        _slots,
        [(case,) for case in cases],
        {
            "You count every token of every sequence. A common prefix is stored once.": _unshared,
            "You count different ids. The same token after another prefix has its own slot.": (
                lambda sequences: len({token for one in sequences for token in one})
            ),
            "The same token in the same position is shared only if all before it is the same.": (
                lambda sequences: len({pair for one in sequences for pair in enumerate(one)})
            ),
            "You share only between equal sequences. Those that start alike share too.": (
                lambda sequences: sum(map(len, set(map(tuple, sequences))))
            ),
            "You compare each sequence with the one before. It can share with any of them.": (
                lambda sequences: (
                    _unshared(sequences) - sum(_shared(a, b) for a, b in pairwise(sequences))
                )
            ),
            "You share only what all have in common. Two of them can share more.": (
                sharing_one_prefix
            ),
            "Your prefixes stop one token short. The whole sequence is a prefix too.": (
                lambda sequences: _slots([one[:-1] for one in sequences]) + 1
            ),
            "You have one too many. The empty prefix has no token, and takes no slot.": (
                lambda sequences: _slots(sequences) + 1
            ),
        },
    )


def _admit(
    runs: Runs,
    slots: int,
    *,
    rank: Callable[[int, int], int | tuple[int, int]] = lambda priority, arrival: (
        -priority,
        arrival,
    ),
    size: Callable[[list[Tokens]], int] = _slots,
    skip: bool = False,
) -> list[int]:
    """The engine's rule by default. Each option makes one mistake."""
    admitted: list[int] = []
    for at in sorted(range(len(runs)), key=lambda at: rank(runs[at][0], at)):
        if size([runs[one][1] for one in [*admitted, at]]) <= slots:
            admitted.append(at)
        elif not skip:
            break
    return admitted


@checking()
def who_runs(answer: Function) -> None:
    cases: list[tuple[Runs, int]] = [
        ([(0, [5, 6]), (0, [7, 8]), (1, [5, 9])], 4),
        ([(0, [5, 6, 7]), (0, [5, 6, 8])], 5),
        ([(0, [7, 8]), (0, [5, 6])], 4),
        ([(0, [5]), (0, [6, 7, 8, 9]), (0, [4])], 3),
        ([(1, [5]), (0, [6]), (2, [7]), (1, [4])], 9),
        ([(0, [5]), (1, [6, 7, 8])], 2),
        ([(0, [5, 7]), (0, [6, 7])], 3),
        ([(0, [5, 6]), (0, [7]), (0, [5, 6, 8]), (0, [5, 6, 8])], 4),
        ([(0, [5]), (0, [5])], 2),
    ]
    compare(
        answer,
        _admit,
        cases,
        {
            "You go by arrival alone. The highest priority goes first.": (
                lambda runs, slots: _admit(runs, slots, rank=lambda _, arrival: arrival)
            ),
            "You start with the lowest priority. The highest goes first.": (
                lambda runs, slots: _admit(runs, slots, rank=lambda priority, _: priority)
            ),
            "Among equal priorities you take the latest. The one that came first goes first.": (
                lambda runs, slots: _admit(runs, slots, rank=lambda p, arrival: (-p, -arrival))
            ),
            "You add up the lengths, but the runs share their prefixes. Use `slots_needed`, "
            "once exercise 2 is right.": lambda runs, slots: _admit(runs, slots, size=_unshared),
            "You ask whether each run fits alone. They have to fit together.": (
                lambda runs, slots: _admit(runs, slots, size=lambda all_: len(all_[-1]))
            ),
            "You leave a slot free. A pool that is exactly full is fine.": (
                lambda runs, slots: _admit(runs, slots - 1)
            ),
            "You go on past a run that does not fit. Stop there, so that none overtakes it.": (
                lambda runs, slots: _admit(runs, slots, skip=True)
            ),
            "Those are the right runs. List them in the order in which they are let in.": (
                lambda runs, slots: sorted(_admit(runs, slots))
            ),
        },
        describe=lambda runs, slots: f"who_runs({runs}, {slots})",
    )
