"""An LM gives the numbers of its model as that is now, whatever has been done to it."""

import gc
import random
import weakref

import changes
import numpy as np
import peft
import pytest
import tiny
import torch
from changes import SLOPE

import workbench as wb

PROMPT = list(range(10, 19))
GREEDY = {"sampler": [wb.Greedy()], "max_tokens": 5, "ignore_eos": True}
slower = pytest.mark.filterwarnings("ignore:.*which is slower")


def assert_current(model, lm, sequence=None):
    expected = tiny.cold(model, PROMPT)
    tiny.assert_close((sequence or lm.sequence(PROMPT)).logprobs(), expected[-1])
    (score,) = lm.score(PROMPT[:4], [PROMPT[4:]])
    tiny.assert_close(score, expected[range(3, 8), PROMPT[4:]].sum(), 1e-3)
    lm.engine.check()


def steered(kind="llama"):
    model, strength = tiny.tiny_model(kind), [0.0]
    model.lm_head.register_forward_pre_hook(lambda _, args: args[0] + strength[0] * SLOPE)
    return model, strength


@slower
@pytest.mark.parametrize("change", changes.CHANGES)
def test_a_change_is_followed(change):
    model = tiny.tiny_model()
    lm, before = tiny.quiet_lm(model), tiny.cold(model, PROMPT)
    assert_current(model, lm, sequence := lm.sequence(PROMPT))
    change(model, 0.5, random.Random(0))
    assert (tiny.cold(model, PROMPT) - before)[-1].abs().max() > 1e-3
    assert_current(model, lm, sequence)


@slower
@pytest.mark.slow
@pytest.mark.parametrize("runner", ["auto", "plain"])
def test_random_changes_in_a_row(runner):
    model, rng = tiny.tiny_model(), random.Random(1)
    ways = [*changes.CHANGES, changes.remove_hooks, *changes.settings_of(model, log=[]).values()]
    lm = tiny.quiet_lm(model, runner=runner)
    sequence = lm.sequence(PROMPT)
    for change in rng.sample(ways * 2, 2 * len(ways)):
        change(model, rng.uniform(0.05, 0.3), rng)
        assert_current(model, lm, sequence)
        output = lm.generate(PROMPT, **GREEDY).outputs[0]
        assert output.tokens == tiny.cold(model, PROMPT + output.tokens)[8:-1].argmax(-1).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("where", [(77, slice(None)), (slice(None), 3)], ids=["row", "column"])
def test_a_large_matrix_is_ablated_through_data(where, dtype):
    model = tiny.tiny_model(intermediate_size=600).to(dtype)
    lm = tiny.quiet_lm(model)
    before = lm.sequence(PROMPT).logprobs()
    model.model.layers[0].mlp.up_proj.weight.data[where] = 0
    after = lm.sequence(PROMPT).logprobs()
    assert not torch.allclose(before, after, atol=1e-3)
    tiny.assert_close(after, tiny.cold(model.float(), PROMPT)[-1], 1e-3)


def test_what_changes_no_logit_keeps_the_cache():
    model = tiny.tiny_model()
    changes.settings_of(model, log=[])
    lm = tiny.quiet_lm(model)
    lm.generate(PROMPT, **GREEDY)
    model.train().requires_grad_(False)
    model.generate(torch.tensor([PROMPT]), max_new_tokens=2)
    assert lm.generate(PROMPT, **GREEDY).usage.computed_tokens == 0


@pytest.mark.slow
def test_an_adapter_is_switched_off_and_scaled():
    config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny.tiny_model(), config).eval()
    lm = tiny.quiet_lm(model)
    assert_current(model, lm)
    with model.disable_adapter():
        assert_current(tiny.tiny_model(), lm)
    assert_current(model, lm)
    model.base_model.model.model.layers[0].mlp.up_proj.set_scale("default", 3)
    assert_current(model, lm)


def test_a_class_that_is_patched_afterwards(monkeypatch):
    model = tiny.tiny_model()
    assert_current(model, lm := tiny.quiet_lm(model))
    monkeypatch.setattr(type(model.model.layers[0].mlp), "forward", lambda self, x: x)
    with pytest.warns(wb.WorkbenchWarning, match="Using the packed runner"):
        assert_current(model, lm)


class Recorder:
    """Writes a setting at its first call, an output at each, and a log at some."""

    def __init__(self):
        self.vector, self.last, self.hits, self.count = [0.0] * 32, None, [], 0

    def __call__(self, module, inputs, output):
        self.vector, self.last = torch.as_tensor(self.vector), output
        if (inputs[0] == PROMPT[3]).any():
            self.hits.append(1)
            self.count += 1
        return output + self.vector


