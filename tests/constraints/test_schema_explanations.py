import json
import random
import warnings

import pytest

import workbench as wb
from workbench.constraints.binding import byte_vocabulary

AGE = {"type": "integer", "minimum": 18, "maximum": 120}
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "nick": {"type": "string"}, "age": AGE},
    "required": ["name"],
}
CLOSED = PERSON | {"additionalProperties": False}
SIZES = {"type": "object", "propertyNames": {"enum": ["small", "large"]}}
ORDERED = {"properties": {"a": {}, "b": {}}, "propertyNames": {"enum": ["a", "b", "c"]}}
PETS = {
    "anyOf": [
        {"properties": {"is": {"const": kind}, "n": {"maximum": most}}, "required": ["is"]}
        for kind, most in (("cat", 9), ("dog", 20))
    ]
}


def string(**keywords):
    return {"type": "string", **keywords}


def explain(schema, text, **options):
    """The explanation of the text's last character."""
    state = wb.JsonSchema(schema, **options).start(byte_vocabulary()).feed(text[:-1])
    return state.explain(ord(text[-1]))


@pytest.mark.parametrize(
    ("schema", "text", "cause"),
    [
        ({"type": "integer", "maximum": 120}, "130", "130 would be over `maximum: 120`"),
        ({"type": "number", "exclusiveMaximum": 1}, "1", "over or at `exclusiveMaximum: 1`"),
        ({"type": "number", "minimum": 0.5}, "0.4", "0.4 would be under `minimum: 0.5`"),
        ({"type": "integer", "minimum": 1}, "-", "a negative number would be under `minimum: 1`"),
        ({"type": "integer", "minimum": -5}, "-6", "-6 would be under `minimum: -5`"),
        ({"type": "integer", "exclusiveMinimum": 0}, "0", "under or at `exclusiveMinimum: 0`"),
        (AGE, "13", "13 would be under `minimum: 18`, and 130 over `maximum: 120`"),
        (PERSON, '{"name": "", "age": 11}', "11 would be under `minimum: 18`"),
        (AGE, "19.", "`type: integer` is written with no fraction"),
        ({"type": "number", "multipleOf": 0.01}, "1.005", "1.005 would break `multipleOf: 0.01`"),
        ({"type": "number", "multipleOf": 0.1}, "12.50", "12.5 is written with no more zeros"),
        ({"type": "array", "items": {"enum": [12.5]}}, "[12.50", "with no more zeros"),
        (AGE | {"multipleOf": 5}, "27", "27 would break `multipleOf: 5`"),
        ({"type": "number", "maximum": 5}, "1e", "`maximum: 5` is written with no exponent"),
        ({"type": "number"}, "1e999", "too large for Python"),
        (PERSON, '{"name": 1', "a number is not of `type: string`"),
        ({"enum": ["red", "green"]}, '"rx', 'is not allowed by `enum: ["red", "green"]`'),
        ({"enum": [1, 25]}, "26", "26 is not allowed by `enum: [1, 25]`"),
        ({"const": True}, "f", "false is not allowed by `const: true`"),
        (string(maxLength=2), '"é\\nc', "3 characters would be over `maxLength: 2`"),
        (string(minLength=2), '"a"', '"a" would be under `minLength: 2`'),
        (string(pattern=r"^\d+$"), '"1a', r"cannot match `pattern: ^\d+$`"),
        (string(pattern="^(?!0)"), '"0', "cannot match `pattern: ^(?!0)`"),
        (string(pattern="x$", maxLength=2), '"ab', "`pattern: x$` with `maxLength: 2`"),
        (string(format="date"), '"2020-13', "does not fit `format: date`"),
        (string(), '"a\n', "needs an escape"),
        ({"maxItems": 1}, "[1,", "another item would be over `maxItems: 1`"),
        ({"maxItems": 0}, "[1", "`maxItems: 0`"),
        ({"minItems": 2}, "[1]", "1 item would be under `minItems: 2`"),
        ({"prefixItems": [{}], "items": False}, "[1,", "`items: false`"),
        (PERSON, "{}", '"name" is `required`'),
        (CLOSED, '{"name": "", "x', "is not allowed by `additionalProperties: false`"),
        (CLOSED, '{"name": "", "nick": "", "age": 20,', "`additionalProperties: false` allows no"),
        (CLOSED, '{"name": "", "age": 20,', 'order, in which "age" is the last'),
        (PERSON, '{"a', 'order, and the required "name" comes first'),
        (PERSON, '{"name": "", "age": 20, "nick"', 'order, in which "nick" is before "age"'),
        (PERSON, '{"name": "", "name"', 'the key "name" would be repeated'),
        ({}, '{"a": 1, "a"', 'the key "a" would be repeated'),
        (SIZES, '{"sh', "is not allowed by `propertyNames: "),
        ({"propertyNames": {"pattern": r"^\d$"}}, '{"a', r'{"pattern": "^\\d$"}'),
        (ORDERED, '{"b": 1, "a', 'order, in which "a" is before "b"'),
        (ORDERED, '{"c": 1,', "order, and each key that is left comes earlier"),
        (SIZES, '{"small": 1, "s', "would be repeated"),
        (SIZES, '{"small": 1, "large": 2,', "every key that is allowed has been used"),
        (PERSON, "{\n", 'spacing="default" does not allow this white space'),
        (PERSON, '{"name":"', 'spacing="default" puts a space here'),
        (PETS, '{"is": "cat", "n": 10', "10 would be over `maximum: 9`."),
        (PETS, '{"is": "dog", "n": 21', "21 would be over `maximum: 20`."),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_cause_is_named(schema, text, cause):
    assert cause in str(explain(schema, text))


def test_a_refused_character_is_quoted_whole():
    with pytest.raises(wb.ConstraintError, match='begins `"aé` cannot match'):
        wb.JsonSchema(string(pattern="^[a-z]+$")).parse('"aé"')


def test_options_are_named_as_causes():
    assert "extra_keys=False" in str(explain(PERSON, '{"name": "", "x', extra_keys=False))
    assert 'spacing="compact"' in str(explain(PERSON, '{"name": ', spacing="compact"))


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"enum": [1]}, "1."),  # 1.0 is in the enum, and only its spelling is refused
        (string(maxLength=5, pattern="a"), '"\\u006'),
        (string(minLength=3), '"\\q'),
        (PERSON, '{"name": x'),
        (PERSON, '{"name": "",}'),
        ({"maxItems": 5, "minItems": 2}, "[1}"),
    ],
)
def test_no_keyword_is_blamed_for_syntax_or_spelling(schema, text):
    explanation = explain(schema, text)
    assert not explanation.allowed
    assert "`" not in str(explanation)


