import dataclasses
import datetime as dt
import enum
import json
import random
import re
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Literal

import numpy as np
import pydantic
import pydantic.v1
import pytest
from pydantic import AfterValidator, BaseModel, Field
from random_types import Colour, Types, own_json, walk

import workbench as wb
from workbench.constraints.binding import byte_vocabulary
from workbench.constraints.state import completed_by, fault_of
from workbench.constraints.typed import patterns

BYTES = byte_vocabulary()


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


def refuse_in_silence(value):
    raise AssertionError


Even = Annotated[int, AfterValidator(even)]


def row(**fields):
    return pydantic.create_model("Row", **{name: (kind, ...) for name, kind in fields.items()})


def written(constraint, text):
    return completed_by(constraint.start(BYTES), text)


def masked(constraint, text):
    """Whether the last character is the first that the masks refuse."""
    return text[-1].encode() not in constraint.start(BYTES).feed(text[:-1]).next_bytes()


@pytest.mark.slow
def test_random_types_agree_with_pydantic():
    ends = []
    for seed in range(60):
        validators, spacing = seed % 4 == 0, ["default", "compact"][seed % 3 == 0]
        drawn = Types(seed, validators=validators).draw(seed % 3)
        typed, adapter = wb.Typed(drawn.kind, spacing=spacing), pydantic.TypeAdapter(drawn.kind)
        for _ in range(4):
            text = own_json(adapter, drawn.value(), spacing)
            assert written(typed, text), (seed, text)
            assert typed.parse(text) == adapter.validate_json(text)
        rng = random.Random(seed)
        for text, state in filter(None, (walk(typed, rng) for _ in range(4))):
            if state.complete:
                adapter.validate_json(text)
                assert written(typed._stored(), text), (seed, text)
            else:
                assert typed.judged or "float" in fault_of(state).reason, (seed, text)
            ends += [state.complete] * (not validators)
    assert len(ends) > 150
    assert np.mean(ends) > 0.95


@pytest.mark.slow
def test_own_json_is_read_in_spellings_that_the_masks_never_write():
    unwritten = 0
    for seed in range(100, 140):
        drawn, spacing = Types(seed, awkward=True).draw(1), ["default", "compact"][seed % 2]
        typed, adapter = wb.Typed(drawn.kind, spacing=spacing), pydantic.TypeAdapter(drawn.kind)
        for _ in range(4):
            text = own_json(adapter, drawn.value(), spacing, ensure_ascii=True)
            assert typed.matches(text), (seed, text)
            assert typed.parse(text) == adapter.validate_json(text)
            unwritten += not written(typed, text)
    assert unwritten > 10


def test_other_texts_that_the_type_would_take_do_not_match():
    typed = wb.Typed(row(p=Annotated[float, Field(ge=0, le=1)]))
    assert typed.matches('{"p": 5e-07}')
    others = ['{"p":5e-07}', '{"p": "0.5"}', '{"p": 0.5, "q": 1}', '{"p": 5e7}', '{"p": 1, "p": 1}']
    assert not any(map(typed.matches, [*others, ' {"p": 0.5}', b"\xff"]))
    with pytest.raises(wb.InputError, match="expected a text"):
        typed.matches(None)


def test_bounds_as_patterns_agree_with_decimal():
    rng = random.Random(0)

    def number():
        fraction = "".join(rng.choices("0159", k=rng.randrange(4)))
        return (
            rng.choice(["", "-"])
            + rng.choice(["0", "1", "9", "10", "19", "109"])
            + f".{fraction}".rstrip(".")
        )

    for _ in range(60):
        bound, higher, inclusive = Decimal(number()), rng.random() < 0.5, rng.random() < 0.5
        pattern = re.compile(patterns.beyond(bound, higher=higher, inclusive=inclusive))
        for text in [str(bound), *(number() for _ in range(100))]:
            value = Decimal(text)
            wanted = inclusive if value == bound else (value > bound) == higher
            assert bool(pattern.fullmatch(text)) == wanted, (bound, text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (row(name=str), '{"name": "a",'),
        (dataclasses.make_dataclass("Data", [("a", int)]), '{"a": 1,'),
        (Decimal, '"$'),
        (Annotated[Decimal, Field(max_digits=4, decimal_places=2)], '"100'),
        (Annotated[Decimal, Field(max_digits=4, decimal_places=2)], "1.234"),
        (Annotated[Decimal, Field(gt=0)], '"-'),
        (pydantic.UUID4, '"00000000-0000-1'),
        (dict[int, str], '{"p'),
        (dict[pydantic.PositiveInt, str], '{"0'),
        (dict[Colour, int], '{"y'),
        (pydantic.NaiveDatetime, '"2024-01-01T00:00:00Z'),
        (pydantic.AwareDatetime, '"2024-01-01T00:00:00"'),
        (dt.date, '"1900-02-29'),
        (Annotated[dt.time, Field(lt=dt.time(17))], '"17'),
        (pydantic.HttpUrl, '"f'),
        (Annotated[int | float, Field(gt=3)], "-"),
        (set[Literal["a", "b"]], '["a", "b",'),
        (frozenset[bool | None], "[true, false, null,"),
        (dict[Literal[1, "a"], str], '{"1'),
        (Annotated[str, AfterValidator(str.strip), Field(pattern="^a+$")], '"b'),
        (Annotated[Even, Field(multiple_of=5, le=20)], "7"),
        (Annotated[Decimal, AfterValidator(abs), Field(decimal_places=2)], '"1.234'),
        (Annotated[dt.date, AfterValidator(lambda day: day), Field(gt=dt.date(2020, 1, 1))], '"1'),
    ],
)
def test_the_masks_are_as_tight_as_the_type(kind, text):
    assert masked(wb.Typed(kind), text)


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (dt.date, '"2023-02-30"', "cannot be a date."),
        (pydantic.UUID4, '"x"', "cannot be a UUID with version=4."),
        (Annotated[Decimal, Field(gt=0)], '"-1"', "cannot be a Decimal with gt=0."),
        (dict[int, str], '{"x": ""}', "cannot be an int."),
        (Annotated[int, AfterValidator(refuse_in_silence)], "1", "a validator refused it."),
    ],
)
def test_an_explanation_speaks_of_the_type(kind, text, cause):
    with pytest.raises(wb.ConstraintError, match=re.escape(cause)):
        wb.Typed(kind).parse(text)


