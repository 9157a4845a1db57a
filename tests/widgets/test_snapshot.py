"""The static HTML of a run, and what is shown where there is no kernel."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

import workbench as wb
from workbench.widgets import snapshot_html

HOSTILE = '</script><img src=x onerror="window.hacked=1">'


def parse(run):
    return ElementTree.fromstring(snapshot_html(run))


def coloured(run):
    return [span.text for span in parse(run).iter("span") if "background" in span.get("style")]


@pytest.mark.parametrize("trace", [True, False])
def test_text_is_never_markup(trace):
    run = wb.toy([HOSTILE], lambda _: {HOSTILE: 1}).generate(HOSTILE, max_tokens=1, trace=trace)
    run.model = run.error = HOSTILE
    page = parse(run)
    assert {element.tag for element in page.iter()} == {"div", "b", "span", "code", "pre"}
    assert "".join(page.itertext()).count(HOSTILE) == (4 if trace else 3)


def test_the_output_is_coloured_without_its_eos():
    lm = wb.toy(["a", "b"], lambda text: {"b": 1} if len(text) < 3 else {"<eos>": 1})
    assert coloured(lm.generate("a")) == ["b", "b"]


def test_a_stop_string_is_cut_out_of_its_token():
    lm = wb.toy(["a", "b.c"], lambda _: {"b.c": 1})
    assert coloured(lm.generate("a", stop=".")) == ["b"]


def test_a_healed_prompt_is_whole_and_only_the_new_text_is_coloured():
    lm = wb.toy(["http", ":", "://", "x"], lambda text: {"x" if "/" in text else "://": 1})
    run = lm.generate("http:", heal=True, max_tokens=2)
    assert parse(run).find("pre/span").text == "http:"
    assert coloured(run) == ["//", "x"]


@pytest.mark.parametrize(("n", "tokens"), [(1000, 2), (1, 600)])
@pytest.mark.slow
def test_the_size_is_bounded(n, tokens):
    word = "w" * 100
    run = wb.toy([word], lambda _: {word: 1}).generate(word * 50, n=n, max_tokens=tokens)
    html = snapshot_html(run)
    assert len(html) < 30_000
    assert ("980 more" if n > 1 else "…</span></pre>") in html


@pytest.mark.slow
def test_terminal_ipython_shows_text_and_loads_no_widgets():
    code = """
import sys
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from traitlets.config import Config
import workbench as wb

shell = TerminalInteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
shell.user_ns["run"] = wb.toy(["a", "b"], lambda _: {"b": 1}).generate("a", max_tokens=4)
shell.run_cell("run")
assert "ipywidgets" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.count("-- branch 0 (length)\nbbbb") == 1
