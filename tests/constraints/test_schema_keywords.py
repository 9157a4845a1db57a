"""Numbers, patterns, keys and closed objects, each against an oracle of its own."""

import itertools
import json
import random
import re
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
import regex
import walking

import workbench as wb
from workbench.constraints.binding import byte_vocabulary
from workbench.constraints.schema import cursors
from workbench.constraints.schema.text import Text

EXTRA = [
    '": ',
    '": 1, "',
    '": 1, "a"',
    '{"a": 1, "a"',
    ', "a": ',
    '"}, "',
    "\\u000a",
    "e99",
    "1e999",
]
VOCAB = walking.vocabulary('"abé1,\\n}', longest=2, extra=[*EXTRA, '"a"', '"ab"', 'ab"', '\\n"'])
INTEGER = {"type": "integer"}


def string(**keywords):
    return {"type": "string", **keywords}


def keys(names, **keywords):
    return {"type": "object", "propertyNames": names, "additionalProperties": INTEGER, **keywords}


def can_begin(constraint, text):
    try:
        constraint.start(byte_vocabulary()).feed(text)
    except wb.ConstraintError:
        return False
    return True


@pytest.mark.parametrize("step", ["0.01", "0.05", "0.25", "0.125", "0.003", "1.5", "0.02"])
def test_multiples_are_decimal(step):
    constraint, rng = wb.JsonSchema({"type": "number", "multipleOf": float(step)}), random.Random(0)
    numbers = [Decimal(step) * rng.randrange(-3000, 3000) for _ in range(60)]
    for number in numbers + [Decimal(rng.randrange(9999)) / 1000 for _ in range(60)]:
        assert constraint.matches(repr(float(number))) == (number % Decimal(step) == 0), number


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"uniqueItems": True}, "[0.1, 0.10000000000000000001]", "[1, 1.0]"),
        ({"not": INTEGER}, "1.00000000000000000001", "1.0e2"),
        ({"not": {"const": 0.1}}, "0.10000000000000000001", "1e-1"),
        ({"type": "number", "exclusiveMinimum": 0.1}, "0.10000000000000000001", "0.1"),
        ({"not": {"multipleOf": 0.01}}, "1e-999999999999999999999", "1e300"),
        (string(minLength=2.0, maxLength=2.0), '"ab"', '"abc"'),
        ({"minItems": 1.0, "maxItems": 1.0}, "[1]", "[]"),
        ({"minProperties": 1.0, "maxProperties": 1.0}, '{"a": 1}', "{}"),
        ({"contains": INTEGER, "minContains": 2.0}, "[1, 1.0]", "[1]"),
        ({"type": "array", "items": {"$ref": "#", "x-a": 1, "discriminator": {}}}, "[[]]", "[1]"),
        ({}, '[{"a": {"a": 1}, "b": {"a": 1}}]', '[{"b": {"a": 1, "c": {}, "a": 1}}]'),
        ({}, '{"\\n": 1, "\\t": 1}', '{"\\n": 1, "\\u000a": 1}'),
        ({"properties": {"b": {}}}, '{"\\u0061": 1}', '{"a": 1, "\\u0061": 1}'),
        (string(format="regex"), '"(?<a>\\\\p{L})"', '"("'),
        ({"patternProperties": {r"^\p{Lu}$": INTEGER}}, '{"É": 1, "é": ""}', '{"É": ""}'),
        ({"patternProperties": {r"^\d": INTEGER}}, '{"٣": ""}', '{"3": ""}'),
        (
            {
                "patternProperties": {r"^\d": INTEGER},
                "items": {"$ref": "#/patternProperties/%5E%5Cd"},
            },
            "[1]",
            "[null]",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_valid_and_an_invalid_value(schema, good, bad):
    constraint = wb.JsonSchema(schema)
    assert (constraint.matches(good), constraint.matches(bad)) == (True, False)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Lu}\P{Lu}$", "Éa", "ÉA"),
        (r"^[\p{Script=Greek}\d]+$", "λ1", "λ٣"),
        (r"^(?<year>\d+)$", "12", "12\n"),
        (r"^(?<c>[ab])\k<c>$", "aa", "ab"),
        (r"^\u{1F600}\ud83d\ude00$", "😀😀", "😀"),
        (r"^[^]\cA$", "\n\x01", "\nA"),
        (r"^a[]?$", "a", "a]"),
        (r"^[\w-.]+\b", "a-.b", "é"),
        (r"^\s$", "\ufeff", "\x1c"),
        (r"^[a&&[]$", "&", "b"),
        (r"(?i)^(?P<x>a)[^]]\Z", "Ab", "A]"),
        (r"(?m)^a$", "b\na\n", "ab"),
    ],
)
def test_masks_and_judge_read_a_pattern_alike(pattern, good, bad):
    good, bad = (json.dumps(text, ensure_ascii=False) for text in (good, bad))
    masked = wb.JsonSchema(string(pattern=pattern))
    judged = wb.JsonSchema({"not": {"not": string(pattern=pattern)}})
    assert [own.matches(text) for own in (masked, judged) for text in (good, bad)] == [1, 0, 1, 0]
    assert "\\k" in pattern or not can_begin(masked, bad)