@pytest.mark.parametrize(
    ("make", "kind", "cause"),
    [
        (wb.Typed, dict[Literal[1, 2], str], "reads none of the keys"),
        (wb.Typed, pydantic.TypeAdapter(int), "the type that it adapts"),
        (wb.JsonSchema, list[int], "use wb.Typed"),
        (wb.JsonSchema, int | str, "use wb.Typed"),
    ],
)
def test_a_type_that_cannot_be_used_so_is_refused_at_once(make, kind, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        make(kind)


class Number(BaseModel):
    op: Literal["number"] = "number"
    number: Even


class Sum(BaseModel):
    op: Literal["sum"] = "sum"
    terms: list[Annotated["Sum | Number", Field(discriminator="op")]] = Field(description="All.")


def test_a_recursive_union_needs_its_tags():
    typed = wb.Typed(Sum)
    text = '{"op": "sum", "terms": [{"op": "number", "number": 2}]}'
    assert typed.parse(text) == Sum(terms=[Number(number=2)])
    assert masked(typed, '{"op": "sum", "terms": [{"n')


def test_kinds_of_type():
    Item = typing.TypeVar("Item")

    class Box(BaseModel, typing.Generic[Item], extra="allow"):
        item: Item
        hook: Callable = print

    class Base(typing.TypedDict):
        a: int

    class Entry(Base, total=False):
        b: "list[Entry]"

    @dataclasses.dataclass
    class Outer:
        entry: "Entry"

    assert wb.Typed(Box[dt.time]).parse('{"item": "09:30:00", "x": 1}').item == dt.time(9, 30)
    text = '{"entry": {"a": 1, "b": [{"a": 2}]}}'
    assert wb.Typed(Outer).parse(text) == Outer({"a": 1, "b": [{"a": 2}]})
    assert wb.Typed(set[int], spacing="flexible").parse("[1,\n 1]") == {1}
    assert wb.Typed(Annotated[str, Field(pattern=re.compile("^a$", re.I))]).matches('"A"')
    assert written(wb.Typed(Annotated[str, Field(pattern=r"\A[[:alpha:]]\z")]), '"a"')


class Span(BaseModel):
    start: int
    end: int

    @pydantic.model_validator(mode="after")
    def in_order(self):
        assert self.start <= self.end
        return self


@pytest.mark.parametrize(
    ("kind", "text", "part", "where"),
    [
        (
            row(é=str, b=list[Even]),
            '{"é": "é", "b": [2, 13, 5]}',
            "13",
            "at $.b[1], it must be even",
        ),
        (row(a=Annotated[Even, Field(alias="x y")]), '{"x y": 3}', "3", 'at $["x y"]'),
        (Sum, '{"op": "sum", "terms": [{"op": "number", "number": 7}]}', "7", "terms[0].number"),
        (row(a=int, c=int) | row(a=int, b=Even), '{"a": 2, "b": 3}', "3", "at $.b, it must be"),
        (list[str | Even | None], '["a", 3]', "3", "at $[1], it must be even"),
        (dict[Even, str], '{"2": "a", "31": "b"}', '"31"', 'in the key at $["31"]'),
        (list[Span], '[{"start": 2, "end": 1}]', '{"start": 2, "end": 1}', "at $[0]"),
    ],
)
def test_a_fault_is_the_offending_value(kind, text, part, where):
    fault = fault_of(wb.Typed(kind).start(BYTES).feed(text))
    data = text.encode()
    assert data[len(data) - fault.start : len(data) - fault.end] == part.encode()
    assert where in fault.reason
    assert fault.atomic == (part[0] != "{")


@pytest.mark.parametrize("make", [wb.Typed, wb.JsonSchema])
def test_a_run_writes_a_refused_value_again(make):
    kind = row(a=Even, b=int)
    lm = wb.toy(
        [*'{}":, ab34'],
        lambda text: {"3": 9, "4": 3, ",": 20, "}": 20} | dict.fromkeys('{": ab', 1),
    )
    output = lm.generate("a", constraint=make(kind), sampler=[wb.Greedy()], max_tokens=40).outputs[
        0
    ]
    assert output.complete
    plain = json.loads(output.text)
    assert (plain["a"] % 2, plain["b"]) == (0, 3)
    assert output.value == (kind(**plain) if make is wb.Typed else plain)


def test_a_validator_that_breaks_is_an_error():
    typed = wb.Typed(Annotated[int, AfterValidator(lambda n: 1 // n)])
    with pytest.raises(wb.ConstraintError, match=r"validator.*'0'.*ZeroDivisionError"):
        typed.matches("0")
    assert typed.parse("1") == 1


def test_judged_says_whether_the_type_may_refuse():
    class Checked(BaseModel):
        def model_post_init(self, context):
            pass

    plain = [row(a=int, b=Colour | None), list[dt.date], pydantic.UUID4, set[int], Decimal]
    assert not any(wb.Typed(kind).judged for kind in plain)
    stripped = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    picky = [
        Sum,
        Span,
        Checked,
        pydantic.PastDate,
        stripped,
        set[row(a=int)],
        pydantic.conset(int, min_length=2),
    ]
    assert all(wb.Typed(kind).judged for kind in picky)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ({"type": "integer"}, "wb.JsonSchema"),
        (Span(start=1, end=2), "the class itself, Span"),
        (print, "not the value"),
        (Callable, "cannot be written as JSON"),
        (np.ndarray, "ndarray cannot be written as JSON"),
        (type[int], "cannot be written as JSON"),
        (dict[tuple[int, int], int], "a key in JSON is a string"),
        (enum.Enum("Point", {"A": (1, 2)}), "reads no JSON"),
        (list["Nowhere"], "'Nowhere' is not defined"),  # noqa: F821
        (row(a=Annotated[int, Field(validation_alias=pydantic.AliasPath("b", 0))]), "AliasPath"),
        (row(a=pydantic.json_schema.SkipJsonSchema[int]), "SkipJsonSchema"),
    ],
)
def test_what_cannot_be_a_constraint_is_named(kind, message):
    with pytest.raises(wb.ConstraintError, match=message):
        wb.Typed(kind)


def test_reprs():
    assert repr(wb.Typed(Span)) == "Typed(Span)"
    assert repr(wb.Typed(list[Span], spacing="compact")) == "Typed(list[Span], spacing='compact')"


def test_a_schema_from_a_class_is_judged_by_it():
    kind = row(n=Even)
    schema = wb.JsonSchema(kind)
    assert schema.judged
    assert schema.schema == kind.model_json_schema()
    assert schema.parse('{"n": 2, "more": 1}') == {"n": 2, "more": 1}
    assert not schema.matches('{"n": 3}')
    assert schema._stored() == wb.JsonSchema(schema.schema) != schema


def test_a_class_that_its_schema_describes_is_just_that_schema():
    kind = row(name=str, age=Annotated[int, Field(ge=0, description="In years.")], colour=Colour)
    assert wb.JsonSchema(kind) == wb.JsonSchema(kind.model_json_schema())

    class Duck:
        model_json_schema = staticmethod(lambda: {"type": "null"})

    assert wb.JsonSchema(Duck) == wb.JsonSchema({"type": "null"})


@pytest.mark.parametrize(
    "kind",
    [Decimal, pydantic.UUID4, dict[int, bool], dict[pydantic.UUID4, bool], pydantic.NaiveDatetime],
)
def test_a_schema_from_a_class_leads_to_values_that_the_class_takes(kind):
    model, rng = (
        pydantic.create_model("Row", __config__={"extra": "forbid"}, a=(kind, ...)),
        random.Random(0),
    )
    schema = wb.JsonSchema(model)
    walks = list(filter(None, (walk(schema, rng) for _ in range(10))))
    texts = [text for text, state in walks if state.complete]
    assert len(texts) >= 9
    for text in texts:
        model.model_validate_json(text)
        assert schema._stored().matches(text)


def test_a_field_that_init_would_drop_is_not_written():
    @dataclasses.dataclass
    class Square:
        side: int
        area: int = dataclasses.field(init=False, default=0)

        def __post_init__(self):
            self.area = self.side**2

    typed = wb.Typed(Square)
    assert b"," not in typed.start(BYTES).feed('{"side": 3').next_bytes()
    assert typed.parse('{"side": 3}') == typed.parse('{"side": 3, "area": 9}') == Square(3)
    assert not typed.matches('{"side": 3, "area": 1}')


@pytest.mark.filterwarnings("ignore:Mixing V1")
def test_a_class_of_pydantic_1_is_refused_at_once():
    old = pydantic.v1.create_model("Old", a=(int, ...))
    for kind in (old, list[old]):
        with pytest.raises(wb.ConstraintError, match="Old is a class of pydantic 1"):
            wb.Typed(kind)
    assert not wb.JsonSchema(old.schema()).matches('{"a": "x"}')
