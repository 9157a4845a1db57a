"""Check that a model gives right results on this machine. The exit status is 1 if it does not."""

import argparse
import platform
import textwrap
import time
import warnings
from importlib.metadata import version
from typing import Any

import psutil
import torch

from workbench.errors import WorkbenchWarning
from workbench.lm import LM
from workbench.loaders import load
from workbench.model import architecture, checkpoint, compact, linear, products
from workbench.model.conversion import Quantize
from workbench.model.devices import free_memory, resolve_device
from workbench.model.fitting import in_units
from workbench.model.fused import FusedRunner
from workbench.model.runner_choice import RUNNERS
from workbench.sampling import fused
from workbench.trace.environment import versions

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "The ferry left at dawn, and by noon the passengers could see"
_ENDINGS = (" the white cliffs of the island.", " nothing but fog, so they slept.")
_MAX_DIFFERENCE, _MAX_DIVERGENCE = 2e-3, 0.05
_TIMED_TOKENS = 12

Logprobs = dict[tuple[int, ...], torch.Tensor]


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", nargs="?", default=_MODEL, help=f"by default {_MODEL}")
    command.add_argument("--device", default="auto", help="such as cpu, cuda or mps")
    command.add_argument("--dtype", default="float32", help="or bfloat16, float16, auto")
    command.add_argument("--quantize", choices=["int8"])
    command.add_argument("--runner", default="auto", choices=["auto", *RUNNERS])
    for option in ("--revision", "--adapter", "--gguf-file"):
        command.add_argument(option, help="as in wb.load")


def run(arguments: argparse.Namespace) -> int:
    device = resolve_device(arguments.device)
    _report_machine(device)
    files = {name: getattr(arguments, name) for name in ("revision", "adapter", "gguf_file")}
    options = {name: getattr(arguments, name) for name in ("dtype", "quantize", "runner")}
    with warnings.catch_warnings(record=True, action="always", category=WorkbenchWarning) as caught:
        started = time.perf_counter()
        with load(arguments.model, device=device, **files, **options) as lm:
            _report_model(lm, time.perf_counter() - started)
            found = _fork_and_decode(lm)
            _say("kernels", f"{_model_kernels(lm)}; draws: {_draw_kernels(lm)}")
            _report_memory(lm)
            _report_speed(lm)
            unpacked = "checkpoint_quantization" not in lm.engine.origin
            exact = lm.engine.runner.dtype == torch.float32 and unpacked
    for message in dict.fromkeys(str(warning.message) for warning in caught or ()):
        _say("warning", message)
    # Only now, so that the two are never in memory together.
    same = checkpoint.Checkpoint(arguments.model, **files)
    expected = _from_transformers(same, arguments.quantize, list(found))
    return 0 if _report_parity(torch.stack(list(found.values())), expected, exact=exact) else 1


def _say(label: str, text: str) -> None:
    first, rest = f"{label:<10}", " " * 10
    breaks: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    print(
        textwrap.fill(text, 100, initial_indent=first, subsequent_indent=rest, **breaks), flush=True
    )


def _report_machine(device: torch.device) -> None:
    known = versions() | {"numba": version("numba")}
    names = ("controller-workbench", "python", "torch", "transformers", "numba")
    _say("versions", ", ".join(f"{name} {known[name]}" for name in names))
    _say("system", f"{platform.platform()}, {in_units(psutil.virtual_memory().total)} of memory")
    if device.type == "cuda":
        details = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    elif device.type == "cpu":
        details = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    else:
        details = platform.machine()
    _say("device", f"{device} ({details}), {in_units(free_memory(device))} free")


def _report_model(lm: LM, seconds: float) -> None:
    runner, origin = lm.engine.runner, (f"{k} {v}" for k, v in lm.engine.origin.items())
    _say("model", ", ".join([lm.engine.name, *origin, f"loaded in {seconds:.1f} s"]))
    _say("runner", f"{runner.kind}, in {runner.dtype_name}, since {runner.reason}")


def _model_kernels(lm: LM) -> str:
    runner = lm.engine.runner
    if runner.device.type != "cpu":
        return "torch's own"
    compiled = products.load_kernels()
    repacks = linear.has_onednn() and runner.kind in ("fused", "packed")
    loops = isinstance(runner, FusedRunner) and runner.compiled
    return (
        f"16- and 8-bit weights: {compiled.description() if compiled else 'torch'}; "
        f"float32 weights: {'oneDNN' if repacks else 'torch'}; "
        f"the rest of a step: {'Numba' if loops else 'torch'}"
    )