def test_what_a_hook_writes_is_no_change_until_the_user_writes_it():
    model, recorder = tiny.tiny_model(), Recorder()
    model.model.embed_tokens.register_forward_hook(recorder)
    lm = tiny.quiet_lm(model)

    def step(seq):
        recorder.last = None
        return wb.Sample()

    lm.run(tiny.controller(step), PROMPT, **GREEDY)
    assert (recorder.hits, recorder.count) == ([1], 1)
    recorder.hits.clear()
    assert lm.generate(PROMPT, **GREEDY).usage.computed_tokens == 0
    assert lm.submit(PROMPT[5:], **GREEDY).result().usage.computed_tokens == 8
    recorder.vector = SLOPE
    assert_current(model, lm)


def test_a_change_before_a_queued_pass_is_not_taken_for_the_hooks_own():
    model, strength = steered()
    lm = tiny.quiet_lm(model)
    lm.sequence(PROMPT).logprobs()
    lm.sequence([5]).request()
    strength[0] = 2.0
    lm.engine.step()
    assert_current(model, lm)


def test_a_hook_that_keeps_an_activation_on_its_module():
    model = tiny.tiny_model()
    model.model.norm.register_forward_hook(lambda module, _, out: setattr(module, "out", out))
    assert_current(model, lm := tiny.quiet_lm(model))
    changes.train(model, 1, random.Random(0))
    assert_current(model, lm)


def test_a_snapshot_brings_no_kv_of_another_setting(tmp_path):
    model, strength = tiny.tiny_model(), [0.0]
    model.model.embed_tokens.register_forward_hook(
        lambda _, ids, out: out + strength[0] * (ids[0] == PROMPT[3])[..., None] * SLOPE
    )
    lm = tiny.quiet_lm(model)
    lm.save_snapshot(tmp_path / "a", lm.sequence(PROMPT))
    lm.engine.evict()
    lm.load_snapshot(tmp_path / "a")
    assert lm.engine.tree.used == len(PROMPT)
    strength[0] = 1.0
    with pytest.warns(wb.WorkbenchWarning, match="computed again"):
        assert_current(model, lm, lm.load_snapshot(tmp_path / "a"))


def test_wraps_that_cannot_be_told_apart_say_so():
    model, strength = steered()
    base, strength[0] = tiny.quiet_lm(model), 1.0
    later = tiny.quiet_lm(model)
    with pytest.warns(wb.WorkbenchWarning, match="share the hook"):
        assert_current(model, base)
    changes.set_epsilon(model, 1, None)
    with pytest.warns(wb.WorkbenchWarning, match=r"since it was wrapped.*epsilon"):
        assert_current(model, later)


def test_a_setting_from_numpy():
    model, strength = steered()
    lm = tiny.quiet_lm(model)
    for strength[0] in np.linspace(-2, 0, 3):  # -2 and -1 have one hash
        assert_current(model, lm)


def test_a_hook_that_knows_its_module_by_identity_is_refused():
    model = tiny.tiny_model()
    mlp, vectors = model.bfloat16().model.layers[0].mlp, {}
    mlp.register_forward_hook(lambda module, _, out: out + vectors.get(module, 0))
    lm, vectors[mlp] = tiny.quiet_lm(model), 3
    with pytest.raises(wb.ModelError, match="copy of their module"):
        lm.generate(PROMPT)
    with pytest.raises(wb.ModelError, match="copy of their module"):
        tiny.quiet_lm(model)


def test_probes_leave_no_trace_in_a_hook():
    model, strength = steered()
    log, calls, total, array = [], 0, torch.zeros(()), np.zeros(1)

    def record(module, inputs, output):
        nonlocal calls
        log.append(output.shape[1])
        calls += 1
        total.add_(1)
        array.__iadd__(1)

    model.model.norm.register_forward_hook(record)
    lm = tiny.quiet_lm(model)
    for strength[0] in (0.0, 1.0, 2.0):
        lm.sequence(PROMPT).logprobs()
    assert (log, calls, total, array[0]) == ([9, 9, 9], 3, 3, 3)


@pytest.mark.parametrize("what", ["hook", "weights"])
def test_a_change_in_the_middle_of_a_run(what):
    model, strength = steered()
    lm = tiny.quiet_lm(model)

    def step(seq):
        if len(seq.generated) == 2 and what == "hook":
            strength[0] = 2.0
        elif len(seq.generated) == 2:
            changes.load_state(model, 2, None)
        return wb.Sample()

    with pytest.warns(wb.WorkbenchWarning, match="changed while a run was under way"):
        output = lm.run(tiny.controller(step), PROMPT, **GREEDY).outputs[0]
    expected = tiny.cold(model, PROMPT + output.tokens)[range(10, 13), output.tokens[2:]]
    tiny.assert_close(output.logprobs[2:], expected)