@pytest.mark.parametrize(
    "pattern", [r"\p{Lu}\pL?", r"[^\p{L}1]+", r"[\P{Ll}a]\p{Greek}", r"\p{N}|a|\\p", r"(?<!a)\P{L}"]
)
def test_unicode_properties_in_a_regex(pattern):
    constraint = wb.Regex(pattern)
    for text in walking.texts("aÉλ1٣ \\p", 2):
        assert constraint.matches(text) == bool(regex.fullmatch(pattern, text)), text


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        (r"\p{L}\p{Nope}", r"position 5: \\p\{Nope\} is not a known Unicode property"),
        (r"\p{L}\p{Lu}(", "position 11: missing"),
        (r"[a-\p{L}]", "position 3: .* cannot be an end of a range"),
    ],
)
def test_errors_point_into_the_pattern_as_written(pattern, error):
    with pytest.raises(wb.ConstraintError, match=error):
        wb.Regex(pattern)


@pytest.mark.parametrize(
    "pattern", ["^(?!aa)[ab]{2,}$", r'^(?=.*")[a"\n]*(?<!a)$', "(?<=a)é", r"^a\b.*b$"]
)
def test_a_string_can_begin_exactly_as_the_valid_ones_do(pattern):
    constraint = wb.JsonSchema(string(pattern=pattern, minLength=2, maxLength=3))
    texts = list(walking.texts('abé"\n', 3))
    search = re.compile(pattern.replace("$", r"\Z"), re.ASCII).search
    valid = [text for text in texts if len(text) > 1 and search(text)]
    for text in texts:
        written = json.dumps(text, ensure_ascii=False)
        assert can_begin(constraint, written) == (text in valid), text
        assert can_begin(constraint, written[:-1]) == any(v.startswith(text) for v in valid), text


def test_a_schema_whose_masks_let_an_excluded_bound_through_is_judged():
    for low, high in itertools.combinations([-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 3], 2):
        schema = {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high}
        constraint = wb.JsonSchema({"items": schema})
        assert constraint.judged == any(can_begin(constraint, f"[{x}]") for x in (low, high))


def test_a_pattern_that_is_not_regular_still_bounds_the_string():
    assert not can_begin(wb.JsonSchema(string(pattern=r"^([ab])\1$")), '"aaa')