def _draw_kernels(lm: LM) -> str:
    """Tokens are drawn on the CPU, wherever the model runs."""
    if len(lm.vocab) <= fused.SHORT_ROW:
        return "NumPy, as the vocabulary is small"
    return "Numba" if fused.load_kernels() else "NumPy"


def _report_memory(lm: LM) -> None:
    runner, used = lm.engine.runner, [f"{in_units(psutil.Process().memory_info().rss)} in use"]
    if runner.device.type == "cuda":
        used.append(f"{in_units(torch.cuda.memory_allocated(runner.device))} on the GPU")
    if runner.device.type == "mps":
        used.append(f"{in_units(torch.mps.current_allocated_memory())} on the GPU")
    if each := runner.bytes_per_token:
        used.append(f"KV takes {in_units(each)} a token, for up to {lm.engine.tree.capacity:,}")
    if each := runner.bytes_per_checkpoint:
        most = lm.engine.sharing().checkpoint_capacity
        used.append(f"a recurrent state takes {in_units(each)}, for up to {most:,} checkpoints")
    _say("memory", "; ".join(used))


def _report_speed(lm: LM) -> None:
    rates, prompt = [], lm.sequence("Once")
    for branches in (1, 16):
        # Each branch starts with a token of its own, or those that agree would share their work.
        starts = [[*prompt.tokens, len(lm.vocab) // 2 + i] for i in range(branches)]
        sequences = [lm.sequence(tokens) for tokens in starts]
        seconds = []
        for _ in range(_TIMED_TOKENS):
            started = time.perf_counter()
            for sequence, logprobs in zip(sequences, _next_logprobs(lm, sequences), strict=True):
                sequence.append(int(logprobs.argmax()))
            seconds.append(time.perf_counter() - started)
        rates.append(branches / sorted(seconds)[len(seconds) // 2])
        lm.engine.evict()
    _say("speed", f"{rates[0]:.1f} tokens a second on 1 branch, {rates[1]:.1f} on 16 together")


def _next_logprobs(lm: LM, sequences: list[Any]) -> list[torch.Tensor]:
    requests = [sequence.request() for sequence in sequences]
    while lm.engine.step():
        pass
    return [request.logprobs() for request in requests]


def _fork_and_decode(lm: LM) -> Logprobs:
    """By path, the logprobs of a prompt and of two branches that grow from it in one batch."""
    prompt, found = lm.sequence(_PROMPT), Logprobs()
    branches = [prompt.fork() for _ in _ENDINGS]
    for tokens in zip(*map(lm.vocab.encode, _ENDINGS), strict=False):
        rows = _next_logprobs(lm, branches)
        for branch, row, token in zip(branches, rows, tokens, strict=True):
            found[tuple(branch.tokens)] = row
            branch.append(token)
    return found


def _from_transformers(
    files: checkpoint.Checkpoint, quantize: Quantize, paths: list[tuple[int, ...]]
) -> torch.Tensor:
    """The logprobs after each path, in float32 on the CPU, with no cache or kernel of ours."""
    model = checkpoint.read(files, torch.device("cpu"), "float32", quantize).model
    architecture.honour_softcap(model)
    longest = [path for path in paths if len(path) == len(paths[-1])]
    with torch.inference_mode(), compact.by_torch():
        logits = model(input_ids=torch.tensor(longest), use_cache=False).logits.float()
    rows = {
        one[: at + 1]: row
        for one, own in zip(longest, logits, strict=True)
        for at, row in enumerate(own)
    }
    return torch.stack([rows[path] for path in paths]).log_softmax(-1)


def _report_parity(found: torch.Tensor, expected: torch.Tensor, *, exact: bool) -> bool:
    differences = expected.clamp(min=-1e3) - found.clamp(min=-1e3)
    if exact:
        error, limit, what = differences.abs().max(), _MAX_DIFFERENCE, "largest logprob difference"
    else:
        error = (expected.exp() * differences).sum(-1).mean()
        limit, what = _MAX_DIVERGENCE, "mean KL divergence"
    passed = bool(error <= limit)
    _say(
        "parity",
        f"{'ok' if passed else 'FAILED'}: the {what} from transformers in float32 on the CPU is "
        f"{error:.1e} over {len(found)} positions, and may be {limit:g}",
    )
    return passed
