"""Time masks beside llguidance and xgrammar, on the same texts in one process.

./run python -m pip install xgrammar
./run python benchmarks/masks.py [--model ID] [--texts N]

Each engine makes a mask before every token of a text, and then takes the token.
"""

import argparse
import functools
import gc
import importlib
import inspect
import json
import random
import re
import statistics
import sys
import textwrap
import time
import timeit
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import llguidance
import llguidance.hf
import numpy as np
import texts
import transformers
from lark.indenter import PythonIndenter

import workbench as wb

DATASETS = Path(__file__).parent.parent / "datasets"
SLOWEST_PEER_SECONDS = 90
TEXTS = 20
REPEATS = 3
GRAMMAR_TARGETS = {"JSON grammar": 1.0, "SQL grammar": 1.0, "C grammar": 2.0}

Stepper = Callable[[int], bool]
"""Makes a mask, takes the token, and says whether it was allowed."""
Compiled = Callable[[], Stepper]
CachedFunction = functools._lru_cache_wrapper


class Case(NamedTuple):
    name: str
    kind: str
    source: str
    text: Callable[[random.Random], str]


def cases() -> Iterator[Case]:
    yield Case("e-mail address", "regex", r"[\w.+-]+@[\w-]+(\.[\w-]+)+", texts.email)
    yield Case("timestamp", "regex", r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", texts.timestamp)
    yield Case("bounded quotation", "regex", r'"[^"\n]{0,300}"', texts.quoted)
    yield Case("sentences", "regex", r"([A-Z][a-z]*( [a-z]+)*\. ?)+", texts.prose)
    source = texts.prose(random.Random(-1), 90)[:4096]
    yield Case(
        "substring of 4 kB", "substring", source, lambda r: source[r.randrange(3800) :][:200]
    )
    for name, text in (("JSON", texts.json_text), ("SQL", texts.sql), ("C", texts.c_program)):
        grammar = (DATASETS / f"grammars/{name.lower()}.lark").read_text()
        yield Case(f"{name} grammar", "lark", grammar, text)
    yield Case(
        "JSON Schema", "schema", (DATASETS / "schemas/person.json").read_text(), texts.person
    )


class Ours:
    name = "workbench"

    def __init__(self, model: str) -> None:
        self.vocab = wb.Vocabulary.load(model)

    def forget(self) -> None:
        """Empty every cache but the vocabulary's trie, which each peer also builds beforehand."""
        for name, module in list(sys.modules.items()):
            if name.startswith("workbench.constraints"):
                for function in vars(module).values():
                    while isinstance(function, FunctionType | CachedFunction):
                        if isinstance(function, CachedFunction):
                            function.cache_clear()
                        function = getattr(function, "__wrapped__", None)
        re.purge()

    def compile(self, case: Case) -> Compiled:
        kinds: dict[str, Callable[[str], wb.Constraint]] = {
            "regex": wb.Regex,
            "substring": wb.Substring,
            "lark": wb.Grammar,
            "schema": lambda source: wb.JsonSchema(json.loads(source)),
        }
        start = kinds[case.kind](case.source).start(self.vocab)
        return lambda: stepper(start)


class Llguidance:
    name = "llguidance"

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)

    def forget(self) -> None:
        """Its caches belong to a matcher, and go with it."""

    def compile(self, case: Case) -> Compiled:
        rules = {
            "regex": f"start: /{llguidance.regex_to_lark(case.source, '')}/",
            "substring": f"start: %regex {json.dumps({'substring_chars': case.source})}",
            # It has no `!` before a rule, which only shapes Lark's trees.
            "lark": case.source.replace("\n!", "\n"),
            "schema": f"start: %json {case.source}",
        }
        grammar = '%llguidance {"no_forcing": true}\n' + rules[case.kind]
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise RuntimeError(matcher.get_error())

        def step(token: int) -> bool:
            return bool(matcher.compute_bitmask()) and matcher.consume_token(token)

        def begin() -> Stepper:
            matcher.reset()  # which keeps what its lexer has learnt
            return step

        return begin


