"""A folder survives kills, knows what has changed, and opens in later releases."""

import io
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import toys

import workbench as wb
from workbench import cli

HERE = Path(__file__).parent
FIXTURE = HERE.parent / "fixtures" / "version-1.sweep"
EXPERIMENT = """
import os, sys, time
sys.path.insert(0, {here!r})
import toys
import workbench as wb

def slow(logits, context):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return logits

sweep = dict(
    lm=toys.toy(), prompts=toys.PROMPTS, strategies=toys.strategies() | {{"slow": slow}},
    seeds=range(3), max_tokens=6, batch_size=4,
)
"""


def stored(folder):
    return pd.read_parquet(folder / "cells")


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("[cr]*/[!.]*")}


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither signal")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_table(how, tmp_path, monkeypatch):
    script, folder = tmp_path / "experiment.py", tmp_path / "experiment.sweep"
    script.write_text(EXPERIMENT.format(here=str(HERE)))
    command = [sys.executable, "-m", "workbench", "sweep", str(script), "--quiet"]
    monkeypatch.setenv("PAUSE", "0.1")
    with subprocess.Popen(command) as process:
        while len(list(folder.glob("cells/*.parquet"))) < 2:
            assert process.poll() is None
            time.sleep(0.02)
        with pytest.raises(wb.FileError, match="another sweep is writing"):
            toys.sweep(folder=folder)
        process.send_signal(signal.Signals[how])
    assert process.returncode == (-9 if how == "SIGKILL" else 130)
    assert 0 < wb.Results.load(folder).missing < 135
    kept = {p: t for p, t in files(folder).items() if p.stem in set(stored(folder)["key"])}

    monkeypatch.delenv("PAUSE")
    subprocess.run(command, check=True)
    whole = toys.sweep(given=toys.strategies() | {"slow": None})
    toys.assert_same(wb.Results.load(folder), whole)
    assert len(stored(folder)) == stored(folder)["key"].nunique() == 135
    assert kept
    assert kept.items() <= files(folder).items()


@pytest.mark.slow
def test_only_new_cells_are_run(tmp_path):
    first = toys.sweep(folder=tmp_path)
    before = files(tmp_path)
    pd.testing.assert_frame_equal(toys.sweep(folder=tmp_path).table, first.table)
    assert files(tmp_path) == before
    prompts, given = ["cc", *toys.PROMPTS[::-1], "a"], toys.strategies() | {"again": wb.Greedy()}
    more = toys.sweep(None, prompts, given, seeds=range(4), folder=tmp_path)
    assert len(stored(tmp_path)) == 8 * 6 * 4
    toys.assert_same(more, toys.sweep(None, prompts, given, seeds=range(4)))
    toys.assert_same(wb.Results.load(tmp_path, revision=0), first)


def edited(body):
    names = {"wb": wb, "__name__": "__main__"}
    exec(f"class Mine(wb.Controller):\n  def step(self, seq):\n    return {body}", names)
    return names["Mine"]()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lm": wb.toy(toys.TOKENS, lambda text: {"b": 1})}, "the model 'toy'"),
        ({"prompts": ["a", "cc"]}, "1 of the prompts"),
        ({"given": {"x": edited("wb.Splice('c')")}}, "the strategy 'x'"),
        ({"sampler": [wb.TopK(1)]}, "the strategy 'x'"),
        ({"max_tokens": 2}, "the strategy 'x'"),
    ],
)
@pytest.mark.slow
def test_a_change_is_noticed_and_old_cells_are_not_mixed_in(changes, message, tmp_path):
    arguments = {"prompts": ["a", "b"], "given": {"x": edited("wb.Sample()")}}
    old = toys.sweep(**arguments, folder=tmp_path)
    with pytest.warns(wb.WorkbenchWarning, match=message) as caught:
        new = toys.sweep(**arguments | changes, folder=tmp_path)
    assert caught[0].filename == toys.__file__
    assert list(new.table["text"]) != list(old.table["text"])
    toys.assert_same(new, toys.sweep(**arguments | changes))
    toys.assert_same(wb.Results.load(tmp_path), new)
    toys.assert_same(wb.Results.load(tmp_path, revision=0), old)


def test_a_field_counts_where_a_strategy_reads_it(tmp_path):
    given = {"word": wb.PerPrompt(lambda row: wb.Choices([row["word"]])), "plain": None}
    for word in ("ab", "c"):
        results = toys.sweep(None, [{"prompt": "a", "word": word}], given, folder=tmp_path)
        assert results.table["text"][0] == word
    assert len(stored(tmp_path)) == 9


@pytest.mark.slow
def test_one_changed_weight_or_a_hook_is_another_model(tmp_path):
    model = tiny.tiny_model()

    def sweep():
        toys.sweep(tiny.quiet_lm(model), [[5, 6]], {"x": None}, seeds=[0], folder=tmp_path)

    sweep()
    sweep()
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[3, 3] += 0.01
    with pytest.warns(wb.WorkbenchWarning, match="the model"):
        sweep()
    model.model.norm.register_forward_hook(lambda module, inputs, output: output * 2)
    with pytest.warns(wb.WorkbenchWarning, match="the model"):
        sweep()
    assert len(stored(tmp_path)) == 3


