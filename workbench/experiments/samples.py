"""Many independent samples of a strategy's answer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.checks import check_integer
from workbench.errors import InputError
from workbench.experiments.strategy import Strategy, options_of
from workbench.generation.options import Limits
from workbench.lm import LM
from workbench.sampling.noise import address
from workbench.sampling.stopping import FinishReason
from workbench.text.prompt import Prompt
from workbench.trace.records import Output, as_read

_LOGITS_AT_ONCE = 400_000
_MAX_AT_ONCE = 250


@dataclass
class Samples:
    texts: Counter[str | None] = field(default_factory=Counter)
    """None stands for no answer: all pruned, a dead end, or a text that its constraint refuses."""
    tokens: int = 0
    seconds: float = 0.0


def take_samples(
    lm: LM, strategy: Strategy, prompt: Prompt, count: int, seed: int, options: Mapping[str, Any]
) -> Samples:
    """Sample a strategy's answer `count` times. Each root of a run gives its first output."""
    count, seed = check_integer("samples", count, minimum=1), check_integer("seed", seed, minimum=0)
    given = {"trace": False, **options, **options_of(strategy)}
    if fixed := given.keys() & {"n", "seed"}:
        raise InputError(
            f"a strategy cannot set {' or '.join(sorted(fixed))}: pass samples= and seed="
        )
    program, samples = given.pop("program", None), Samples()
    at_once = max(1, min(_MAX_AT_ONCE, _LOGITS_AT_ONCE // len(lm.vocab)))
    for first in range(0, count, at_once):
        n = min(at_once, count - first)
        own: Any = {"limits": Limits(branches=n * Limits.branches), **given}
        own |= {"n": n, "seed": address(seed, first)}
        run = lm.generate(prompt, **own) if program is None else lm.run(program, prompt, **own)
        answers = {output.branch[0]: output for output in reversed(run.outputs)}
        samples.texts.update(_answer(answers.get(root), given) for root in range(n))
        samples.tokens += run.usage.sampled_tokens + run.usage.forced_tokens
        samples.seconds += run.usage.seconds
    return samples


def _answer(output: Output | None, options: Mapping[str, Any]) -> str | None:
    if output is None or output.finish_reason == FinishReason.DEAD_END:
        return None
    constraint = options.get("constraint")
    return output.text if constraint is None or constraint.matches(as_read(output)) else None
