"""Sixteen JSON records of eight fields, beside transformers with a mask library, and guidance."""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import llguidance
import llguidance.hf
import llguidance.torch
import numpy as np
import torch
import transformers
from timing import OURS, SMOLLM, Row, our_model, race, rng, their_model

import workbench as wb

RECORDS, MAX_TOKENS = 16, 200
FIELDS = {
    "name": {"type": "string", "pattern": "^[A-Z][a-z]{1,9} [A-Z][a-z]{1,9}$"},
    "age": {"type": "integer", "minimum": 18, "maximum": 99},
    "city": {"type": "string", "pattern": "^[A-Z][a-z]{1,11}$"},
    "occupation": {"enum": ["teacher", "nurse", "engineer", "farmer", "cook"]},
    "married": {"type": "boolean"},
    "children": {"type": "integer", "minimum": 0, "maximum": 9},
    "favourite_colour": {"enum": ["red", "green", "blue", "yellow"]},
    "has_driving_licence": {"type": "boolean"},
}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}
SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def fresh_prompt() -> str:
    return (
        f"Register {rng.integers(10**6)}. Each line describes one resident as a JSON object with "
        "their name, age, city, occupation, whether they are married, their number of children, "
        "their favourite colour, and whether they have a driving licence.\n"
    )


def valid(texts: list[str]) -> int:
    validator = jsonschema.Draft202012Validator(SCHEMA)
    return sum(validator.is_valid(json.loads(text)) for text in texts)


class Masked:
    """`transformers.generate` under each library's masks, with the prompt's KV computed once."""

    def __init__(self) -> None:
        load: Any = transformers.AutoTokenizer.from_pretrained
        self._tokenizer = load(SMOLLM)
        self._xgrammar = importlib.import_module("xgrammar")
        self._for_llguidance = llguidance.hf.from_tokenizer(self._tokenizer)
        info = self._xgrammar.TokenizerInfo.from_huggingface(self._tokenizer)
        self._compiler = self._xgrammar.GrammarCompiler(info)

    def _generate(self, prompt: str, processor: Any) -> int:
        model, tokens = their_model(SMOLLM), self._tokenizer(prompt, return_tensors="pt").input_ids
        with torch.inference_mode():
            cache = model.model(tokens[:, :-1]).past_key_values
            cache.batch_repeat_interleave(RECORDS)
            tokens = tokens.repeat(RECORDS, 1)
            output = model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                past_key_values=cache,
                do_sample=True,
                top_k=0,
                max_new_tokens=MAX_TOKENS,
                logits_processor=[processor],
            )
        return valid(
            self._tokenizer.batch_decode(output[:, tokens.shape[1] :], skip_special_tokens=True)
        )

    def llguidance(self, prompt: str) -> int:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(SCHEMA, overrides=SPACING)
        first = llguidance.LLMatcher(self._for_llguidance, grammar)
        matchers, started = [first.deep_copy() for _ in range(RECORDS)], False
        bits = llguidance.torch.allocate_token_bitmask(RECORDS, self._for_llguidance.vocab_size)

        def mask(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            nonlocal started
            for row, matcher in enumerate(matchers):
                if started and not matcher.is_stopped():
                    matcher.consume_token(int(tokens[row, -1]))
                llguidance.torch.fill_next_token_bitmask(matcher, bits, row)
            started = True
            allowed = np.unpackbits(bits.numpy().view(np.uint8), axis=1, bitorder="little")
            return scores.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)

        return self._generate(prompt, mask)

    def xgrammar(self, prompt: str) -> int:
        grammar = self._compiler.compile_json_schema(json.dumps(SCHEMA), any_whitespace=False)
        return self._generate(
            prompt, importlib.import_module("xgrammar.contrib.hf").LogitsProcessor(grammar)
        )


def guidance_seconds(packages: Path) -> float:
    """In a process of its own, since it needs older llguidance and transformers."""
    script = Path(__file__).with_name("guidance_peer.py")
    work = json.dumps([SMOLLM, fresh_prompt(), SCHEMA | {"x-guidance": SPACING}, RECORDS])
    environment = os.environ | {"PYTHONPATH": str(packages)}
    printed = subprocess.check_output([sys.executable, script, work], env=environment, text=True)
    seconds, texts = json.loads(printed.splitlines()[-1])
    if valid(texts) != RECORDS:
        raise SystemExit(f"guidance wrote records that are not valid: {texts}")
    return float(seconds)


def records(guidance_packages: Path) -> Iterator[Row]:
    def ours(prompt: str) -> int:
        constraint = wb.JsonSchema(SCHEMA)
        run = our_model(SMOLLM).generate(
            prompt, n=RECORDS, constraint=constraint, max_tokens=MAX_TOKENS
        )
        return valid([output.text for output in run.outputs])

    masked = Masked()
    ours(fresh_prompt())
    runners = {
        "transformers with llguidance": masked.llguidance,
        OURS: ours,
        "transformers with xgrammar": masked.xgrammar,
    }
    times = race(runners, fresh_prompt, RECORDS, 3) | {
        "guidance": guidance_seconds(guidance_packages)
    }
    best, *others = sorted(times.keys() - {OURS}, key=times.__getitem__)
    remark = ", ".join(f"{peer} {times[peer]:.1f} s" for peer in others)
    yield Row("16 JSON records", best, times[best], times[OURS], 3, remark=remark)
