"""The checks of lesson 6, on schemas and grammars."""

import json
from collections.abc import Mapping
from itertools import product
from typing import Any

import regex
from exercises import checking

import workbench as wb
from checks.comparing import Function, compare

_TOM = {"name": "Tom", "kind": "cat", "age": 4}
_PETS = [
    (_TOM, "It needs the properties `name`, `kind` and `age`, in this order."),
    (_TOM | {"name": "Rex"}, "The name may be any string."),
    (_TOM | {"kind": "dog"}, 'The kind may be "cat" or "dog".'),
    (_TOM | {"age": 0}, "An age of 0 is allowed."),
    (_TOM | {"age": 30}, "An age of 30 is allowed."),
]
_NOT_PETS = [
    (_TOM | {"name": 7}, "The name must be a string."),
    (_TOM | {"kind": "fox"}, "List the kinds that are allowed in an `enum`."),
    (_TOM | {"age": "4"}, "The age must be an integer."),
    (_TOM | {"age": 2.5}, 'The type "number" allows fractions, and "integer" does not.'),
    (_TOM | {"age": -1}, "The age needs a `minimum` of 0."),
    (_TOM | {"age": 31}, "The age needs a `maximum` of 30."),
    *(
        ({key: _TOM[key] for key in _TOM if key != gone}, f"List {gone!r} under `required`.")
        for gone in _TOM
    ),
    (_TOM | {"colour": "red"}, "Forbid other properties with `additionalProperties`."),
    ([], 'The whole must have the type "object".'),
]
"""Each breaks one rule, so a schema that allows it lacks that rule."""


@checking()
def pet(answer: dict[str, Any]) -> None:
    try:
        schema = wb.JsonSchema(answer)
    except wb.ConstraintError as error:
        raise AssertionError(
            f"{str(error).splitlines()[0]}\n"
            'Give each property a dict, such as {"type": "integer"} or {"enum": ["a", "b"]}.'
        ) from None
    for value, rule in _PETS:
        assert schema.matches(text := json.dumps(value)), f"it refuses {text}.\n{rule}"
    for other, rule in _NOT_PETS:
        assert not schema.matches(text := json.dumps(other)), f"it allows {text}.\n{rule}"


def _every_text(alphabet: str, longest: int) -> list[str]:
    return ["".join(parts) for n in range(longest + 1) for parts in product(alphabet, repeat=n)]


def _compare_languages(
    grammar: wb.Grammar, pattern: str, texts: list[str], mistakes: Mapping[str, str]
) -> None:
    """The patterns are for the `regex` package, in which (?R) stands for the whole pattern."""

    def by(matches: Function) -> Function:
        return lambda text: "allowed" if matches(text) else "refused"

    compare(
        by(grammar.matches),
        by(regex.compile(pattern).fullmatch),
        [(text,) for text in texts],
        {sentence: by(regex.compile(one).fullmatch) for one, sentence in mistakes.items()},
        describe=lambda text: f"for the text {text!r}, your grammar",
    )


@checking()
def balanced(answer: wb.Grammar) -> None:
    _compare_languages(
        answer,
        r"(\((?R)?\))+",
        [*_every_text("()", 8), "(" * 30 + ")" * 30, "()" * 30, "(x)", "( )"],
        {
            r"\(\)": "It allows one pair and nothing else.",
            r"\((?R)?\)": "Pairs may also stand side by side.",
            r"(\(\))+": "Pairs may also stand inside each other: let the rule use itself.",
            r"(\((?R)\))*": "The empty text is not allowed. Use `+` in the place of `*`.",
            r"\(+\)+": "It does not count. Put a bracket and its partner in the same rule.",
            r"\((?R)*\)": "Pairs may stand side by side at the top too, not only inside a pair.",
        },
    )


@checking()
def arithmetic(answer: wb.Grammar) -> None:
    longer = ["2*(13+4)", "2*3+41*5", "(1+2)*(3+(4*5))", "1234567890", "(" * 30 + "1" + ")" * 30]
    item = r"([0-9]+|\((?R)\))"
    _compare_languages(
        answer,
        rf"{item}([+*]{item})*",
        [*_every_text("1+*()", 5), *longer, "1 + 2", "(1))+((2)", "1-2", "x"],
        {
            r"[0-9]+": "It allows one number and nothing else.",
            r"[0-9]+([+*][0-9]+)*": "It has no brackets. An item may be a `start` between them.",
            rf"{item}([+*]{item})?": "It allows one sign only. Repeat the group with `*`.",
            rf"{item}([+*]{item})+": "A number alone is allowed too. Repeat with `*`, not `+`.",
            rf"{item}(\+|\*{item})*": (
                '`|` splits its whole group. Give the signs one of their own: ("+" | "*") item.'
            ),
            rf"{item}(\+{item})*": "It has sums, but no products.",
            r"([0-9]|\((?R)\))([+*]([0-9]|\((?R)\)))*": "A number may have several digits.",
            r"([0-9]+|\([0-9]+\))([+*]([0-9]+|\([0-9]+\)))*": (
                "Brackets may hold a whole sum or product, not just a number."
            ),
        },
    )
