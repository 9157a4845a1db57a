"""The inspector in real JupyterLab, in headless Chromium."""

import json
import re

import pytest
import tiny
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

HOSTILE = '</script><img src=x onerror="window.hacked=1">$x$'
SETUP = f"""
import os, time
import ipywidgets
import workbench as wb
from controllers import BeamSearch

HOSTILE = {HOSTILE!r}
lm = wb.toy(["a", " b", "c", HOSTILE], lambda _: {{"a": 0.5, " b": 0.3, "c": 0.2}})

class NoSecondA(wb.Controller):
    def step(self, seq):
        second = len(seq.generated) == 1
        return wb.Sample(mask=~seq.vocab.where(lambda token: token == b"a") if second else None)

class Hostile(wb.Script):
    async def main(self, seq):
        print(HOSTILE)
        seq.variables[HOSTILE] = HOSTILE
        seq.append(HOSTILE)
        await seq.gen(max_tokens=1)
        raise ValueError(HOSTILE)

class Slow(wb.Controller):
    def step(self, seq):
        time.sleep(0.02)
        seq.variables["seen"] = len(seq.generated)
        return wb.Sample()

class Held(wb.Controller):
    def step(self, seq):
        time.sleep(0.2)
        return wb.Sample() if os.path.exists("hold") else wb.Stop()
"""
CELLS = {
    "setup": SETUP,
    "forks": "run = lm.run(NoSecondA(), 'a' * 20, n=2, max_tokens=4, seed=0)\n"
    "view = run.inspect()\nview",
    "hostile": "try:\n    lm.run(Hostile(), HOSTILE)\nexcept wb.ControllerError:\n    pass\n"
    "lm.last_run",
    "crowded": "crowd = lm.generate('a', n=1000, max_tokens=3, seed=0).inspect()\ncrowd",
    "untraced": "lm.generate('a', max_tokens=3, sampler=[wb.Greedy()], trace=False)",
    "why": "fork = lm.generate('a', max_tokens=3, sampler=[wb.Greedy()],"
    " constraint=wb.Regex('(a| b)+')).inspect()\nfork",
    "beam": "beam = lm.run(BeamSearch(1), 'a', max_tokens=3).inspect()\nbeam",
    "boxed": "part = lm.generate('a', max_tokens=3, seed=0).inspect()\n"
    "ipywidgets.HBox([ipywidgets.VBox([part.tree, part.text, part.charts]), part.step_panel])",
    "debugger": "debugger = lm.debug(Slow(), 'a', max_tokens=9999, sampler=[wb.Greedy()])\n"
    "debugger",
    "pool": "own = wb.toy('ab', lambda _: {'a': 1, 'b': 1})\n"
    "own.generate('a' * 9, n=3, max_tokens=6, seed=0)\nwb.KVView(own)",
    "hybrid": f"import sys\nsys.path.append({str(tiny.HERE)!r})\nimport tiny\n"
    "mixed = tiny.quiet_lm(tiny.tiny_model('qwen3_5_text'), state_bytes=40960)\n"
    "mixed.sequence([9] * 80).logprobs()\nwb.KVView(mixed)",
    "diff": "one = lm.generate('a', n=2, max_tokens=9, seed=0)\n"
    "diff = wb.DiffLab(one, lm.generate('a', n=2, max_tokens=9, seed=0, sampler=[wb.TopK(1)]))\n"
    "diff",
    "healed": "heals = wb.toy(['x', 'a', 'ab'], lambda _: {'ab': 1})\n"
    "wb.DiffLab(*(heals.generate('xa', heal=heal, max_tokens=2) for heal in (False, True)))",
    "held": "_ = lm.run(Held(), 'a', max_tokens=2000, sampler=[wb.Greedy()])",
}


def cell(notebook, name):
    return notebook.cell(list(CELLS).index(name))


def expect_selected(panel, record):
    expect(panel.locator(".wb-tree .wb-selected")).to_have_count(1)
    expect(panel.locator(".wb-text .wb-selected")).to_have_attribute("data-node", str(record))
    expect(panel.locator(".wb-step .wb-heading")).to_contain_text(f"record {record} ")


