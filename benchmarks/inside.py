"""What steering and reading cost, as ratios to the same branches with neither.

./run python benchmarks/inside.py
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from timing import GPT2, SMOLLM, race, random_tokens

import workbench as wb

BRANCHES, PROMPT, TOKENS, REPEATS = 16, 64, 32, 11


@dataclass
class Branches(wb.Script):
    """A fork for each steering."""

    steerings: Sequence[wb.Steering | None]

    async def main(self, seq: wb.ScriptSequence) -> None:
        forks = [seq, *seq.fork(len(self.steerings) - 1)]
        for fork, steering in zip(forks, self.steerings, strict=True):
            fork.steer(steering)
        await wb.gather(*(fork.gen() for fork in forks))


def measure(name: str, runner: Any) -> dict[str, float]:
    lm = wb.load(name, device="cpu", runner=runner)
    middle, vector = lm.num_layers // 2, torch.linspace(-0.1, 0.1, lm.hidden_size)

    def writer(steered: Sequence[int], **options: Any) -> Callable[[list[int]], int]:
        steering = wb.Steering(dict.fromkeys(steered, vector))
        script = Branches([scale * steering for scale in range(1, BRANCHES + 1)])

        def write(prompt: list[int]) -> int:
            lm.engine.evict()
            run = lm.run(script, prompt, max_tokens=TOKENS, ignore_eos=True, seed=0, **options)
            return run.usage.sampled_tokens

        return write

    writers = {
        "plain": writer([]),
        "16 scales, one layer": writer([middle]),
        "16 scales, every layer": writer(range(lm.num_layers)),
        "the lens of one layer": writer([], layers=[middle]),
        "the lens of every layer": writer([], layers="all"),
    }
    writers["plain"](random_tokens(PROMPT))
    return race(writers, lambda: random_tokens(PROMPT), BRANCHES * TOKENS, REPEATS)


def main() -> None:
    for name, runner in ((SMOLLM, "fused"), (GPT2, "fused"), (SMOLLM, "packed")):
        times = measure(name, runner)
        plain = times.pop("plain")
        print(f"{name}, {runner} runner: {plain:.2f} s plain")
        for work, seconds in times.items():
            print(f"  {work}: {seconds / plain:.2f}x")


if __name__ == "__main__":
    main()
