"""The inspector in real JupyterLab, in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

HOSTILE = '</script><img src=x onerror="window.hacked=1">$x$'
SETUP = f"""
import os, time
import workbench as wb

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
    "held": "_ = lm.run(Held(), 'a', max_tokens=2000, sampler=[wb.Greedy()])",
}


def cell(notebook, name):
    return notebook.cell(list(CELLS).index(name))


def expect_selected(panel, record):
    expect(panel.locator(".wb-tree .wb-selected")).to_have_attribute("data-record", str(record))
    expect(panel.locator(".wb-text .wb-selected")).to_have_attribute("data-record", str(record))
    expect(panel.locator(".wb-step .wb-heading")).to_contain_text(f"record {record} ")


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
    view.locator(f'.wb-tree [data-record="{record}"]').click()
    expect_selected(view, record)
    rows = view.locator(".wb-candidates tbody tr")
    expect(rows).to_have_text(["a50.0%masked", "·b30.0%60.0%60.0%", "c20.0%40.0%40.0%"])
    expect(view.locator(".wb-funnel tbody tr")).to_have_text(["vocabulary6", "mask550.0%"])
    notebook.wait_until(f"view.selected == {record}")
    text = json.loads(notebook.evaluate("run.outputs[1].text").replace("'", '"'))
    assert view.locator(".wb-text .wb-body").text_content() == "a" * 20 + text


def test_the_text_and_the_charts_select_too(notebook):
    view, records = cell(notebook, "forks"), branch_records(notebook, 0)
    view.locator(f'.wb-tree [data-record="{records[0]}"]').click()
    view.locator(f'.wb-text [data-record="{records[1]}"]').click()
    expect_selected(view, records[1])
    plots = view.locator(".wb-plots")
    plots.click(position={"x": plots.bounding_box()["width"] - 20, "y": 50})
    expect_selected(view, records[3])


def test_arrow_keys_walk_the_tree_and_stay_in_the_cell(notebook):
    view = cell(notebook, "forks")
    first, second = branch_records(notebook, 0), branch_records(notebook, 1)
    view.locator(f'.wb-tree [data-record="{first[0]}"]').click()
    walk = [("Right", first[1]), ("Down", second[1]), ("Left", second[0]), ("Left", 19)]
    for key, record in [*walk, ("Right", second[0]), ("Up", first[0])]:
        notebook.page.keyboard.press(f"Arrow{key}")
        expect_selected(view, record)
    expect(view).to_have_class(re.compile("jp-mod-active"))


def test_the_prompt_unfolds(notebook):
    view = cell(notebook, "forks")
    prompt = view.locator(".wb-row .wb-prompt")
    expect(prompt).to_have_count(6)
    view.locator(".wb-fold").click()
    expect(prompt).to_have_count(20)


def test_python_can_select_the_last_token_of_a_thousand_branches(notebook):
    view = cell(notebook, "crowded")
    expect(view.locator(".wb-row")).to_have_count(1001)
    notebook.evaluate("setattr(crowd, 'selected', 3000)")
    expect_selected(view, 3000)
    expect(view.locator(".wb-candidates .wb-chosen")).to_have_count(1)
    expect(view.locator(".wb-row.wb-on-path .wb-ending")).to_contain_text("branch 999")


def test_hostile_text_stays_text(notebook):
    view = cell(notebook, "hostile")
    view.locator(".wb-row .wb-forced").click()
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


def test_b41_progress_is_one_output_that_leaves_nothing_to_see(lab, notebook):
    (lab.folder / "hold").touch()
    cell(notebook, "held").locator(".cm-content").click()
    notebook.page.keyboard.press("Control+Enter")
    output = cell(notebook, "held").locator(".jp-OutputArea")
    expect(output).to_contain_text("aaaaaa")
    expect(output.locator("> :not(.jp-OutputArea-promptOverlay)")).to_have_count(1)
    (lab.folder / "hold").unlink()
    expect(output).to_have_text("")


def test_b40_a_saved_notebook_shows_the_text_without_its_kernel(lab, notebook):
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
