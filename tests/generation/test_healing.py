import math
import random

import pytest
import tiny

import workbench as wb


def after(table, tokens):
    """A toy that looks the whole text up, and otherwise ends."""
    return wb.toy(tokens, lambda text: table.get(text, {"<eos>": 1}))


def test_healing_lets_a_longer_token_span_the_end_of_the_prompt():
    lm = after({"http": {"://": 0.5, "s": 0.5}, "http:": {"x": 1}}, ["http", ":", "://", "s", "x"])
    assert lm.generate("http:").text == "x"
    run = lm.generate("http:", heal=True)
    assert (run.text, run.outputs[0].tokens) == ("//", [2])
    rows = run.steps[["text", "kind", "backtracked"]].values.tolist()
    assert rows[1:3] == [[":", "prompt", True], ["://", "healed", False]]
    assert run.steps.mask_kept[2] == pytest.approx(0.5)


def test_a_healed_token_that_holds_the_stop():
    lm = after({"f(": {" )": 1}}, ["f(", " ", " )", ")"])
    output = lm.generate("f( ", heal=True, stop=")").outputs[0]
    assert (output.text, output.finish_reason) == ("", "stop")

    async def main(seq):
        seq.variables["value"] = await seq.gen(heal=True, stop=")")
        seq.variables["text"] = seq.text

    assert lm.run(tiny.script(main), "f( ").variables == {"value": "", "text": "f( "}


def test_healing_leaves_a_control_token_alone(llama):
    _, lm = llama
    healed, plain = (lm.generate("the<|end|>", heal=h, seed=0, max_tokens=3) for h in (True, False))
    assert healed.outputs[0].tokens == plain.outputs[0].tokens
    assert plain.steps.query("kind == 'prompt'").token.tolist() == tiny.TOKENIZER.encode(
        "the<|end|>"
    )


def test_a_dead_end_while_healing_restores_the_prompt():
    lm = after({"a": {"a": 1}}, ["a", "b", "bc"])

    async def main(seq):
        reply = await seq.gen(heal=True)
        seq.variables.update(reason=reply.finish_reason, text=seq.text, generated=seq.generated)

    found = lm.run(tiny.script(main), "ab").variables
    assert found == {"reason": "dead_end", "text": "ab", "generated": []}


@pytest.mark.slow
def test_healing_never_changes_the_text_before_it():
    lm, rng = tiny.uniform(["a", "b", "ab", "aba", "bb", "abab", "c"]), random.Random(0)
    for seed in range(150):
        prompt, count = rng.choices(range(7), k=4), rng.randint(0, 3)
        stop = rng.choice(["z", "b", "ab"])

        async def main(seq, count=count, stop=stop):
            before, label = seq.text, seq.label()
            value = await seq.gen(heal=True, max_tokens=count, stop=stop)
            assert seq.text == before + value
            assert seq.text_since(label) == seq.generated_text == value
            assert stop not in value
            assert len(value.tokens) == count or value.finish_reason == "stop"
            seq.variables["value"] = value
            seq.rewind(label)
            assert (seq.tokens, seq.generated, seq.generated_text) == (list(label._tokens), [], "")

        options = {"heal": True, "max_tokens": count, "stop": stop, "seed": seed}
        value = lm.run(tiny.script(main), prompt, seed=seed).variables["value"]
        assert lm.generate(prompt, **options).text == "".join(lm.stream(prompt, **options)) == value


@pytest.mark.parametrize("name", ["tiny", pytest.param(tiny.SMOLLM, marks=pytest.mark.real)])
def test_a_space_may_end_the_prompt_or_start_the_options(llama, name):
    lm = llama[1] if name == "tiny" else tiny.pretrained(name)

    def chosen(prompt, options):
        async def main(seq):
            scores = (await seq.select(options)).scores
            seq.variables.update(scores=list(scores.values()), tokens=seq.tokens)

        return lm.run(tiny.script(main), prompt, heal=True).variables

    first, second = chosen("Answer:", [" yes", " no"]), chosen("Answer: ", ["yes", "no"])
    assert first["tokens"] == second["tokens"]
    expected = pytest.approx(lm.score("Answer:", [" yes", " no"]), abs=1e-4)
    assert first["scores"] == expected
    assert second["scores"] == expected
    assert lm.score("Answer: ", ["yes", "no"], heal=True) == expected
    assert lm.score("Answer: ", ["yes", "no"]) != expected


@pytest.mark.parametrize("heal", [False, True])
@pytest.mark.parametrize("prompt", ["The colour is", "The colour is "])
@pytest.mark.slow
def test_a_choice_on_a_sentencepiece_vocabulary(prompt, heal):
    tokenizer = tiny.sentencepiece_tokenizer()
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=len(tokenizer)), tokenizer)

    async def main(seq):
        seq.variables.update(value=await seq.select(["red", "blue"], heal=heal), text=seq.text)

    run = lm.run(tiny.script(main), prompt)
    assert run.text == run.variables["value"] in ("red", "blue")
    assert run.variables["text"] == prompt + run.text


def test_options_that_can_be_spelled_only_with_the_end_of_the_prompt():
    lm = after({"Answer:": {" yes": 0.75, " no": 0.25}}, ["Answer:", " ", " yes", " no"])
    scores = lm.score("Answer: ", ["yes", "no"], heal=True)
    assert scores == pytest.approx([math.log(0.75), math.log(0.25)])


def test_a_stop_token_ends_a_healed_draw():
    output = after({"a": {" b": 1}}, ["a", " ", " b"]).generate("a ", heal=True, stop=2).outputs[0]
    assert (output.text, output.tokens, output.finish_reason) == ("", [], "stop")


def test_a_failure_while_healing_restores_the_prompt():
    async def main(seq):
        with pytest.raises(wb.SamplerError):
            await seq.gen(heal=True, sampler=lambda logits, context: None)
        assert seq.text == "a "
        seq.append("a")

    assert tiny.uniform(["a", " ", " a"]).run(tiny.script(main), "a ").text == "a"
