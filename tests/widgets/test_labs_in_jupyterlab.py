"""The labs in real JupyterLab, in headless Chromium."""

import pytest
import tiny
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

HOSTILE = '</script><img src=x onerror="window.hacked=1">$x$'
SETUP = f"""
import time
import workbench as wb

HOSTILE = {HOSTILE!r}
WEIGHTS = {{"a": 0.5, "b": 0.3, "ab": 0.15, HOSTILE: 0.05}}
lm = wb.toy([*WEIGHTS, " ", "1", b"\\xc3", b"\\xa9"], lambda _: WEIGHTS)
calls = []

def slow(logits, context):
    calls.append(1)
    time.sleep(0.15)
    return logits

def hostile(logits, context):
    raise ValueError(HOSTILE)

hostile.__name__ = HOSTILE

import sys
sys.path.insert(0, {str(tiny.HERE)!r})
import hooked
"""
CELLS = {
    "setup": SETUP,
    "constraint": "constraint = wb.ConstraintLab(lm.vocab)\nconstraint",
    "tokens": "tokens = wb.TokenLab(lm)\ntokens",
    "sampler": "sampler = wb.SamplerLab(lm, HOSTILE)\nsampler",
    "steering": "steering = wb.SteeringLab(hooked.fresh_lm(), HOSTILE, wb.Steering({0: hooked.UP}))"
    "\nsteering",
}


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.create("labs.ipynb", list(CELLS.values()))
    errors = []
    opened.page.on("pageerror", lambda error: errors.append(error.stack or ""))
    opened.run_all()
    yield opened
    markup = opened.page.locator(".wb-lab").locator("img, script").count()
    hacked = opened.page.evaluate("window.hacked")
    cells = opened.page.locator(".jp-Notebook .jp-Cell").count()
    opened.close()
    assert [stack for stack in errors if "blob:" in stack] == []
    assert (markup, hacked) == (0, None)
    assert cells == len(CELLS)  # typing "a" or "b" did not reach the notebook's shortcuts


def view_of(notebook, name):
    view = notebook.cell(list(CELLS).index(name)).locator(".wb-lab")
    expect(view).to_have_attribute("aria-busy", "false")
    return view


def retype(box, text):
    box.fill("")
    box.press_sequentially(text)


def set_stages(notebook, stages, count):
    view = view_of(notebook, "sampler")
    notebook.evaluate("setattr(sampler, 'sampler', [])")
    expect(view.locator(".wb-stage")).to_have_count(0)
    notebook.evaluate(f"setattr(sampler, 'sampler', {stages})")
    expect(view.locator(".wb-stage")).to_have_count(count)
    return view


def test_a_regex_and_a_text_are_typed_and_a_token_is_clicked(notebook):
    view = view_of(notebook, "constraint")
    source, text = view.locator(".wb-source textarea"), view.locator(".wb-typed textarea")
    retype(source, "😀|(ab")
    expect(view.locator(".wb-source .wb-error")).to_contain_text("missing )")
    expect(view.locator(".wb-source mark")).to_have_text("(")
    source.press_sequentially(")+ 1")
    text.press_sequentially("abab")
    notebook.wait_until(
        "(constraint.constraint, constraint.text) == (wb.Regex('😀|(ab)+ 1'), 'abab')"
    )
    expect(view.locator(".wb-allowed")).to_have_text(["a", "ab", "·"])
    expect(view.locator(".wb-count")).to_have_text("3")
    expect(view.locator(".wb-edge.wb-open text")).to_have_text(["space", "a"])

    view.locator(".wb-allowed").last.click()
    expect(text).to_have_value("abab ")
    expect(view.locator(".wb-ghost")).to_have_text("1")
    view.get_by_role("button", name="Append").click()
    expect(view.locator(".wb-status")).to_have_text("✓ complete")
    expect(view.locator(".wb-current .wb-accepting")).to_have_count(1)
    notebook.wait_until("constraint.state.complete")


