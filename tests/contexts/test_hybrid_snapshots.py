"""Snapshots of hybrid models, which hold checkpoints beside KV."""

import pytest
import safetensors
import tiny

FIXTURES = tiny.HERE / "fixtures"
"""`sequences()`, saved in version 3; and in version 1 by the plain runner. Never written again."""
SHARED = list(range(10, 40))
PATHS = {"a": [*SHARED, 40], "b": [*SHARED, 41, 42], "start": SHARED[:5]}


def fixed_model(kind="qwen3_5_text"):
    """Its weights and vocabulary depend on no library's version."""
    return tiny.with_fixed_weights(tiny.tiny_model(kind, vocab_size=258))


def fixed_lm(kind="qwen3_5_text", **options):
    return tiny.quiet_lm(fixed_model(kind), tiny.fixed_tokenizer(tiny.TEMPLATE), **options)


def sequences(lm):
    return {name: lm.sequence(tokens) for name, tokens in PATHS.items()}


def cost_of_going_on(lm, path, kind="qwen3_5_text", tolerance=2e-4):
    """The tokens computed for one more after each sequence, whose logprobs must be right."""
    loaded, costs = lm.load_snapshot(path), []
    assert {name: sequence.tokens for name, sequence in loaded.items()} == PATHS
    for sequence in loaded.values():
        sequence.append([50])
        costs.append(lm.generate(sequence, max_tokens=1).usage.computed_tokens)
        expected = tiny.cold(fixed_model(kind), sequence.tokens)[-1]
        tiny.assert_close(sequence.logprobs(), expected, tolerance)
    lm.engine.check()
    return costs


@pytest.mark.parametrize("kind", ["qwen3_5_text", "lfm2", "falcon_h1", "mamba"])
@pytest.mark.parametrize("states", [2, 50])
def test_a_snapshot_goes_on_from_its_checkpoints(kind, states, tmp_path):
    fresh, path = fixed_lm(kind), tmp_path / "a.snapshot"
    lm = fixed_lm(kind, state_bytes=states * fresh.engine.runner.bytes_per_checkpoint)
    lm.save_snapshot(path, sequences(lm))
    assert cost_of_going_on(fresh, path, kind) == [1, 1, 1]
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["version"] == "3"


def test_states_of_two_types_keep_their_bits(tmp_path):
    lm, fresh = fixed_lm(dtype="bfloat16"), fixed_lm(dtype="bfloat16")
    lm.save_snapshot(tmp_path / "a", seq := lm.sequence(SHARED))
    for one in (seq, loaded := fresh.load_snapshot(tmp_path / "a")):
        one.append([50])
    tiny.assert_close(loaded.logprobs(), seq.logprobs(), 0)


def test_version_3_opens_whole():
    assert cost_of_going_on(fixed_lm(), FIXTURES / "version-3.snapshot") == [1, 1, 1]


def test_a_small_pool_takes_the_checkpoints_at_the_ends_first():
    size, path = fixed_lm().engine.runner.bytes_per_checkpoint, FIXTURES / "version-3.snapshot"
    (lm := fixed_lm(state_bytes=3 * size)).load_snapshot(path)
    kept = [at + 1 for one in lm.engine.sharing().stretches for at in one.checkpoints]
    assert sorted(kept) == sorted(map(len, PATHS.values()))
    assert max(cost_of_going_on(fixed_lm(state_bytes=2 * size, kv_tokens=34), path)) > 1


def test_a_snapshot_of_the_plain_runner_opens_and_its_tokens_are_computed():
    assert cost_of_going_on(fixed_lm(), FIXTURES / "version-1-hybrid.snapshot")[0] == 32


def test_the_plain_runner_opens_one_that_has_checkpoints():
    assert cost_of_going_on(fixed_lm(runner="plain"), FIXTURES / "version-3.snapshot")[0] == 32