@pytest.mark.parametrize(
    ("schema", "good", "hopeless"),
    [
        (keys({"const": "a"}), '{"a": 1}', '{"a": 1,'),
        (keys({"enum": ["ab", "b"]}), '{"b": 1, "ab": 2}', '{"ab": 1, "a'),
        (keys({"pattern": "^[0-9]+$"}), '{"1": 1, "12": 1}', '{"1x'),
        (keys({"minLength": 1, "maxLength": 2}), '{"é": 1}', '{"abc'),
        (keys({"format": "date"}), '{"2020-01-31": 1}', '{"t'),
        (keys({"not": {"pattern": "^_"}}), '{"a_": 1}', '{"_'),
        (keys(False), "{}", '{"'),
        (keys({"$ref": "#/$defs/k"}, **{"$defs": {"k": {"enum": ["a"]}}}), '{"a": 1}', '{"b'),
        ({"items": {"anyOf": [keys({"const": "a"}), INTEGER]}}, '[1, {"a": 1}]', '[1, {"b'),
        ({"anyOf": [keys({"const": "a"}), keys({"const": "b"})]}, '{"b": 1}', '{"b": 1,'),
        ({"patternProperties": {"^(?!a)": {}}, "additionalProperties": False}, '{"b": 1}', '{"a'),
    ],
    ids=lambda value: str(value)[:24],
)
def test_keys_are_masked(schema, good, hopeless):
    constraint = wb.JsonSchema(schema)
    assert constraint.matches(good)
    assert can_begin(constraint, hopeless[:-1])
    assert not can_begin(constraint, hopeless)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "additionalProperties": {"type": ["object", "number"]}},
        {"type": "object", "properties": {"\n": {"type": "null"}}, "additionalProperties": INTEGER},
        keys({"enum": ["a", "ab", "\n", "é"]}),
        keys({"pattern": "^[ab]{1,2}$"}),
        {"type": "array", "items": string(pattern='^(?!a)[ab"\n]*é$', maxLength=4)},
    ],
    ids=lambda value: str(value)[-30:],
)
@pytest.mark.slow
def test_walks_have_exact_masks_and_meet_no_dead_end(schema):
    start, rng, finished = wb.JsonSchema(schema).start(VOCAB), random.Random(0), 0
    for _ in range(12):
        state, data = start, b""
        while state.can_continue and len(data) < 50:
            walking.assert_mask_is_naive(state)
            assert state.next_bytes() == bytes(np.flatnonzero(state.mask()[:256]).tolist())
            allowed = np.flatnonzero(state.mask()).tolist()
            token = rng.choice([t for t in allowed if t >= 256 or t in b'"}]:'] or allowed)
            state, data = state.advance(token), data + VOCAB[token]
        if not state.can_continue:
            assert state.complete, data
            finished += 1
    assert finished


@pytest.mark.parametrize(
    "text", ['{"a": 1, "a', '{"a": 1', '{"\\n": 1, ', '{"\\n": 1, "\\', "[1e9"]
)
def test_masks_are_exact_where_the_scanner_refuses(text):
    state = wb.JsonSchema(True).start(VOCAB).feed(text)
    walking.assert_mask_is_naive(state)


def stubborn(members):
    """A model that wants so many members, and "a" for the key of each."""

    def odds(text):
        enough = text.count(":") >= members
        wishes = {
            '"': 99 if text[-1:] in "{ ab" else 1,
            "a": 9,
            "}": 200 * (enough and text[-1] == "1"),
        }
        return dict.fromkeys(["{", "b", ": ", "1", ", "], 2) | {
            k: v or 1 for k, v in wishes.items()
        }

    return wb.toy(["{", '"', "a", "b", ": ", "1", ", ", "}"], odds)


def test_a_model_that_repeats_its_key_streams_a_valid_object():
    constraint = wb.JsonSchema({"type": "object", "additionalProperties": {"const": 1}})
    pieces = list(stubborn(3).stream(constraint=constraint, sampler=[wb.Greedy()]))
    assert len(pieces) > 1
    assert json.loads("".join(pieces)) == {"a": 1, "aa": 1, "aaa": 1}


def test_a_key_with_no_way_on_is_written_again():
    patterned = {"patternProperties": {"^[ab]$": {"const": 1}}, "additionalProperties": False}
    constraint = wb.JsonSchema({"type": "object"} | patterned)
    run = stubborn(2).generate(constraint=constraint, sampler=[wb.Greedy()])
    assert run.value == {"a": 1, "b": 1}


def having(*names, **keywords):
    return {"properties": dict.fromkeys(names, INTEGER), **keywords}


