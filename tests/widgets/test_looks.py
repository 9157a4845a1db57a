"""Every view in real JupyterLab: its text meets WCAG AA in both themes, and fits a phone."""

import pytest
import tiny
from playwright.sync_api import expect

pytestmark = [pytest.mark.notebook, pytest.mark.browser]

SETUP = """
import controllers
import workbench as wb

WEIGHTS = {" the": 0.6, " cat": 0.3, "\\n": 0.1, " rare": 1e-5, b"\\xe9": 0.05, b"\\xa6\\x96": 0.05}
lm = wb.toy(list(WEIGHTS), lambda _: WEIGHTS)
lm.engine.name = "HuggingFaceTB/SmolLM2-135M-Instruct"

class Mixed(wb.Controller):
    def step(self, seq):
        self.count = len(seq.generated)
        seq.variables["count"] = self.count
        seq.annotate(count=self.count)
        if self.count == 2 and not hasattr(self, "went_back"):
            self.went_back = True
            return wb.Splice(" rare\\n", backtrack=1)
        rare = seq.vocab.only(seq.vocab.encode(" rare")) if self.count == 0 else None
        return wb.Sample(rare) if self.count < 9 else 1 / 0

run = lm.run(Mixed(), " the" * 9, n=2, max_tokens=8, sampler=[wb.TopK(3)], seed=0)
"""
SETUP += f"""
import sys
sys.path.insert(0, {str(tiny.HERE)!r})
import hooked

sure = hooked.tiny.tiny_model()
sure.lm_head.weight.data *= 12  # so that the lens has every shade
small, up = hooked.tiny.quiet_lm(sure), wb.Steering({{0: hooked.UP}})
"""
CELLS = {
    "inspector": "view = run.inspect()\nview",
    "search": "lm.run(controllers.BeamSearch(3), ' the', max_tokens=5)",
    "debugger": "debugger = lm.debug(Mixed(), ' the', seed=0)\ndebugger.resume()\ndebugger",
    "pool": "wb.KVView(lm)",
    "crowded": "lm.generate(' the' * 3, n=64, max_tokens=12, seed=0)",
    "cold": "lm.generate(' the', sampler=[wb.Temperature(0.09)], max_tokens=2, seed=0)",
    "removed": "lm.generate(' the', sampler=[wb.TopK(2)], constraint=wb.Regex('[ a-z]+'),"
    " max_tokens=1, seed=0)",
    "constraint": "wb.ConstraintLab(lm, wb.Regex('( the)+ cat'), text=' the x')",
    "tokens": "wb.TokenLab(lm, ' the首 cat')",
    "sampler": "wb.SamplerLab(lm, ' the', [wb.XTC(), wb.TopK(2)])",
    "certain": "wb.SamplerLab(lm, ' the', [wb.Temperature(0.09)])",
    "lens": "small.generate('the', steering=up, layers='all', max_tokens=9, seed=0)",
    "steering": "wb.SteeringLab(small, 'the', up)",
    "diff": "wb.DiffLab(run, run)",
    "explorer": "wb.sweep(lm, [' the'], {'temperature then min-p, in that order': "
    "wb.Grid(lambda t, p: [wb.Temperature(t), wb.MinP(p)], t=[0.7, 1.5], p=[0.02, 0.2])},"
    " max_tokens=3).explore()",
}
# Contrast as WCAG 2 defines it, of each text over all the backgrounds under it.
FAULTS = """(root) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour, alpha = 1) => {
    Object.assign(pen, { fillStyle: colour, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const faults = new Set();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const [text, own] = [walker.currentNode.data.trim(), walker.currentNode.parentElement];
    const exempt = own.closest(":disabled, [inert], .wb-copy, style, title, option");
    if (!text || exempt || !own.checkVisibility({ visibilityProperty: true })) continue;
    const above = [];
    for (let at = own; at; at = at.parentElement) above.unshift(getComputedStyle(at));
    const bar = own.closest(".wb-meter")?.querySelector("i");
    const disc = own.closest(".wb-state")?.querySelector("circle");
    const under = ["#fff", ...above.map((style) => style.backgroundColor)];
    if (bar) under.push(getComputedStyle(bar).backgroundColor);
    if (disc) under.push(getComputedStyle(disc).fill);
    const paper = under.map((colour) => paint(colour)).at(-1);
    const style = above.at(-1);
    const opacity = above.reduce((product, one) => product * one.opacity, 1);
    const ink = paint(own instanceof SVGElement ? style.fill : style.color, opacity);
    const ratio = Math.max(ink, paper) / Math.min(ink, paper);
    const name = `${own.getAttribute("class")} ${text.slice(0, 20)}`;
    if (ratio < 4.5) faults.add(`${name}: contrast ${ratio.toFixed(2)}`);
    if (Number.parseFloat(style.fontSize) < 12) faults.add(`${name}: ${style.fontSize}`);
  }
  return [...faults];
}"""