def press(view, name):
    view.get_by_role("button", name=name, exact=True).click()


def branch_records(notebook, branch):
    found = f"[r.id for r in run.records if r.branch == ({branch},) and r.kind == 'sampled']"
    return json.loads(notebook.evaluate(found))


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.create("inspector.ipynb", list(CELLS.values()))
    errors = []
    opened.page.on("pageerror", lambda error: errors.append(error.stack or ""))
    opened.run_all()
    yield opened
    opened.close()
    assert [stack for stack in errors if "blob:" in stack] == []


def test_a_click_shows_the_candidates_and_reaches_the_kernel(notebook):
    view, record = cell(notebook, "forks"), branch_records(notebook, 1)[1]
    view.locator(f'.wb-tree [data-node="{record}"]').click()
    expect_selected(view, record)
    rows = view.locator(".wb-candidates tbody tr")
    expect(rows).to_have_text(["a50.0%masked: why?", "·b30.0%60.0%60.0%", "c20.0%40.0%40.0%"])
    expect(view.locator(".wb-funnel tbody tr")).to_have_text(
        ["vocabulary6", "controller's mask550.0%"]
    )
    notebook.wait_until(f"view.selected == {record}")
    text = json.loads(notebook.evaluate("run.outputs[1].text").replace("'", '"'))
    assert view.locator(".wb-text .wb-body").text_content() == "a" * 20 + text


def test_the_text_and_the_charts_select_too(notebook):
    view, records = cell(notebook, "forks"), branch_records(notebook, 0)
    view.locator(f'.wb-tree [data-node="{records[0]}"]').click()
    view.locator(f'.wb-text [data-node="{records[1]}"]').click()
    expect_selected(view, records[1])
    plots = view.locator(".wb-plots")
    plots.click(position={"x": plots.bounding_box()["width"] - 50, "y": 50})
    expect_selected(view, records[3])


def test_arrow_keys_walk_the_tree_and_stay_in_the_cell(notebook):
    view, records = cell(notebook, "forks"), branch_records(notebook, 0)
    view.locator(f'.wb-tree [data-node="{records[0]}"]').click()
    for key in ["ArrowRight", "ArrowDown", "ArrowDown", "ArrowUp", "End", "m"]:
        notebook.page.keyboard.press(key)
    expect_selected(view, records[1])
    notebook.wait_until(f"view.selected == {records[1]}")
    expect(view).to_have_class(re.compile("jp-mod-active"))


def test_asking_why_and_branching(notebook):
    view = cell(notebook, "why")
    answer = view.locator(".wb-answer")
    view.locator('.wb-tree [data-node="2"]').click()
    press(view, "masked: why?")
    expect(answer).to_contain_text("The constraint refuses 'c': 'c' cannot come next.")
    expect(view.get_by_role("button", name="branch from here")).to_be_disabled()
    press(view, "·b")
    expect(view.locator(".wb-tree .wb-viewport .wb-chosen")).to_have_text("·b")
    expect(view.locator(".wb-text .wb-body")).to_have_text("aa ba")
    expect(view.locator(".wb-tree .wb-ending")).to_have_count(2)
    notebook.wait_until("([r.text for r in fork.runs], fork.selected) == (['aaa', 'a ba'], 2)")

    notebook.page.keyboard.press("ArrowRight")
    view.locator(".wb-try input").fill(" bcc")
    notebook.page.keyboard.press("Enter")
    expect(answer).to_contain_text("is 3 tokens. Of the first: Greedy() removed ' b'")
    press(view, "branch from here")
    expect(answer).to_contain_text("cannot go on with that text: after ' b', max_tokens is reached")

    view.locator('.wb-tree [data-node="1"]').click()
    view.locator(".wb-try input").fill(" b b")
    notebook.page.keyboard.press("Enter")
    expect(answer).to_contain_text("is 2 tokens")
    press(view, "branch from here")
    expect(view.locator(".wb-header")).to_contain_text("run 3 of 3")
    notebook.wait_until("fork.run.text == ' b ba'")
    view.locator(".wb-tree .wb-ending").first.click()
    notebook.wait_until("fork.run.text == 'aaa'")


