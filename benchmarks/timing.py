"""What the comparisons share: taking turns, and the rows of the table."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil
import torch
import transformers

import workbench as wb

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
OURS = "workbench"

T = TypeVar("T")
rng = np.random.default_rng(0)


class Row(NamedTuple):
    work: str
    peer: str
    theirs: float
    ours: float
    target: float
    """The least ratio of theirs to ours."""
    unit: str = "s"
    remark: str = ""

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        sizes = (
            f"{size:,.0f}" if size >= 100 else f"{size:.3g}" for size in (self.theirs, self.ours)
        )
        cells = [self.work, self.peer, *(f"{size} {self.unit}" for size in sizes), f"{ratio:.2f}x"]
        verdict = f"{self.target:.2g}x" + ("" if ratio >= self.target else ", **missed**")
        return f"| {' | '.join([*cells, verdict, self.remark])} |"


@cache
def our_model(name: str) -> wb.LM:
    return wb.load(name, device="cpu")


@cache
def their_model(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def random_tokens(count: int) -> list[int]:
    """Ids that both models have. Every repeat has new ones, so nothing comes from a cache."""
    return list(map(int, rng.integers(100, 49_000, count)))


def race(
    runners: Mapping[str, Callable[[T], int]], fresh: Callable[[], T], expected: int, repeats: int
) -> dict[str, float]:
    """Each runner's median seconds. It returns how much it wrote, which must be `expected`."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for repeat in range(repeats):
        work = fresh()
        for name in list(runners)[:: -1 if repeat % 2 else 1]:
            started = time.perf_counter()
            written = runners[name](work)
            times[name].append(time.perf_counter() - started)
            if written != expected:
                raise SystemExit(f"{name} wrote {written}, not {expected}")
    return {name: statistics.median(own) for name, own in times.items()}


@contextmanager
def memory_samples(interval: float) -> Iterator[list[float]]:
    """The process's resident MiB: now, and then every `interval` seconds until the block ends."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss / 2**20]

    def watch() -> None:
        while not done.wait(interval):
            samples.append(process.memory_info().rss / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def rows_of(work: str, times: Mapping[str, float], targets: Mapping[str, float]) -> list[Row]:
    return [Row(work, peer, times[peer], times[OURS], target) for peer, target in targets.items()]
