import gc
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import tiny
import torch

import workbench as wb

pytestmark = pytest.mark.slow

FIXTURE = tiny.HERE / "fixtures" / "version-1.snapshot"
SHARED = list(range(10, 30))


def fixed_model(**changes):
    """Its weights and vocabulary depend on no library's version."""
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    template += "{{ 'a:' if add_generation_prompt }}"
    model = tiny.with_fixed_weights(tiny.tiny_model(vocab_size=258, **changes))
    return model, tiny.fixed_tokenizer(template)


def fixed_lm(**options):
    return tiny.quiet_lm(*fixed_model(), **options)


def things(lm):
    shifted = lm.sequence(SHARED)
    shifted.drop(16, 18, shift=True)
    chat = lm.conversation("Hi", overflow="shift")
    chat.say("Why?", tiny.playing(wb.Splice("So.")))
    sequences = {"a": [*SHARED, 40], "b": [*SHARED, 41, 42], "start": SHARED[:5]}
    return {name: lm.sequence(tokens) for name, tokens in sequences.items()} | {
        "shifted": shifted,
        "chat": chat,
    }


def assert_restored(lm, path):
    loaded, expected = lm.load_snapshot(path), things(fixed_lm())
    assert list(loaded) == list(expected)
    chat, old = loaded.pop("chat"), expected.pop("chat")
    for name, sequence in loaded.items():
        assert (sequence.tokens, sequence.approximate) == (expected[name].tokens, name == "shifted")
        tiny.assert_close(sequence.logprobs(), expected[name].logprobs())
    assert lm.engine.steps == 0
    for name, sequence in loaded.items():
        for one in (sequence, expected[name]):
            one.append([50])
        assert lm.generate(sequence, max_tokens=1).usage.computed_tokens == 1
        tiny.assert_close(sequence.logprobs(), expected[name].logprobs())
    assert (chat.messages, chat.overflow) == (old.messages, "shift")
    options = {"max_tokens": 1, "seed": 0}
    run = chat.say("Oh", **options)
    assert run.text == old.say("Oh", **options).text
    assert run.usage.computed_tokens == len(";u:Oh;a:")
    lm.engine.check()


@pytest.mark.parametrize("saving", [{}, {"kv_tokens": 24}])
def test_a_snapshot_loads_with_nothing_to_compute(saving, tmp_path):
    lm, path = fixed_lm(**saving), tmp_path / "a.snapshot"
    lm.save_snapshot(path, things(lm))
    assert_restored(fixed_lm(), path)
    assert len(safetensors.torch.load_file(path)["kv"]) == 20 + 1 + 2 + 2 + len("s:Hi;u:Why?;a:So.")


def test_version_1_opens_whole():
    assert_restored(fixed_lm(), FIXTURE)


def test_what_the_pool_lacks_room_for_waits_in_host_memory():
    lm = fixed_lm(kv_tokens=23)
    loaded = lm.load_snapshot(FIXTURE)
    assert lm.engine.sharing().swapped > 0
    loaded["chat"]._sequence.append([50])
    assert lm.generate(loaded["chat"]._sequence, max_tokens=1).usage.computed_tokens == 1
    lm.engine.check()
    del loaded
    gc.collect()
    assert lm.engine.sharing().swapped == 0


def test_another_process_loads_it(tmp_path):
    lm, path = fixed_lm(), tmp_path / "a.snapshot"
    lm.save_snapshot(path, things(lm))
    code = f"from contexts.test_snapshots import *; assert_restored(fixed_lm(), {str(path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=tiny.HERE, check=True)


@pytest.mark.parametrize(
    "make",
    [
        tiny.uniform,
        lambda: tiny.quiet_lm(tiny.tiny_model("bloom")),
        lambda: tiny.quiet_lm(tiny.tiny_model("gpt2"), dtype="bfloat16"),
    ],
)
def test_shapes_and_other_runners(make, tmp_path):
    lm, path = make(), tmp_path / "a.snapshot"
    seq, empty = lm.sequence([1, 2, 3]), lm.sequence([1])
    empty.rewind(1)
    for saved, tokens in [
        ([seq, empty, seq], [[1, 2, 3], [], [1, 2, 3]]),
        ([], []),
        ([empty], [[]]),
    ]:
        lm.save_snapshot(path, saved)
        assert [one.tokens for one in make().load_snapshot(path)] == tokens
    lm.save_snapshot(path, seq)
    loaded = make().load_snapshot(path)
    for one in (loaded, seq):
        one.append([0])
    tiny.assert_close(loaded.logprobs(), seq.logprobs())


def changed_weight():
    model, tokenizer = fixed_model()
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] += 1e-3
    return tiny.quiet_lm(model, tokenizer)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (changed_weight, "weights differ"),
        (lambda: fixed_lm(dtype="bfloat16"), "in float32"),
        (lambda: tiny.quiet_lm(fixed_model()[0], tiny.TOKENIZER), "vocabularies"),
        (
            lambda: tiny.quiet_lm(
                *fixed_model(rope_parameters={"rope_type": "default", "rope_theta": 5.0})
            ),
            "settings",
        ),
        (tiny.uniform, "cannot be loaded on toy"),
    ],
)
def test_another_models_file(make, message):
    lm = make()
    with pytest.raises(wb.FileError, match=message):
        lm.load_snapshot(FIXTURE)
    assert lm.engine.tree.used == 0


def test_kv_of_another_size_is_refused_but_the_plain_runner_takes_the_tokens(monkeypatch, tmp_path):
    (lm := fixed_lm()).save_snapshot(tmp_path / "a", lm.sequence(SHARED))
    loaded = fixed_lm(runner="plain").load_snapshot(tmp_path / "a")
    tiny.assert_close(loaded.logprobs(), tiny.cold(fixed_model()[0], SHARED)[-1])
    with pytest.raises(wb.InputError, match="cannot shift KV"):
        fixed_lm(runner="plain").load_snapshot(FIXTURE)
    monkeypatch.setattr(type(lm.engine.runner), "bytes_per_token", 8)
    with pytest.raises(wb.FileError, match="different KV"):
        lm.load_snapshot(FIXTURE)


def test_a_damaged_or_foreign_file(tmp_path):
    lm, path, data = fixed_lm(), tmp_path / "a.snapshot", FIXTURE.read_bytes()
    rng = np.random.default_rng(0)
    for place in [*rng.integers(len(data), size=20), *rng.integers(1500, size=40)]:
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(wb.FileError):
                lm.load_snapshot(path)
    path.write_bytes(data.replace(b'"version":"1"', b'"version":"9"'))
    with pytest.raises(wb.FileError, match="version 9"):
        lm.load_snapshot(path)
    safetensors.torch.save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(wb.FileError, match="no snapshot"):
        lm.load_snapshot(path)
    with pytest.raises(wb.FileError, match="no such file"):
        lm.load_snapshot(tmp_path / "none")
    assert lm.engine.tree.used == 0


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    lm, path = tiny.uniform(), tmp_path / "a.snapshot"
    lm.save_snapshot(path, lm.sequence("ab"))
    for saved in ("text", tiny.uniform().sequence("a"), {1: lm.sequence("a")}):
        with pytest.raises(wb.InputError):
            lm.save_snapshot(path, saved)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(wb.FileError, match="No space"):
        lm.save_snapshot(path, lm.sequence("cd"))
    assert lm.load_snapshot(path).text == "ab"
    assert list(tmp_path.iterdir()) == [path]
