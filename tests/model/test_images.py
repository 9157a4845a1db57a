"""Images in messages, against transformers: on a tiny random Idefics3, and on SmolVLM."""

import base64
import functools
import io
import struct
import zlib

import numpy as np
import pytest
import tiny
import torch
import transformers
from PIL import Image

import workbench as wb

pytestmark = pytest.mark.slow

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
GREEDY = {"sampler": [wb.Greedy()], "max_tokens": 6, "ignore_eos": True}


def noise(seed, size=(40, 24)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def asking(*parts):
    content = [
        {"type": "text", "text": part} if type(part) is str else {"type": "image", "image": part}
        for part in parts
    ]
    return [{"role": "user", "content": content}]


@functools.cache
def tiny_pair():
    return tiny.vision_pair(tiny.byte_level_tokenizer(), TEMPLATE)


def seeing(**options):
    return wb.from_transformers(*tiny_pair(), **options)


def their_inputs(processor, messages, **options):
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    images = [part["image"] for m in messages for part in m["content"] if part["type"] == "image"]
    given = {"images": [images], **options} if images else {}
    return processor(text=text, add_special_tokens=False, return_tensors="pt", **given)


def oracle(messages, **options):
    model, processor = tiny_pair()
    inputs = their_inputs(processor, messages, **options)
    with torch.no_grad():
        return inputs["input_ids"][0].tolist(), model(**inputs).logits[0, -1].log_softmax(-1)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    "parts",
    [
        (noise(0), "What colour?"),
        ("Look: ", noise(1, (9, 70))),
        (noise(0), " or ", noise(1), noise(0), "?"),
        ("no image",),
    ],
)
def test_image_prompts_give_transformers_tokens_and_logprobs(parts, split):
    options = {"do_image_splitting": split}
    sequence = seeing(image_options=options, step_tokens=7).sequence(asking(*parts))
    tokens, logprobs = oracle(asking(*parts), **options)
    assert sequence.tokens == tokens
    tiny.assert_close(sequence.logprobs(), logprobs)


def test_two_images_with_the_same_tokens_share_no_kv_even_in_one_batch():
    lm, prompts = seeing(), [asking(noise(seed), "What?") for seed in (0, 1)]
    sequences = [lm.sequence(prompt) for prompt in prompts]
    requests = [sequence.request() for sequence in sequences]
    lm.engine.step()
    assert sequences[0].tokens == sequences[1].tokens
    for request, prompt in zip(requests, prompts, strict=True):
        tiny.assert_close(request.logprobs(), oracle(prompt)[1])
    common = sequences[0].tokens.index(lm.engine.images.token)
    assert lm.engine.tree.used == 2 * len(sequences[0]) - common
    lm.engine.check()


def test_an_image_is_encoded_once_for_forks_turns_files_and_evictions(tmp_path):
    lm, picture = seeing(), noise(0)
    first = lm.chat(asking(picture, "What?"), n=3, **GREEDY)
    assert first.usage.computed_tokens == len(first.prompt.tokens) + 5
    picture.save(path := tmp_path / "same.png")
    second = lm.chat(asking(path, "Why?"), **GREEDY)
    assert second.usage.cached_tokens > first.prompt.tokens.count(lm.engine.images.token)
    lm.engine.evict()
    assert lm.chat(asking(picture.copy(), "What?"), **GREEDY).text == first.text
    assert lm.engine.images.encoded == 1


def test_an_image_changed_in_place_is_another_image():
    lm, picture = seeing(), noise(0)
    lm.sequence(asking(picture, "?")).logprobs()
    picture.paste("red", (0, 0, 20, 20))
    tiny.assert_close(lm.sequence(asking(picture, "?")).logprobs(), oracle(asking(picture, "?"))[1])


def test_every_form_of_an_image_part_gives_the_same_image(tmp_path):
    lm, picture = seeing(), noise(0)
    picture.save(path := tmp_path / "a.png")
    text = base64.b64encode(path.read_bytes()).decode()
    upside_down, tags = tmp_path / "b.png", Image.Exif()
    tags[0x0112] = 3
    picture.rotate(180).save(upside_down, exif=tags)
    parts = [
        {"image": picture.convert("RGBA")},
        {"image": path.read_bytes()},
        {"image": io.BytesIO(path.read_bytes())},
        {"path": str(path)},
        {"url": str(upside_down)},
        {"base64": text},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{text}"}},
    ]
    for part in parts:
        lm.sequence([{"role": "user", "content": [{"type": "image"} | part]}])
    assert lm.engine.images.encoded == 1


def test_a_transparent_image_is_seen_on_white():
    lm = seeing()
    for picture in (Image.new("RGBA", (8, 8)), Image.new("RGB", (8, 8), "white")):
        lm.sequence(asking(picture))
    assert lm.engine.images.encoded == 1