def test_a_token_that_a_search_took_can_be_branched(notebook):
    view = cell(notebook, "beam")
    expect(view.locator(".wb-text .wb-body")).to_have_text("aaaa")
    view.locator('.wb-tree [data-node="2"]').click()
    expect(view.locator(".wb-step")).to_contain_text("The search took this token")
    press(view, "c")
    expect(view.locator(".wb-tree .wb-viewport .wb-chosen")).to_have_text("c")
    expect(view.locator(".wb-text .wb-body")).to_have_text("aaca")
    assert notebook.evaluate("[r.text for r in beam.runs]") == "['aaa', 'aca']"


def test_panels_in_a_box_share_the_selection(notebook):
    view = cell(notebook, "boxed")
    view.locator('.wb-tree [data-node="3"]').click()
    expect_selected(view, 3)
    notebook.wait_until("part.selected == 3")
    view.locator('.wb-text [data-node="2"]').click()
    expect(view.locator(".wb-tree .wb-selected")).to_have_attribute("data-node", "2")
    view.locator(".wb-branches td:first-child button").first.click()
    expect(view.locator(".wb-tree .wb-ending")).to_have_count(2)


def test_the_debuggers_buttons_work_while_it_runs(notebook):
    view = cell(notebook, "debugger")
    text, state = view.locator(".wb-text .wb-body"), view.locator(".wb-status b")
    for name, expected in [("Step →", "aa"), ("Step →", "aaa"), ("← Step back", "aa")]:
        press(view, name)
        expect(text).to_have_text(expected)
    assert notebook.evaluate("debugger.wait().text, debugger.run.variables") == "('a', {'seen': 0})"

    condition = view.locator(".wb-controls input")
    for typed, shown in [("step.position =", "no expression"), ("step.position == 5", "paused")]:
        condition.fill(typed)
        condition.press("Enter")
        expect(view.locator(".wb-status")).to_contain_text(shown)
    press(view, "Run")
    expect(view.locator(".wb-status")).to_contain_text("At the breakpoint")
    expect(text).to_have_text("a" * 6)

    press(view, "Run")
    expect(text).to_contain_text("a" * 20)
    assert notebook.evaluate("debugger.state") == "'running'"
    press(view, "Pause")
    expect(state).to_have_text("paused")
    expect(text).to_have_text("a" * (1 + int(notebook.evaluate("len(debugger.wait().text)"))))
    press(view, "Stop")
    expect(state).to_have_text("ended")
    assert notebook.evaluate("debugger.run.outputs[0].finish_reason") == "'cancelled'"


def test_the_kv_view_shows_what_is_shared_and_evicted(notebook):
    view = cell(notebook, "pool")
    expect(view.locator(".wb-kv-names > div")).to_have_count(3)
    expect(view.locator(".wb-shared").first).to_have_text(re.compile("^a{9}[ab]*×3$"))  # noqa: RUF001
    expect(view.locator(".wb-kv-totals")).to_contain_text("without sharing42 tokens")
    used = notebook.evaluate("own.engine.evict()")
    press(view, "refresh")
    expect(view.locator(".wb-kv-totals")).to_contain_text(f"{used} evicted")
    expect(view.locator(".wb-missing")).to_have_count(3)


def test_the_kv_view_marks_each_checkpoint_where_it_is(notebook):
    view = cell(notebook, "hybrid")
    expect(view.locator(".wb-kv-totals")).to_contain_text(
        "3 recurrent states, 12.3 kBof 10, 41.0 kB"
    )
    (block := view.locator(".wb-block")).hover()
    expect(view.locator(".wb-kv-detail")).to_contain_text("Checkpoints after 64, 72 and 80 tokens")
    whole, marks = block.bounding_box(), block.locator(".wb-checkpoint").all()
    places = [(mark.bounding_box()["x"] - whole["x"]) / whole["width"] for mark in marks]
    assert places == pytest.approx([64 / 80, 72 / 80, 1], abs=0.02)
    expect(cell(notebook, "pool").locator(".wb-checkpoint")).to_have_count(0)