def test_refused_text_is_marked_and_a_token_is_explained(notebook):
    view = view_of(notebook, "constraint")
    notebook.evaluate("setattr(constraint, 'constraint', wb.Choices(['ab', 'a' + HOSTILE[:9]]))")
    expect(view.locator(".wb-source textarea")).not_to_be_editable()
    retype(view.locator(".wb-typed textarea"), "a" + HOSTILE)
    expect(view.locator(".wb-typed mark")).to_have_text(HOSTILE[9:])
    notebook.wait_until("constraint.text == 'a' + HOSTILE and constraint.state is None")
    view.locator(".wb-query").fill("script")
    view.locator(".wb-refused").click()
    expect(view.locator(".wb-verdict")).to_contain_text(f"{HOSTILE}' is refused")


def test_a_grammar_shows_its_terminals(notebook):
    view = view_of(notebook, "constraint")
    view.get_by_role("button", name="Lark").click()
    expect(view.locator(".wb-terminal")).to_have_text(["NUMBER", '"("'])
    expect(view.locator(".wb-automaton")).to_be_hidden()
    notebook.wait_until("isinstance(constraint.constraint, wb.Grammar)")


def test_typing_while_the_kernel_is_busy_loses_nothing(notebook):
    view = view_of(notebook, "tokens")
    notebook.evaluate(
        "setattr(tokens, '_do_text', lambda text, do=tokens._do_text: (slow(0, 0), do(text)))"
    )
    notebook.evaluate("calls.clear()")
    text = "ab 1" * 15
    view.locator("textarea").press_sequentially(text, delay=10)
    expect(view.locator(".wb-card:has(small)")).to_have_count(45)
    expect(view.locator("textarea")).to_have_value(text)
    assert notebook.evaluate("tokens.text") == repr(text)
    assert int(notebook.evaluate("len(calls)")) < len(text) * 0.8


def test_tokens_bytes_and_healing(notebook):
    view = view_of(notebook, "tokens")
    view.locator("textarea").fill(f"{HOSTILE}éa")
    expect(view.locator(".wb-group .wb-split")).to_have_text([r"\xc36", r"\xa97"])
    expect(view.locator(".wb-group .wb-tail")).to_have_text("a0")
    expect(view.locator(".wb-plain .wb-meter").first).to_have_text("50.0%")
    view.locator(".wb-mended button.wb-healed").click()
    notebook.wait_until("tokens.text == HOSTILE + 'éab'")


def test_a_slider_is_dragged_without_a_backlog(notebook):
    view = set_stages(notebook, "[slow, wb.MinP(0)]", 2)
    slider, mouse = view.get_by_role("slider"), notebook.page.mouse
    slider.hover(position={"x": 8, "y": 10})
    box = slider.bounding_box()
    notebook.evaluate("calls.clear()")
    mouse.down()
    mouse.move(box["x"] + box["width"], box["y"] + 10, steps=40)
    mouse.up()
    notebook.wait_until("sampler.sampler[1] == wb.MinP(1.0)")
    expect(view.locator(".wb-bars .wb-fate")).to_have_text(["removed by 2MinP"] * 3)
    expect(view.get_by_role("spinbutton")).to_have_value("1")
    assert int(notebook.evaluate("len(calls)")) < 30

    retype(view.get_by_role("spinbutton"), "0.05")
    notebook.wait_until("sampler.sampler[1] == wb.MinP(0.05)")
    retype(view.get_by_role("spinbutton"), "7")
    expect(view.locator(".wb-error:visible")).to_contain_text("from 0 to 1")