def test_text_that_spells_the_image_placeholder_stays_text():
    lm = seeing()
    plain, spelled = (lm.sequence(asking(noise(0), text)).tokens for text in ("a", "<image>"))
    assert spelled.count(lm.engine.images.token) == plain.count(lm.engine.images.token)
    with pytest.raises(wb.InputError, match="placeholder but no image"):
        lm.generate(plain)


def test_an_image_is_not_lost_without_a_word():
    lm, messages = seeing(), asking(noise(0), "?")
    sequence = lm.sequence(messages)
    with pytest.raises(wb.InputError, match="placeholder but no image"):
        sequence.append(sequence.tokens)
    with pytest.raises(wb.InputError, match="placeholder but no image"):
        lm.run(tiny.playing(wb.Splice(sequence.tokens)), messages)
    with pytest.raises(wb.InputError, match="beside the content"):
        lm.chat([{"role": "user", "content": "?", "images": [noise(0)]}])


def test_an_image_encoded_under_other_settings_is_never_reused(tmp_path):
    lm, messages, options = seeing(), asking(noise(0), "?"), {"image_mean": [0.1] * 3}
    lm.save_snapshot(tmp_path / "a", lm.sequence(messages))
    other = seeing(image_options=options)
    other.load_snapshot(tmp_path / "a")
    tiny.assert_close(other.sequence(messages).logprobs(), oracle(messages, **options)[1])
    with pytest.raises(wb.InputError, match="other options"):
        other.chat(lm.conversation(messages).messages)


