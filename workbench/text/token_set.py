"""Sets of token ids, stored as one boolean a token."""

import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.errors import InputError

Mask = NDArray[np.bool_]

_LONGEST_NAME = 120


class TokenSet:
    """An immutable set of token ids. Combine sets with `&`, `|`, `-` and `~`.

    `~` takes the complement in the whole vocabulary, so it includes EOS unless the set did.
    """

    def __init__(self, mask: Mask, name: str | None = None) -> None:
        self.mask: Mask = as_mask(mask).copy()
        """A read-only boolean array, one entry a token id."""
        self.mask.flags.writeable = False
        if name is not None and not isinstance(name, str):
            raise InputError(f"a TokenSet's name must be a string, not {name!r:.80}")
        self.name = name if name is None or len(name) <= _LONGEST_NAME else None
        """How the set was made, for the trace."""

    def _joined(self, operator: str, other: object) -> str | None:
        name = other.name if isinstance(other, TokenSet) else None
        return f"({self.name} {operator} {name})" if self.name and name else None

    def __and__(self, other: "TokenSet | Mask") -> "TokenSet":
        return TokenSet(self.mask & as_mask(other, len(self.mask)), self._joined("&", other))

    def __or__(self, other: "TokenSet | Mask") -> "TokenSet":
        return TokenSet(self.mask | as_mask(other, len(self.mask)), self._joined("|", other))

    def __sub__(self, other: "TokenSet | Mask") -> "TokenSet":
        return TokenSet(self.mask & ~as_mask(other, len(self.mask)), self._joined("-", other))

    def __invert__(self) -> "TokenSet":
        return TokenSet(~self.mask, self.name and f"~{self.name}")

    def __contains__(self, token: int) -> bool:
        try:
            index = operator.index(token)
        except TypeError:
            raise InputError(f"a TokenSet holds token ids, not {token!r:.80}") from None
        return 0 <= index < len(self.mask) and bool(self.mask[index])

    def __iter__(self) -> Iterator[int]:
        return iter(np.flatnonzero(self.mask).tolist())

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenSet) and np.array_equal(self.mask, other.mask)

    def __hash__(self) -> int:
        return hash(self.mask.tobytes())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.mask, dtype=dtype, copy=copy)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<TokenSet of {len(self):,} in {len(self.mask):,} tokens>"


def as_mask(value: object, size: int | None = None) -> Mask:
    """View a TokenSet or a boolean array or tensor as a NumPy mask, checking its size."""
    expected = "a mask is a TokenSet or a boolean array with one entry a token"
    try:
        mask = value.mask if isinstance(value, TokenSet) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{expected}: {error}") from error
    if mask.dtype != np.bool_ or mask.ndim != 1:
        raise InputError(
            f"{expected}, not a {type(value).__name__} of {mask.dtype} with shape {mask.shape}; "
            "vocab.only(ids) makes one from token ids, and vocab.where(function) from a function"
        )
    if size is not None and len(mask) != size:
        raise InputError(f"the mask has {len(mask)} entries, but the vocabulary has {size} tokens")
    return mask
