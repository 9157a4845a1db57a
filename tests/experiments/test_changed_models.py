"""A folder never gives the cells of one model or strategy as those of another."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import changes
import pandas as pd
import pytest
import tiny
import torch
import toys

import controllers
import workbench as wb

PROMPTS = [list(range(10, 19)), [30, 31]]
FIXTURES = Path(__file__).parent.parent / "fixtures"
pytestmark = pytest.mark.slow


def sweep(lm, folder, given=None, prompts=PROMPTS, **options):
    options = {"max_tokens": 4, "ignore_eos": True, "progress": False} | options
    return wb.sweep(lm, prompts, given or {"x": None}, folder=folder, **options)


def count(folder):
    return len(pd.read_parquet(folder / "cells"))


def assert_current(model, results):
    for row, prompt in enumerate(PROMPTS):
        tokens = results.run(row).outputs[0].tokens
        places = range(len(prompt) - 1, len(prompt) + 3)
        expected = tiny.cold(model, prompt + tokens)[places, tokens].sum()
        tiny.assert_close(float(results.table["logprob"][row]), expected, 2e-4)


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_changes_never_get_a_stale_cell(seed, tmp_path):
    rng, model = random.Random(seed), tiny.tiny_model()
    ways = [*changes.CHANGES, changes.remove_hooks]
    ways += changes.settings_of(model).values() if seed % 2 else []
    lm = tiny.quiet_lm(model)
    sweep(lm, tmp_path)
    for change in rng.sample(ways, len(ways)):
        before, stored = tiny.cold(model, PROMPTS[0]), count(tmp_path)
        change(model, 10 ** rng.uniform(-3.5, -0.5), rng)
        if rng.random() < 0.5:
            lm.close()
            lm = tiny.quiet_lm(model)
        assert_current(model, sweep(lm, tmp_path))
        if not torch.allclose(before, tiny.cold(model, PROMPTS[0]), rtol=0, atol=2e-5):
            assert count(tmp_path) == stored + 2, change
        stored = count(tmp_path)
        sweep(lm, tmp_path)
        assert count(tmp_path) == stored, change


def test_a_hook_that_keeps_a_log_resumes(tmp_path):
    model = tiny.tiny_model()
    change = changes.settings_of(model, log=[])["an attribute"]
    lm = tiny.quiet_lm(model)
    for _ in range(3):
        sweep(lm, tmp_path)
    assert count(tmp_path) == 2
    change(model, 0.1, None)
    with pytest.warns(wb.WorkbenchWarning, match="the model"):
        assert_current(model, sweep(lm, tmp_path))


def test_what_cannot_be_read_shows_in_the_logits(tmp_path):
    model, setting, folder = tiny.tiny_model(), tmp_path / "scale", tmp_path / "out"
    model.model.norm.register_forward_hook(lambda _, __, out: out * float(setting.read_text()))
    setting.write_text("1")
    sweep(lm := tiny.quiet_lm(model), folder)
    for scale, stored in [("1.05", 4), ("1", 4), ("1.05", 4)]:
        setting.write_text(scale)
        with pytest.warns(wb.WorkbenchWarning, match="the model"):
            assert_current(model, sweep(lm, folder))
        assert count(folder) == stored


def test_another_runner_or_rounding_is_the_same_model(tmp_path):
    first = sweep(tiny.quiet_lm(tiny.tiny_model()), tmp_path)
    lm = tiny.quiet_lm(tiny.tiny_model(), runner="plain")
    rounded = tuple(value * (1 + 1e-5) + 1e-5 for value in lm.engine.identity.logits)
    lm.engine.identity = replace(lm.engine.identity, logits=rounded)
    pd.testing.assert_frame_equal(sweep(lm, tmp_path).table, first.table)


def test_two_models_with_one_fingerprint_in_one_sweep(tmp_path):
    plain, changed = tiny.tiny_model(), tiny.tiny_model()
    changes.change_buffer(changed, 1, None)
    models = {"plain": tiny.quiet_lm(plain), "changed": tiny.quiet_lm(changed)}
    table = sweep(models, tmp_path).table
    assert list(table["logprob"]) == pytest.approx(list(sweep(models, None).table["logprob"]))
    assert count(tmp_path) == 4


def test_a_second_model_inside_a_strategy(tmp_path):
    lm, amateur = tiny.quiet_lm(tiny.tiny_model()), tiny.tiny_model("mistral")
    given = {"x": controllers.ContrastiveDecoding(tiny.quiet_lm(amateur))}
    sweep(lm, tmp_path, given)
    changes.change_buffer(amateur, 1, None)
    with pytest.warns(wb.WorkbenchWarning, match="the strategy 'x'"):
        sweep(lm, tmp_path, given)
    assert count(tmp_path) == 4


def test_another_chat_template(tmp_path):
    async def main(seq):
        seq.turn("user", "Hi")

    def text(template):
        lm = tiny.quiet_lm(tiny.tiny_model(), tiny.fixed_tokenizer(template))
        return sweep(lm, tmp_path, {"x": tiny.script(main)}, [[5]]).table["text"][0]

    assert text("{% for m in messages %}A:{{ m.content }}{% endfor %}") == "A:Hi"
    with pytest.warns(wb.WorkbenchWarning, match="the model"):
        assert text("{% for m in messages %}B:{{ m.content }}{% endfor %}") == "B:Hi"


def test_a_stage_whose_module_cannot_be_pickled(tmp_path):
    net = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1))
    given = {"x": lambda logits, context: logits * net(torch.ones(1)).exp().item()}
    for _ in range(2):
        toys.sweep(given=given, folder=tmp_path)
    net.bias.data += 3
    with pytest.warns(wb.WorkbenchWarning, match="the strategy 'x'"):
        toys.assert_same(toys.sweep(given=given, folder=tmp_path), toys.sweep(given=given))


class Cooling:
    """What a sweep changes in it is no cache: it writes something else afterwards."""

    def __init__(self, calls=0):
        self.calls = calls

    def __call__(self, logits, context):
        self.calls += 1
        return logits * (1 + self.calls / 200)


def test_drift_that_changes_what_is_written_is_a_change(tmp_path):
    toys.sweep(given={"x": (stage := Cooling())}, folder=tmp_path / "a")
    calls = stage.calls
    with pytest.warns(wb.WorkbenchWarning, match="the strategy 'x'"):
        again = toys.sweep(given={"x": stage}, folder=tmp_path / "a")
    toys.assert_same(again, toys.sweep(given={"x": Cooling(calls)}))

    toys.sweep(given={"x": Cooling(calls)}, folder=tmp_path / "b")
    with pytest.warns(wb.WorkbenchWarning, match="the strategy 'x'"):
        fresh = toys.sweep(given={"x": Cooling()}, folder=tmp_path / "b")
    toys.assert_same(fresh, toys.sweep(given={"x": Cooling()}))


@pytest.mark.filterwarnings("ignore:.*under way")
def test_a_model_that_changes_during_the_sweep(tmp_path):
    model = tiny.tiny_model()

    def step(seq):
        if seq.tokens == PROMPTS[1]:
            changes.load_state(model, 1, None)
        return wb.Sample()

    with pytest.raises(wb.ModelError, match="changed during the sweep"):
        sweep(tiny.quiet_lm(model), tmp_path, {"x": tiny.controller(step)}, batch_size=1)
    assert count(tmp_path) == 1


def fixed_model():
    return tiny.with_fixed_weights(tiny.tiny_model(vocab_size=258))


def fixed_sweep(model, folder):
    return sweep(tiny.quiet_lm(model, tiny.fixed_tokenizer(None)), folder)


@pytest.mark.parametrize("fixture", ["released-model.sweep", "version-1-models.sweep"])
def test_a_stored_folder_resumes_and_then_knows_its_model(fixture, tmp_path):
    folder, model = shutil.copytree(FIXTURES / fixture, tmp_path / "copy"), fixed_model()
    stored = wb.Results.load(folder)
    assert_current(model, stored)
    pd.testing.assert_frame_equal(fixed_sweep(model, folder).table, stored.table)
    assert (count(folder), len(list(folder.glob("sweeps/*.json")))) == (2, 1)
    changes.change_buffer(model, 1, None)
    with pytest.warns(wb.WorkbenchWarning, match="the model"):
        assert_current(model, fixed_sweep(model, folder))


@pytest.mark.parametrize("name", ["sweeps/0000.json", "models.json"])
def test_any_damaged_byte_is_noticed(name, tmp_path):
    sweep(lm := tiny.quiet_lm(tiny.tiny_model()), tmp_path)
    whole = (tmp_path / name).read_bytes()
    places = [*random.Random(0).sample(range(len(whole)), 20), *range(len(whole) - 50, len(whole))]
    for place in places:
        (tmp_path / name).write_bytes(
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        )
        with pytest.raises(wb.FileError, match=f"{Path(name).name} is damaged"):
            sweep(lm, tmp_path) if name == "models.json" else wb.Results.load(tmp_path)