def png_header(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.png", "missing.png cannot be read.*No such file"),
        (b"not an image", "none of the formats"),
        (png_header(50, 50), "cannot be read"),
        (png_header(9000, 9000), "9,000 by 9,000"),
        (png_header(60_000, 60_000), "scale it down"),
        (Image.new("RGB", (0, 0)), "0 by 0"),
        (Image.new("I;16", (4, 4)), "more than 8 bits"),
        ("https://example.invalid/a.png", "not downloaded"),
        (3, "a PIL image, a path"),
        (None, "needs its image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_named(source, message):
    with pytest.raises(wb.InputError, match=message):
        seeing().chat([{"role": "user", "content": [{"type": "image", "image": source}]}])


def test_models_that_cannot_take_an_image_say_why(llama):
    model, processor = tiny_pair()
    for lm, message in [
        (llama[1], "is a text model"),
        (tiny.uniform(), "toy model takes no images"),
        (wb.from_transformers(model, processor.tokenizer), "the processor, not the tokenizer"),
        (seeing(runner="plain"), "need the fused runner"),
    ]:
        with pytest.raises(wb.InputError, match=message):
            lm.chat(asking(noise(0), "?"))
    with pytest.raises(wb.InputError, match="has no 'split'"):
        seeing(image_options={"split": False})


def test_a_model_whose_image_path_was_changed_is_refused():
    model, processor = tiny_pair()
    hook = model.model.register_forward_pre_hook(
        lambda _, args, given: (args, given | {"pixel_values": -given["pixel_values"]}),
        with_kwargs=True,
    )
    with hook, pytest.raises(wb.ModelError, match="with an image, the logits differ"):
        wb.from_transformers(model, processor)


def test_a_run_with_an_image_is_saved_with_a_thumbnail_and_branches(tmp_path):
    lm, picture = seeing(), noise(0)
    run = lm.chat(asking(picture, "?"), seed=0, max_tokens=4, ignore_eos=True)
    run.save(tmp_path / "a.run")
    loaded, at = wb.Run.load(tmp_path / "a.run"), len(run.prompt.tokens) + 1
    assert loaded.prompt.images == run.prompt.images
    assert Image.open(io.BytesIO(loaded.prompt.images[0][1].thumbnail)).size == picture.size
    assert "<img" in loaded._repr_mimebundle_()["text/html"]
    with pytest.raises(wb.InputError, match="image of 40 by 24"):
        loaded.attach(lm, images=[noise(1)])
    again = loaded.attach(other := seeing(), images=[picture]).branch(at, 40)
    assert again.outputs[0].logprobs == pytest.approx(
        run.branch(at, 40).outputs[0].logprobs, abs=1e-4
    )
    assert other.engine.images.encoded == 1


def test_a_conversation_keeps_its_image_through_turns_and_a_snapshot(tmp_path):
    lm, picture = seeing(), noise(0)
    picture.save(path := tmp_path / "a.png")
    chat = lm.conversation()
    chat.say(asking(path, "What?")[0]["content"], **GREEDY)
    path.unlink()
    lm.save_snapshot(tmp_path / "a.snapshot", chat)
    expected = seeing().chat([*chat.messages, *asking("And?")], **GREEDY)
    other = seeing()
    loaded = other.load_snapshot(tmp_path / "a.snapshot")
    for own in (chat, loaded.fork()):
        reply = own.say("And?", **GREEDY)
        assert reply.text == expected.text
        assert reply.usage.cached_tokens > reply.prompt.tokens.count(lm.engine.images.token)
    other.engine.evict()
    assert loaded.say("And?", **GREEDY).text == expected.text
    other.sequence(asking(picture))
    assert other.engine.images.encoded == 0


def test_dropping_a_span_before_an_image_keeps_the_image():
    lm = seeing()
    long, short = (lm.sequence(asking(text, noise(0), "?")) for text in ("a\n\n", "a"))
    start = next(
        i for i, (a, b) in enumerate(zip(long.tokens, short.tokens, strict=False)) if a != b
    )
    with pytest.raises(wb.InputError, match="not shifted"):
        long.drop(start, start + 1, shift=True)
    long.drop(start, start + len(long) - len(short))
    tiny.assert_close(long.logprobs(), oracle(asking("a", noise(0), "?"))[1])


def test_a_sweep_tells_images_apart_and_notices_a_changed_one(tmp_path):
    lm, options = seeing(), {"max_tokens": 24, "progress": False, "folder": tmp_path / "s"}
    for seed in (0, 1):
        noise(seed).save(tmp_path / f"{seed}.png")
    prompts = [asking(tmp_path / f"{seed}.png", "?") for seed in (0, 1)]
    table = wb.sweep(lm, prompts, {"plain": None}, seeds=[0], **options).table
    assert table["prompt"].nunique() == 2
    assert list(table["text"]) == [lm.chat(one, seed=0, max_tokens=24).text for one in prompts]
    noise(2).save(tmp_path / "1.png")
    with pytest.warns(wb.WorkbenchWarning, match="1 of the prompts"):
        after = wb.sweep(lm, prompts, {"plain": None}, seeds=[0], **options).table
    alone = sum(lm.chat(prompts[1], seed=0, max_tokens=options["max_tokens"]).outputs[0].logprobs)
    assert table["logprob"][1] != pytest.approx(alone, abs=1e-4) == after["logprob"][1]


def test_the_kv_view_finds_a_branch_with_an_image():
    from workbench.widgets.kv_picture import kv_picture

    lm = seeing()
    run = lm.chat(asking(noise(0), "?"), **GREEDY)
    (sequence,) = kv_picture(lm.engine, run)["rows"]
    assert sequence["cached"] == len(run.prompt.tokens) + 5


@pytest.fixture(scope="module")
def smolvlm():
    with wb.load(SMOLVLM, device="cpu", image_options={"do_image_splitting": False}) as lm:
        yield lm


@pytest.mark.real
def test_smolvlm_writes_transformers_greedy_tokens_about_an_image(smolvlm):
    messages = asking(Image.open(tiny.HERE.parent / "docs/images/kv.png"), "Describe it.")
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    inputs = their_inputs(processor, messages, do_image_splitting=False)
    expected = model.generate(**inputs, max_new_tokens=16, do_sample=False)[0].tolist()
    run = smolvlm.chat(messages, sampler=[wb.Greedy()], max_tokens=16)
    assert run.prompt.tokens + run.outputs[0].tokens == expected


@pytest.mark.real
def test_smolvlm_tells_a_red_image_from_a_blue_one_and_encodes_each_once(smolvlm):
    options = {"constraint": wb.Choices([" Red", " Blue"]), "sampler": [wb.Greedy()]}
    red, blue = (Image.new("RGB", (64, 64), colour) for colour in ("red", "blue"))
    answers = [smolvlm.chat(asking(one, "What colour is it?"), **options) for one in (red, blue)]
    assert [run.text for run in answers] == [" Red", " Blue"]
    encoded = smolvlm.engine.images.encoded
    again = smolvlm.chat(asking(red, "Is it round?"), max_tokens=1)
    assert smolvlm.engine.images.encoded == encoded
    assert again.usage.computed_tokens < 16 < 64 < again.usage.cached_tokens


@pytest.mark.real
def test_smolvlms_reply_about_an_image_is_not_computed_again_in_the_next_turn(smolvlm):
    chat, options = smolvlm.conversation(), {"sampler": [wb.Greedy()], "max_tokens": 5}
    first = chat.say(asking(Image.new("RGB", (64, 64), "red"), "Colour?")[0]["content"], **options)
    assert first.text == " " + chat.messages[1]["content"]
    written = len(first.prompt.tokens) + len(first.outputs[0].tokens)
    assert chat.say("Why?", **options).usage.cached_tokens >= written - 1


def test_guessing_ahead_writes_the_same_and_stops_before_an_image():
    text = "the cat sat on the mat and"
    messages, copy = asking(text, noise(0), text, noise(1)), seeing().vocab.encode(text) * 2

    def copies(logits, context):
        logits[copy[len(context.generated)]] += 100
        return logits

    options = {"sampler": copies, "max_tokens": len(copy), "seed": 0}
    plain, guessed = (seeing().chat(messages, **options, speculate=on) for on in (False, True))
    assert guessed.usage.guessed_tokens == guessed.usage.used_guesses > 0
    assert guessed.text == plain.text == text * 2
    np.testing.assert_allclose(guessed.steps.logprob, plain.steps.logprob, atol=1e-4)
