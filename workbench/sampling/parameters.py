"""The parameters of the built-in stages: checked on construction, and shown in a short name."""

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any

from workbench.checks import check_flag, check_integer, check_number, is_list
from workbench.errors import InputError
from workbench.fingerprint import omitted_fields, stored_name
from workbench.sampling.noise import address

LONGEST_NAME = 60


@dataclass(frozen=True, repr=False)
class Parameters:
    """The base of a stage whose fields are its parameters.

    Each check also stores the value as Python's own. A saved run gives back a float for a NumPy
    float, and the stage must have the same name then, because a replay compares names.
    """

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _label(self, field: str) -> str:
        return f"{type(self).__name__}'s {field}"

    def _number(
        self,
        field: str,
        minimum: float = -math.inf,
        maximum: float = math.inf,
        *,
        ends: bool = True,
    ) -> None:
        """A finite number within the bounds; without `ends`, strictly so."""
        value, label = getattr(self, field), self._label(field)
        if not ends or minimum == -math.inf:
            real = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (real and minimum < value < maximum):
                above = f" above {minimum}" if minimum > -math.inf else ""
                below = f" and below {maximum}" if maximum < math.inf else ""
                raise InputError(f"{label} must be a finite number{above}{below}, not {value!r}")
        number = check_number(label, value, minimum=minimum, maximum=maximum)
        self._set(field, int(value) if isinstance(value, numbers.Integral) else number)

    def _integer(self, field: str, minimum: int) -> None:
        self._set(field, check_integer(self._label(field), getattr(self, field), minimum=minimum))

    def _flag(self, field: str) -> None:
        self._set(field, check_flag(self._label(field), getattr(self, field)))

    def __repr__(self) -> str:
        """The first parameter, and any other that is not at its default."""
        fields = sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True)
        omitted = omitted_fields(self)  # a replay compares names, so a new field must not show
        arguments = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields
            if field.name not in omitted
            and (field is fields[0] or getattr(self, field.name) != field.default)
        ]
        return abridged(f"{stored_name(type(self))}({', '.join(arguments)})")


def abridged(name: str) -> str:
    """Cut a name to `LONGEST_NAME`. It then ends in a hash, so different stages still differ."""
    if len(name) <= LONGEST_NAME:
        return name
    ending = f"... #{address(name) % 16**6:06x})"
    return name[: LONGEST_NAME - len(ending)] + ending


def check_tokens(name: str, tokens: Any, size: int | None = None) -> tuple[int, ...]:
    """The token ids of a list, array or tensor, where there is no vocabulary to check them."""
    values = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    if not is_list(values):
        raise InputError(f"{name} must be a list of token ids, not {values!r:.80}")
    ids = tuple(check_integer(f"a token id in {name}", token, minimum=0) for token in values)
    if size is not None and ids and max(ids) >= size:
        raise InputError(f"{name} has the token id {max(ids)}, but ids go from 0 to {size - 1}")
    return ids
