"""A class that judges is a part of its constraint's equality and key."""

import copy
import pickle
import subprocess
import sys
from typing import Annotated

import pydantic
import pytest

import workbench as wb
from workbench.constraints.binding import byte_vocabulary
from workbench.fingerprint import fingerprint

CELL = """
import dataclasses, enum, typing, pydantic

LIMIT = 3

def check(n):
    if n > LIMIT:
        raise ValueError("too many")
    return n

class Size(enum.Enum):
    SMALL = "s"

@dataclasses.dataclass
class Part:
    size: Size
    count: typing.Annotated[int, pydantic.AfterValidator(check)]

class Order(pydantic.BaseModel):
    n: int
    part: Part | None = None
    link: pydantic.HttpUrl | None = None
    next: "Order | None" = None
    _seen: int = 0

    @pydantic.field_validator("n")
    @classmethod
    def is_small(cls, n):
        assert n != 1
        return check(n)
"""


def run_cell(source=CELL):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


@pytest.mark.parametrize("make", [wb.Typed, wb.JsonSchema])
def test_validators_count(make):
    ours, other = (make(run_cell(c)["Order"]) for c in (CELL, CELL.replace("!= 1", "!= 2")))
    assert ours.schema == other.schema
    assert ours != other
    assert [one.matches('{"n": 1}') for one in (ours, other)] == [False, True]
    limited = make(run_cell(CELL.replace("= 3", "= 4"))["Order"])
    assert len({fingerprint(one) for one in (ours, other, limited, ours._stored())}) == 4


@pytest.mark.parametrize("make", [wb.Typed, wb.JsonSchema])
def test_a_digest_outlasts_use_and_running_the_cell_again(make):
    kind = run_cell()["Order"]
    constraint = make(kind)
    before = fingerprint(constraint)
    assert constraint.matches('{"n": 2, "part": {"size": "s", "count": 1}}')
    kind(n=2).n = 3
    copy.deepcopy(kind(n=2)).model_dump_json()
    wb.Typed(list[kind])
    assert before == fingerprint(constraint) == fingerprint(make(run_cell("#\n" + CELL)["Order"]))


def test_a_helper_that_is_defined_again_judges_the_next_constraint():
    names = run_cell()
    assert not wb.Typed(names["Order"]).matches('{"n": 4}')
    assert not wb.JsonSchema(names["Order"]).matches('{"n": 4}')
    names["LIMIT"] = 4
    assert wb.Typed(names["Order"]).start(byte_vocabulary()).feed('{"n": 4}').complete
    assert wb.JsonSchema(names["Order"]).matches('{"n": 4}')


def test_equal_types_share_a_matcher():
    def make():
        return wb.Typed(list[Annotated[pydantic.HttpUrl, pydantic.Field(title="a"), []]])

    assert len({make(), make(), copy.deepcopy(make()), pickle.loads(pickle.dumps(make()))}) == 1
    assert make().start(byte_vocabulary()) == make().start(byte_vocabulary())


def test_the_order_of_a_union_counts():
    a, b = (pydantic.create_model("Same", n=(int, ...)) for _ in range(2))
    first, second = wb.Typed(a | b), wb.Typed(b | a)
    assert first != second
    assert (type(first.parse('{"n": 1}')), type(second.parse('{"n": 1}'))) == (a, b)


@pytest.mark.slow
def test_another_process_has_the_same_digest_and_can_use_a_copy(tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")
    names = run_cell()
    part = eval("wb.Typed(list[Part])", names | {"wb": wb})
    (tmp_path / "sent").write_bytes(cloudpickle.dumps((part, wb.Typed(names["Order"]))))
    script = f"""
import pickle, workbench as wb
from workbench.fingerprint import fingerprint
part, order = pickle.load(open({str(tmp_path / "sent")!r}, "rb"))
assert part.parse('[{{"size": "s", "count": 3}}]')[0].size.name == "SMALL"
assert not part.matches('[{{"size": "s", "count": 4}}]') and not order.matches('{{"n": 1}}')
{CELL}
print(fingerprint(wb.Typed(Order)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == fingerprint(wb.Typed(names["Order"])), done.stderr


@pytest.mark.slow
def test_a_sweep_resumes_until_a_validator_changes(tmp_path):
    lm = wb.toy([*'{}":, n12'], lambda text: dict.fromkeys('{": n2', 1) | {"1": 2, "}": 9})

    def sweep(source):
        typed = {"constraint": wb.Typed(run_cell(source)["Order"]), "sampler": [wb.Greedy()]}
        results = wb.sweep(lm, ["n"], {"typed": typed}, seeds=[0], max_tokens=30, folder=tmp_path)
        return results.table["text"][0], {path for path in tmp_path.rglob("*") if path.is_file()}

    text, files = sweep(CELL)
    assert text == '{"n": 2}'
    assert sweep(CELL) == (text, files)
    with pytest.warns(wb.WorkbenchWarning, match="changed since the last sweep"):
        changed, more = sweep(CELL.replace("!= 1", "!= 2"))
    assert changed == '{"n": 1}'
    assert more > files
