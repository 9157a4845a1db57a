"""The explorer of a sweep: in Python, and in real JupyterLab."""

import gc
import weakref

import numpy as np
import pytest
from playwright.sync_api import expect
from sweep_example import HOSTILE, SETUP

import workbench as wb
from workbench.widgets.lifetime import close_collected
from workbench.widgets.registry import registry as open_widgets


def test_a_click_opens_its_own_run_after_the_table_is_sorted_and_filtered(names):
    results = wb.sweep(names["lm"], ["0"], {"plain": None}, seeds=range(4), progress=False)
    results.table = results.table.sort_values("seed", ascending=False).head(2)
    explorer = results.explore()
    view = explorer.children[0]
    view._do_select(0)
    assert (explorer.selected, explorer.inspector.run.seed) == (3, 3)
    explorer.selected = 2
    assert view._scene["selected"] == 1
    with pytest.raises(wb.InputError, match="selected is a row"):
        explorer.selected = 0


def test_a_sweep_in_which_all_failed_can_still_be_explored(names):
    results = wb.sweep(names["lm"], ["0"], {"broken": [names["broken"]]})
    explorer = results.explore()
    explorer.selected = 0
    assert HOSTILE in explorer.children[0]._scene["problem"]
    with pytest.raises(wb.InputError, match="failed"):
        results.plot_pareto("tokens", "logprob")


def test_the_table_leaves_out_a_preamble_that_all_prompts_share():
    lm = wb.toy("01 ", lambda _: {"0": 1.0})
    results = wb.sweep(lm, ["0000 " * 9 + end for end in ("01", "00")], {"a": []}, max_tokens=1)
    assert results.explore().children[0]._cells["words"]["prompt"]["labels"] == ["…01", "…00"]


@pytest.mark.slow
def test_selecting_opens_a_run_and_leaves_nothing_of_the_one_before(results):
    gc.collect()  # or an earlier test's widgets would go in the middle of the count
    close_collected()
    before = set(open_widgets)
    explorer = results.explore()
    assert (explorer.selected, explorer.inspector, explorer.y) == (None, None, "ones")
    explorer.selected = 0
    first, count = weakref.ref(explorer.inspector), len(open_widgets)
    for row in np.flatnonzero(results.table["error"].isna())[-5:]:
        explorer.selected = row
        assert explorer.inspector.run.text == results.table["text"][row]
        assert explorer.children[1:] == (explorer.inspector,)
    gc.collect()
    assert (first(), len(open_widgets)) == (None, count)
    for bad in (-1, 48, "0", True):
        with pytest.raises(wb.InputError, match="selected"):
            explorer.selected = bad
    explorer.close()
    assert set(open_widgets) == before


def test_a_cell_with_no_run_says_why(results, monkeypatch):
    def missing(self, row):
        raise wb.FileError("its file is gone")

    explorer = results.explore()
    explorer.selected = 0
    monkeypatch.setattr(type(results), "run", missing)
    explorer.selected = 1
    (view,) = explorer.children
    assert "its file is gone" in view._scene["problem"]
    explorer.selected = None
    assert view._scene["problem"] is None


@pytest.fixture(scope="module")
def notebook(lab):
    cells = [SETUP, "explorer = results.explore(x='seconds', y='logprob')\nexplorer"]
    opened = lab.create("sweep.ipynb", cells, viewport={"width": 1280, "height": 2400})
    errors = []
    opened.page.on("pageerror", lambda error: errors.append(error.stack or ""))
    opened.run_all()
    yield opened
    markup = opened.page.locator(".wb-explorer img").count()
    opened.close()
    assert [stack for stack in errors if "blob:" in stack] == []
    assert markup == 0


@pytest.fixture
def view(notebook):
    found = notebook.cell(1).locator(".wb-explorer")
    expect(found).to_have_attribute("aria-busy", "false")
    return found


def select_in_python(notebook, view, row):
    notebook.evaluate(f"setattr(explorer, 'selected', {row})")
    expect(view.locator("tr[aria-current]")).to_have_attribute("data-row", str(row))


def expect_run(notebook, row):
    notebook.wait_until(f"explorer.selected == {row}")
    inspector = notebook.cell(1).locator(".wb-inspector")
    expect(inspector).to_have_count(1)
    text = notebook.evaluate(f"results.table.prompt[{row}] + results.table.text[{row}]")
    expect(inspector.locator(".wb-text .wb-body")).to_contain_text(text.strip("'"))


@pytest.mark.notebook
@pytest.mark.browser
def test_a_row_a_key_and_a_point_each_open_their_run(notebook, view):
    view.locator("tr[data-row='13']").click()
    expect_run(notebook, 13)
    notebook.page.keyboard.press("ArrowDown")
    expect_run(notebook, 14)
    expect(view.locator(".wb-range")).to_have_text("15\N{EN DASH}28 of 48")

    lowest = int(notebook.evaluate("int(results.table.logprob.idxmin())"))
    select_in_python(notebook, view, lowest)
    ring, plot = view.locator(".wb-ring").bounding_box(), view.locator(".wb-plot").bounding_box()
    assert ring["y"] > plot["y"] + 0.75 * plot["height"]
    view.press("Escape")
    expect(notebook.cell(1).locator(".wb-inspector")).to_have_count(0)
    notebook.page.mouse.click(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    expect_run(notebook, lowest)


@pytest.mark.notebook
@pytest.mark.browser
def test_cells_are_sorted_and_filtered_and_failures_are_shown(notebook, view):
    view.get_by_label("y axis", exact=True).select_option("ones")
    notebook.wait_until("explorer.y == 'ones'")
    for _ in range(2):
        view.get_by_title("Sort by ones").click()
    most = notebook.evaluate("int(results.table.ones.idxmax())")
    expect(view.locator("tbody tr").first).to_have_attribute("data-row", most)

    view.get_by_label("strategy", exact=True).select_option(f"all of {HOSTILE}")
    expect(view.locator("tbody .wb-col-strategy")).to_contain_text([HOSTILE] * 12)
    view.get_by_role("button", name="6 failed").click()
    expect(view.locator(".wb-range")).to_have_text("no cell matches")
    view.get_by_label("strategy", exact=True).select_option("all")
    expect(view.locator("tbody .wb-col-text")).to_contain_text([HOSTILE] * 6)
    view.locator("tbody tr").first.click()
    expect(view.get_by_role("alert")).to_contain_text(HOSTILE)