# Models' text may end in an ellipsis. A heading or a fate may not, and a figure that does is wrong.
CUT_FIGURES = """(root) => {
  const cut = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const [text, own] = [walker.currentNode.data.trim(), walker.currentNode.parentElement];
    const cell = own.closest("th, td");
    const matters = cell?.matches("th, .wb-fate") ? text : /^\\W?\\d[\\d.,e%+-]*$/.test(text);
    if (!cell || !matters || !own.checkVisibility()) continue;
    const range = document.createRange();
    if (cell.matches(".wb-fate")) range.selectNodeContents(own.closest("button, td"));
    else range.selectNode(walker.currentNode);
    const { paddingLeft, paddingRight } = getComputedStyle(cell);
    const padding = Number.parseFloat(paddingLeft) + Number.parseFloat(paddingRight);
    const room = cell.getBoundingClientRect().width - padding;
    if (range.getBoundingClientRect().width > room + 0.5) cut.push(text);
  }
  return cut;
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.create("looks.ipynb", [SETUP, *CELLS.values()])
    opened.run_all()
    expect(opened.page.locator(".wb-frame")).to_have_count(len(CELLS))
    expect(opened.page.locator(".wb-traceback")).to_be_visible()
    yield opened
    opened.close()


def view_of(notebook, name):
    return notebook.cell(1 + list(CELLS).index(name)).locator(".wb-frame")


@pytest.mark.parametrize("dark", [False, True])
def test_all_text_is_large_and_strong_enough(notebook, dark):
    notebook.set_theme(dark=dark)
    faults = {name: view_of(notebook, name).evaluate(FAULTS) for name in CELLS}
    view = view_of(notebook, "inspector")
    for colouring in view.locator(".wb-colour-by option").all_inner_texts():
        view.get_by_label("colour by").select_option(colouring)
        faults[colouring] = view.evaluate(FAULTS)
    snapshot = notebook.cell(1).locator(".wb-snapshot")
    faults["snapshot"] = snapshot.evaluate(
        f"(own) => ({FAULTS})(own.closest('.jp-Cell').appendChild(own.cloneNode(true)))"
    )
    notebook.page.evaluate("document.querySelector('.jp-Cell > .wb-snapshot').remove()")
    assert {name: found for name, found in faults.items() if found} == {}


def test_the_check_finds_faint_and_small_text(notebook):
    made = """() => Object.assign(document.body.appendChild(document.createElement("p")),
        {textContent: "x", style: "color:#777;background:#fff;font-size:11px"})"""
    found = notebook.page.evaluate(f"({FAULTS})(({made})())")
    assert found == ["null x: contrast 4.48", "null x: 11px"]


@pytest.mark.parametrize("width", [1280, 390])
def test_no_view_is_cut_off_and_a_grids_rows_can_be_told_apart(notebook, width):
    notebook.page.set_viewport_size({"width": width, "height": 1200})
    fits = "(own) => own.scrollWidth <= own.clientWidth && own.clientWidth < window.innerWidth"
    for name in CELLS:
        view = view_of(notebook, name)
        notebook.page.wait_for_function(fits, arg=view.element_handle())
        assert view.locator(".wb-header").bounding_box()["height"] < 150, name
    cut = {name: view_of(notebook, name).evaluate(CUT_FIGURES) for name in CELLS}
    assert {name: found for name, found in cut.items() if found} == {}
    own_parts = view_of(notebook, "explorer").locator(".wb-named .wb-cut > :last-child")
    expect(own_parts).to_have_text([f"(t={t}, p={p})" for t in (0.7, 1.5) for p in (0.02, 0.2)])
    assert all(part.evaluate(fits) for part in own_parts.all())
    blocks = view_of(notebook, "pool").locator(".wb-block > span > :first-child")
    assert min(block.bounding_box()["width"] for block in blocks.all()) > 7
    assert all(text.strip() for text in blocks.all_text_contents())
    expect(view_of(notebook, "pool").locator(".wb-kv-names > .wb-note").first).to_contain_text("“")


def test_a_crowded_tree_on_a_phone_shows_what_follows_its_selection(notebook):
    tree = view_of(notebook, "crowded").locator(".wb-viewport")
    tree.scroll_into_view_if_needed()
    in_left_half = """(own) => {
      const chip = own.querySelector(".wb-selected")?.getBoundingClientRect();
      const box = own.getBoundingClientRect();
      return box.width < 390 && chip?.left >= box.left && chip.right < box.left + box.width / 2;
    }"""
    notebook.page.set_viewport_size({"width": 390, "height": 1200})
    notebook.page.wait_for_function(in_left_half, arg=tree.element_handle())
    expect(tree.locator(".wb-selected")).to_have_count(1)