BASE = {"$ref": "#/$defs/base"}
DEFS = {"$defs": {"base": having("a")}}


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        (having("a", "b"), ["ab"]),
        (having("a", required=["b"]), ["ab"]),
        ({"allOf": [having("a"), having("b")]}, ["ab"]),
        ({"anyOf": [having("a"), having("b")]}, ["a", "b"]),
        (having("a", anyOf=[having("b"), having("c")]), ["ab", "ac"]),
        (DEFS | {"anyOf": [BASE | having("b"), {"allOf": [BASE, having("c")]}]}, ["ab", "ac"]),
        (having("a", **{"if": {"required": ["a"]}, "then": having("b")}), ["ab"]),
        (having("a", unevaluatedProperties=False), ["a"]),
        (having(), [""]),
        ({"type": "object"}, ["abc"]),
        (having("a", additionalProperties=True), ["abc"]),
        ({"allOf": [having("a"), {"patternProperties": {"b": {}}}]}, ["abc"]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_without_extra_keys_only_named_keys_are_left(schema, allowed):
    opened, closed = wb.JsonSchema(schema), wb.JsonSchema(schema, extra_keys=False)
    for size in range(4):
        for names in itertools.combinations("abc", size):
            text = json.dumps(dict.fromkeys(names, 1))
            is_named = any(set(names) <= set(own) for own in allowed)
            assert closed.matches(text) == (is_named and opened.matches(text)), text


def test_shared_nested_and_recursive_objects_are_closed_where_they_are_used():
    node = {"properties": {"a": INTEGER, "next": {"$ref": "#/$defs/node", "title": "Next"}}}
    inner = [{"properties": {"split": having(name)}} for name in "ab"]
    uses = {"plain": BASE, "more": BASE | having("b"), "node": {"$ref": "#/$defs/node"}}
    schema = {"$defs": DEFS["$defs"] | {"node": node}, "properties": uses, "allOf": inner}
    constraint = wb.JsonSchema(schema, extra_keys=False)
    both = {"a": 1, "b": 2}
    good = {"plain": {"a": 1}, "more": both, "node": {"next": {"a": 1}}, "split": both}
    assert constraint.matches(json.dumps(good))
    assert not constraint.judged
    for bad in ({"plain": both}, {"node": {"next": both}}, {"split": {"c": 1}}):
        assert not constraint.matches(json.dumps(bad))


@pytest.mark.slow
def test_hundreds_of_optional_properties():
    schema = having(*(f"f{i}" for i in range(900)), additionalProperties=False)
    assert wb.JsonSchema(schema).start(VOCAB).feed("{").mask().any()
    assert wb.JsonSchema(schema).matches('{"f3": 1, "f899": 2}')


def test_a_text_behaves_as_its_bytes():
    rng, texts = random.Random(0), [(Text(), b"")]
    for _ in range(300):
        (text, data), (other, theirs) = rng.choice(texts[-20:]), rng.choice(texts)
        more = bytes(rng.choices(b"aaaab", k=rng.choice([0, 1, 5, 128, 300])))
        text, data = text.extended(more), data + more
        texts.append((text, data))
        offset = rng.randint(0, len(data))
        common = len(
            list(itertools.takewhile(lambda p: p[0] == p[1], zip(data, theirs, strict=False)))
        )
        assert (text.since(offset), text.key) == (data[offset:], Text().extended(data).key)
        assert text.shared(other, offset) == (common if common >= offset else None)


def test_the_states_of_a_long_string_take_linear_room():
    def room(words):
        states = [wb.JsonSchema(string()).start(VOCAB).feed('"')]
        tracemalloc.start()
        for _ in range(words):
            states.append(states[-1].feed("a few words "))
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    assert room(2000) < 5 * room(500)


def test_a_combination_reads_each_byte_a_few_times(monkeypatch):
    read, spell = [], cursors._Tokens.__call__
    monkeypatch.setattr(
        cursors._Tokens, "__call__", lambda s, d: read.append(len(d)) or spell(s, d)
    )
    text = json.dumps([{"n": i} for i in range(200)])
    assert (wb.JsonSchema({"type": "array"}) + wb.Regex("!")).matches(text + "!")
    assert sum(read) < 4 * len(text)


def test_property_names_beside_properties_allow_each_order_and_no_dead_end():
    named = {"a": {"const": 1}, "ab": {"const": 1}}
    schema = keys({"enum": ["a", "ab", "b"]}, properties=named, additionalProperties={"const": 1})
    todo, found = [(wb.JsonSchema(schema).start(byte_vocabulary()), b"")], []
    for state, text in todo:
        assert state.complete or state.next_bytes(), text
        found += [tuple(json.loads(text))] if state.complete else []
        todo += [(state.advance(byte), text + bytes([byte])) for byte in state.next_bytes()]
    orders = (itertools.combinations(["a", "ab", "b"], count) for count in range(4))
    assert sorted(found) == sorted(itertools.chain(*orders))


@pytest.mark.slow
def test_a_pattern_of_many_counted_words():
    state = wb.JsonSchema(string(pattern=r"^(\w+ ?){1,700}$")).start(VOCAB).feed('"')
    for _ in range(700):
        state = state.feed("abab ")
        mask = state.mask()
    assert {VOCAB[token] for token in np.flatnonzero(mask)} == {b'"'}
