import re

import pytest
import tiny

import workbench as wb

PIECES = ["a", "b", "ab", "\n", "1", "1.", "é", b"\xc3", b"\xa9b"]
PATTERNS = [r"\n\d+\.", "(?i)AB+1", "é[ab]", r"(?a)\W\W", r"(?<=b)a{2}", r"(?m)^1", "a.1", r"b\b"]
PATTERNS += [r"\n\b\w1", r"a\Bb1", r"[\b]|\\b|1\b\n"]
PATTERNS += [r"a(?=b\n)", r"\n(?!\b\n)\w1"]


@pytest.fixture(scope="module")
def lm():
    return tiny.quiet_lm(tiny.tiny_model())


@pytest.mark.parametrize("keep", [False, True])
def test_a_regex_stops_at_its_first_match_and_streams_nothing_of_it(keep):
    toy, stopped = tiny.uniform(PIECES), 0
    for seed, pattern in enumerate(map(re.compile, PATTERNS * 4)):
        free, options = toy.generate(max_tokens=25, seed=seed), {"max_tokens": 25, "seed": seed}
        expected, data = free.text, b""
        for token in free.outputs[0].tokens:
            data += toy.vocab[token]
            text = data.removesuffix(b"\xc3").decode(errors="replace")
            if match := pattern.search(text):
                expected, stopped = text[: match.end() if keep else match.start()], stopped + 1
                break
        options |= {"stop": [pattern, "zz"], "keep_stop": keep}
        assert toy.generate(**options).text == "".join(toy.stream(**options)) == expected, pattern
    assert stopped > 12


def test_a_stream_holds_back_only_what_a_regex_could_still_match():
    toy = tiny.reciting("a", "\n", "1", "b", "\n", "2", ".")
    assert list(toy.stream(stop=re.compile(r"\n\d+\."))) == ["a", "\n1b"]
    assert list(toy.stream(stop=re.compile(r"\n\b\d\."))) == ["a", "\n1b"]


@pytest.mark.parametrize(
    ("rule", "cause"), [(re.compile("a*"), "empty text"), (re.compile(b"a"), "over strings")]
)
def test_a_regex_that_cannot_be_a_stop_rule(rule, cause):
    with pytest.raises(wb.InputError, match=cause):
        tiny.uniform().generate(stop=rule)


class Reciting:
    """A stage that leaves only the next of these tokens."""

    def __init__(self, tokens):
        self.tokens = tokens

    def __call__(self, logits, context):
        logits = logits.clone()
        logits[self.tokens[len(context.generated)]] += 1000
        return logits


@pytest.mark.parametrize(
    ("stop", "text", "kept"),
    [
        ("<|end|>", "a\n", "a\n<|end|>"),
        ("\n<|end|>", "a", "a\n<|end|>"),
        ("<|end|><|start|>the", "a\n", "a\n<|end|><|start|>the"),
        ("<|start|>th", "a\n<|end|>", "a\n<|end|><|start|>th"),
    ],
)
def test_a_stop_string_may_name_control_tokens(lm, stop, text, kept):
    tokens = lm.sequence("a\n<|end|><|start|>the cat</s>").tokens[1:]
    options = {"sampler": [Reciting(tokens)], "stop": stop}
    output = lm.generate("the", **options).outputs[0]
    assert (output.finish_reason, output.text) == ("stop", text.replace("<|end|>", ""))
    assert "".join(lm.stream("the", **options)) == output.text
    for keep, left in ((False, text), (True, kept)):

        async def main(seq, keep=keep):
            await seq.gen(keep_stop=keep, **options)

        found = lm.run(tiny.script(main), "the").outputs[0].tokens
        assert lm.vocab.decode(found, control=True) == left


def test_naming_eos_changes_nothing_unless_eos_is_ignored(lm):
    options = {"sampler": [wb.LogitBias({2: 100})], "stop": "</s>"}
    assert lm.generate("the", **options).outputs[0].finish_reason == "eos"
    assert lm.generate("the", ignore_eos=True, **options).outputs[0].finish_reason == "stop"
