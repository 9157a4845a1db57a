"""A step's time under each mask schedule, with and without a core that the model leaves free.

./run python benchmarks/schedules.py
"""

import itertools
import os
from typing import Any

import numpy as np
import torch
from timing import SMOLLM, our_model

import workbench as wb

SCHEDULES: tuple[Any, ...] = ("eager", "overlapped", "optimistic")
TURNS, TOKENS = 6, 48


class NoLetterFiveTimes(wb.Recognizer[bytes]):
    """Its state is new at nearly every token, so each mask is worked out in Python."""

    def initial(self) -> bytes:
        return b""

    def step(self, state: bytes, byte: int) -> bytes | None:
        return None if state.count(byte) > 3 else (state + bytes([byte]))[-12:]

    def accepts(self, state: bytes) -> bool:
        return False


WORK: dict[str, tuple[str, wb.Constraint, int]] = {
    "a regex": ("A story:", wb.Regex(r"( [a-z]+[,.]?){99}"), TOKENS),
    "the C grammar": ("// A long C function\n", wb.load_grammar("c"), TOKENS),
    "a recognizer in Python": ("A story:", NoLetterFiveTimes(), TOKENS // 4),
}


def main() -> None:
    lm, cores, seeds = our_model(SMOLLM), os.cpu_count() or 1, itertools.count()
    print("| Constraint | Threads | Eager step | Its mask | Overlapped | Optimistic |")
    print("|---|---|---|---|---|---|")
    for (name, (prompt, constraint, tokens)), threads in itertools.product(
        WORK.items(), (cores, max(1, cores - 1))
    ):
        torch.set_num_threads(threads)
        options: dict[str, Any] = {"constraint": constraint, "max_tokens": tokens}
        lm.generate(prompt, seed=next(seeds), **options)
        totals = {schedule: np.zeros(3) for schedule in SCHEDULES}
        for turn in range(TURNS):
            for schedule in SCHEDULES[:: -1 if turn % 2 else 1]:
                # A seed of its own, or the second schedule would find the first one's masks cached.
                run = lm.generate(prompt, seed=next(seeds), mask_schedule=schedule, **options)
                steps = run.timings.iloc[1:].query("forward_passes > 0")
                totals[schedule] += steps["wall"].sum(), steps["mask"].sum(), len(steps)
        (eager, mask), *others = (totals[one][:2] / totals[one][2] for one in SCHEDULES)
        ratios = " | ".join(f"{eager / other:.2f}x" for other, _ in others)
        print(f"| {name} | {threads} | {eager * 1e3:.1f} ms | {mask * 1e3:.1f} ms | {ratios} |")


if __name__ == "__main__":
    main()
