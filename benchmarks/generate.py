"""Time `lm.generate` beside `transformers.generate`, taking turns in one process.

./run python benchmarks/generate.py [--model ID] [--repeats N]

Both sample from the model's own distribution, in float32 on the CPU. Every repeat has a fresh
prompt, so nothing comes from the prefix cache, and the workbench records its full trace.
"""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

import workbench as wb

PROMPT_TOKENS = 256
NEW_TOKENS = 32
TARGETS = {1: 2.0, 16: 5.0}


def with_transformers(model: Any, prompt: list[int], branches: int) -> int:
    tokens = torch.tensor([prompt])
    with torch.inference_mode():
        output = model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            do_sample=True,
            top_k=0,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            num_return_sequences=branches,
        )
    return int(output[:, len(prompt) :].numel())


def with_workbench(lm: wb.LM, prompt: list[int], branches: int) -> int:
    run = lm.generate(prompt, n=branches, max_tokens=NEW_TOKENS, ignore_eos=True, seed=0)
    return sum(len(output.tokens) for output in run.outputs)


def seconds(generate: Callable[[list[int], int], int], prompt: list[int], branches: int) -> float:
    started = time.perf_counter()
    written = generate(prompt, branches)
    elapsed = time.perf_counter() - started
    if written != branches * NEW_TOKENS:
        raise SystemExit(f"{written} tokens were written, not {branches * NEW_TOKENS}")
    return elapsed


def spread(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    lm = wb.load(arguments.model, device="cpu")
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    peer, ours = partial(with_transformers, model), partial(with_workbench, lm)
    rng = np.random.default_rng(0)

    def fresh_prompt() -> list[int]:
        return list(map(int, rng.integers(100, len(lm.vocab) - 100, PROMPT_TOKENS)))

    for generate in (peer, ours):  # warm up
        generate(fresh_prompt(), 1)

    print(f"{lm}; {platform.machine()}, {os.cpu_count()} cores")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Branches | transformers | workbench | Ratio | Target |\n|---|---|---|---|---|")
    for branches, target in TARGETS.items():
        peer_times, our_times = [], []
        for _ in range(arguments.repeats):
            prompt = fresh_prompt()
            peer_times.append(seconds(peer, prompt, branches))
            our_times.append(seconds(ours, prompt, branches))
        ratio = statistics.median(peer_times) / statistics.median(our_times)
        cells = f"{spread(peer_times)} | {spread(our_times)} | {ratio:.1f}x | {target:g}x"
        print(f"| {branches} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
