"""Sweeps on a real cluster of two worker processes."""

import os
import sys
from pathlib import Path

import distributed
import pandas as pd
import psutil
import pytest
import tiny
import toys

import workbench as wb
from controllers import Guidance, SpeculativeDecoding


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.scheduler.allowed_failures = 1
        yield client


@pytest.mark.slow
def test_the_cluster_gives_the_same_table(client, tmp_path):
    class Mine(wb.Controller):
        def step(self, seq):
            seq.variables["pid"] = os.getpid()
            return wb.Sample(mask=letters)

    lm = toys.toy()
    letters = lm.vocab.where(bytes.isalpha)
    grammar = wb.Grammar('start: "a" start | "c"')
    grammar.parse("ac")  # its caches are full, and must not travel
    given = toys.strategies() | {"mine": Mine(), "grammar": grammar}
    prompts = [*toys.PROMPTS, "!!!"]
    here = toys.sweep(lm, prompts, given)
    for folder in (None, tmp_path):
        there = toys.sweep(lm, prompts, given, client=client, folder=folder)
        toys.assert_same(there, here)
    rows = there.table.query("strategy == 'mine' and prompt != '!!!'").index
    pids = {there.run(row).variables["pid"] for row in rows}
    assert pids == set(client.run(os.getpid).values())


@pytest.mark.slow
def test_a_model_is_loaded_once_a_worker_and_checked(client, tmp_path):
    tiny.tiny_model().save_pretrained(tmp_path)
    tiny.TOKENIZER.save_pretrained(tmp_path)
    lm, draft = wb.load(tmp_path), wb.load(tmp_path)

    class Where(wb.Script):
        async def main(self, seq):
            seq.variables["copy"] = os.getpid(), id(lm)

    schema = wb.JsonSchema({"type": "boolean"})
    given = {
        "where": Where(),
        "draft": SpeculativeDecoding(draft),
        "cfg": Guidance(negative="the"),
        "json": schema,
    }
    prompts = ["the cat", "a dog", "the end", "one"]
    there, here = (toys.sweep(lm, prompts, given, client=c) for c in (client, None))
    assert there.table["error"].isna().all()
    assert list(there.table["text"]) == list(here.table["text"])
    copies = {there.run(row).variables["copy"] for row in range(12)}
    assert len(copies) == len({pid for pid, _ in copies})

    changed = tiny.tiny_model()
    changed.model.norm.weight.data *= 2
    changed.save_pretrained(tmp_path)
    other = wb.load(tmp_path)
    tiny.tiny_model().save_pretrained(tmp_path)
    with pytest.raises(wb.ModelError, match="differs from the client's"):
        toys.sweep(other, prompts, {"x": None}, client=client)
    with pytest.raises(wb.InputError, match="save_pretrained"):
        toys.sweep(tiny.quiet_lm(changed), prompts, {"x": None}, client=client)


@pytest.mark.slow
def test_a_killed_worker_costs_nothing(client, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def kills_once(logits, context):
        if context.history[0] == 2:
            try:
                Path(fuse).unlink()
            except FileNotFoundError:
                return logits
            psutil.Process().kill()
        return logits

    given, folder = toys.strategies() | {"kills": kills_once}, tmp_path / "out"
    results = toys.sweep(given=given, client=client, folder=folder)
    assert not fuse.exists()
    toys.assert_same(results, toys.sweep(given=given))
    assert len(pd.read_parquet(folder / "cells")) == len(results.table)


@pytest.mark.slow
def test_a_cell_that_kills_every_worker_is_a_row(client):
    def kills(logits, context):
        if context.history[0] == 2:
            psutil.Process().kill()
        return logits

    given = {"kills": kills, "plain": None}
    table = toys.sweep(given=given, seeds=[0], client=client).table
    failed = table[table["error"].notna()]
    assert failed[["strategy", "prompt"]].to_numpy().tolist() == [["kills", "c"]]
    assert "died" in failed["error"].item()


@pytest.mark.slow
def test_a_helper_module_is_sent_as_it_now_is(client, monkeypatch):
    helpers = type(os)("only_here")
    monkeypatch.setitem(sys.modules, "only_here", helpers)
    given = {"x": lambda logits, context: helpers.scale(logits)}
    for factor in (1, 50):
        exec(f"def scale(logits): return logits * {factor}", vars(helpers))
        toys.assert_same(toys.sweep(given=given, client=client), toys.sweep(given=given))
