"""The site's parts, on a small site of one notebook. `./run docs` checks the real one."""

import nbformat
import pytest
from playwright.sync_api import expect
from sweep_example import SETUP

from website import execution
from website.__main__ import render
from website.links import broken_links
from website.sources import navigation, write_notebook

HOSTILE = "</script></iframe><img src=x onerror='top.hacked=1'>&amp;$state"
TOY = f"""
HOSTILE = {HOSTILE!r}
toy = wb.toy(["a", "b", HOSTILE], lambda _: {{"a": 0.3, "b": 0.2, HOSTILE: 0.5}})
"""
CELLS = [
    SETUP + TOY,
    "print(HOSTILE[:5], end='', flush=True)\nprint(HOSTILE[5:])",
    "toy.generate(HOSTILE, constraint=wb.Regex('a|b'), seed=0)",
    "wb.TokenLab(toy, HOSTILE)",
    "explorer = results.explore()\nexplorer.selected = 0\nexplorer",
]
ALL_FIT = """[...document.querySelectorAll("iframe")].every(
    (one) => Math.abs(one.clientHeight - one.contentDocument.body.offsetHeight) < 2)"""


def write(path, *cells):
    title = nbformat.v4.new_markdown_cell("# A lesson\n\n## On zebras")
    notebook = nbformat.v4.new_notebook(cells=[title, *map(nbformat.v4.new_code_cell, cells)])
    nbformat.write(notebook, path)
    return path


@pytest.mark.parametrize(
    ("markup", "fault"),
    [
        ('<a href="a%20b.html#here">', None),
        ('<a href="#"><a href="../in/page.html?q=1">', None),
        ('<a href="https://example.org/">', None),
        ('<img src="data:,">', None),
        ('<a href="a%20b.html#there">', "has no such anchor"),
        ('<a href="#here">', "has no such anchor"),
        ('<img src="lost.png">', "is not in the site"),
        ('<a href="../../outside.html">', "is not in the site"),
        ('<a href="../in">', "is not in the site"),
        ('<script src="//example.org/x.js"></script>', "is fetched from elsewhere"),
        ('<link href="https://example.org/x.css">', "is fetched from elsewhere"),
    ],
)
def test_broken_links_and_outside_resources_are_found(markup, fault, tmp_path):
    (folder := tmp_path / "site/in").mkdir(parents=True)
    (tmp_path / "outside.html").touch()
    (folder / "a b.html").write_text('<p id="here">')
    (folder / "page.html").write_text(markup)
    address = markup.split('"')[1]
    assert broken_links(tmp_path / "site") == [f"in/page.html: {address} {fault}"] * bool(fault)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["[a](lost.md)", "[a](#lost)", '<a href="lost.html">a</a>'])
def test_a_broken_link_fails_the_build(link, tmp_path):
    (sources := tmp_path / "sources").mkdir()
    (sources / "index.md").write_text(f"# A page\n\n{link}\n")
    assert render(sources, tmp_path / "site")


@pytest.mark.notebook
def test_outputs_are_kept_until_the_notebook_or_a_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "_KEPT", tmp_path / "kept")
    monkeypatch.setattr(execution, "ROOT", tmp_path)
    (tmp_path / "website").mkdir()
    (views := tmp_path / "website/views.py").touch()
    code = "import uuid; print(uuid.uuid4(), end='')"
    path = write(tmp_path / "lesson.ipynb", code)

    def output():
        return execution.executed(path).cells[1].outputs[0].text

    first = output()
    assert output() == first
    views.write_text("# changed")
    second = output()
    write(path, f"{code}  # changed")
    assert len({first, second, output()}) == 3
    assert len(list((tmp_path / "kept").iterdir())) == 1


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("website")
    (sources := home / "sources").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "_KEPT", home / "kept")
        notebook = execution.execute(write(home / "lesson.ipynb", *CELLS))
    write_notebook(notebook, sources / "lesson.ipynb")
    (sources / "index.md").write_text(f"# Start\n\n{navigation({'Lessons': ['lesson.ipynb']})}")
    assert render(sources, home / "site") == []
    return home / "site"


@pytest.fixture
def page(site, chromium):
    """The first page, from disk and offline. Nothing may raise, or be asked of the network."""
    context, trouble = chromium.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("request", lambda one: one.url.startswith(("file:", "data:")) or trouble.append(one))
    expect.set_options(timeout=30_000)
    page.goto((site / "index.html").as_uri())
    yield page
    context.close()
    assert trouble == []


@pytest.mark.browser
def test_search_finds_a_heading(page):
    page.get_by_placeholder("Search").fill("zebra")
    page.keyboard.press("Enter")
    page.locator("#search-results a").first.click()
    expect(page.locator("h1")).to_contain_text("A lesson")


@pytest.mark.browser
def test_views_are_drawn_whole_and_hostile_text_stays_text(page):
    page.locator(".sidebar-tree").get_by_text("A lesson").click()
    frames = page.locator("figure.view iframe")
    expect(frames).to_have_count(4)
    inspector, lab, explorer, cell = (frame.content_frame for frame in frames.all())
    inspector.get_by_text("masked: why?").click()
    expect(inspector.locator(".wb-answer")).to_contain_text("The constraint refuses")
    expect(inspector.locator(".wb-text")).to_contain_text(HOSTILE)
    expect(page.locator(".output.stream").last).to_have_text(HOSTILE)
    expect(lab.locator("textarea")).to_have_value(HOSTILE)
    expect(explorer.locator("main")).to_contain_text("greedy")
    expect(cell.locator(".wb-inspector")).to_be_visible()
    assert page.evaluate("window.hacked") is None
    page.wait_for_function(ALL_FIT)


@pytest.mark.browser
@pytest.mark.parametrize("frames_first", [False, True])
def test_frames_fit_whether_they_load_before_the_script_or_after(site, page, frames_first):
    script = (site / "_static/site.js").read_text("utf-8")
    page.route("**/site.js*", lambda route: route.fulfill(body=""))
    if not frames_first:
        page.add_init_script(script)
    page.goto((site / "lesson.html").as_uri())
    if frames_first:
        assert not page.evaluate(ALL_FIT)
        page.add_script_tag(content=script)
    page.wait_for_function(ALL_FIT)


@pytest.mark.browser
def test_firefox_draws_the_views_too(site, firefox):
    firefox.open((site / "lesson.html").as_uri(), 1280)
    for frame, part in enumerate([".wb-inspector", "textarea", ".wb-chosen-cell", ".wb-inspector"]):
        assert firefox.evaluate(f"!!frames[{frame}].document.querySelector({part!r})")
    assert firefox.evaluate(ALL_FIT)


@pytest.mark.browser
def test_a_view_follows_the_pages_theme(site, page):
    page.goto((site / "lesson.html").as_uri())
    inspector = page.frame_locator("figure.view iframe").first.locator(".wb-inspector")
    expect(inspector).to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator(".theme-toggle:visible").click()
    expect(page.locator("body")).to_have_attribute("data-theme", "dark")
    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    expect(inspector).to_have_css("background-color", dark)
