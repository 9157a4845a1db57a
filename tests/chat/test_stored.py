"""Version 4 of the run format and version 2 of snapshots, which have the options of chat models."""

import json
import zipfile

import pytest
import tiny
from families import QUESTION, TEMPLATES, family, said, switch

import controllers
import workbench as wb

RUN = tiny.HERE / "fixtures" / "version-4.run"
"""`called()`, saved in version 4. It is never written again."""
SNAPSHOT = tiny.HERE / "fixtures" / "version-2.snapshot"
"""`conversation()`, saved in version 2. It is never written again."""


def fixed_lm():
    """Its weights and vocabulary depend on no library's version."""
    tokenizer = tiny.fixed_tokenizer("{{ strftime_now('%Y') }}{{ mood }}" + TEMPLATES["Qwen3"])
    model = tiny.tiny_model(vocab_size=258, max_position_embeddings=1024)
    return tiny.quiet_lm(tiny.with_fixed_weights(model), tokenizer)


OPTIONS = {
    "tools": [switch],
    "tool_choice": "switch",
    "think": 3,
    "template_options": {"mood": "calm"},
    "date": "2031-03-04",
}


def called(lm):
    digits = wb.Regex("[0-9]{2}")
    return lm.run(controllers.RunTools(1), QUESTION, constraint=digits, seed=0, **OPTIONS)


def conversation(lm):
    return lm.conversation([said("user", "Hi")], **OPTIONS | {"tools": [{"name": "switch"}]})


def version(path):
    return json.loads(zipfile.ZipFile(path).read("workbench-run.json"))["version"]


@pytest.mark.slow
def test_a_run_of_version_4_opens_whole_and_is_branched():
    lm, loaded = fixed_lm(), wb.Run.load(RUN)
    fresh = called(lm)
    assert version(RUN) == 4
    assert loaded.outputs[0].reply == fresh.outputs[0].reply
    assert [section.kind for section in loaded.outputs[0].reply.sections].count("call") == 1
    assert (loaded.value, loaded.settings) == (fresh.answer, fresh.settings)
    last = [record for record in loaded.records if record.kind == "sampled"][-1]
    branched = loaded.attach(lm, controllers.RunTools(1)).branch(last, "7")
    assert branched.value == fresh.value[0] + "7"


@pytest.mark.slow
def test_a_snapshot_of_version_2_has_its_conversations_options():
    lm = fixed_lm()
    loaded, fresh = (c.say("On", seed=0) for c in (lm.load_snapshot(SNAPSHOT), conversation(lm)))
    assert (loaded.prompt, loaded.text, loaded.settings) == (
        fresh.prompt,
        fresh.text,
        fresh.settings,
    )
    assert loaded.settings["date"] == "2031-03-04"
    assert [call.name for call in loaded.tool_calls] == ["switch"]


def test_a_plain_chat_stays_in_version_1(llama, tmp_path):
    for lm in (llama[1], family("Qwen2.5")):
        lm.chat(QUESTION, max_tokens=2, seed=0).save(tmp_path / "a.run")
        assert version(tmp_path / "a.run") == 1
        assert wb.Run.load(tmp_path / "a.run").prompt.chat.messages == tuple(QUESTION)


@pytest.mark.slow
def test_cells_that_were_constrained_inside_a_thought_have_other_keys(tmp_path, monkeypatch):
    def stored():
        strategies = {"plain": None, "digit": wb.Regex("[0-9]")}
        options = {"max_tokens": 1, "folder": tmp_path, "progress": False}
        wb.sweep(family("Qwen3.5"), [QUESTION], strategies, **options)
        return len(list((tmp_path / "runs").iterdir()))

    with monkeypatch.context() as patch:  # as the release that closed no thought
        patch.setattr("workbench.generation.replies.edit_start", lambda *_: None)
        assert stored() == 2
    assert stored() == stored() == 3
