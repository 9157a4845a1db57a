"""`workbench doctor`."""

import pytest
import tiny

from workbench import cli
from workbench.model import decoding, fused
from workbench.sampling import fused as draws

pytestmark = pytest.mark.slow


def doctor(capsys, model, *options):
    status = cli.main(["doctor", str(model), "--device", "cpu", *options])
    lines = capsys.readouterr().out.replace("\n" + " " * 10, " ").splitlines()
    return status, dict(line.split(maxsplit=1) for line in lines)


@pytest.mark.parametrize(
    ("kind", "options", "runner", "measure"),
    [
        ("llama", [], "fused, in float32, since it knows", "largest logprob difference"),
        ("llama", ["--quantize", "int8"], "fused, in float32", "largest"),
        ("gpt2", ["--dtype", "auto"], "fused, in bfloat16", "KL divergence"),
        ("gemma2", [], "packed, in float32, since the fused runner is for", "largest"),
        ("qwen3_5_text", [], "packed, in float32", "largest"),
        ("bloom", [], "plain, in float32, since the packed runner cannot run", "largest"),
    ],
)
def test_the_report(kind, options, runner, measure, tmp_path, capsys):
    status, said = doctor(capsys, tiny.saved(tiny.tiny_model(kind).bfloat16(), tmp_path), *options)
    assert status == 0
    assert bool(said.pop("warning", None)) == (kind == "bloom")
    assert ("checkpoints" in said["memory"]) == (kind == "qwen3_5_text")
    assert " ".join(said) == "versions system device model runner kernels memory speed parity"
    assert said["runner"].startswith(runner)
    assert said["parity"].startswith("ok")
    assert measure in said["parity"]


def test_a_fault_that_the_probe_cannot_reach_fails_it(tmp_path, capsys, monkeypatch):
    logits = fused.FusedRunner._logits

    def wrong_past_the_probe(self, batch, hook):
        return logits(self, batch, hook) * (1.01 if batch.positions.max() > 10 else 1)

    monkeypatch.setattr(fused.FusedRunner, "_logits", wrong_past_the_probe)
    status, said = doctor(capsys, tiny.saved(tiny.tiny_model(), tmp_path))
    assert (status, said["parity"][:6]) == (1, "FAILED")


def test_kernels_that_cannot_be_used_are_reported(tmp_path, capsys, monkeypatch):
    folder = tiny.saved(tiny.tiny_model(head_dim=16), tmp_path)
    assert "a step: Numba;" in doctor(capsys, folder)[1]["kernels"]
    monkeypatch.setattr(decoding.CompiledBlocks, "__call__", lambda *_: 1 / 0)
    status, said = doctor(capsys, folder)
    assert (status, "a step: torch;" in said["kernels"]) == (0, True)
    assert "ZeroDivisionError" in said["warning"]


def test_it_says_whether_draws_are_compiled(tmp_path, capsys, monkeypatch):
    folder = tiny.saved(tiny.tiny_model(), tmp_path)
    assert doctor(capsys, folder)[1]["kernels"].endswith("draws: NumPy, as the vocabulary is small")
    monkeypatch.setattr(draws, "SHORT_ROW", 1)
    assert doctor(capsys, folder)[1]["kernels"].endswith("draws: Numba")

    monkeypatch.setattr(draws, "load_kernels", draws.load_kernels.__wrapped__)  # past its cache
    monkeypatch.setattr(draws, "_draw_all", lambda *_: 1 / 0)
    status, said = doctor(capsys, folder)
    assert (status, said["kernels"].endswith("draws: NumPy")) == (0, True)
    assert "sampling is slower" in said["warning"]


def test_the_machine_is_described_even_if_the_model_does_not_load(tmp_path, capsys):
    status, said = doctor(capsys, tmp_path)
    assert (status, list(said)) == (2, ["versions", "system", "device"])
