"""See how `wb.sweep` scales. `compare.py` times it beside batched `transformers.generate` calls.

./run python benchmarks/sweep.py
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import OURS, SMOLLM, Row, memory_samples, our_model, race, rng, rows_of, their_model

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
TOKENS_A_PROMPT = len(SAMPLERS) * SEEDS * NEW_TOKENS
Prompts = list[list[int]]


def fresh_prompts(lm: wb.LM, count: int) -> Prompts:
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


def speed() -> Iterator[Row]:
    lm = our_model(SMOLLM)
    with_workbench(lm, fresh_prompts(lm, 1))  # warm up
    runners = {
        "transformers": partial(with_transformers, their_model(SMOLLM)),
        OURS: partial(with_workbench, lm),
    }
    times = race(runners, partial(fresh_prompts, lm, PROMPTS), PROMPTS * TOKENS_A_PROMPT, 3)
    yield from rows_of("a sweep", times, {"transformers": 8})


def seconds(lm: wb.LM, count: int) -> float:
    runners = {OURS: partial(with_workbench, lm)}
    return race(runners, partial(fresh_prompts, lm, count), count * TOKENS_A_PROMPT, 1)[OURS]


def scale() -> None:
    lm = our_model(SMOLLM)
    seconds(lm, 1)  # warm up

    def small() -> float:
        return sum(seconds(lm, PROMPTS) for _ in range(5))

    before = small()  # half before and half after, since the machine's speed drifts
    with memory_samples(0.25) as memory:
        large = seconds(lm, 10 * PROMPTS)
    base = (before + small()) / 10
    print(f"ten times the cells: {large:.1f} s against {base:.1f} s, {large / base:.1f}x")
    peaks = [f"{part.max():,.0f}" for part in np.array_split(np.array(memory), 5)]
    print(f"peak memory in each fifth of it: {', '.join(peaks)} MiB")


if __name__ == "__main__":
    scale()
