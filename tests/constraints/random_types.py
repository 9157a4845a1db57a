"""Random nested types, each with a way to draw its values, and random walks over masks."""

import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import random
import typing
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
import typing_extensions
from pydantic import Field

from workbench.constraints.binding import byte_vocabulary


class Drawn(NamedTuple):
    kind: Any
    value: Callable[[], Any]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "bleu é"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Ratio(enum.Enum):
    HALF = 0.5
    WHOLE = 1.0


class Tree(pydantic.BaseModel):
    label: int
    children: list["Tree"] = Field(default=[], description="Those below.")


def _is_not_seven(number):
    if number % 7 == 0:
        raise ValueError("a multiple of seven")
    return number


class Types:
    """With `awkward`, values may be spelled in ways that the masks never write."""

    def __init__(self, seed, *, validators=False, awkward=False):
        self.rng, self.validators, self.awkward = random.Random(seed), validators, awkward

    def draw(self, depth=2):
        if depth == 0 or self.rng.random() < 0.15:
            return self.leaf()
        shapes = [self.sequence, self.fixed, self.mapping, self.union, self.tagged]
        return self.rng.choice(shapes + [self.record] * 3)(depth - 1)

    def text(self, least=0, most=5):
        letters = 'ab Z"\\\n/é😀\x01' + "\x7f" * self.awkward
        return "".join(self.rng.choices(letters, k=self.rng.randint(least, most)))

    def moment(self, zones=(None, dt.UTC, dt.timezone(dt.timedelta(hours=-5, minutes=-30)))):
        rng = self.rng
        day = dt.date.fromordinal(rng.randint(400, 3_600_000))
        microseconds = rng.choice([0, 500_000, rng.randrange(10**6)])
        time = dt.time(rng.randrange(24), rng.randrange(60), rng.randrange(60), microseconds)
        return dt.datetime.combine(day, time, rng.choice(zones))

    def keys(self):
        rng = self.rng
        low = rng.randint(-200, 200)
        high = low + rng.randint(30, 500)
        return [
            Drawn(str, self.text),
            Drawn(int, lambda: rng.randint(-(10**20), 10**20) // 10 ** rng.randrange(20)),
            Drawn(Annotated[int, Field(ge=low, lt=high)], lambda: rng.randrange(low, high)),
            Drawn(Colour, lambda: rng.choice(list(Colour))),
            Drawn(Level, lambda: rng.choice(list(Level))),
            Drawn(Literal["x", "y", "z"], lambda: rng.choice("xyz")),
            Drawn(dt.date, lambda: self.moment().date()),
            Drawn(uuid.UUID, lambda: uuid.UUID(int=rng.getrandbits(128))),
            Drawn(pydantic.UUID4, lambda: uuid.UUID(int=rng.getrandbits(128), version=4)),
        ]

    def leaf(self):
        rng = self.rng
        digits = rng.randint(1, 8)
        places = rng.randint(0, min(digits, 5))
        cents = rng.randint(-999, 999)
        day = dt.date.fromordinal(rng.randint(700_000, 740_000))
        small = [1e-07, 5e-324, -0.0] * self.awkward
        big = [Decimal("1.5E+3")] * self.awkward
        seconds = lambda: rng.uniform(-1, 1) * 10 ** rng.randrange(11)  # noqa: E731
        leaves = [
            *self.keys(),
            Drawn(bool, lambda: rng.random() < 0.5),
            Drawn(type(None), lambda: None),
            Drawn(float, lambda: rng.choice([1e-07, 1e16, -0.0, 1.0, rng.uniform(-9, 9)])),
            Drawn(
                Annotated[float, Field(ge=0, le=1)], lambda: rng.choice([0.0, 1.0, 0.37, *small])
            ),
            Drawn(Annotated[float, Field(gt=-2.5, lt=9.99)], lambda: rng.choice([9.9, -2.0, 0.0])),
            Drawn(Annotated[int, Field(multiple_of=5)], lambda: 5 * rng.randint(-9, 99)),
            Drawn(Annotated[str, Field(min_length=1, max_length=3)], lambda: self.text(1, 3)),
            Drawn(Annotated[str, Field(pattern=r"^[a-c]{2}\d$")], lambda: f"ab{rng.randrange(10)}"),
            Drawn(Ratio, lambda: rng.choice(list(Ratio)[: 1 + self.awkward])),
            Drawn(Literal[1, "one", None], lambda: rng.choice([1, "one", None])),
            Drawn(bytes, lambda: self.text().encode()),
            Drawn(pydantic.Base64Bytes, lambda: rng.randbytes(rng.randrange(6))),
            Drawn(Decimal, lambda: Decimal(rng.choice(["1E+3", "0E-8", "-12.50", "1.5E-9", "7"]))),
            Drawn(
                Annotated[Decimal, Field(max_digits=digits, decimal_places=places)],
                lambda: Decimal(rng.randrange(1 - 10**digits, 10**digits)).scaleb(-places),
            ),
            Drawn(
                Annotated[Decimal, Field(max_digits=digits)],
                lambda: Decimal(rng.randrange(10**digits)).scaleb(-rng.randint(0, places)),
            ),
            Drawn(
                Annotated[Decimal, Field(gt=Decimal(cents) / 100, le=2000, decimal_places=2)],
                lambda: rng.choice(
                    [Decimal(cents + rng.randint(1, 20)) / 100, Decimal(2000), *big]
                ),
            ),
            Drawn(dt.datetime, self.moment),
            Drawn(pydantic.NaiveDatetime, lambda: self.moment([None])),
            Drawn(pydantic.AwareDatetime, lambda: self.moment([dt.UTC])),
            Drawn(dt.time, lambda: self.moment().timetz()),
            Drawn(
                Annotated[dt.date, Field(gt=day)], lambda: day + dt.timedelta(rng.randint(1, 99))
            ),
            Drawn(dt.timedelta, lambda: dt.timedelta(seconds=rng.choice([0, seconds()]))),
            Drawn(ipaddress.IPv4Address, lambda: ipaddress.IPv4Address(rng.getrandbits(32))),
            Drawn(
                ipaddress.IPv6Address,
                lambda: ipaddress.IPv6Address(
                    rng.getrandbits(rng.randint(1, 64)) << rng.randrange(64)
                ),
            ),
            Drawn(
                ipaddress.IPv4Network,
                lambda: ipaddress.IPv4Network((rng.getrandbits(32), rng.randint(0, 32)), False),
            ),
            Drawn(
                pydantic.HttpUrl,
                lambda: pydantic.HttpUrl(
                    rng.choice(["http://a.example", "https://u:p@10.0.0.1:8080/é?x=1#y"])
                ),
            ),
            Drawn(Path, lambda: Path(self.text(1))),
            Drawn(complex, lambda: complex(rng.choice([0, -1.5]), rng.choice([0, 2, -0.25]))),
            Drawn(Fraction, lambda: Fraction(rng.randint(-9, 9), rng.randint(1, 9))),
            Drawn(Tree, lambda: Tree(label=1, children=[Tree(label=2)] * rng.randrange(3))),
        ]
        if self.validators and rng.random() < 0.4:
            picky = Annotated[int, pydantic.AfterValidator(_is_not_seven)]
            return Drawn(picky, lambda: 7 * rng.randrange(9) + 1)
        return rng.choice(leaves)

    def sequence(self, depth):
        rng = self.rng
        maker = rng.choice([list, tuple, set, frozenset])
        item = self.draw(depth) if maker in (list, tuple) else rng.choice(self.keys())
        kind = tuple[item.kind, ...] if maker is tuple else maker[item.kind]
        least = rng.randrange(2) if maker is list else 0
        if least:
            kind = Annotated[kind, Field(min_length=1, max_length=3)]
        return Drawn(kind, lambda: maker(item.value() for _ in range(rng.randint(least, 3))))

    def fixed(self, depth):
        a, b = self.draw(depth), self.draw(depth)
        if self.rng.random() < 0.5:
            return Drawn(tuple[a.kind, b.kind], lambda: (a.value(), b.value()))
        pair = NamedTuple("Pair", [("a", a.kind), ("b", b.kind)])  # noqa: UP014
        return Drawn(pair, lambda: pair(a.value(), b.value()))

    def mapping(self, depth):
        key, item = self.rng.choice(self.keys()), self.draw(depth)
        return Drawn(
            dict[key.kind, item.kind],
            lambda: {key.value(): item.value() for _ in range(self.rng.randrange(4))},
        )

    def union(self, depth):
        """Its members differ in shape, or pydantic could not tell which one to dump a value by."""
        members = [
            self.record(depth),
            self.rng.choice(self.keys()),
            Drawn(type(None), lambda: None),
        ]
        members = self.rng.sample(members, self.rng.randint(2, 3))
        kind = typing.Union[tuple(member.kind for member in members)]  # noqa: UP007
        return Drawn(kind, lambda: self.rng.choice(members).value())

    def tagged(self, depth):
        items = {tag: self.draw(depth) for tag in ("cat", "dog")}
        models = {
            tag: pydantic.create_model(tag, tag=(Literal[tag], tag), item=(item.kind, ...))
            for tag, item in items.items()
        }

        def value():
            tag = self.rng.choice(list(items))
            return models[tag].model_construct(item=items[tag].value())

        cat, dog = models.values()
        return Drawn(Annotated[cat | dog, Field(discriminator="tag")], value)

    def record(self, depth):
        rng = self.rng
        fields = {name: self.draw(depth) for name in rng.sample(["ref", "type", "b", "a"], 3)}
        kinds = {name: field.kind for name, field in fields.items()}
        last, style = list(fields)[-1], rng.randrange(3)
        if style == 0:
            declared = {
                n: (kind, Field(alias=rng.choice([n, f"{n} é"]))) for n, kind in kinds.items()
            }
            declared[last] = (kinds[last], fields[last].value())
            kind = pydantic.create_model("Model", **declared)
            build = kind.model_construct
        elif style == 1:
            kind = build = dataclasses.make_dataclass("Data", kinds.items())
        else:
            kind = typing_extensions.TypedDict(
                "Entry", kinds | {last: typing.NotRequired[kinds[last]]}
            )
            build = dict

        def value():
            names = list(fields)[: rng.randint(2, 3) if style != 1 else 3]
            if style == 2 and self.awkward:
                rng.shuffle(names)
            return build(**{name: fields[name].value() for name in names})

        return Drawn(kind, value)


def own_json(adapter, value, spacing, *, ensure_ascii=False):
    if spacing == "compact":
        return adapter.dump_json(value, by_alias=True).decode()
    plain = adapter.dump_python(value, mode="json", by_alias=True)
    return json.dumps(plain, ensure_ascii=ensure_ascii)


_WEIGHTS = np.ones(257)
_WEIGHTS[128:256] = 0.05
_WEIGHTS[list(b",:.-/@")] = 4
_WEIGHTS[list(b"]}")] = 8
_WEIGHTS[ord('"')] = 16
_WEIGHTS[list(b"eE")] = 0.01  # three digits of an exponent seldom fit in a float


def walk(constraint, rng, most=600):
    """The text and the state where a random walk over the masks ends, or None if it has not."""
    state, text = constraint.start(byte_vocabulary()), bytearray()
    while len(text) < most:
        options = np.flatnonzero(state.mask())
        if not len(options) or (byte := rng.choices(options, _WEIGHTS[options])[0]) == 256:
            return text.decode(), state
        text.append(byte)
        state = state.advance(int(byte))
    return None
