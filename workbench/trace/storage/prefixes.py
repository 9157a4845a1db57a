"""Front coding: sequences that begin alike, stored with each common prefix once.

The branches of a search repeat their ancestors, so written out in full they grow with the square
of its length. Sorted, each sequence shares its longest prefix with a neighbour. So it is stored as
the length that it shares with the one before it and the rest, its tail. The tails add up to the
size of the sequences' prefix tree.

The sequences are compared with each other and not with the run's records, so this is exact and as
small for a run without a trace, or with text that healing or a stop string has cut.
"""

import bisect
from array import array
from collections.abc import Callable, Sequence
from typing import Any


def float_bits(values: Sequence[float]) -> Sequence[int]:
    """A key for floats, under which NaN equals itself and -0.0 differs from 0.0."""
    return array("q", array("d", values).tobytes())


def _common_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """The length of the common prefix. It compares slices in C, as these sequences are long."""
    lengths = range(1, min(len(a), len(b)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda length: a[:length] != b[:length])


def front_code(
    sequences: Sequence[Sequence[Any]], key: Callable[[Any], Any] | None = None
) -> dict[str, list[Any]]:
    """The arguments of a `FrontCoded`. `key` gives a sequence of the same length to compare by."""
    keys: Sequence[Any] = [key(one) for one in sequences] if key else sequences
    shared: list[int] = []
    tails: list[Sequence[Any]] = []
    index, previous = [0] * len(keys), ()
    for place, row in enumerate(sorted(range(len(keys)), key=keys.__getitem__)):
        shared.append(_common_length(previous, keys[row]))
        tails.append(sequences[row][shared[-1] :])
        index[row], previous = place, keys[row]
    return {"shared": shared, "tails": tails, "index": index}


class FrontCoded:
    """Front-coded lists, strings or bytes, of which any one can be read without the others."""

    def __init__(self, shared: list[int], tails: list[Any], index: list[int]) -> None:
        self._shared, self._tails, self._index = shared, tails, index
        self._parents: list[int] = []
        """For each entry, the earlier one whose tail has its last shared item; -1 for none."""
        length = 0
        # All is checked now, so that a damaged file fails when it is loaded and not later.
        for place, (count, tail) in enumerate(zip(shared, tails, strict=True)):
            if count not in range(length + 1) or type(tail) is not type(tails[0]):
                raise ValueError("a sequence does not continue the one before it")
            parent = place - 1
            while parent >= 0 and shared[parent] >= count:
                parent = self._parents[parent]
            self._parents.append(parent)
            length = count + len(tail)
        if sorted(index) != list(range(len(tails))):
            raise ValueError("the index does not fit the sequences")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, row: int) -> Any:
        place = self._index[row]
        parts = [self._tails[place]]
        while (parent := self._parents[place]) >= 0:
            parts.append(self._tails[parent][: self._shared[place] - self._shared[parent]])
            place = parent
        whole = parts[0][:0]
        for part in reversed(parts):
            whole += part
        return whole
