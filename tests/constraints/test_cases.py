"""Small cases modelled on bug reports, in cases.jsonl. They are model-written, and were checked
against `re`, Lark, xgrammar's GBNF reader and jsonschema.
"""

import functools
import json
from pathlib import Path

import pytest
import tiny

import workbench as wb

CASES = list(map(json.loads, Path(__file__).with_name("cases.jsonl").read_bytes().splitlines()))
KINDS = {
    "regex": wb.Regex,
    "lark": wb.Grammar,
    "gbnf": functools.partial(wb.Grammar, syntax="gbnf"),
    "json_schema": wb.JsonSchema,
    "choices": wb.Choices,
    "substring": wb.Substring,
}


@pytest.fixture(
    scope="module", params=["byte-fallback", pytest.param("gpt2", marks=pytest.mark.real)]
)
def vocab(request):
    if request.param == "gpt2":
        return wb.Vocabulary.load(tiny.GPT2)
    return wb.Vocabulary.from_tokenizer(tiny.sentencepiece_tokenizer())


def masks_accept(state, text):
    for token in [*state.vocab.encode(text), min(state.vocab.eos_ids)]:
        assert state.mask()[token] == state.allows(token) == state.explain(token).allowed
        if not state.allows(token):
            return False
        state = state.advance(token)
    return True


@pytest.mark.parametrize("case", [c for c in CASES if not c.get("invalid")], ids=lambda c: c["id"])
@pytest.mark.slow
def test_a_case_accepts_and_rejects(case, vocab):
    constraint = KINDS[case["kind"]](case["source"])
    for text in case["accept"] + case["reject"]:
        expected = text in case["accept"]
        assert masks_accept(constraint.start(vocab), text) == constraint.matches(text) == expected


@pytest.mark.parametrize("case", [c for c in CASES if c.get("invalid")], ids=lambda c: c["id"])
def test_an_invalid_source_is_refused_at_once(case):
    with pytest.raises(wb.ConstraintError):
        KINDS[case["kind"]](case["source"])
