"""The constraint lab's tabs, which compile a source to a constraint and locate its errors."""

import json
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from workbench.constraints.constraint import Constraint, stored_form
from workbench.constraints.grammar.grammar import Grammar
from workbench.constraints.regex.regex import Regex
from workbench.constraints.schema.locate import JsonSpans, write_path
from workbench.constraints.schema.schema import JsonSchema, Spacing
from workbench.errors import ConstraintError, WorkbenchWarning
from workbench.trace.summary import printable

TITLES = {
    "regex": "Regex",
    "lark": "Lark",
    "gbnf": "GBNF",
    "schema": "JSON Schema",
    "given": "From Python",
}

_REGEX = r"-?(0|[1-9][0-9]*)(\.[0-9]+)? (km|miles)"
_LARK = """\
start: sum
sum: product (("+" | "-") product)*
product: atom (("*" | "/") atom)*
atom: NUMBER | "(" sum ")"
NUMBER: /[0-9]+/
%ignore " "\
"""
_GBNF = """\
root ::= "I would like " item (", " item)* "."
item ::= [1-9] " " ("apples" | "pears" | "plums")\
"""
_SCHEMA = """\
{
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 20},
    "age": {"type": "integer", "minimum": 0, "maximum": 120}
  },
  "required": ["name", "age"],
  "additionalProperties": false
}\
"""


@dataclass
class Tab:
    """One tab of the constraint lab. Each keeps its source and text, so switching loses nothing."""

    build: Callable[[str], Constraint]
    source: str
    text: str = ""
    partial: bytes = b""
    """The bytes of an incomplete character after the text, from a token that was clicked."""

    def read(self) -> tuple[Constraint, list[str]]:
        """The constraint, and its source's warnings, which a widget's kernel would only log."""
        with warnings.catch_warnings(
            record=True, action="always", category=WorkbenchWarning
        ) as got:
            constraint = self.build(self.source)
        return constraint, [printable(str(warning.message)) for warning in got or ()]


def example_tabs() -> dict[str, Tab]:
    return {
        "regex": Tab(Regex, _REGEX, "42."),
        "lark": Tab(Grammar, _LARK, "2 * (3 +"),
        "gbnf": Tab(partial(Grammar, syntax="gbnf"), _GBNF, "I would like 3 a"),
        "schema": Tab(_read_schema, _SCHEMA, '{"name": "Ada"'),
    }


def tab_for(constraint: Constraint) -> tuple[str, Tab]:
    """The tab that shows a constraint. The options that its source does not hold are kept."""
    if type(constraint) is Regex:
        return "regex", Tab(partial(Regex, flags=constraint.flags), constraint.pattern)
    if type(constraint) is Grammar:
        return constraint.syntax, Tab(partial(_with_source, constraint), constraint.source)
    if type(constraint) is JsonSchema and stored_form(constraint) is constraint:  # no class
        source = json.dumps(constraint.schema, indent=2, ensure_ascii=False)
        build = partial(_read_schema, spacing=constraint.spacing, extra_keys=constraint.extra_keys)
        return "schema", Tab(build, source)
    name = repr(constraint)
    return "given", Tab(
        lambda _: constraint, type(constraint).__name__ if " at 0x" in name else name
    )


def _with_source(grammar: Grammar, source: str) -> Grammar:
    return replace(grammar, source=source)


def _read_schema(source: str, spacing: Spacing = "default", extra_keys: bool = True) -> JsonSchema:
    try:
        schema = json.loads(source)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ConstraintError(f"bad JSON at {where}: {error.msg.removesuffix(' at')}") from None
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"bad JSON: {error}") from None
    return JsonSchema(schema, spacing=spacing, extra_keys=extra_keys)


def error_span(source: str, message: str) -> tuple[int, int] | None:
    """The characters of the source that an error names. Lark's errors say so in words alone."""
    headline = message.partition("\n")[0]
    if found := re.match(r"bad regex at position (\d+)", headline):
        return int(found[1]), int(found[1]) + 1
    if headline.startswith("bad JSON Schema at "):
        return _value_span(source, headline.removeprefix("bad JSON Schema at "))
    if found := re.search(r"\b(?:at|on) line (\d+)(?:,? column (\d+))?", headline):
        *before, line = source.split("\n")[: max(1, int(found[1]))]
        start = sum(len(earlier) + 1 for earlier in before)
        if found[2] is None:
            return start, start + len(line)
        word = re.match(r"\w+", line[int(found[2]) - 1 :])
        start += int(found[2]) - 1
        return start, start + (word.end() if word else 1)
    if named := re.search(r"(?:Rule|Terminal|\$ref) '(.+?)'|the terminal (\S+)", headline):
        uses = list(re.finditer(rf"(?<!\w){re.escape(named[1] or named[2])}(?!\w)", source))
        return uses[-1].span() if uses else None
    return None


def _value_span(source: str, message: str) -> tuple[int, int] | None:
    data = source.encode()
    for path, (start, end) in JsonSpans(data).spans.items():
        if message.startswith(f"{write_path(path)}: "):
            return len(data[:start].decode()), len(data[:end].decode())
    return None


def without_pointer(message: str) -> str:
    """An error message on one line, without its quoted source and ^: the lab marks the place."""
    return " ".join(re.sub(r"\n.*\n *\^(?=\n|$)", "", message).split())