def test_stages_are_reordered_switched_removed_and_added(notebook):
    view = set_stages(notebook, "[wb.MinP(0.2), wb.Temperature(0.5)]", 2)
    names, left = view.locator(".wb-stage label"), view.locator(".wb-levels td:nth-child(2)").last
    expect(left).to_have_text("3")
    view.get_by_role("button", name="Move up: Temperature").click()
    expect(names).to_have_text(["Temperature", "MinP"])
    expect(left).to_have_text("2")
    view.locator(".wb-grip").first.drag_to(view.locator(".wb-stage").last)
    expect(names).to_have_text(["MinP", "Temperature"])
    view.get_by_role("checkbox", name="MinP").uncheck()
    expect(left).to_have_text("4")
    view.get_by_label("Add a stage").select_option("Greedy")
    view.get_by_role("button", name="Remove: Temperature").click()
    expect(names).to_have_text(["MinP", "Greedy"])
    notebook.wait_until("sampler.sampler == [wb.Greedy()]")


def test_a_hostile_stage_fails_in_place(notebook):
    view = set_stages(notebook, "[hostile]", 1)
    for part in (".wb-context", ".wb-stage label", ".wb-stage .wb-error"):
        expect(view.locator(part)).to_contain_text(HOSTILE)
    expect(view.locator(".wb-bars")).to_contain_text(HOSTILE.replace(" ", "·"))


def test_the_search_box_judges_all_of_a_text_and_a_source_shows_its_warning(notebook):
    view = view_of(notebook, "constraint")
    notebook.evaluate("setattr(constraint, 'constraint', wb.Regex('1+ a'))")
    notebook.evaluate("setattr(constraint, 'text', '')")
    expect(view.locator(".wb-source textarea")).to_have_value("1+ a")
    for typed, verdict in [
        ("11 b", "✕ That is 4 tokens. '11 ' can come, but then 'b' is refused"),
        ("11 a", "✓ That is 4 tokens. All are allowed, and the text is then complete."),
    ]:
        view.locator(".wb-query").fill(typed)
        expect(view.locator(".wb-verdict")).to_contain_text(verdict)
    for tab, source, part, words in [
        ("JSON Schema", '{"type": "integer", "maximun": 10}', ".wb-caveat", "mean 'maximum'?"),
        ("JSON Schema", '{"type": "integer", "maximum": 10}', ".wb-verdict", "over `maximum: 10`"),
        ("Lark", 'start: ("a" | "b"', ".wb-source .wb-error", "a bracket is not closed"),
    ]:
        view.get_by_role("button", name=tab).click()
        expect(view.get_by_role("button", name=tab)).to_have_attribute("aria-pressed", "true")
        view.get_by_role("button", name="Clear").click()
        view.locator(".wb-source textarea").fill(source)
        expect(view.locator(part)).to_contain_text(words)
    expect(view.locator(".wb-caveat")).to_have_count(0)


def test_a_coin_is_shown_as_the_mean_of_its_flips_and_its_slider_moves_the_bars(notebook):
    view = set_stages(notebook, "[wb.XTC(0.5, 0.2)]", 1)
    drawn = view.locator(".wb-bars tbody td:nth-child(4)").first
    expect(drawn).to_have_text("25.0%")
    expect(view.locator(".wb-likeliest")).to_contain_text("what runs draw on average")
    view.get_by_role("spinbutton").first.fill("0.6")
    expect(drawn).to_have_text("20.0%")
    expect(view.locator(".wb-bars .wb-winner .wb-after")).to_be_visible()


def test_the_steering_labs_slider_writes_the_text_again(notebook):
    view = view_of(notebook, "steering")
    plain, steered = view.locator(".wb-side .wb-prose").all()
    expect(plain).to_contain_text(HOSTILE)
    expect(steered.locator(".wb-apart")).not_to_be_empty()
    view.get_by_label("Steering scale, exactly").fill("0")
    expect(steered.locator(".wb-apart")).to_be_empty()
    assert steered.inner_text() == plain.inner_text()
    view.get_by_role("slider").press("End")
    notebook.wait_until("steering.scale == 4")
    notebook.evaluate("setattr(steering, 'scale', -7.5)")
    expect(view.get_by_role("slider")).to_have_value("-7.5")
