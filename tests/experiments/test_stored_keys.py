"""Keys in folders, runs and snapshots stay as released, whatever becomes of our classes."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import released

import controllers
import workbench as wb
from workbench.fingerprint import fingerprint, stored_name
from workbench.fingerprint.frozen import FIELDS
from workbench.fingerprint.tags import frozen_fields, tag_of
from workbench.sampling.catalogue import STORED
from workbench.sampling.stage import stage_name
from workbench.trace.storage import values

FIXTURES = Path(__file__).parent.parent / "fixtures"
KEYS = json.loads((FIXTURES / "released-keys.json").read_text())
TAGS = controllers.__fingerprint_tags__


def recorded(mode):
    """The released keys of code, which hold bytecode and so depend on the Python."""
    for entry in KEYS["code"]:
        if entry["from"] <= list(sys.version_info[:3]) <= entry["to"]:
            return entry[mode]
    pytest.skip("no keys were recorded under this version of Python")


def files(folder):
    return {path: path.read_bytes() for path in folder.glob("[cr]*/*")}


def test_a_released_folder_resumes_with_nothing_run(tmp_path):
    folder = shutil.copytree(FIXTURES / "released.sweep", tmp_path / "copy")
    before, stored = files(folder), wb.Results.load(folder).table.set_index("strategy")["text"]
    # It was written under 3.11. Another Python has other bytecode, and always had other keys.
    same_python = sys.version_info[:2] == (3, 11)
    given = released.strategies() if same_python else released.portable_strategies()
    table = released.sweep(given, folder).table  # a warning would be an error
    assert files(folder) == before
    assert list(table["text"]) == list(stored[table["strategy"]])
    assert len(table) == (20 if same_python else 9)


def test_stages_constraints_and_options_have_their_released_keys():
    assert KEYS["portable"].items() <= released.keys(released.portable()).items()


def test_ready_made_and_users_code_have_their_released_keys():
    keys = released.keys(released.ready_made() | released.own())
    assert recorded("checkout").items() <= keys.items()


@pytest.mark.slow
def test_so_do_they_when_installed(tmp_path):
    expected, packages = recorded("installed"), tmp_path / "site-packages"
    for package in wb, controllers:
        shutil.copytree(Path(package.__file__).parent, packages / package.__name__)
    printed = subprocess.check_output(
        [sys.executable, released.__file__, "keys"], env=os.environ | {"PYTHONPATH": str(packages)}
    )
    assert expected.items() <= json.loads(printed)["code"].items()


def test_all_ready_made_code_has_a_tag_of_its_own():
    exported = [getattr(controllers, name) for name in controllers.__all__]
    defaults = [
        field.default
        for kind in filter(dataclasses.is_dataclass, exported)
        for field in dataclasses.fields(kind)
        if getattr(field.default, "__module__", "").startswith("controllers.")
    ]
    assert [code for code in exported + defaults if tag_of(code) is None] == []
    assert len(set(TAGS.values())) == len(TAGS)


def test_every_class_of_a_strategy_has_its_fields_on_record():
    public = [getattr(module, name) for module in (wb, controllers) for name in module.__all__]
    kinds = {*filter(dataclasses.is_dataclass, public), *STORED} - {wb.Run, wb.Cell}
    assert [kind for kind in kinds if stored_name(kind) not in FIELDS] == []
    for kind in kinds:
        assert set(frozen_fields(kind)) <= {field.name for field in dataclasses.fields(kind)}


@pytest.fixture
def later(monkeypatch):
    """Makes a class as a later release may have it: moved, renamed, with more code and fields."""

    def make(kind, tag=None):
        ready_made, tag = kind in TAGS, tag or kind.__name__
        members = {
            "__annotations__": {"extra": int, "more": list, "derived": int},
            "__module__": "controllers.moved" if ready_made else "workbench.moved",
            "extra": dataclasses.field(default=0, kw_only=True),
            "more": dataclasses.field(default_factory=list, kw_only=True),
            "derived": dataclasses.field(init=False, repr=False),
            "__post_init__": lambda self: object.__setattr__(self, "derived", 7),
            "main": lambda self, seq: None,
            "new_method": lambda self: None,
        }
        new = type(kind.__name__ if ready_made else "Renamed", (kind,), members)
        if ready_made:
            monkeypatch.setitem(TAGS, new, tag)
        else:
            new.__fingerprint_tag__ = tag
        params = kind.__dataclass_params__
        return dataclasses.dataclass(frozen=params.frozen, repr=params.repr)(new)

    return make


@pytest.mark.parametrize("kind", [wb.Greedy, wb.Limits, controllers.BeamSearch])
def test_a_new_field_counts_only_away_from_its_default(kind, later):
    new = later(kind)
    assert fingerprint(new()) == fingerprint(new(extra=0, more=[])) == fingerprint(kind())
    others = [kind(), new(extra=1), new(extra=2), new(extra=False), new(more=1), new(more=[1])]
    assert len(set(map(fingerprint, others))) == len(others)


@pytest.mark.parametrize("kind", [wb.Greedy, controllers.BeamSearch])
def test_nor_does_it_count_in_a_users_subclass(kind, later):
    old, new = (type("Mine", (base,), {"__module__": "__main__"}) for base in (kind, later(kind)))
    assert fingerprint(old()) == fingerprint(new()) != fingerprint(new(extra=1))


@pytest.mark.parametrize("kind", [wb.Greedy, controllers.BeamSearch])
def test_a_corrected_tag_changes_the_key_but_not_the_stored_name(kind, later):
    new = later(kind, f"{kind.__name__}/2")
    assert fingerprint(new()) != fingerprint(kind())
    assert stored_name(new) == kind.__name__


def test_a_ready_made_function_counts_by_its_tag(monkeypatch):
    before = fingerprint([controllers.awrs, controllers])
    monkeypatch.setattr(controllers.awrs, "__code__", (lambda writer, odds: 0.0).__code__)
    assert fingerprint([controllers.awrs, controllers]) == before
    each = fingerprint(controllers.awrs), fingerprint(controllers)
    monkeypatch.setitem(TAGS, controllers.awrs, "awrs/2")
    assert {fingerprint(controllers.awrs), fingerprint(controllers)}.isdisjoint(each)


def test_a_users_copy_of_a_controller_counts_by_its_code():
    source = Path(controllers.every_fourth_upper.__file__).read_text()
    digests = set()
    for text in source, source.replace(">=", ">"):
        exec(text, names := {"__name__": "__main__"})
        digests.add(fingerprint(names["EveryFourthUpper"]()))
    assert len(digests) == 2


def test_a_grids_parameters_are_named_as_released(later):
    new = later(controllers.StochasticBeam)
    assert values.describe_value([new(2), new(2, extra=10)]) == (
        "[StochasticBeam(width=2), StochasticBeam(width=2, extra=10)]"
    )


def test_a_run_names_and_stores_a_stage_as_released(later, monkeypatch):
    new = later(wb.Greedy)
    monkeypatch.setitem(values._NAMES, new, "Greedy")
    assert stage_name(new()) == "Greedy()"  # a replay compares these
    assert stage_name(new(extra=1)) == "Greedy(extra=1)"
    assert values.Encoder()(new()) == {"$": "Greedy", "value": {}}
    assert values.Encoder()(new(extra=1)) == {"$": "Greedy", "value": {"extra": 1}}


def test_a_toys_snapshot_outlives_a_change_to_a_class_that_it_holds(later, tmp_path):
    def toy(held):
        return wb.toy("ab", lambda text: {"a": 1, "b": 1 if held else 0})

    lm, new = toy(wb.Limits()), later(wb.Limits)
    lm.save_snapshot(path := tmp_path / "a.snapshot", {"notes": lm.sequence("ab")})
    assert toy(new()).load_snapshot(path)["notes"].text == "ab"
    with pytest.raises(wb.WorkbenchError, match="functions differ"):
        toy(new(extra=1)).load_snapshot(path)
