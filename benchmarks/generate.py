"""Plain generation, beam search and batches of prompts, beside transformers and llama.cpp."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
import transformers
from llama_peer import LlamaCpp
from timing import GPT2, OURS, SMOLLM, Row, our_model, race, random_tokens, rows_of, their_model

import workbench as wb
from controllers import BeamSearch
from workbench.model import linear

PROMPT_TOKENS, NEW_TOKENS = 256, 32
OPTIONS: dict[str, Any] = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "seed": 0}
SAMPLING: dict[str, Any] = {"do_sample": True, "top_k": 0}

fresh_prompt = partial(random_tokens, PROMPT_TOKENS)


def with_transformers(name: str, prompts: list[list[int]], **options: Any) -> int:
    longest = max(map(len, prompts))
    tokens = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])
    with torch.inference_mode():
        output = their_model(name).generate(
            tokens,
            attention_mask=(tokens > 0).long(),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            **options,
        )
    return int(output[:, longest:].numel())


def with_shared_prompt(name: str, prompt: list[int], branches: int) -> int:
    """More than `generate` does by itself: the prompt's cache is made once, and copied."""
    with torch.inference_mode():
        cache = their_model(name).base_model(torch.tensor([prompt[:-1]])).past_key_values
        cache.reorder_cache(torch.zeros(branches, dtype=torch.int64))
    return with_transformers(name, [prompt] * branches, cache=cache, **SAMPLING)


def written(*runs: wb.Run) -> int:
    return sum(len(output.tokens) for run in runs for output in run.outputs)


def warm_up(name: str) -> None:
    with_transformers(name, [fresh_prompt()], **SAMPLING)
    our_model(name).generate(fresh_prompt(), **OPTIONS)


def step_and_floor(name: str, branches: int) -> str:
    """A decoding step, beside its matrix products alone, merged as the runner merges them."""
    lm, merged = our_model(name), defaultdict[str, list[torch.Tensor]](list)
    for path, layer in their_model(name).named_modules():
        if isinstance(layer, torch.nn.Linear | transformers.pytorch_utils.Conv1D):
            weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
            merged[re.sub("[kv]_proj", "q_proj", path).replace("up_proj", "gate_proj")] += [weight]
    weights = [torch.cat(parts) for parts in merged.values()]
    products = [(linear.prepack([w]), torch.randn(branches, w.shape[1])) for w in weights]
    floors = []
    for _ in range(NEW_TOKENS):
        started = time.perf_counter()
        for product, rows in products:
            product(rows)
        floors.append(time.perf_counter() - started)
    step = lm.generate(fresh_prompt(), n=branches, **OPTIONS).timings["wall"].median()
    return f"a step {step * 1e3:.1f} ms, its floor {statistics.median(floors) * 1e3:.1f} ms"


def branching(
    name: str, branches: int, peers: dict[str, LlamaCpp], repeats: int
) -> dict[str, float]:
    options = {"num_return_sequences": branches, **SAMPLING}
    runners: dict[str, Any] = {
        "transformers": lambda prompt: with_transformers(name, [prompt], **options),
        OURS: lambda prompt: written(our_model(name).generate(prompt, n=branches, **OPTIONS)),
        **{k: partial(p.generate, branches=branches, steps=NEW_TOKENS) for k, p in peers.items()},
    }
    if branches > 1:
        runners["by hand"] = partial(with_shared_prompt, name, branches=branches)
    times = race(runners, fresh_prompt, branches * NEW_TOKENS, repeats)
    return times | ({"llama.cpp": min(times[peer] for peer in peers)} if peers else {})


def decoding() -> Iterator[Row]:
    warm_up(SMOLLM)
    model = their_model(SMOLLM)
    peers = {f"flash {on}": LlamaCpp(model, flash_attention=on) for on in (False, True)}
    for work, name, branches, repeats, targets in [  # the first is close, so it takes more turns
        ("1 branch", SMOLLM, 1, 21, {"transformers": 2.5, "llama.cpp": 1.0}),
        ("16 branches", SMOLLM, 16, 5, {"transformers": 6.5, "llama.cpp": 1.5}),
        ("gpt2, 1 branch", GPT2, 1, 5, {"transformers": 1.4}),
    ]:
        warm_up(name)
        times = branching(name, branches, peers if name == SMOLLM else {}, repeats)
        first, *rest = rows_of(work, times, targets)
        remark = step_and_floor(name, branches)
        if by_hand := times.get("by hand"):
            remark += f"; {by_hand / times[OURS]:.2f}x if the peer's prompt is shared by hand"
        yield from (first._replace(remark=remark), *rest)


