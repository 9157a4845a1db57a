"""Time `wb.sweep` beside batched `transformers.generate` calls, and see how it scales.

./run python benchmarks/sweep.py [--model ID] [--repeats N] [--only speed|scale]

transformers gets one call a sampler, with all prompts and seeds in its batch, in float32. Every
repeat has a fresh preamble, and the sweep records its traces and writes them to a folder.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch
import transformers

import workbench as wb

PREAMBLE_TOKENS, OWN_TOKENS, NEW_TOKENS, PROMPTS, SEEDS = 200, 10, 32, 8, 2
SAMPLERS: dict[str, tuple[list[wb.Stage], dict[str, float]]] = {
    "plain": ([], {}),
    "temperature": ([wb.Temperature(0.7)], {"temperature": 0.7}),
    "top-k": ([wb.TopK(40)], {"top_k": 40}),
    "top-p": ([wb.TopP(0.9)], {"top_p": 0.9}),
    "min-p": ([wb.MinP(0.1)], {"min_p": 0.1}),
    "typical": ([wb.Typical(0.9)], {"typical_p": 0.9}),
}
Prompts = list[list[int]]


def fresh_prompts(lm: wb.LM, rng: np.random.Generator, count: int) -> Prompts:
    """Stretches of the bundled openings. After random tokens, samplers would agree less."""
    text = lm.vocab.encode(" ".join(wb.load_dataset("open_ended")["prompt"]))

    def stretch(length: int) -> list[int]:
        start = int(rng.integers(len(text) - length))
        return text[start : start + length]

    preamble = [int(rng.integers(100, len(lm.vocab) - 100)), *stretch(PREAMBLE_TOKENS - 1)]
    prompts: dict[tuple[int, ...], None] = {}
    while len(prompts) < count:
        prompts[(*preamble, *stretch(OWN_TOKENS))] = None
    return [list(prompt) for prompt in prompts]


def with_transformers(model: Any, prompts: Prompts) -> int:
    tokens, written = torch.tensor(prompts), 0
    for _, settings in SAMPLERS.values():
        with torch.inference_mode():
            output = model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                do_sample=True,
                min_new_tokens=NEW_TOKENS,
                max_new_tokens=NEW_TOKENS,
                num_return_sequences=SEEDS,
                **{"top_k": 0} | settings,
            )
        written += output[:, tokens.shape[1] :].numel()
    return written


def with_workbench(lm: wb.LM, prompts: Prompts) -> int:
    strategies = {name: stages for name, (stages, _) in SAMPLERS.items()}
    options: dict[str, Any] = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        results = wb.sweep(lm, prompts, strategies, seeds=range(SEEDS), folder=folder, **options)
    return int(results.table["tokens"].sum())


def seconds(run: Callable[[Any, Prompts], int], model: Any, prompts: Prompts) -> float:
    started = time.perf_counter()
    written = run(model, prompts)
    elapsed = time.perf_counter() - started
    if written != len(SAMPLERS) * len(prompts) * SEEDS * NEW_TOKENS:
        raise SystemExit(f"{run.__name__} wrote {written} tokens, which is too few or too many")
    return elapsed


def speed(lm: wb.LM, name: str, repeats: int, rng: np.random.Generator) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    peer, ours = [], []
    for _ in range(repeats):
        prompts = fresh_prompts(lm, rng, PROMPTS)
        peer.append(seconds(with_transformers, model, prompts))
        ours.append(seconds(with_workbench, lm, prompts))
        print(f"transformers {peer[-1]:.1f} s, workbench {ours[-1]:.1f} s", flush=True)
    print(f"ratio of medians: {statistics.median(peer) / statistics.median(ours):.1f}x\n")


def scale(lm: wb.LM, rng: np.random.Generator) -> None:
    process, memory, done = psutil.Process(), list[float](), threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            memory.append(process.memory_info().rss / 2**20)

    def small() -> float:
        return sum(seconds(with_workbench, lm, fresh_prompts(lm, rng, PROMPTS)) for _ in range(5))

    before = small()  # half before and half after, since the machine's speed drifts
    threading.Thread(target=watch, daemon=True).start()
    large = seconds(with_workbench, lm, fresh_prompts(lm, rng, 10 * PROMPTS))
    done.set()
    base = (before + small()) / 10
    print(f"ten times the cells: {large:.1f} s against {base:.1f} s, {large / base:.1f}x")
    peaks = [f"{part.max():,.0f}" for part in np.array_split(np.array(memory), 5)]
    print(f"peak memory in each fifth of it: {', '.join(peaks)} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "scale"])
    arguments = parser.parse_args()
    lm, rng = wb.load(arguments.model, device="cpu"), np.random.default_rng(0)
    with_workbench(lm, fresh_prompts(lm, rng, 1))  # warm up
    if arguments.only != "speed":  # first, or transformers' memory would be counted
        scale(lm, rng)
    if arguments.only != "scale":
        speed(lm, arguments.model, arguments.repeats, rng)


if __name__ == "__main__":
    main()
