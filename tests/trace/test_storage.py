"""Run.save and Run.load."""

import json
import math
import random
import subprocess
import sys
import zipfile
from collections import Counter
from dataclasses import astuple, fields, replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import workbench as wb

FIXTURE = Path(__file__).parent.parent / "fixtures" / "version-1.run"
"""`everything(toy())`, saved in version 1. It is never written again."""


def toy():
    odds = {"a": 0.4, "b": 0.25, "ab": 0.15, "1": 0.1, b"\xc3": 0.04, b"\xa9": 0.04, "<eos>": 0.02}
    return wb.toy([token for token in odds if token != "<eos>"], lambda _: odds)


class Everything(wb.Script):
    async def main(self, seq):
        print("hello")
        await seq.gen(max_tokens=2, heal=True)
        seq.append("é" * seq.effect(lambda: 2))
        seq.rewind(2)
        loser = seq.fork()
        await loser.run(tiny.playing(wb.Sample(seq.vocab.where(bytes.isdigit))))
        loser.annotate(score=-math.inf, note="digits")
        loser.prune("too low")
        seq.variables["pick"] = str(await seq.select(["b", "1"]))
        await seq.gen(constraint=wb.Regex("[ab]{2}1") | wb.Choices(["11"]))
        seq.variables["pair"] = (1, {2: b"\xff"})


def everything(lm):
    return lm.run(Everything(), "ba", n=2, seed=7, sampler=[wb.TopK(3)], stop=["bbbb", 4])


def reloaded(run, folder):
    run.save(folder / "a.run")
    return wb.Run.load(folder / "a.run")


def whole(run):
    """Every field as text, in which NaN equals NaN."""

    def plain(record):
        return replace(record, candidates=list(record.candidates or ()))

    parts = {field.name: getattr(run, field.name) for field in fields(run)}
    parts |= {"records": list(map(plain, run.records)), "replayer": None}
    return repr(parts), repr([astuple(output) for output in run.outputs + run.pruned])


def test_a_loaded_run_is_the_same_in_every_field(tmp_path):
    run = everything(toy())
    loaded = reloaded(run, tmp_path)
    assert whole(loaded) == whole(run)
    assert loaded.steps.equals(run.steps)
    assert loaded.timings.equals(run.timings)
    assert torch.__version__.startswith(loaded.environment["torch"])  # a build may add "+cu124"


def test_the_file_of_version_1_opens_whole_and_can_be_branched():
    lm = toy()
    loaded, fresh = wb.Run.load(FIXTURE), everything(lm)
    same = ["parent", "branch", "bytes", "kind", "backtracked", "mask_size", "printed"]
    assert loaded.steps[same].equals(fresh.steps[same])
    np.testing.assert_allclose(loaded.steps.logprob, fresh.steps.logprob, atol=1e-5)
    assert [output.text for output in loaded.outputs] == [output.text for output in fresh.outputs]
    assert loaded.variables == {"pick": "b", "pair": (1, {2: b"\xff"})}
    assert (loaded.seed, loaded.settings["sampler"]) == (7, [wb.TopK(3)])
    assert loaded.pruned[0].annotations == {"score": -math.inf, "note": "digits"}
    last = max(record.id for record in loaded.records if record.draw is not None)
    assert str(loaded.why(last, "<eos>")) == str(fresh.why(last, "<eos>"))
    assert loaded.attach(lm, Everything()).branch(last, "a").text == fresh.branch(last, "a").text
    assert len(loaded.inspect().run.timings) == len(fresh.timings)