def with_generate_batch(prompts: list[list[int]]) -> int:
    config = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1, **SAMPLING)
    # Room for every sequence at once, and our own budget of tokens a pass.
    sizes = transformers.ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=512)
    outputs = their_model(SMOLLM).generate_batch(
        prompts, generation_config=config, continuous_batching_config=sizes, progress_bar=False
    )
    return sum(len(output.generated_tokens) for output in outputs.values())


def unrelated() -> Iterator[Row]:
    def ours(prompts: list[list[int]]) -> int:
        handles = [our_model(SMOLLM).submit(prompt, **OPTIONS) for prompt in prompts]
        return written(*(handle.result() for handle in handles))

    warm_up(SMOLLM)
    padded = partial(with_transformers, SMOLLM, **SAMPLING)
    runners: dict[str, Any] = {
        "transformers, padded": padded,
        OURS: ours,
        "`generate_batch`": with_generate_batch,
    }
    lengths = [20 + 380 * index // 15 for index in range(16)]
    times = race(runners, lambda: list(map(random_tokens, lengths)), 16 * NEW_TOKENS, 3)
    targets = {"transformers, padded": 2, "`generate_batch`": 1.5}
    yield from rows_of("16 unrelated prompts", times, targets)


def beams() -> Iterator[Row]:
    def ours(prompt: list[int]) -> int:
        return len(our_model(SMOLLM).run(BeamSearch(8), prompt, **OPTIONS).outputs[0].tokens)

    warm_up(SMOLLM)
    runners: dict[str, Any] = {
        "transformers": lambda p: with_transformers(SMOLLM, [p], num_beams=8),
        OURS: ours,
    }
    times = race(runners, fresh_prompt, NEW_TOKENS, 3)
    yield from rows_of("beam search, width 8", times, {"transformers": 3})


class Plain(wb.Controller):
    def step(self, seq: wb.SequenceView) -> wb.Action:
        return wb.Sample()


def overheads() -> Iterator[Row]:
    """The passes are alike on both sides and noisier than the difference, so they are pooled."""
    lm = our_model(SMOLLM)
    for branches, label in [(1, "1 branch"), (16, "16 branches")]:
        options = {"n": branches, **OPTIONS}
        calls = {
            "`trace=False`": partial(lm.generate, trace=False, **options),
            "`generate`": partial(lm.generate, **options),
            "controller": partial(lm.run, Plain(), **options),
        }
        passes, own = [], {name: list[float]() for name in calls}
        for _ in range(5):
            for name, call in calls.items():
                inside, total = _seconds_in_passes(lm, partial(call, fresh_prompt()))
                passes.append(inside)
                own[name].append(total - inside)
        times = {name: statistics.median(passes) + statistics.median(own[name]) for name in own}
        for work, theirs, ours in [
            ("the trace", "`trace=False`", "`generate`"),
            ("a controller", "`generate`", "controller"),
        ]:
            yield Row(
                f"{work}, {label}",
                theirs,
                times[theirs],
                times[ours],
                1 / 1.05,
                remark=f"{times[ours] / times[theirs] - 1:+.1%}",
            )


def _seconds_in_passes(lm: wb.LM, call: Callable[[], object]) -> tuple[float, float]:
    """And in the whole call."""
    forward, inside = lm.engine.runner.forward, []

    def timed(batch: Any) -> Any:
        started = time.perf_counter()
        result = forward(batch)
        inside.append(time.perf_counter() - started)
        return result

    with mock.patch.object(lm.engine.runner, "forward", timed):
        started = time.perf_counter()
        call()
        return sum(inside), time.perf_counter() - started
