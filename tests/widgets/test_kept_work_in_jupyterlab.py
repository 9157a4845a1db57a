"""In real JupyterLab: branches, interrupts, edits, keys and a kernel's end lose nothing."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

SETUP = """
import os, time
import controllers
import workbench as wb

def predict(text):
    while os.path.exists("hold") and len(text) > 6:
        time.sleep(0.01)
    time.sleep(0.03 * os.path.exists("slow"))
    return {"a": 0.5, "b": 0.3, "c": 0.2}

lm = wb.toy("abc", predict)
wide = wb.toy("abcdefg", lambda text: predict(text) | dict.fromkeys("defg", 0.01))
greedy = {"sampler": [wb.Greedy()], "seed": 0}
"""
FAULTY = """\
class Count(wb.Controller):
    def __init__(self, letter):
        self.letter, self.calls = letter, 0

    def step(self, seq):
        self.calls += 1
        share = 1 / (4 - self.calls)
        return wb.Sample()
"""
CELLS = {
    "setup": SETUP,
    "plain": "run = lm.generate('a', max_tokens=5, constraint=wb.Regex('[ab]+'), **greedy)\nrun",
    "long": "lm.generate('a', max_tokens=300, **greedy)",
    "search": "wide.run(controllers.BeamSearch(5), 'a', max_tokens=30, seed=0)",
    "class": FAULTY,
    "debugger": "debugger = lm.debug(Count('b'), 'a', max_tokens=9, **greedy)\ndebugger",
    "sampler": "wb.SamplerLab(lm, 'a')",
    "pool": "wb.KVView(lm)",
    "diff": "wb.DiffLab(*[lm.generate('a', n=2, max_tokens=9, seed=0)] * 2)",
    "live": "_ = lm.generate('c', n=2, max_tokens=2000 * os.path.exists('slow'), seed=0)",
}
INDEX = {name: index for index, name in enumerate(CELLS)}


@pytest.fixture(scope="module")
def notebook(lab):
    opened, errors = lab.create("kept.ipynb", list(CELLS.values())), []
    opened.page.on("pageerror", lambda error: errors.append(error.stack or ""))
    opened.run_all()
    yield opened
    opened.close()
    assert [stack for stack in errors if "blob:" in stack] == []


@pytest.fixture
def flag(lab):
    """Sets a file that the model looks for, until the test ends."""
    yield lambda name: (lab.folder / name).touch()
    for name in ("hold", "slow"):
        (lab.folder / name).unlink(missing_ok=True)


def view_of(notebook, name):
    return notebook.cell(INDEX[name]).locator(".wb-frame")


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def test_a_double_click_makes_one_run_that_python_the_page_and_the_notebook_have(
    lab, notebook, tmp_path
):
    view = view_of(notebook, "plain")
    view.locator('.wb-text [data-node="2"]').click()
    button(view, "b").dblclick()
    expect(view.locator(".wb-text .wb-body")).to_have_text("aabaaa")
    view.locator(".wb-tree .wb-ending").first.click()
    view.locator('.wb-text [data-node="2"]').click()
    button(view, "b").click()
    expect(view.locator(".wb-header")).to_contain_text("run 2 of 2")
    lines = view.locator(".wb-python code")
    expect(lines).to_have_text(["run.branched[0]", "run.branch(2, 'b')"])
    notebook.wait_until("len(run.branched) == 1")
    assert {notebook.evaluate(f"{line}.text") for line in lines.all_inner_texts()} == {"'abaaa'"}

    with notebook.page.expect_download() as download:
        button(view, "export").click()
    download.value.save_as(tmp_path / "button.html")
    notebook.evaluate(f"run.to_html({str(tmp_path / 'call.html')!r})")
    page = lab.browser.new_page()
    for name in ("button", "call"):
        page.goto((tmp_path / f"{name}.html").as_uri())
        expect(page.locator(".wb-viewport .wb-chosen")).to_have_text("b")
    page.close()

    snapshot = notebook.cell(INDEX["plain"]).locator(".wb-snapshot")
    expect(snapshot).to_contain_text("abaaa")
    expect(snapshot).to_be_hidden()
    notebook.save()
    (lab.folder / "again.ipynb").write_bytes((lab.folder / "kept.ipynb").read_bytes())
    reopened = lab.open("again.ipynb")
    saved = reopened.cell(INDEX["plain"]).locator(".wb-snapshot")
    expect(saved).to_be_visible()
    expect(saved).to_contain_text(re.compile(r"aaaaaa.*run\.branch\(2, 'b'\).*aabaaa"))
    reopened.close()


@pytest.mark.parametrize(("how", "letter"), [("button", "b"), ("interrupt", "c")])
def test_a_clicked_branch_grows_and_is_kept_when_it_is_stopped(notebook, flag, how, letter):
    view = view_of(notebook, "long")
    text = view.locator(".wb-text .wb-body")
    view.locator('.wb-text [data-node="0"]').click()
    view.press("Home")
    if how == "interrupt":  # the test before has left the selection in its own branch
        view.press("ArrowUp")
        view.press("Home")
    flag("slow")
    button(view, letter).click()
    expect(text).to_contain_text(f"a{letter}" + "a" * 8)
    before = len(text.text_content())
    expect(text).to_contain_text(f"a{letter}" + "a" * (before + 5))
    expect(view.locator('.wb-tree [data-reason="open"]')).to_have_count(1)
    expect(view.locator(".wb-python")).not_to_contain_text("branched")
    flag("hold")  # so that it is a round under way which must give up
    button(view, "Stop").click() if how == "button" else notebook.interrupt()
    expect(view.get_by_text("Writing the branch")).to_be_hidden()
    expect(view).not_to_contain_text("KeyboardInterrupt")
    expect(view.locator(".wb-python")).to_contain_text("This run is")
    reached = view.locator(".wb-python code").first.text_content()
    assert re.fullmatch(r"Out\[3\]\.branched\[\d\]", reached)
    assert notebook.evaluate(f"{reached}.outputs[0].finish_reason") == "'cancelled'"
    expect(text).to_have_text("a" + notebook.evaluate(f"{reached}.text").strip("'"))


def test_a_clicked_beam_stays_in_view_while_its_rivals_grow_past_it(notebook, flag):
    view = view_of(notebook, "search")
    flag("slow")
    view.locator(".wb-branches td:first-child button").last.click()
    expect(view.locator(".wb-python")).to_contain_text(".branched[0]")
    tree = view.locator(".wb-viewport")
    tree.scroll_into_view_if_needed()
    expect(tree.locator(".wb-chosen.wb-selected")).to_be_in_viewport()
    expect(view.locator(".wb-charts")).to_contain_text("chosen")
    expect(view.locator(".wb-charts")).not_to_contain_text("drawn")


@pytest.mark.parametrize("touched", ["menu", "closed menu", "greyed button"])
def test_keys_stay_with_the_inspector_after_any_click(notebook, touched):
    view, page = view_of(notebook, "plain"), notebook.page
    view.locator('.wb-text [data-node="0"]').click()
    notebook.cell(INDEX["setup"]).locator(".jp-InputPrompt").click()
    if touched == "greyed button":
        button(view, "branch from here").click(force=True)
    else:
        view.get_by_label("colour by").click()
        if touched == "menu":
            view.get_by_label("colour by").select_option("entropy")
        page.keyboard.press("Escape") if touched == "closed menu" else None
    page.keyboard.press("m")
    assert page.locator(".jp-Notebook .jp-MarkdownCell").count() == 0
    if touched != "closed menu":  # which has the focus, and takes letters for its entries
        expect(view.locator(".wb-step .wb-heading")).to_contain_text("record 1 ")


def test_the_notebook_can_be_saved_from_inside_a_view(notebook):
    dirty = "window.jupyterapp.shell.currentWidget.context.model.dirty"
    notebook.set_source(INDEX["pool"], CELLS["pool"] + "\n")
    assert notebook.page.evaluate(dirty)
    view_of(notebook, "plain").locator(".wb-header b").click()
    notebook.page.keyboard.press("Control+s")
    notebook.page.wait_for_function(f"!{dirty}", timeout=30_000)  # sooner than an autosave


def test_no_part_of_any_view_lets_a_key_reach_the_notebook(notebook):
    for name in ("sampler", "pool", "diff", "debugger"):
        view = view_of(notebook, name)
        view.locator(".wb-header b").click()
        notebook.page.keyboard.press("m")
        for control in view.locator(
            ':is(button, [type="range"], [type="checkbox"]):enabled:visible'
        ).all():
            control.press("m")
    assert notebook.page.locator(".jp-Notebook .jp-MarkdownCell").count() == 0


def test_an_error_is_shown_at_its_line_and_the_mended_class_goes_on(notebook):
    view = view_of(notebook, "debugger")
    text = view.locator(".wb-text .wb-body")
    button(view, "Run").click()
    place = rf"Cell In\[{INDEX['class'] + 1}\], line 7, in Count.step"
    expect(view.locator(".wb-traceback")).to_contain_text(
        re.compile(rf"ZeroDivisionError.*{place}.*share = 1 / \(4 -")
    )
    expect(view.locator(".wb-locals")).to_contain_text("self.calls4")
    expect(view.locator(".wb-attributes")).to_have_text("letter'b'calls3")
    view.press("ArrowLeft")
    expect(view.locator(".wb-attributes .wb-changed")).to_have_text("2")
    view.press("ArrowRight")
    expect(button(view, "Step →")).to_be_disabled()

    def edit(condition):
        line = f"if {condition}: return wb.Sample(seq.vocab.only(seq.vocab.encode(self.letter)))"
        notebook.set_source(INDEX["class"], FAULTY.replace("share = 1 / (4 - self.calls)", line))
        notebook.run_cell(INDEX["class"])
        expect(view.locator(".wb-caveat")).to_contain_text("New code for Count.")
        button(view, "Step →").click()

    edit("self.calls == 4")
    expect(text).to_have_text("aaaab")
    expect(view.locator(".wb-caveat")).to_contain_text("It wrote the same up to step 2")
    expect(view.locator(".wb-traceback")).to_have_count(0)
    edit("self.calls == 2")
    expect(text).to_have_text("aab")
    expect(view.locator(".wb-caveat")).to_contain_text(
        "diverged at step 1: branch 0 now writes 'b' in the place of 'a'"
    )


def test_a_live_tree_grows_and_an_interrupt_leaves_the_partial_run(notebook, flag):
    flag("slow")
    notebook.start_cell(INDEX["live"])
    cell = notebook.cell(INDEX["live"])
    for node in (30, 120):
        expect(cell.locator(f'.wb-live .wb-chip[data-node="{node}"]')).to_be_visible()
    notebook.interrupt()
    expect(cell.locator(".wb-inspector .wb-ending").first).to_contain_text("cancelled")
    error = cell.locator('[data-mime-type="application/vnd.jupyter.stderr"]')
    expect(error).to_contain_text("lm.last_run")
    assert len(error.inner_text().splitlines()) < 10
    written = notebook.evaluate("lm.last_run.text").strip("'")
    assert len(written) > 50
    expect(cell.locator(".wb-text .wb-body")).to_have_text("c" + written)


def test_an_error_leaves_the_partial_run_however_soon_it_comes(notebook):
    notebook.set_source(INDEX["live"], f"{FAULTY}lm.run(Count('b'), 'b', **greedy)")
    notebook.run_cell(INDEX["live"])
    expect(view_of(notebook, "live").locator(".wb-text .wb-body")).to_have_text("baaa")
    notebook.set_source(INDEX["live"], CELLS["live"])


@pytest.mark.parametrize("end", ["restart", "shut_down"])
def test_without_its_kernel_a_view_says_so_and_can_still_be_read(notebook, end):
    if end == "shut_down":
        notebook.run_all()
    views = {
        name: view_of(notebook, name) for name in ("plain", "debugger", "sampler", "pool", "diff")
    }
    for view in views.values():
        expect(view).to_be_visible()
    expect(notebook.page.locator(".wb-gone")).to_have_count(0)
    getattr(notebook, end)()
    for name, view in views.items():
        expect(view.locator(".wb-gone")).to_contain_text("The kernel has gone")
        if name in ("sampler", "pool", "diff"):
            expect(view.locator(":is(button, input, select):enabled")).to_have_count(0)
    view = views["plain"]
    view.locator('.wb-tree [data-node="3"]').click()
    expect(view.locator(".wb-step .wb-heading")).to_contain_text("record 3 ")
    expect(view.locator(".wb-candidates .wb-taken")).to_have_count(1)
    expect(view.locator(".wb-branches")).to_have_count(0)
    expect(view).not_to_contain_text("Click a candidate")
    expect(views["debugger"].locator(".wb-controls")).to_have_count(0)
