"""Checks on the texts that constraints are made from."""

from workbench.errors import ConstraintError, InputError
from workbench.text.decoder import to_bytes

MAX_SOURCE_CHARACTERS = 1_000_000


def check_source(source: object, what: str) -> str:
    """A source text, checked to be a string of a size that can be compiled."""
    if not isinstance(source, str):
        raise ConstraintError(f"{what} must be a string, not {source!r:.80}")
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ConstraintError(
            f"{what} has {len(source):,} characters, and the limit is {MAX_SOURCE_CHARACTERS:,}"
        )
    return source


def check_text(text: object, what: str) -> bytes:
    """The bytes of a source text, checked like `check_source` and to be encodable."""
    try:
        return to_bytes(check_source(text, what))
    except InputError as error:
        raise ConstraintError(str(error)) from None


def is_type(value: object) -> bool:
    """Whether this is a class, or a form such as `list[int]` or `int | str`."""
    is_form = type(value).__module__ in ("typing", "typing_extensions", "types")
    return is_form or isinstance(value, type)