def test_the_inspectors_kv_tab_selects_a_branch(notebook):
    view = cell(notebook, "forks")
    press(view, "KV cache")
    view.locator('[data-name="branch 1"]').click()
    notebook.wait_until("view.selected == run.outputs[1].last_record")
    press(view, "Tree")
    expect(view.locator(".wb-tree .wb-selected")).to_be_visible()


def test_the_diff_names_the_cause_for_the_chosen_outputs(notebook):
    view = cell(notebook, "diff")
    expect(view.locator(".wb-cause")).to_contain_text("In B: TopK(k=1) removed")
    view.get_by_label("The output of A").select_option("branch 1")
    expect(view.locator(".wb-cause")).to_contain_text("the branches are 1 and 0")
    assert notebook.evaluate("diff.outputs") == "(1, 0)"
    expect(cell(notebook, "healed").locator(".wb-cause")).to_contain_text(
        "healingHealing in B took back 'a'"
    )


def test_python_can_select_the_last_token_of_a_thousand_branches(notebook):
    view = cell(notebook, "crowded")
    notebook.evaluate("setattr(crowd, 'selected', 3000)")
    expect_selected(view, 3000)
    expect(view.locator(".wb-candidates .wb-taken")).to_have_count(1)
    expect(view.locator(".wb-step .wb-facts").first).to_contain_text("branch 999")


def test_one_views_styles_do_not_reach_another(notebook):
    add = "frame => frame.appendChild(Object.assign(document.createElement('i'), {className}))"
    probe = f"(frame, className) => getComputedStyle(({add})(frame)).display"
    frames = [cell(notebook, name).locator(".wb-frame") for name in ("diff", "forks")]
    assert [frame.evaluate(probe, "wb-cause") for frame in frames] == ["flex", "inline"]


def test_hostile_text_stays_text(notebook):
    view = cell(notebook, "hostile")
    view.locator(".wb-viewport .wb-forced").click()
    for part in (".wb-error", ".wb-text", ".wb-variables", ".wb-printed"):
        expect(view.locator(part)).to_contain_text(HOSTILE)
    for part in (".wb-tree", ".wb-candidates"):
        expect(view.locator(part)).to_contain_text(HOSTILE.replace(" ", "·"))
    expect(view.locator(".jp-OutputArea").locator("img, script")).to_have_count(0)
    assert notebook.page.evaluate("window.hacked") is None


def test_an_untraced_run_shows_its_text_once(notebook):
    view = cell(notebook, "untraced")
    expect(view.locator(".wb-outputs")).to_contain_text("No trace")
    expect(view.locator(".wb-output")).to_contain_text("aaa")
    expect(view.locator(".wb-snapshot")).to_be_hidden()


def test_progress_is_one_output_that_leaves_nothing_to_see(lab, notebook):
    (lab.folder / "hold").touch()
    notebook.start_cell(list(CELLS).index("held"))
    output = cell(notebook, "held").locator(".jp-OutputArea")
    expect(output.locator(".wb-live")).to_contain_text("a" * 12)
    expect(output.locator("> :not(.jp-OutputArea-promptOverlay)")).to_have_count(1)
    (lab.folder / "hold").unlink()
    expect(output).to_have_text("")


def test_a_saved_notebook_shows_the_text_without_its_kernel(lab, notebook):
    expect(cell(notebook, "untraced").locator(".wb-inspector")).to_be_visible()
    notebook.save()
    (lab.folder / "copy.ipynb").write_bytes((lab.folder / "inspector.ipynb").read_bytes())
    reopened = lab.open("copy.ipynb")
    view = cell(reopened, "hostile")
    expect(view.get_by_text("model not found")).to_be_attached()
    expect(view.locator(".wb-snapshot")).to_be_visible()
    expect(view.locator(".wb-snapshot")).to_contain_text(HOSTILE * 2)
    expect(view.get_by_text("model not found")).to_be_hidden()
    assert reopened.page.evaluate("window.hacked") is None
    reopened.close()
