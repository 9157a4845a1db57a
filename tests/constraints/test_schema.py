import http.server
import json
import random
import threading

import jsonschema
import numpy as np
import pydantic
import pytest
import walking

import workbench as wb
from workbench.constraints.schema import prepare

VOCAB = walking.vocabulary('"a1,:}] ', longest=2, extra=["true", "false", '{"', '":', '": "'])
DRAFT_7 = "https://json-schema.org/draft-07/schema"
PAIR = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}, "b": {"type": "array", "maxItems": 2}},
    "required": ["a", "b"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("name", ["person", "review", "outline"])
@pytest.mark.slow
def test_random_walks_end_only_on_valid_values(name):
    schema = json.loads((walking.DATASETS / f"schemas/{name}.json").read_text())
    rng, finished = random.Random(0), 0
    for _ in range(6):
        state, data = wb.JsonSchema(schema).start(VOCAB), b""
        while state.can_continue and len(data) < 600:
            if rng.random() < 0.1:
                walking.assert_mask_is_naive(state)
            token = rng.choice(np.flatnonzero(state.mask()).tolist())
            state, data = state.advance(token), data + VOCAB[token]
        if not state.can_continue:
            valid = jsonschema.Draft202012Validator(schema).is_valid(json.loads(data))
            assert state.complete == valid
            finished += 1
    assert finished


def test_spacing():
    value = {"a": True, "b": [1, 2]}
    written = [json.dumps(value), json.dumps(value, separators=",:"), json.dumps(value, indent=4)]
    accepted = {
        spacing: list(map(wb.JsonSchema(PAIR, spacing=spacing).matches, written))
        for spacing in ("default", "compact", "flexible")
    }
    assert accepted == {
        "default": [True, False, False],
        "compact": [False, True, False],
        "flexible": [True, True, True],
    }


@pytest.mark.parametrize(("spacing", "most"), [("default", 64), ("flexible", 400)])
def test_a_model_that_loves_white_space_still_finishes(spacing, most):
    weights = dict.fromkeys([*'{}":,abtruefals'], 1) | {" ": 1000, "\n": 1000}
    schema = PAIR | {"properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}}}
    constraint = wb.JsonSchema(schema, spacing=spacing)
    run = wb.toy(weights, lambda text: weights).generate(
        constraint=constraint, max_tokens=most, seed=0
    )
    assert (run.outputs[0].finish_reason, list(run.value)) == ("complete", ["a", "b"])


@pytest.mark.parametrize("old_llguidance", [False, True])
def test_flexible_white_space_is_bounded_outside_strings_alone(monkeypatch, old_llguidance):
    if old_llguidance:
        monkeypatch.setattr(prepare, "bounds_whitespace", lambda: False)
        monkeypatch.setitem(prepare._SPACINGS, "flexible", {})
    constraint = wb.JsonSchema({"title": str(old_llguidance)}, spacing="flexible")
    texts = ["[" + " " * 20 + "]", '["\\"' + " " * 30 + '"]', "[" + " " * 21 + "]"]
    assert list(map(constraint.matches, texts)) == [True, True, False]


def test_booleans_and_classes_are_schemas():
    class Pet(pydantic.BaseModel):
        name: str
        friend: "Pet | None"

    text = '{"name": "a", "friend": {"name": "b", "friend": null}}'
    assert wb.JsonSchema(Pet).parse(text) == wb.JsonSchema(True).parse(text) == json.loads(text)
    assert not wb.JsonSchema(Pet).matches('{"name": 1, "friend": null}')


def test_every_tokenization_of_forced_text_is_allowed():
    state = wb.JsonSchema(PAIR).start(VOCAB)
    assert state.forced() == b'{"a": '
    assert {VOCAB[token] for token in np.flatnonzero(state.mask())} == {b"{", b'{"'}


def test_old_states_stay_valid_however_they_are_revisited():
    start, rng = wb.JsonSchema(True).start(VOCAB), random.Random(0)
    texts = [json.dumps([i, {"a": str(i)}]) for i in range(90)]
    prefixes = [text[: rng.randrange(len(text) + 1)] for text in texts * 3]
    first = {prefix: start.feed(prefix).next_bytes() for prefix in prefixes}
    for prefix in rng.sample(prefixes, 100):
        state = start.feed(prefix)
        assert state.complete == (prefix in texts)
        assert bytes(byte for byte in range(256) if state.allows(byte)) == first[prefix]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "pattern": "^(?!a)"}, '"b"', '"a"'),
        ({"type": "string", "format": "email"}, '"a@b.org"', '"a"'),
        ({"type": "array", "items": {"$ref": "#", "maxItems": 1}}, "[[[]], []]", "[[[], []]]"),
        ({"properties": {"a": {}, "b": {}}, "minProperties": 1}, '{"a": 1}', "{}"),
        ({"const": 2**53 + 1}, str(2**53 + 1), str(2**53)),
        (
            {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
            str(2**63 - 1),
            str(2**63),
        ),
        ({"type": "number", "default": float("inf"), "multipleOf": 2**33}, str(2**34), "1"),
        ({"patternProperties": {"^a": {"type": "null"}, "b$": {}}}, '{"ab": null}', '{"ab": 1}'),
        ({"$schema": "http://json-schema.org/schema#", "type": "null"}, "null", "1"),
        ({"$schema": DRAFT_7, "items": [{"type": "null"}]}, "[null, 1]", "[1]"),
        ({"$schema": DRAFT_7, "$ref": "#/c/A", "c": {"A": {"pattern": "(?!a)^"}}}, '"b"', '"a"'),
        (
            {"$schema": DRAFT_7, "dependencies": {"c": {"required": ["d"]}, "a": ["b"]}},
            '{"a": 1, "b": 2}',
            '{"a": 1}',
        ),
        ({"type": "number"}, "1e30", "1e999"),
        ({"type": "array", "contains": {"const": 1}}, "[2, 1]", "[2]"),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "definitions": {"n": {"type": "integer"}},
                "items": {"$ref": "#/definitions/n", "maximum": 0},
            },
            "[5]",
            "[0.5]",
        ),
    ],
)
def test_the_judge_has_the_last_word(schema, good, bad):
    constraint = wb.JsonSchema(schema)
    assert (constraint.matches(good), constraint.matches(bad)) == (True, False)