@pytest.mark.slow
def test_a_run_opens_in_a_process_that_has_no_model():
    code = (
        "import sys, workbench as wb; run = wb.Run.load(sys.argv[1]); run.steps; "
        "assert 'transformers' not in sys.modules; print(run.model)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, FIXTURE], text=True) == "toy\n"


@pytest.mark.parametrize(
    "constraint",
    [
        wb.Regex("(?i)a+b", 32),
        wb.Grammar('root ::= "a" "b"+', "gbnf"),
        wb.Grammar('x: "ab"', start_rule="x"),
        wb.JsonSchema({"enum": [1, 11]}, spacing="compact"),
        wb.Substring("ab", closing="1") + wb.Choices(["a"]),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_a_constraint_comes_back_and_still_gives_the_value(constraint, tmp_path):
    run = toy().generate("a", constraint=constraint, seed=0)
    loaded = reloaded(run, tmp_path)
    assert (loaded.settings["constraint"], loaded.value) == (constraint, run.value)


def test_plain_variables_come_back_as_they_were(tmp_path):
    run = toy().generate("a", max_tokens=0, trace=False)
    values = [math.nan, -math.inf, 10**5000, 1j, "\ud800", {"$": 1}, {1, 2}, {(1,): [None, True]}]
    run.variables = {"values": values, 3: np.eye(2), "t": torch.ones(2), "c": Counter("aa")}
    found = reloaded(run, tmp_path).variables
    assert math.isnan(found["values"][0])
    assert (found["values"][1:], found["c"]) == (values[1:], {"a": 2})
    assert (found[3].tolist(), found["t"].tolist()) == ([[1, 0], [0, 1]], [1, 1])


def test_other_variables_are_described_with_a_warning(tmp_path):
    run = toy().generate("a", max_tokens=0)
    run.variables = {"path": Path("x"), "loop": []}
    run.variables["loop"].append(run.variables["loop"])
    with pytest.warns(wb.WorkbenchWarning, match="'path'.*'loop'"):
        loaded = reloaded(run, tmp_path)
    assert loaded.variables["path"] == wb.Unsaved(repr(Path("x")))
    assert reloaded(loaded, tmp_path).variables == loaded.variables


def test_code_must_be_given_again_to_branch(tmp_path):
    def halve(logits, context):
        return logits / 2

    lm = toy()
    run = lm.generate("a", sampler=[wb.TopK(2), halve], max_tokens=4, seed=0)
    loaded = reloaded(run, tmp_path)
    with pytest.raises(wb.ReplayError, match="attach"):
        loaded.branch(2, "b")
    with pytest.raises(wb.InputError, match=r"halve: pass sampler= again"):
        loaded.attach(lm)
    with pytest.raises(wb.InputError, match="made by generate"):
        loaded.attach(lm, Everything())
    loaded.attach(lm, sampler=[wb.TopK(2), halve])
    assert loaded.branch(2, "b").text == run.branch(2, "b").text


def test_an_effect_that_could_not_be_saved_stops_the_replay(tmp_path):
    async def main(seq):
        seq.effect(object)
        await seq.gen(max_tokens=1)

    lm = toy()
    loaded = reloaded(lm.run(tiny.script(main), "a"), tmp_path)
    with pytest.raises(wb.ReplayError, match="could not be saved"):
        loaded.attach(lm, tiny.script(main)).branch(1, "a")


def test_a_cut_or_damaged_file_is_refused_or_unharmed(tmp_path):
    data, path, rng = FIXTURE.read_bytes(), tmp_path / "a.run", random.Random(0)
    for length in [0, 10, *rng.sample(range(50, len(data)), 40)]:
        path.write_bytes(data[:length])
        with pytest.raises(wb.FileError, match="short"):
            wb.Run.load(path)
    expected, refused = whole(wb.Run.load(FIXTURE)), 0
    for index in rng.sample(range(len(data)), 100):
        path.write_bytes(data[:index] + bytes([data[index] ^ 16]) + data[index + 1 :])
        try:
            assert whole(wb.Run.load(path)) == expected
        except wb.FileError:
            refused += 1
    assert refused > 80


def rewritten(path, member, change):
    with zipfile.ZipFile(FIXTURE) as source, zipfile.ZipFile(path, "w") as target:
        for name in reversed(source.namelist()):
            data = source.read(name)
            target.writestr(name, json.dumps(change(json.loads(data))) if name == member else data)
    return path


def test_foreign_newer_and_missing_files_are_named(tmp_path):
    (tmp_path / "text").write_text("{}" * 100)
    zipfile.ZipFile(tmp_path / "zip", "w").writestr("some other member.json", "{}")
    code = {"$": "os.system", "value": {"command": "true"}}
    cases = {
        tmp_path / "text": "is not a run",
        tmp_path / "zip": "is not a run",
        tmp_path / "none": "No such file",
        tmp_path: "directory|Permission denied",
        rewritten(tmp_path / "new", "workbench-run.json", lambda m: m | {"version": 99}): "upgrade",
        rewritten(tmp_path / "code", "run.json", lambda run: run | {"seed": code}): "damaged",
    }
    for path, message in cases.items():
        with pytest.raises(wb.FileError, match=message):
            wb.Run.load(path)


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.run").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(wb.FileError, match="No space"):
        everything(toy()).save(tmp_path / "a.run")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.run": "old"}


def test_odd_values_lose_nothing_without_a_word(tmp_path):
    async def main(seq):
        seq.variables["keys"] = {object(): 1, object(): 2}
        seq.variables["masked"] = np.ma.array([1, 2], mask=[0, 1])
        seq.variables["meta"] = torch.ones(2, device="meta")
        seq.effect(lambda: [Counter("aa")])

    with pytest.warns(wb.WorkbenchWarning, match="'keys'.*'masked'.*'meta'"):
        loaded = reloaded(toy().run(tiny.script(main), "a"), tmp_path)
    assert list(loaded.variables["keys"].values()) == [1, 2]
    assert loaded.effects[0].outcome == wb.Unsaved("[Counter({'a': 2})]")


def test_a_saved_branch_keeps_the_runs_that_it_came_from_in_one_tree(tmp_path):
    from workbench.widgets.run_tree import RunTree

    lm = wb.toy("abc", lambda text: {"a": 3, "b": 2, "c": 1})
    first = lm.generate("a", max_tokens=5, sampler=[wb.Greedy()])
    last = first.branch(2, "b").branch(4, "c")
    last.save(tmp_path / "a.run")
    loaded = wb.Run.load(tmp_path / "a.run")
    assert [loaded.text, loaded.origin.text, loaded.origin.origin.text] == [
        "abaca",
        "abaaa",
        "aaaaa",
    ]
    assert loaded.origin.origin.origin is None
    assert len(RunTree(loaded).nodes) == len(RunTree(last).nodes) == 12
    assert loaded.attach(lm).origin.origin.branch(1, "c").text == "caaaa"