def test_a_bound_that_is_blamed_rules_out_the_number():
    rng, blamed = random.Random(0), 0
    for _ in range(40):
        low, high = sorted(rng.randrange(-300, 300) / rng.choice([1, 10]) for _ in range(2))
        numbers = wb.JsonSchema({"items": {"type": "number", "minimum": low, "maximum": high}})
        for number in (rng.randrange(-400, 400) / rng.choice([1, 10]) for _ in range(10)):
            if not low <= number <= high:
                with pytest.raises(wb.ConstraintError, match="`min" if number < low else "`max"):
                    numbers.parse(f"[{number:g}]")
                blamed += 1
    assert blamed > 100


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({"type": "boolean"}, "", ("true", "false")),
        ({"type": "boolean"}, "t", ("true",)),
        ({"type": ["string", "null"]}, "", ("a string", "null")),
        ({"items": AGE}, "[", ("an integer", "']'")),
        ({"items": AGE}, "[11", ("[0-9]",)),
        ({"items": AGE}, "[19", ("','", "']'")),
        ({"enum": ["red", "rose", 0.5]}, "", ('"red"', '"rose"', "0.5")),
        ({"enum": ["red", "rose", "tan"]}, '"r', ('"red"', '"rose"')),
        (string(), '"a', ("more of the string", "'\"'")),
        (PERSON, "{", ('"name"',)),
        (CLOSED, '{"name": "", ', ('"nick"', '"age"')),
        (PERSON, '{"name": "", ', ('"nick"', '"age"', "another key")),
        (SIZES, '{"small": 1, ', ('"large"',)),
        ({}, "{", ("a key", "'}'")),
        ({}, '{"a"', ("':'",)),
    ],
)
def test_what_is_expected_is_said_in_json(schema, text, expected):
    assert wb.JsonSchema(schema).start(byte_vocabulary()).feed(text).expected == expected


@pytest.mark.parametrize(
    ("word", "keyword"),
    [
        ("maximun", "maximum"),
        ("requierd", "required"),
        ("min_length", "minLength"),
        ("tpye", "type"),
        ("additionalProperty", "additionalProperties"),
        ("ref", "$ref"),
    ],
)
def test_a_near_miss_is_warned_of_each_time(word, keyword):
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning) as caught:
            wb.JsonSchema({"properties": {"age": {word: 1}}})
        (message,) = (str(warning.message) for warning in caught)
        assert all(part in message for part in (repr(word), repr(keyword), "$.properties.age"))


def test_names_values_and_annotations_are_no_near_misses():
    schema = {
        "properties": {"maximun": {"default": {"requierd": 1}, "x-maximum": 1, "example": 2}},
        "$defs": {"tpye": {"const": {"tpye": 1}}},
        **dict.fromkeys(["name", "version", "links", "nullable", "enumNames", "note", "time"], 1),
    }
    with warnings.catch_warnings(action="error"):
        assert wb.JsonSchema(schema).matches(json.dumps({"maximun": 1}))


@pytest.mark.parametrize(("name", "meant"), [("datetime", "date-time"), ("UUID", "uuid")])
def test_a_near_miss_of_a_format_is_warned_of(name, meant):
    with pytest.warns(wb.WorkbenchWarning, match=rf"format '{name}' at \$.items, .* '{meant}'"):
        wb.JsonSchema({"items": string(format=name)})
    with warnings.catch_warnings(action="error"):
        wb.JsonSchema({"anyOf": [string(format=meant), string(format="password")]})


@pytest.mark.parametrize("types", ["int", ["null", "int"]])
def test_a_wrong_type_is_shown_the_right_ones(types):
    with pytest.raises(wb.ConstraintError, match=r"'int' is not one of .*'integer'"):
        wb.JsonSchema({"items": {"type": types}})