def test_cells_that_each_set_a_hook_are_warned_of_unless_they_run_alone():
    model, strength = steered()
    lm, rows = tiny.quiet_lm(model), [{"prompt": PROMPT, "a": a} for a in (3.0, 0.0)]
    given = {"x": wb.PerPrompt(lambda row: strength.__setitem__(0, row["a"]))}
    with pytest.warns(wb.WorkbenchWarning, match="under way"):
        wb.sweep(lm, rows, given, **GREEDY)
    output = wb.sweep(lm, rows, given, batch_size=1, **GREEDY).run(0).outputs[0]
    strength[0] = 3.0
    tiny.assert_close(output.logprobs[0], tiny.cold(model, PROMPT)[-1].max())


def test_a_change_that_a_program_takes_back():
    model = tiny.tiny_model()
    lm, attention = tiny.quiet_lm(model), model.model.layers[0].self_attn
    expected, scaling = lm.generate(PROMPT, **GREEDY).outputs[0], attention.scaling

    def step(seq):
        attention.scaling = 0.0
        lm.score(seq.tokens, [[5]])
        attention.scaling = scaling
        return wb.Sample()

    with pytest.warns(wb.WorkbenchWarning, match="under way"):
        output = lm.run(tiny.controller(step), PROMPT, **GREEDY).outputs[0]
    tiny.assert_close(output.logprobs, torch.tensor(expected.logprobs))


def test_shifted_kv_and_snapshots_are_of_the_new_model(tmp_path):
    model = tiny.tiny_model()
    lm = tiny.quiet_lm(model)
    sequence = lm.sequence([5, 6, *PROMPT])
    sequence.drop(0, 2, shift=True)
    lm.save_snapshot(tmp_path / "old", sequence)
    changes.set_attribute(model, 1, random.Random(0))
    with pytest.raises(wb.FileError, match="different logits"):
        lm.load_snapshot(tmp_path / "old")
    assert_current(model, lm, sequence)


def test_two_wraps_of_one_model_each_keep_their_state():
    model, (other, strength) = tiny.tiny_model(), steered()
    base, strength[0] = tiny.quiet_lm(model), 1.0
    with model.lm_head.register_forward_pre_hook(lambda _, args: args[0] + strength[0] * SLOPE):
        hooked = tiny.quiet_lm(model)
        assert_current(other, hooked)
        with pytest.warns(wb.WorkbenchWarning, match="another LM wraps the same model"):
            assert_current(tiny.tiny_model(), base)
    with pytest.warns(wb.WorkbenchWarning, match=r"model.lm_head's hooks.*was wrapped"):
        assert_current(other, hooked)
    strength[0] = 3.0
    assert_current(other, hooked)
    changes.load_state(model, 1, None)
    for _ in range(2):
        with pytest.raises(wb.ModelError, match=r"changed in place.*from_transformers again"):
            base.generate(PROMPT)


def test_an_earlier_wrap_that_is_not_used_holds_no_later_one_back():
    model = tiny.tiny_model()
    held = tiny.quiet_lm(model).sequence(PROMPT)
    changes.load_state(model, 1, None)
    lm = tiny.quiet_lm(model)
    changes.load_state(model, 1, None)
    assert_current(model, lm)
    with pytest.raises(wb.ModelError, match="another LM"):
        held.logprobs()


def test_a_hook_that_is_removed_before_the_first_use_stays():
    model = tiny.tiny_model()
    with model.model.norm.register_forward_hook(lambda _, __, out: out * 2):
        lm, expected = tiny.quiet_lm(model), tiny.cold(model, PROMPT)[-1]
    with pytest.warns(wb.WorkbenchWarning, match="removed before its first use"):
        tiny.assert_close(lm.sequence(PROMPT).logprobs(), expected)


def test_a_deleted_model_is_freed_and_its_weights_are_still_watched():
    model = tiny.tiny_model()
    lm, kept = tiny.quiet_lm(model), model.model.norm.weight
    lm.generate(PROMPT, **GREEDY)
    matrix = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
    del model
    gc.collect()
    assert matrix() is None
    assert lm.generate(PROMPT, **GREEDY).usage.computed_tokens == 0
    kept.data.mul_(2)
    with pytest.raises(wb.ModelError, match="has been deleted"):
        lm.generate(PROMPT)


def test_a_change_that_cannot_be_followed_is_refused_until_it_is_mended():
    model, strength = steered()
    assert_current(model, lm := tiny.quiet_lm(model))
    strength[0] = float("nan")
    for _ in range(2):
        with pytest.raises(wb.ModelError, match="NaN"):
            lm.generate(PROMPT)
    strength[0] = 0.0
    assert_current(model, lm)
    model.resize_token_embeddings(400, mean_resizing=False)
    with pytest.raises(wb.ModelError, match="vocabulary"):
        lm.generate(PROMPT)


def test_a_toy_follows_what_its_function_reads():
    odds = {"a": 1}
    lm = wb.toy("ab", lambda text: odds)
    assert lm.generate(max_tokens=2).text == "aa"
    assert lm.generate(max_tokens=2).usage.computed_tokens == 0
    odds.update(a=0, b=1)
    assert lm.generate(max_tokens=2).text == "bb"