def test_random_decimal_bounds_against_comparison():
    rng = random.Random(0)
    for _ in range(40):
        low, high = sorted(round(rng.uniform(-3, 3), rng.randrange(4)) for _ in range(2))
        constraint = wb.JsonSchema({"type": "number", "minimum": low, "maximum": high})
        near = [
            round(x + rng.choice([0, 0, 0.01, -0.1]), n) + 0.0
            for x in (low, high)
            for n in (1, 2, 3) * 3
        ]
        for number in near + [int(x * 10) / 10 for x in (low, high)]:
            assert constraint.matches(str(number).removesuffix(".0")) == (low <= number <= high), (
                low,
                number,
                high,
            )


def test_a_schema_is_judged_also_for_what_lies_behind_a_reference():
    assert wb.JsonSchema({"$ref": "#/c/A", "c": {"A": {"uniqueItems": True}}}).judged
    assert not wb.JsonSchema(PAIR).judged


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (False, "no value satisfies"),
        ('{"type": "string"}', "json.loads"),
        ({"const": {1, 2}}, "not JSON"),
        ({"properties": {"a": {"type": "text"}}}, r"at \$\.properties\.a\.type"),
        ({"type": "integer", "minimum": 5, "maximum": 4}, r"Schema: Unsatisfiable.*minimum.*\)$"),
        ({"$ref": "#/$defs/gone"}, "leads to no schema"),
        ({"not": {}}, "excludes all"),
        ({"type": "string", "not": {"type": "string"}}, "excludes all"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 4 is the oldest"),
        ({"$ref": "#"}, "leads back to itself"),
        (nested(150), "nested more than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_schema_is_refused_with_the_cause(schema, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        wb.JsonSchema(schema)


@pytest.mark.slow
def test_a_remote_reference_is_refused_and_never_fetched():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote = {"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}
        for schema in (remote, {"not": remote}):
            with pytest.raises(wb.ConstraintError, match="nothing is ever fetched"):
                wb.JsonSchema(schema)
        server.shutdown()
    assert not asked
