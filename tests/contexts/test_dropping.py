"""Dropping a span, exactly or by shifting; and conversations."""

import random

import pytest
import tiny
import torch
import transformers

import workbench as wb

TOKENS = list(range(10, 40))
KEPT = TOKENS[:4] + TOKENS[14:]
REPLY = {"max_tokens": 4, "seed": 0, "constraint": wb.Regex("[a-z]+")}


def shifted_by_transformers(model):
    """transformers' own cache, cut, with its keys turned by its own rotary code."""
    cache = transformers.DynamicCache()
    with torch.no_grad():
        model(torch.tensor([TOKENS[:-1]]), past_key_values=cache)
        rotary = model.model.rotary_emb
        cos, sin = (
            t / rotary.attention_scaling for t in rotary(torch.zeros(1), torch.tensor([[-10]]))
        )
        for layer in cache.layers:
            moved = layer.keys[:, :, 14:]
            _, moved = transformers.models.llama.modeling_llama.apply_rotary_pos_emb(
                moved, moved, cos, sin
            )
            layer.keys = torch.cat([layer.keys[:, :, :4], moved], 2)
            layer.values = torch.cat([layer.values[:, :, :4], layer.values[:, :, 14:]], 2)
        return (
            model(torch.tensor([TOKENS[-1:]]), past_key_values=cache).logits[0, -1].log_softmax(-1)
        )


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bloom"])
def test_an_exact_drop(kind):
    model = tiny.tiny_model(kind)
    seq = tiny.quiet_lm(model).sequence(TOKENS)
    seq.logprobs()
    seq.drop(4, 14)
    assert (seq.tokens, seq.approximate) == (KEPT, False)
    tiny.assert_close(seq.logprobs(), tiny.cold(model, KEPT)[-1])


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("qwen3", {}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
@pytest.mark.slow
def test_a_shift_is_approximate_repeatable_and_kept_apart(kind, changes):
    model = tiny.tiny_model(kind, **changes)
    lm = tiny.quiet_lm(model, kv_tokens=32)
    seq = lm.sequence(TOKENS)
    seq.drop(4, 14, shift=True)
    assert (seq.tokens, seq.approximate) == (KEPT, True)
    run = lm.generate(seq, max_tokens=1)
    assert (run.approximate, run.usage.computed_tokens) == (True, 1)
    expected, exact = shifted_by_transformers(model), tiny.cold(model, KEPT)[-1]
    assert (expected - exact).abs().max() > 1e-2
    for _ in range(2):
        tiny.assert_close(seq.logprobs(), expected)
        tiny.assert_close(lm.sequence(KEPT).logprobs(), exact)
        lm.engine.evict()
    with pytest.raises(wb.ReplayError, match="shifted"):
        run.branch(len(KEPT), 9)
    seq.rewind(len(KEPT) - 4)
    assert not seq.approximate


def test_with_one_layer_a_shift_is_exact_however_often_it_is_made():
    model = tiny.tiny_model(num_hidden_layers=1, max_position_embeddings=24)
    seq = tiny.quiet_lm(model).sequence(TOKENS[:20])
    for token in range(50, 90):
        seq.append(token)
        seq.drop(2, 3, shift=True)
    tiny.assert_close(seq.logprobs(), tiny.cold(model, seq.tokens)[-1])


def test_drops_that_cannot_be_made():
    lm = tiny.quiet_lm(tiny.tiny_model("gpt2"))
    seq = lm.sequence(TOKENS)
    for arguments, message in [((4, 2), "no span"), ((0, 31), "no span"), ((-1, 2), "start")]:
        with pytest.raises(wb.InputError, match=message):
            seq.drop(*arguments)
    for use in (lambda: seq.drop(1, 2, shift=True), lambda: lm.conversation(overflow="shift")):
        with pytest.raises(wb.InputError, match="rotary"):
            use()
    with pytest.raises(wb.InputError, match="another model"):
        tiny.uniform().generate(seq)
    assert seq.tokens == TOKENS


def roomy(**options):
    return tiny.quiet_lm(tiny.tiny_model(max_position_embeddings=400), **options)


def contents(chat):
    return [message["content"] for message in chat.messages if message["role"] != "assistant"]


@pytest.mark.slow
def test_a_conversation_is_chat_that_reuses_its_kv():
    lm = roomy()
    chat, known = lm.conversation("Be brief."), 0
    for text in ("Hello", "the cat <|end|>", "yes"):
        messages = [*chat.messages, {"role": "user", "content": text}]
        run = chat.say(text, **REPLY)
        assert run.text == roomy().chat(messages, **REPLY).text == chat.messages[-1]["content"]
        assert run.usage.cached_tokens >= known
        known = run.usage.prompt_tokens
    other = chat.fork()
    other.rewind(2)
    other.say("no", **REPLY)
    chat.drop_oldest()
    assert contents(other) == ["Be brief.", "Hello", "no"]
    assert contents(chat) == ["Be brief.", "the cat <|end|>", "yes"]
    with pytest.raises(wb.InputError, match="cannot drop 3 turns"):
        chat.rewind(3)


def test_a_failed_turn_leaves_the_conversation_as_it_was():
    chat = roomy(kv_tokens=44).conversation(overflow="drop")
    chat.say("Hello", **REPLY)
    with pytest.raises(wb.ControllerError):
        chat.say("the cat sat", tiny.controller(lambda seq: 1 / 0), max_tokens=40)
    with pytest.raises(wb.ContextError):
        chat.say("x" * 60)
    assert contents(chat) == ["Hello"]


@pytest.mark.parametrize("overflow", ["error", "drop", "shift"])
@pytest.mark.slow
def test_a_conversation_that_outgrows_the_context(overflow):
    chat = tiny.quiet_lm(tiny.tiny_model()).conversation("Be brief.", overflow=overflow)
    said = [f"the cat {number}" for number in range(12)]
    if overflow == "error":
        with pytest.raises(wb.ContextError, match="drop_oldest"):
            [chat.say(text, **REPLY) for text in said]
        return
    runs = [chat.say(text, **REPLY) for text in said]
    assert 1 < chat.turns < 12
    assert contents(chat) == ["Be brief.", *said[-chat.turns :]]
    assert runs[-1].prompt.tokens == chat._lm.sequence(chat.messages[:-1]).tokens
    assert chat.approximate == runs[-1].approximate == (overflow == "shift")
    if overflow == "shift":
        assert runs[-1].usage.computed_tokens < 25 < runs[-1].usage.prompt_tokens / 2
    chat.drop_oldest(chat.turns, shift=True)
    assert (contents(chat), chat.approximate) == (["Be brief."], False)


@pytest.mark.real
@pytest.mark.parametrize("shift", [False, True])
def test_smollm_remembers_what_was_kept(smollm, shift):
    chat, options = (
        smollm.conversation("You are a helpful assistant."),
        {"sampler": wb.Greedy(), "max_tokens": 16},
    )
    chat.say("Name a colour.", **options)
    chat.say("My dog is called Biscuit.", **options)
    chat.drop_oldest(shift=shift)
    assert "Biscuit" in chat.say("What is my dog called?", **options).text


def test_a_generous_max_tokens_does_not_cost_the_past():
    chat = roomy().conversation(overflow="drop")
    for text in ("Hello", "yes", "no"):
        chat.say(text, tiny.playing(wb.Splice("so")), max_tokens=1000)
    assert chat.turns == 3


def turn(question, answer="yes"):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.mark.parametrize("overflow", ["drop", "shift"])
def test_the_turns_that_go_are_those_of_dropping_one_at_a_time(overflow):
    lm, rng, counts = tiny.quiet_lm(tiny.tiny_model()), random.Random(0), set()

    def words(most):
        return " ".join(rng.choices(["the", "cat", "sat", "on"], k=rng.randint(1, most)))

    for _ in range(40):
        system = [{"role": "system", "content": "Answer"}] * rng.randint(0, 1)
        turns = [turn(words(8), words(8))[: rng.randint(1, 2)] for _ in range(rng.randint(0, 9))]
        question, room = turn(words(rng.choice([8, 8, 66])))[0], rng.randint(1, 24)
        chat = lm.conversation(sum(turns, system), overflow=overflow)
        chat.say(question["content"], tiny.playing(), max_tokens=room)
        before = len(turns)
        while turns:
            text = tiny.TOKENIZER.apply_chat_template(
                [*sum(turns, system), question], add_generation_prompt=True, tokenize=False
            )
            if len(tiny.TOKENIZER.encode(text, add_special_tokens=False)) + room <= 96:
                break
            del turns[0]
        assert chat.messages[:-1] == [*sum(turns, system), question]
        counts.add("all" if before > 2 and not turns else before - len(turns))
    assert counts >= {0, 1, 2, 3, "all"}


@pytest.mark.parametrize("overflow", ["drop", "shift"])
def test_dropping_many_turns_renders_each_a_few_times(overflow, monkeypatch):
    chat = roomy().conversation(turn("Hello") * 160, overflow=overflow)
    render, rendered = tiny.TOKENIZER.apply_chat_template, []

    def counting(_, messages, **options):
        rendered.extend(messages)
        return render(messages, **options)

    monkeypatch.setattr(type(tiny.TOKENIZER), "apply_chat_template", counting)
    chat.say("Hi", tiny.playing())
    assert 1 < chat.turns < 40
    assert 320 < len(rendered) < 6 * 320
