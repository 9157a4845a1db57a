"""The optional parts of version 1: images, a run's origin and its queues.

The two files were saved from `branched(fixed_lm())` and `chatted(fixed_lm())`, and never again.
"""

import io

import numpy as np
import pytest
import tiny
from PIL import Image

import workbench as wb

pytestmark = pytest.mark.slow

RUN, SNAPSHOT = (tiny.HERE / f"fixtures/version-1-images.{kind}" for kind in ("run", "snapshot"))
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %};{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
PICTURE = Image.fromarray((np.arange(12 * 16 * 3) * 7 % 256).astype(np.uint8).reshape(12, 16, 3))
QUESTION = [{"type": "image", "image": PICTURE}, {"type": "text", "text": "Why?"}]
OPTIONS = {"max_tokens": 4, "seed": 0, "ignore_eos": True}


def fixed_lm():
    model, processor = tiny.vision_pair(tiny.fixed_tokenizer(TEMPLATE), TEMPLATE)
    options = {"kv_tokens": 40, "image_options": {"do_image_splitting": False}}
    return wb.from_transformers(tiny.with_fixed_weights(model), processor, **options)


def branched(lm):
    """A branch of a run that was preempted."""
    lm.background = False
    handle = lm.submit([{"role": "user", "content": QUESTION}], **OPTIONS)
    lm.step()
    lm.submit(list(range(30, 60)), priority=1, **OPTIONS).result()
    run = handle.result()
    return run.branch(len(run.prompt.tokens) + 1, "z")


def chatted(lm):
    chat = lm.conversation()
    chat.say(QUESTION, tiny.playing(wb.Splice("So.")))
    return chat


def test_a_run_opens_with_its_image_its_origin_and_its_queues():
    loaded, fresh = wb.Run.load(RUN), branched(lm := fixed_lm())
    for one, other in ((loaded, fresh), (loaded.origin, fresh.origin)):
        assert one.steps[["bytes", "kind"]].equals(other.steps[["bytes", "kind"]])
        assert [s.queue for s in one.step_records] == [s.queue for s in other.step_records]
    assert any(step.queue for step in loaded.origin.step_records)
    ((place, note),) = loaded.prompt.images
    assert (place, note.digest) == (fresh.prompt.images[0][0], fresh.prompt.images[0][1].digest)
    assert Image.open(io.BytesIO(note.thumbnail)).size == PICTURE.size
    at = len(loaded.prompt.tokens) + 2
    assert loaded.attach(lm, images=[PICTURE]).branch(at, "y").text == fresh.branch(at, "y").text


def test_a_snapshot_opens_with_its_image_and_encodes_nothing():
    lm, expected = fixed_lm(), chatted(fixed_lm()).say("Oh", **OPTIONS)
    chat = lm.load_snapshot(SNAPSHOT)
    reply = chat.fork().say("Oh", **OPTIONS)
    assert reply.usage.computed_tokens == len(";u:Oh;a:") + 3
    lm.engine.evict()
    for run in (reply, chat.say("Oh", **OPTIONS)):
        assert run.outputs[0].logprobs == pytest.approx(expected.outputs[0].logprobs, abs=1e-4)
    lm.sequence([{"role": "user", "content": QUESTION}])
    assert lm.engine.images.encoded == 0
