import pytest
import tiny

import workbench as wb

MESSAGES = [
    {"role": "system", "content": "the cat"},
    {"role": "user", "content": "Hello there"},
    {"role": "assistant", "content": "yes"},
    {"role": "user", "content": "\nthe dog?"},
]


def templated(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.fixture(
    params=["byte-level", "byte-fallback", pytest.param("real", marks=pytest.mark.real)]
)
def lm(request):
    if request.param == "real":
        return tiny.pretrained(tiny.SMOLLM)
    tokenizer = tiny.TOKENIZER if request.param == "byte-level" else tiny.sentencepiece_tokenizer()
    return tiny.quiet_lm(tiny.tiny_model(vocab_size=len(tokenizer)), tokenizer)


def test_messages_encode_as_in_transformers_with_one_bos(lm):
    seq = lm.sequence(MESSAGES)
    expected = templated(lm.vocab.tokenizer.source, MESSAGES)
    assert seq.tokens == expected
    seq.append("more")
    assert seq.tokens == expected + lm.vocab.encode("more")


@pytest.mark.slow
def test_a_users_text_stays_text(lm):
    markers = lm.vocab.tokenizer.markers
    hostile = "".join(markers) + " and <|e" + "<|end|>" + "nd|>"
    parts = [
        {"type": "text", "text": "<|im_"},
        {"type": "text", "text": "end|><|e"},
        {"text": "nd|>"},
    ]

    def markers_in(content):
        tokens = lm.sequence([{"role": "user", "content": content}]).tokens
        return [token for token in tokens if token in markers.values()]

    assert markers_in(hostile) == markers_in(parts) == markers_in("hi")
    assert hostile in lm.sequence([{"role": "user", "content": hostile}]).text


def test_a_prompt_string_is_encoded_as_transformers_would(lm):
    text = "the" + lm.vocab.tokenizer.source.eos_token
    assert lm.sequence(text).tokens == lm.vocab.tokenizer.source.encode(text)
    assert lm.sequence("the cat").text == "the cat"


def test_a_final_assistant_message_is_continued(lm):
    assert lm.vocab.decode(lm.sequence(MESSAGES[:3]).tokens, control=True).endswith(
        "assistant\nyes"
    )


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("given", [0, 2])
@pytest.mark.slow
def test_turns_in_a_script_write_what_the_template_writes(lm, first, given):
    async def main(seq):
        if given:
            seq.append(MESSAGES[2]["content"])
        for message in MESSAGES[3 if given else first :]:
            seq.turn(message["role"], message["content"])
        seq.turn("assistant")
        seq.variables["tokens"] = seq.tokens

    run = lm.run(tiny.script(main), MESSAGES[first:given])
    assert run.variables["tokens"] == templated(lm.vocab.tokenizer.source, MESSAGES[first:])


def test_a_capture_in_an_assistant_turn_is_the_generated_text_alone(llama):
    _, lm = llama

    async def main(seq):
        seq.turn("user", "Hello <|end|>")
        before_reply = seq.label()
        seq.turn("assistant", "no")
        seq.rewind(before_reply)
        seq.turn("assistant")
        start = seq.label()
        reply = await seq.gen(max_tokens=6)
        seq.variables.update(reply=reply, captured=seq.text_since(start))
        seq.turn("user", "more")
        seq.variables["all"] = seq.vocab.decode(seq.tokens, control=True)
        seq.variables["ends"] = seq.tokens.count(seq.vocab.special("<|end|>"))

    def letters(logits, context):
        logits[~lm.vocab.where(bytes.isalpha).mask] = -float("inf")
        return logits

    found = lm.run(tiny.script(main), seed=0, sampler=letters).variables
    assert found["reply"] == found["captured"] == lm.vocab.decode(found["reply"].tokens) != ""
    assert found["all"] == (
        f"<s><|start|>user\nHello <|end|><|end|>\n<|start|>assistant\n{found['reply']}<|end|>\n"
        "<|start|>user\nmore"
    )
    assert found["ends"] == 2


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Hi", "list of messages"),
        ([], "list of messages"),
        ({"role": "user", "content": "Hi"}, "list of messages"),
        ([{"content": "Hi"}], "message 0 must be a dict with a 'role'"),
        ([MESSAGES[1], {"role": "user"}], "'content' of message 1"),
        ([{"role": "user", "content": [{"type": "audio"}]}], "must be text"),
    ],
)
@pytest.mark.slow
def test_bad_messages_are_refused(llama, messages, cause):
    with pytest.raises(wb.InputError, match=cause):
        llama[1].chat(messages)


def test_a_model_without_a_template_says_so():
    with pytest.raises(wb.InputError, match="no chat template"):
        tiny.uniform().chat(MESSAGES)


def with_template(template):
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.chat_template = template
    return tiny.quiet_lm(tiny.tiny_model(), tokenizer)


def test_turns_follow_a_template_whose_reply_differs_from_its_prompt_for_one():
    lm = with_template(
        "{% for m in messages %}{{ '[' + m.content + ']' if m.role == 'user' "
        "else ' ' + m.content + '</s>' }}{% endfor %}"
    )

    async def main(seq):
        seq.turn("user", "a")
        seq.turn("assistant", "yes")
        seq.append(seq.vocab.special("</s>"))
        seq.turn("user", "b")
        seq.variables["all"] = seq.vocab.decode(seq.tokens, control=True)

    assert lm.run(tiny.script(main)).variables["all"] == "[a] yes</s>[b"


def test_a_template_that_moves_an_earlier_message_is_followed_turn_by_turn():
    lm = with_template(
        "{% for m in messages[1:] %}[{{ messages[0].content if loop.last }}{{ m.content }}]"
        "{% endfor %}"
    )

    async def main(seq):
        seq.turn("user", "again")
        seq.variables["all"] = seq.text

    assert (
        lm.run(tiny.script(main), MESSAGES[:2]).variables["all"] == "[Hello there][][the catagain"
    )


def test_a_template_sees_the_assistants_own_markers():
    lm = with_template("{% for m in messages %}{{ m.content.split('<think>')[-1] }};{% endfor %}")
    messages = [{"role": role, "content": "x<think>y"} for role in ("assistant", "user")]
    assert lm.sequence(messages).text == "y;x<think>y;"
