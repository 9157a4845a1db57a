"""Steering in replays, saved runs, snapshots and sweeps."""

import json
import zipfile

import hooked
import pytest
import safetensors
import tiny
from hooked import DOWN, UP

import workbench as wb

FIXTURES = tiny.HERE / "fixtures"
A, B = {0: UP}, {1: DOWN}
MODEL = tiny.with_fixed_weights(tiny.tiny_model(vocab_size=258))


def fixed_lm():
    return tiny.quiet_lm(MODEL, tiny.fixed_tokenizer(tiny.TEMPLATE))


class Switching(wb.Script):
    def __init__(self, scale=1.0):
        self.scale = scale

    async def main(self, seq):
        await seq.gen(max_tokens=2)
        seq.steer(wb.Steering(B, scale=self.scale))
        seq.append(9)
        await seq.gen(max_tokens=2)


ADDED = [A, A, A, A, B, B, B]
"""By token, in `steered_run`."""


def steered_run(lm):
    """`fixtures/version-5.run` is this, saved."""
    (prompt := lm.sequence([5, 6], steering=wb.Steering(A, prompt=True))).append(7)
    return lm.run(Switching(), prompt, layers="all", ignore_eos=True, seed=0)


def steered_sequences(lm):
    """`fixtures/version-4.snapshot` is these, saved."""
    plain = lm.sequence([5, 6, 7])
    (steered := lm.sequence([5, 6], steering=wb.Steering(A))).append(7)
    steered.steer(wb.Steering(A | B))
    (empty := lm.sequence([5])).rewind(1)
    empty.steer(wb.Steering(B))
    return {"plain": plain, "steered": steered, "empty": empty}


def inside(run):
    return [(record.steering, record.lens) for record in run.records]


def test_a_branch_replays_the_steering_and_keeps_the_lens():
    run = steered_run(lm := fixed_lm())
    lm.engine.evict()
    branched = run.branch(run.records[-2], 20)
    hooked.assert_output(MODEL, [5, 6, 7], branched.outputs[0], ADDED)
    assert inside(branched)[:5] == inside(run)[:5]
    assert all(record.lens for record in branched.records[3:])
    expected = hooked.run(MODEL, [r.token for r in run.records[:-1]], ADDED).logprobs[-1]
    tiny.assert_close(run.revisit(run.records[-1]).model.logprobs(), expected)


@pytest.mark.parametrize("whole", [False, True])
def test_a_runs_option_is_replayed_also_from_a_file(whole, tmp_path):
    lm, steering = fixed_lm(), wb.Steering(A, prompt=whole)
    (run := lm.generate([5, 6, 7], steering=steering, max_tokens=4, ignore_eos=True)).save(
        tmp_path / "a"
    )
    for one in (run, wb.Run.load(tmp_path / "a").attach(lm)):
        output = one.branch(4, 20).outputs[0]
        hooked.assert_output(MODEL, [5, 6, 7], output, [A if whole else {}] * 2 + [A] * 4)


def test_a_saved_run_comes_back_whole(tmp_path):
    (run := steered_run(fixed_lm())).save(tmp_path / "a.run")
    loaded = wb.Run.load(tmp_path / "a.run")
    assert (inside(loaded), loaded.prompt, loaded.settings) == (
        inside(run),
        run.prompt,
        run.settings,
    )


def test_version_5_opens_whole_and_replays_only_under_its_own_steering():
    run, lm = wb.Run.load(FIXTURES / "version-5.run"), fixed_lm()
    assert [record.steering for record in run.records] == [None, *map(wb.Steering, ADDED)]
    tokens = [record.token for record in run.records]
    early = hooked.lens(MODEL, tokens, 0, ADDED)[2:-1]
    assert [record.lens[0].token for record in run.records[3:]] == early.argmax(1).tolist()
    branched = run.attach(lm, Switching(1.001)).branch(run.records[-1], 20)
    assert branched.outputs[0].tokens == [*tokens[3:-1], 20]
    with pytest.raises(wb.ReplayError, match=r"its steering is .*layer 1"):
        run.attach(lm, Switching(2)).branch(run.records[-1], 20)


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({}, 1),
        ({"steering": wb.Steering(A), "trace": False}, 5),
        (
            {"steering": wb.Steering(A, prompt=True), "constraint": "a" + wb.Regex("b").optional()},
            5,
        ),
        ({"layers": [0], "trace": False}, 5),
    ],
)
def test_a_file_has_the_oldest_version_that_holds_it(options, version, tmp_path):
    (run := fixed_lm().generate([5], max_tokens=1, **options)).save(tmp_path / "a.run")
    with zipfile.ZipFile(tmp_path / "a.run") as archive:
        assert json.loads(archive.read("workbench-run.json"))["version"] == version
    assert wb.Run.load(tmp_path / "a.run").settings == run.settings


@pytest.mark.parametrize("source", ["saved now", "version 4"])
def test_a_snapshot_goes_on_under_its_steering(source, tmp_path):
    path, lm = FIXTURES / "version-4.snapshot", fixed_lm()
    if source == "saved now":
        (first := fixed_lm()).save_snapshot(path := tmp_path / "a", steered_sequences(first))
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["version"] == "4"
    added = {"plain": [], "steered": [{}, A, A | B, A | B], "empty": [B]}
    for name, seq in lm.load_snapshot(path).items():
        seq.append(8)
        assert lm.generate(seq, max_tokens=1).usage.computed_tokens == 1
        tiny.assert_close(seq.logprobs(), hooked.run(MODEL, seq.tokens, added[name]).logprobs[-1])


def test_a_sweep_knows_a_cell_by_the_steerings_numbers(tmp_path):
    lm, vector = fixed_lm(), UP.clone()

    def sweep():
        grid = wb.Grid(lambda scale: wb.Steering({0: vector}, scale=scale), scale=[0, 2])
        options = {"max_tokens": 4, "ignore_eos": True, "folder": tmp_path / "sweep"}
        before = lm.engine.steps
        return wb.sweep(lm, [[5, 6]], {"up": grid}, **options).table, lm.engine.steps - before

    table, _ = sweep()
    for scale, logprob in zip([0, 2], table.logprob, strict=True):
        options = {"max_tokens": 4, "ignore_eos": True, "seed": 0}
        alone = lm.generate([5, 6], steering=wb.Steering(A, scale=scale), **options)
        assert logprob == pytest.approx(sum(alone.outputs[0].logprobs), abs=1e-4)
    lm.engine.evict()
    assert sweep()[1] == 0
    vector.neg_()
    with pytest.warns(wb.WorkbenchWarning):
        changed, _ = sweep()
    assert list(changed.logprob == table.logprob) == [True, False]


def test_a_grid_over_steerings_of_one_length_tells_them_apart():
    grid = wb.Grid(lambda s: s, s=[wb.Steering(A), wb.Steering(A, scale=-1)])
    assert wb.sweep(fixed_lm(), [[5]], {"s": grid}, max_tokens=1).table.strategy.nunique() == 2
