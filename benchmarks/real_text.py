"""English text under real stages: what the draws cost, at 49k and 152k tokens; and speculation."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from generate import NEW_TOKENS, OPTIONS, PROMPT_TOKENS, SAMPLING, with_transformers, written
from timing import OURS, SMOLLM, Row, our_model, race, rng, rows_of, their_model

import workbench as wb

BRANCHES, LARGE_VOCABULARY, PADDING = 16, 151_936, 271
"""The last two are Qwen's."""
TWO_STAGES: list[wb.Stage] = [wb.Temperature(0.8), wb.TopP(0.9)]
FOUR_STAGES: list[wb.Stage] = [wb.RepetitionPenalty(1.1), *TWO_STAGES, wb.MinP(0.02)]


def fresh_text() -> list[int]:
    """A stretch of the bundled openings. Its first token is random, so no KV is cached."""
    text = our_model(SMOLLM).vocab.encode(" ".join(wb.load_dataset("open_ended")["prompt"]))
    start = int(rng.integers(len(text) - PROMPT_TOKENS))
    return [int(rng.integers(100, 49_000)), *text[start : start + PROMPT_TOKENS - 1]]


@contextmanager
def widened_model() -> Iterator[str]:
    """The folder of SmolLM2-135M with more tokens, each about as likely as its average one."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16)
    model.resize_token_embeddings(LARGE_VOCABULARY)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    tokenizer.add_tokens([f"<{n}>" for n in range(len(tokenizer), LARGE_VOCABULARY - PADDING)])
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        yield folder


def _generate(name: str, stages: list[wb.Stage], prompt: list[int]) -> wb.Run:
    return our_model(name).generate(prompt, n=BRANCHES, sampler=stages, **OPTIONS)


def _step_and_draws(name: str, stages: list[wb.Stage]) -> tuple[float, float]:
    """The median seconds of a step, and of its sampling and recording."""
    steps = [_generate(name, stages, fresh_text()).timings[2:] for _ in range(5)]
    return (
        statistics.median(own["wall"].median() for own in steps),
        statistics.median((own["sampling"] + own["recording"]).median() for own in steps),
    )


def _log_softmax_seconds(name: str) -> float:
    row, seconds = our_model(name).sequence(fresh_text()).logprobs(), []
    for _ in range(500):
        started = time.perf_counter()
        row.log_softmax(-1)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _beside_transformers(name: str, work: str) -> list[Row]:
    options = {"num_return_sequences": BRANCHES, "temperature": 0.8, "top_p": 0.9, **SAMPLING}
    runners: dict[str, Any] = {
        "transformers": lambda prompt: with_transformers(name, [prompt], **options),
        OURS: lambda prompt: written(_generate(name, TWO_STAGES, prompt)),
    }
    return rows_of(work, race(runners, fresh_text, BRANCHES * NEW_TOKENS, 3), {"transformers": 6.5})


def draws() -> Iterator[Row]:
    for stages in (TWO_STAGES, FOUR_STAGES):
        step, own = _step_and_draws(SMOLLM, stages)
        work, remark = f"{len(stages)} stages and the trace", f"{own / step:.1%} of the step"
        yield Row(work, "the whole step", step * 1e3, own * 1e3, 1 / 0.12, "ms", remark)
    yield from _beside_transformers(SMOLLM, "real text")
    with widened_model() as folder:
        step, own = _step_and_draws(folder, TWO_STAGES)
        theirs, ours = _log_softmax_seconds(folder), own / BRANCHES
        remark = f"{ours / theirs:.1f} times as long; {own / step:.1%} of the step"
        work = "2 stages and the trace, a row of 152k"
        yield Row(work, "`log_softmax`", theirs * 1e6, ours * 1e6, 1 / 3, "µs", remark)
        yield from _beside_transformers(folder, "real text, 152k")
        our_model.cache_clear()
        their_model.cache_clear()


def _misspelt(text: str) -> str:
    """Every twelfth word, if it is long, has two letters swapped."""
    words = enumerate(text.split())
    return " ".join(w if n % 12 or len(w) < 5 else w[:2] + w[3] + w[2] + w[4:] for n, w in words)


def speculation() -> Iterator[Row]:
    lm, passages = our_model(SMOLLM), list(dict.fromkeys(wb.load_dataset("quotes")["source"]))[:12]
    stories = [f"Write a story that begins: {p}" for p in wb.load_dataset("open_ended")["prompt"]]
    edits = [
        f"Fix the spelling, and write the text out in full:\n\n{_misspelt(p)}" for p in passages
    ]
    quotes = [f"Repeat this text word for word:\n\n{passage}" for passage in passages]
    greedy: list[wb.Stage] = [wb.Greedy()]
    lm.generate("A first run loads the compiled loops.", n=2, max_tokens=3)
    for work, questions, sampler, count, target in [
        ("an edit", edits, greedy, 1, 1.5),
        ("a quotation", quotes, greedy, 1, 1.5),
        ("a story", stories[:24], TWO_STAGES, 1, 0.97),
        ("16 stories", stories[:6], TWO_STAGES, BRANCHES, 0.97),
    ]:
        usages: dict[bool, list[wb.Usage]] = {False: [], True: []}
        for turn, question in enumerate(questions):
            messages, texts = [{"role": "user", "content": question}], []
            for speculate in (False, True)[:: -1 if turn % 2 else 1]:
                lm.engine.evict()
                run = lm.chat(messages, sampler=sampler, n=count, seed=turn, speculate=speculate)
                usages[speculate].append(run.usage)
                texts.append([output.tokens for output in run.outputs])
            if texts[0] != texts[1]:
                raise SystemExit(f"speculation changed the reply to {question!r}")
        without, guessing = (sum(one.seconds for one in own) for own in usages.values())
        used = sum(one.used_guesses for one in usages[True])
        remark = f"{used:,} of {sum(one.guessed_tokens for one in usages[True]):,} guesses used"
        yield Row(f"`speculate=True`, {work}", "without", without, guessing, target, "s", remark)
