"""Soak the engine, and see how its own time grows with forks and with length.

./run python benchmarks/engine.py [--requests N] [--only soak|scale]

The model is a random two-layer Llama, so that the engine's own work is not hidden behind it.
"""

import argparse
import gc
import statistics
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tokenizers
import torch
import transformers

import workbench as wb

AT_ONCE, POOL, NEW_TOKENS = 32, 512, 24


def tiny_lm(**options: Any) -> wb.LM:
    pieces = ["</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    backend: Any = tokenizers.Tokenizer(
        tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(pieces),
        num_attention_heads=4,
        max_position_embeddings=9000,
        eos_token_id=0,
        **shape,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return wb.from_transformers(model, tokenizer, **options)


class Wanders(wb.Controller):
    """Forks, backtracks, and if asked, fails."""

    def __init__(self, fails: bool) -> None:
        self.fails, self.steps = fails, 0

    def step(self, seq: wb.SequenceView) -> wb.Action:
        self.steps += 1
        if self.steps == 3:
            return wb.Fork(3)
        if self.steps == 6 and self.fails:
            raise ValueError("as asked")
        return wb.Splice("ab", backtrack=1) if self.steps == 5 else wb.Sample()


def submit_one(lm: wb.LM, rng: np.random.Generator, snapshot: Path) -> wb.Handle:
    preamble = f"Preamble number {rng.integers(6)}, which is shared. "
    prompt = lm.sequence(preamble + "".join(rng.choice(list("abcdef"), rng.integers(1, 30))))
    options: dict[str, Any] = {
        "max_tokens": int(rng.integers(1, 16)),
        "priority": int(rng.integers(3)),
    }
    kind = rng.random()
    if kind < 0.25:
        return lm.submit(Wanders(fails=kind < 0.05), prompt, **options)
    if kind < 0.4:
        options["constraint"] = wb.Regex("[a-f]{3}: [0-9]+")
    elif kind < 0.45:
        prompt.drop(2, 9, shift=True)
    elif kind < 0.47:
        lm.save_snapshot(snapshot, prompt)
        prompt = lm.load_snapshot(snapshot)
    return lm.submit(prompt, n=int(rng.integers(1, 4)), **options)


def soak(requests: int) -> None:
    lm, rng, going = tiny_lm(kv_tokens=POOL), np.random.default_rng(0), deque[wb.Handle]()
    counts, memory, started = Counter[str](), [], time.perf_counter()

    def retire() -> None:
        handle = going.popleft()
        try:
            handle.result()
        except wb.ControllerError as error:
            if "as asked" not in str(error):
                raise
        counts[handle.state] += 1
        counts["preempted"] += any(
            s.queue and s.queue.preempted_tokens for s in handle.run.step_records
        )

    with tempfile.TemporaryDirectory() as folder:
        for count in range(1, requests + 1):
            going.append(submit_one(lm, rng, Path(folder, "snapshot")))
            if rng.random() < 0.05:
                going[int(rng.integers(len(going)))].cancel()
            if len(going) > AT_ONCE:
                retire()
            if count % max(1, requests // 10) == 0:
                lm.engine.check()
                memory.append(psutil.Process().memory_info().rss / 2**20)
    while going:
        retire()
    print(f"{requests:,} requests in {time.perf_counter() - started:.0f} s: {dict(counts)}")
    print(f"memory after each tenth: {', '.join(f'{size:.0f}' for size in memory)} MiB")
    while any(thread.name == "workbench" for thread in threading.enumerate()):
        time.sleep(0.05)  # until it has ended, it refers to the last runs
    lm.engine.evict()
    gc.collect()
    lm.engine.check()
    tree, swapped = lm.engine.tree, lm.engine.sharing().swapped
    nodes = len(tree.nodes())
    print(f"in the end: {tree.free} of {POOL} slots free, {swapped} swapped, {nodes} nodes")
    if tree.free != POOL or swapped:
        raise SystemExit("KV was lost")


def own_seconds(lm: wb.LM, forks: int, length: int, seed: int) -> float:
    """A token, in decoding steps: all but the runner's pass."""
    lm.engine.evict()
    gc.collect()
    prompt = np.random.default_rng(seed).integers(1, len(lm.vocab), length).tolist()
    steps = max(NEW_TOKENS, 400 // forks)
    run = lm.generate(prompt, n=forks, max_tokens=steps, ignore_eos=True, seed=seed)
    decoding = run.timings.iloc[1:-1]
    return float((decoding["wall"] - decoding["forward"]).sum() / (forks * len(decoding)))


def scale() -> None:
    lm = tiny_lm()
    for what, sizes in [("forks", [(100, 32), (1000, 32)]), ("tokens", [(1, 800), (1, 8000)])]:
        turns = [[own_seconds(lm, *size, seed) for size in sizes] for seed in range(5)]
        small, large = (statistics.median(times) * 1e6 for times in zip(*turns, strict=True))
        print(f"ten times the {what}: {small:.0f} to {large:.0f} µs a token, {large / small:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--only", choices=["soak", "scale"])
    arguments = parser.parse_args()
    if arguments.only != "scale":
        soak(arguments.requests)
    if arguments.only != "soak":
        scale()


if __name__ == "__main__":
    main()
