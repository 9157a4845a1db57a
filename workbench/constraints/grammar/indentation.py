"""The settings of a Lark indenter, as plain data."""

from typing import Any, NamedTuple

from workbench.errors import ConstraintError
from workbench.interrupts import guarded

_SETTINGS = (
    "NL_type",
    "INDENT_type",
    "DEDENT_type",
    "OPEN_PAREN_types",
    "CLOSE_PAREN_types",
    "tab_len",
)
_METHODS = ("handle_NL", "_process", "process", "always_accept")


class Indentation(NamedTuple):
    """The names of the terminals that an indenter reads and writes."""

    newline: str
    indent: str
    dedent: str
    opening: tuple[str, ...]
    closing: tuple[str, ...]
    """Between these brackets, newlines are ignored."""
    tab: int
    """How many spaces a tab counts for."""


def as_indentation(indenter: Any) -> Indentation:
    """From an Indenter, its class, or the settings in the order of the fields."""
    values = indenter if isinstance(indenter, tuple | list) else _settings(indenter)
    match values:
        case [str(newline), str(indent), str(dedent), opening, closing, int(tab)] if (
            tab > 0 and _are_names(opening) and _are_names(closing)
        ):
            brackets = tuple(sorted(opening)), tuple(sorted(closing))
            return Indentation(newline, indent, dedent, *brackets, tab)
    raise ConstraintError(
        f"an indenter's {', '.join(_SETTINGS)} must be three names of terminals, two lists of "
        f"such names and a positive integer, not {values!r:.200}"
    )


def _are_names(names: object) -> bool:
    return isinstance(names, tuple | list | set | frozenset) and all(
        isinstance(name, str) for name in names
    )


@guarded
def _settings(indenter: Any) -> list[Any]:
    from lark.indenter import Indenter

    kind = indenter if isinstance(indenter, type) else type(indenter)
    if not issubclass(kind, Indenter):
        raise ConstraintError(
            "indenter must be a lark.indenter.Indenter, such as PythonIndenter(), "
            f"not {indenter!r:.80}"
        )
    for method in _METHODS:
        if getattr(kind, method, None) is not getattr(Indenter, method, None):
            raise ConstraintError(
                f"the indenter {kind.__name__} overrides {method}, but masks can follow only "
                f"its settings: {', '.join(_SETTINGS)}"
            )
    try:
        instance = kind() if indenter is kind else indenter
    except (TypeError, AssertionError) as error:
        problem = str(error) or "its tab_len must be positive"
        raise ConstraintError(f"the indenter {kind.__name__} cannot be made: {problem}") from None
    return [getattr(instance, name) for name in _SETTINGS]