def test_failed_cells_are_tried_again_when_asked(tmp_path, monkeypatch):
    import os

    given = {"x": lambda logits, context: logits * int(os.environ["FACTOR"])}
    assert (
        toys.sweep(given=given, folder=tmp_path, metrics=wb.metrics.words())
        .table["error"]
        .notna()
        .all()
    )
    monkeypatch.setenv("FACTOR", "1")
    assert toys.sweep(given=given, folder=tmp_path).table["error"].notna().all()
    with pytest.warns(wb.WorkbenchWarning, match="gained cells since words"):
        results = toys.sweep(given=given, folder=tmp_path, retry_failed=True)
    toys.assert_same(results, toys.sweep(given={"x": None}))


@pytest.mark.slow
def test_folders_that_cannot_be_used(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(wb.FileError, match="neither empty nor a sweep's"):
        toys.sweep(folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(wb.FileError, match="cannot write"):
        toys.sweep(folder=tmp_path / "notes.txt")
    with pytest.raises(wb.FileError, match="does not exist"):
        wb.Results.load(tmp_path / "none")

    folder = tmp_path / "out"
    whole = toys.sweep(folder=folder)
    part = next(folder.glob("cells/*"))
    data = bytearray(part.read_bytes())
    data[60] ^= 1
    part.write_bytes(data)
    with pytest.raises(wb.FileError, match=f"{part.name} is damaged.*delete it"):
        wb.Results.load(folder)
    part.unlink()
    toys.assert_same(toys.sweep(folder=folder), whole)

    manifest = folder / "workbench-sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    for use in (wb.Results.load, lambda folder: toys.sweep(folder=folder)):
        with pytest.raises(wb.FileError, match="version 99"):
            use(folder)


def version_1_sweep(folder):
    rows = [{"q": "a", "answer": "ab"}, {"q": "!!!", "answer": "c"}]
    given = {"top-k": wb.Grid(wb.TopK, k=[1, 3]), "regex": wb.Regex("ab|c")}
    metrics = [wb.metrics.exact_match(), wb.metrics.extracted("[bc]+")]
    return toys.sweep(
        None, rows, given, template="b {q}", seeds=[4], metrics=metrics, folder=folder
    )


def test_version_1_opens_whole(tmp_path):
    results = wb.Results.load(shutil.copytree(FIXTURE, tmp_path / "copy"))
    toys.assert_same(results, version_1_sweep(None))
    assert list(results.prompts["answer"]) == ["ab", "c"]
    assert [results.run(row).text for row in range(6)] == list(results.table["text"])


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        (None, 2, "there is no file"),
        ("nothing", 2, "NameError"),
        (
            "sweep = dict(lm=toys.toy(), prompts=['a'], strategies={'x': None}, metrics=[len])",
            2,
            "'len'",
        ),
        ("x = 1", 2, "must set `sweep`"),
        ("sweep = dict(lm=toys.toy(), prompts=['!!!'], strategies={'x': None})", 1, "1 failed"),
        ("sweep = dict(lm=toys.toy(), prompts=['a'], strategies={'x': None})", 0, "perplexity"),
    ],
)
def test_the_command(source, status, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if source:
        (tmp_path / "e.py").write_text(f"import toys\n{source}")
    assert cli.main(["sweep", str(tmp_path / "e.py"), "--folder", str(tmp_path / "o")]) == status
    assert message in "".join(capsys.readouterr())


def test_the_command_escapes_what_its_log_cannot_encode(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stdout", log := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    source = "import toys\nsweep = dict(lm=toys.toy(), prompts=['a'], strategies={'τ=1': None})"
    (tmp_path / "e.py").write_text(source, "utf-8")
    assert cli.main(["sweep", str(tmp_path / "e.py"), "--quiet"]) == 0
    log.seek(0)
    assert r"\u03c4=1" in log.read()


def test_a_strategy_that_counts_or_caches_has_not_changed(tmp_path):
    class Counting:
        def __init__(self):
            self.seen = {}

        def __call__(self, logits, context):
            return logits * self.seen.setdefault(len(context.history), 1)

    given = {"x": Counting()}
    for seeds in (1, 2, 2):
        toys.sweep(given=given, seeds=range(seeds), folder=tmp_path)
    assert len(stored(tmp_path)) == 10


def test_stored_metrics_stay_with_their_cells(tmp_path):
    rows = pd.DataFrame({"prompt": ["a", "b"], "answer": [np.array(["ab", "c"], object)] * 2})
    arguments = (None, rows, {"x": wb.Regex("ab"), "y": wb.Regex("b")})
    toys.sweep(*arguments, folder=tmp_path, metrics={"old": lambda cell: 1})
    one, other = wb.Results.load(tmp_path), wb.Results.load(tmp_path)
    one.table = one.table.query("strategy == 'y'").reset_index(drop=True)
    assert one.run(0).text == "b"
    one.add_metrics(size=lambda cell: len(cell.run.text))
    other.add_metrics(wb.metrics.exact_match())
    toys.sweep(*arguments, folder=tmp_path, seeds=[9])
    with pytest.warns(wb.WorkbenchWarning, match="left out"):
        table = toys.sweep(*arguments, folder=tmp_path, metrics={"old": lambda cell: 1 / 0}).table
    assert "old" not in table
    assert list(table["size"].fillna(0)) == [0] * 6 + [1] * 6
    assert list(table["exact_match"]) == [1] * 6 + [0] * 6
