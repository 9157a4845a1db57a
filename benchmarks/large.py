"""A model of 1.7B parameters: loading it beside transformers, and running it beside llama.cpp."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import startup
import torch
import transformers
from generate import NEW_TOKENS, OPTIONS, fresh_prompt, written
from llama_peer import LlamaCpp
from timing import LARGE, OURS, Row, race

import workbench as wb


def loading() -> Iterator[Row]:
    wb.load(LARGE, device="cpu").close()  # the timed processes are offline
    yield from startup.compare("1.7B, load", startup.programs(LARGE), (1 / 2.5, 1 / 1.5))
    in_int8 = startup.programs(LARGE, ours='quantize="int8"')
    seconds, memory = startup.compare("1.7B in int8, load", in_int8, (0, 1.5))
    yield memory._replace(remark=f"in {seconds.ours:.1f} s")


def _generate(lm: wb.LM, branches: int, prompt: list[int]) -> int:
    return written(lm.generate(prompt, n=branches, **OPTIONS))


def _beside(kind: str, work: str, **options: Any) -> Iterator[Row]:
    model = transformers.AutoModelForCausalLM.from_pretrained(LARGE, dtype=torch.float32)
    peers = {f"flash {on}": LlamaCpp(model, flash_attention=on, kind=kind) for on in (False, True)}
    del model
    with wb.load(LARGE, device="cpu", **options) as lm:
        lm.generate("A first run loads the compiled loops.", max_tokens=3)
        for branches, name in [(1, "1 branch"), (16, "16 branches")]:
            runners: dict[str, Any] = {
                key: partial(peer.generate, branches=branches, steps=NEW_TOKENS)
                for key, peer in peers.items()
            }
            runners[OURS] = partial(_generate, lm, branches)
            times = race(runners, fresh_prompt, branches * NEW_TOKENS, 3)
            step = lm.last_run.timings["wall"].median() if lm.last_run else 0
            theirs, remark = min(times[key] for key in peers), f"a step {step * 1e3:.0f} ms"
            yield Row(f"{work}, {name}", f"llama.cpp {kind}", theirs, times[OURS], 1, "s", remark)
    for peer in peers.values():
        peer.close()


def decoding() -> Iterator[Row]:
    yield from _beside("F16", "1.7B")
    yield from _beside("Q8_0", "1.7B in int8", quantize="int8")