class Xgrammar:
    name = "xgrammar"

    def __init__(self, tokenizer: Any, threads: int = 2) -> None:
        self._module: Any = importlib.import_module("xgrammar")
        info = self._module.TokenizerInfo.from_huggingface(tokenizer)
        self._compiler = self._module.GrammarCompiler(info, max_threads=threads)
        self._bits = self._module.allocate_token_bitmask(1, info.vocab_size)

    def forget(self) -> None:
        self._compiler.clear_cache()

    def compile(self, case: Case) -> Compiled:
        compiler = self._compiler
        if case.kind == "substring":
            rules = f"start: %regex {json.dumps({'substring_chars': case.source})}"
            grammar = compiler.compile_lark(rules)
        elif case.kind == "lark":
            grammar = compiler.compile_lark(case.source.replace("\n!", "\n"))
        else:
            method = (
                compiler.compile_regex if case.kind == "regex" else compiler.compile_json_schema
            )
            grammar = method(case.source)

        def begin() -> Stepper:
            matcher = self._module.GrammarMatcher(grammar)

            def step(token: int) -> bool:
                matcher.fill_next_token_bitmask(self._bits)
                return bool(matcher.accept_token(token))

            return step

        return begin


Engine = Ours | Llguidance | Xgrammar


def walk(step: Stepper, tokens: list[int]) -> list[float]:
    """Microseconds for each token."""
    times, deadline = [], time.perf_counter() + SLOWEST_PEER_SECONDS
    for token in tokens:
        started = time.perf_counter()
        if not step(token):
            raise RuntimeError("it refused a valid text")
        times.append(1e6 * (time.perf_counter() - started))
        if started > deadline:
            raise RuntimeError(f"one text took over {SLOWEST_PEER_SECONDS} s")
    return times


def warm_up(engine: Engine, vocab: wb.Vocabulary) -> None:
    """Pay for what a process does once, whatever the constraint."""
    sources = {"regex": "ab", "substring": "ab", "lark": 'start: "a" "b"', "schema": "{}"}
    for kind, source in sources.items():
        token = vocab.encode("1" if kind == "schema" else "a")
        walk(engine.compile(Case("", kind, source, str))(), token)


class Timing(NamedTuple):
    set_up: float
    """Seconds to compile the constraint, before any mask."""
    mask: float
    """Mean seconds a mask; for a regex, with the set-up spread over the masks."""


def time_cold(engine: Engine, case: Case, walks: list[list[int]]) -> Timing:
    engine.forget()
    started = time.perf_counter()
    begin = engine.compile(case)
    compiled = time.perf_counter()
    for tokens in walks:
        if not all(map(begin(), tokens)):
            raise RuntimeError(f"{engine.name} refused a valid text")
    seconds = time.perf_counter() - (started if case.kind == "regex" else compiled)
    return Timing(compiled - started, seconds / sum(map(len, walks)))


def take_turns(engines: list[Engine], case: Case, walks: list[list[int]]) -> list[Timing]:
    """Each engine's medians."""
    rounds = []
    for _ in range(REPEATS):
        if case.kind == "lark":  # only a grammar leaves enough garbage to weigh on the next round
            engines[0].forget()
            gc.collect()
        rounds.append([time_cold(engine, case, walks) for engine in engines])
    return [
        Timing(*map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)
    ]


