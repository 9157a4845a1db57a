"""Widgets that no variable names, and a KV view that follows its engine, in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

SETUP = """
import gc, threading, time, weakref
import ipywidgets
from workbench.widgets.registry import registry
import workbench as wb

lm = wb.toy("ab", lambda _: {"a": 1, "b": 1})
made = weakref.WeakValueDictionary()

def view(name):
    made[name] = widget = lm.generate("a", max_tokens=3).inspect()
    return widget

def alive():
    gc.collect()
    return sorted(made)

release, polls = threading.Event(), []

class Held(wb.Controller):
    def step(self, seq):
        time.sleep(0.1)
        return wb.Stop() if release.is_set() else wb.Sample()
"""
CELLS = {
    "setup": SETUP,
    "pool": "pool = wb.KVView(lm, follow=True)\npool.on_msg(lambda *_: polls.append(1))\npool",
    "bare": "lm.generate('a', max_tokens=3)",
    "first": "display(view('twice'))",
    "second": "display(made['twice'])",
    "boxed": "display(ipywidgets.HBox([view('boxed')]))",
    "output": "out = ipywidgets.Output()\nout",
    "writer": "if 'written' not in made:\n    with out:\n        display(view('written'))",
    "callback": """
button, target = ipywidgets.Button(description="show"), ipywidgets.Output()
@button.on_click
@target.capture(clear_output=True)
def show(_):
    display(view("second click" if "first click" in made else "first click"))
display(button, target)
""",
    "doomed": "display(view('doomed'))",
}


def cell(notebook, name):
    return notebook.cell(list(CELLS).index(name))


def expect_an_answer(view):
    """Only the kernel can say this."""
    view.locator(".wb-try input").fill("#9999")
    view.locator(".wb-try input").press("Enter")
    expect(view.locator(".wb-answer")).to_contain_text("9999")


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.create("lifetime.ipynb", list(CELLS.values()))
    opened.run_all()
    expect(cell(opened, "doomed").locator(".wb-inspector")).to_be_visible()
    yield opened
    opened.close()


def test_the_kv_view_follows_a_busy_engine_and_leaves_an_idle_one_alone(notebook):
    view = cell(notebook, "pool")

    def expect_no_polls():
        notebook.page.wait_for_timeout(1000)
        before = notebook.evaluate("len(polls)")
        notebook.page.wait_for_timeout(3500)
        assert notebook.evaluate("len(polls)") == before

    view.scroll_into_view_if_needed()
    notebook.wait_until("not pool._busy")
    expect(view.locator(".wb-queues")).to_have_count(0)
    notebook.evaluate("lm.submit(Held(), 'b', max_tokens=9999, priority=3)")
    notebook.evaluate("0")
    running = view.locator('[data-queue="running"] .wb-queued')
    expect(running).to_contain_text("priority 3")
    expect(running).not_to_have_text(running.text_content())
    cell(notebook, "doomed").scroll_into_view_if_needed()
    expect_no_polls()
    notebook.evaluate("release.set()")
    view.scroll_into_view_if_needed()
    expect(view.locator(".wb-queues")).to_have_count(0)
    notebook.wait_until("not pool._busy")
    expect_no_polls()
    view.get_by_role("button", name="follow").click()
    notebook.wait_until("not pool.follow")


def test_running_a_cell_again_adds_no_widget(notebook):
    def widgets():  # two requests, since comms are closed when one ends
        return notebook.evaluate("alive()"), notebook.evaluate("len(registry)")

    before = widgets()
    for _ in range(3):
        notebook.run_cell(list(CELLS).index("bare"))
    assert widgets() == before


def test_what_is_on_screen_outlives_the_collector_and_a_reload(notebook):
    for name in ("first click", "second click"):
        cell(notebook, "callback").get_by_role("button", name="show").click()
        notebook.wait_until(f"{name!r} in made and len(target.outputs) == 2")
    for name in ("first", "writer"):
        notebook.run_cell(list(CELLS).index(name))
    notebook.delete_cell(list(CELLS).index("doomed"))
    notebook.run_cell(list(CELLS).index("bare"))
    notebook.wait_until("alive() == ['boxed', 'second click', 'twice', 'written']")
    for reload in (False, True):
        if reload:
            notebook.reload()
        for name in ("bare", "first", "second", "boxed", "output", "callback"):
            expect_an_answer(cell(notebook, name))
