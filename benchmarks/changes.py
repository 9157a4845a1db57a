"""What checking for a changed model adds to a run of one branch.

./run python benchmarks/changes.py [MODEL]
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from timing import SMOLLM

import workbench as wb

PROMPT_TOKENS, NEW_TOKENS, REPEATS = 256, 32, 15


def measure(lm: wb.LM) -> tuple[float, float]:
    """The median seconds of a run, and of the checks in it. They are too small to subtract."""
    spent: list[float] = []
    inside: list[None] = []

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def call(**options: bool) -> Any:
            inside.append(None)
            started, result = time.perf_counter(), check(**options)
            inside.pop()
            spent.extend([] if inside else [time.perf_counter() - started])
            return result

        return call

    settings = vars(lm.engine)["_watch"].settings
    checks_of = {lm.engine: ("refresh", "refresh_in_a_run"), settings: ("changes", "absorb_pass")}
    for owner, names in checks_of.items():
        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))
    runs, checks = [], []
    for seed in range(REPEATS):
        lm.engine.evict()
        spent.clear()
        prompt = list(range(1000, 1000 + PROMPT_TOKENS))
        started = time.perf_counter()
        lm.generate(prompt, max_tokens=NEW_TOKENS, ignore_eos=True, seed=seed)
        runs.append(time.perf_counter() - started)
        checks.append(sum(spent))
    return statistics.median(runs), statistics.median(checks)


def main(name: str = SMOLLM) -> None:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    vector, strength = torch.randn(model.config.hidden_size), 0.01
    layers = model.model.layers
    for label, hooked in [("none", layers[:0]), ("one", layers[:1]), ("every block", layers[1:])]:
        for layer in hooked:
            layer.mlp.register_forward_hook(lambda _, __, out: out + strength * vector)
        with wb.from_transformers(model, tokenizer) as lm:
            run, checks = measure(lm)
        share = checks / (run - checks)
        print(f"hooks: {label}; run {run * 1e3:.0f} ms, checks {checks * 1e3:.1f} ms, {share:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