def compare(model: str) -> list[tuple[str, str, str, float, float, float, str]]:
    """Rows of (kind, case, peer, its seconds a mask, ours, the target ratio, a remark)."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ours = Ours(model)
    # Starting a second thread costs xgrammar more than it saves on a short regex, so both run.
    engines: list[Engine] = [ours, Llguidance(tokenizer), *(Xgrammar(tokenizer, n) for n in (1, 2))]
    for engine in engines:
        warm_up(engine, ours.vocab)
    rows = []
    for case in cases():
        if case.kind not in ("regex", "lark"):
            continue
        kind, entered = ("regex", engines) if case.kind == "regex" else ("grammar", engines[:2])
        walks = [ours.vocab.encode(case.text(random.Random(i))) for i in range(TEXTS)]
        own, *others = take_turns(entered, case, walks)
        peer, best = min(zip(entered[1:], others, strict=True), key=lambda pair: pair[1].mask)
        remark = (
            f"set-up {1e3 * own.set_up:.1f} ms against {1e3 * best.set_up:.1f} ms, "
            f"{'included' if kind == 'regex' else 'not included'}"
        )
        target = GRAMMAR_TARGETS.get(case.name, 1.0)
        rows.append((kind, case.name, peer.name, best.mask, own.mask, target, remark))
    return rows


def measure(engine: Engine, case: Case, walks: list[list[int]]) -> str:
    engine.forget()
    gc.collect()
    started = time.perf_counter()
    begin = engine.compile(case)
    step = begin()
    walk(step, walks[0][:1])
    first = 1e3 * (time.perf_counter() - started)
    cold, warm = walk(step, walks[0][1:]), list[float]()
    for tokens in walks[1:]:
        warm += walk(begin(), tokens) if sum(warm) < 1e6 * SLOWEST_PEER_SECONDS else []
    walk(begin(), walks[0][:100])
    again = walk(begin(), walks[0][:100])
    cells = [f"{np.mean(times):,.0f} / {np.percentile(times, 99):,.0f}" for times in (cold, warm)]
    return f"{first:,.1f} | {' | '.join(cells)} | {np.mean(again):,.0f}"


def growth(ours: Ours) -> None:
    """Whether a mask gets dearer as the text gets longer, and what it costs from the cache."""
    print("\n| Text | Tokens | Mean µs in each quarter | Cached mask, µs |\n|---|---|---|---|")
    rng = random.Random(0)
    document = texts.json_text(rng, members=300)

    def fresh(name: str, syntax: Any) -> wb.Grammar:
        # An equal grammar would share the caches that the runs above have filled.
        return wb.Grammar((DATASETS / "grammars" / name).read_text() + "\n", syntax)

    for name, constraint, text in [
        ("JSON, Lark", fresh("json.lark", "lark"), document),
        ("JSON, right-recursive GBNF", fresh("json.gbnf", "gbnf"), document),
        ("JSON, schema", wb.JsonSchema(True), json.dumps(json.loads(document))),
        ("C", fresh("c.lark", "lark"), texts.c_program(rng, functions=40)),
    ]:
        gc.collect()
        start = constraint.start(ours.vocab)
        times = walk(stepper(start), ours.vocab.encode(text))
        quarters = ", ".join(f"{part.mean():.0f}" for part in np.array_split(np.array(times), 4))
        state = start.feed(text[: len(text) // 2])
        state.mask()
        cached = 1e3 * timeit.timeit(state.mask, number=1000)
        print(f"| {name} | {len(times):,} | {quarters} | {cached:.0f} |", flush=True)


def python_grammar(ours: Ours) -> None:
    """Lark's grammar of Python, with its indenter, along a file of the standard library."""
    source = (files("lark") / "grammars" / "python.lark").read_text()
    text, started = inspect.getsource(textwrap), time.perf_counter()
    grammar = wb.Grammar(source, start_rule="file_input", indenter=PythonIndenter())
    start, loading = grammar.start(ours.vocab), time.perf_counter() - started
    times = np.array(walk(stepper(start), ours.vocab.encode(text))) / 1e3
    print(
        f"\npython.lark loads in {loading:.1f} s. Over {len(times):,} tokens, a mask takes "
        f"{times.mean():.1f} ms: median {np.median(times):.2f}, slowest {times.max():.0f}"
    )


def stepper(state: wb.ConstraintState) -> Stepper:
    def step(token: int) -> bool:
        nonlocal state
        allowed = state.mask()[token]
        state = state.advance(token)
        return bool(allowed)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--texts", type=int, default=TEXTS)
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    ours = Ours(arguments.model)
    try:
        engines: list[Engine] = [ours, Llguidance(tokenizer), Xgrammar(tokenizer)]
    except ModuleNotFoundError:
        raise SystemExit("xgrammar is missing; docs/performance.md has the command") from None

    print(", ".join(f"{name} {version(name)}" for name in ("llguidance", "xgrammar", "numba")))
    for engine in engines:
        started = time.perf_counter()
        warm_up(engine, ours.vocab)
        print(f"{engine.name}: first use {time.perf_counter() - started:.2f} s")

    print("\n| Constraint | Engine | First mask, ms | Cold, µs | Warm, µs | Again, µs |")
    print("|---|---|---|---|---|---|")
    for case in cases():
        walks = [ours.vocab.encode(case.text(random.Random(i))) for i in range(arguments.texts)]
        for engine in engines:
            try:
                cells = measure(engine, case, walks)
            except RuntimeError as error:
                cells = f"failed: {str(error).splitlines()[0]:.90} | | |"
            print(f"| {case.name * (engine is ours)} | {engine.name} | {cells} |", flush=True)
    growth(ours)
    python_grammar(ours)


if __name__ == "__main__":
    main()
