"""The inspector and the live display, timed in real JupyterLab.

./run python benchmarks/inspector.py

The browser, the server and the kernel share the machine, as they do on a laptop.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "widgets"))

from lab_driver import NO_BROWSER, Notebook, find_browser, running_lab

DRAWINGS, SELECTIONS, PAIRS = 9, 40, 21
SETUP = """
import time
import workbench as wb

lm = wb.load("HuggingFaceTB/SmolLM2-135M-Instruct")
options = dict(ignore_eos=True, seed=0, sampler=[wb.Temperature(0.8), wb.MinP(0.05)])
run = lm.generate("Once upon a time", n=64, max_tokens=157, **options)

def timed(live, n):
    lm.engine.evict()
    lm.show_progress, started = live, time.perf_counter()
    lm.generate("Once upon a time", n=n, max_tokens=256 if n == 1 else 80, **options)
    return time.perf_counter() - started
"""
LIVE = f"""
ratios = {{1: [], 16: []}}
for n, found in ratios.items():
    for pair in range({PAIRS}):
        order = [True, False] if pair % 2 else [False, True]
        seconds = {{live: timed(live, n) for live in order}}
        found.append(seconds[True] / seconds[False])
"""
_PAINTED = """
const until = async (done) => {
  while (!done()) await new Promise(requestAnimationFrame);
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
};
"""
DRAW = f"""async () => {{ {_PAINTED}
  const app = window.jupyterapp, old = document.querySelector(".wb-inspector");
  app.shell.currentWidget.content.activeCellIndex = 1;
  const started = performance.now();
  app.commands.execute("notebook:run-cell");
  const parts = [".wb-viewport .wb-chip", ".wb-piece", ".wb-series", ".wb-candidates"];
  await until(() => !old?.isConnected && parts.every((part) => document.querySelector(part)));
  return performance.now() - started;
}}"""
SELECT = f"""async (key) => {{ {_PAINTED}
  const heading = document.querySelector(".wb-step .wb-heading"), before = heading.textContent;
  const started = performance.now();
  const press = new KeyboardEvent("keydown", {{key, bubbles: true}});
  document.querySelector(".wb-inspector").dispatchEvent(press);
  await until(() => heading.textContent !== before && !document.querySelector(".wb-stale"));
  return performance.now() - started;
}}"""


def spread(values: list[float], unit: str, digits: int = 0) -> str:
    middle, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle}{unit} ({low} to {high})"


def report(notebook: Notebook) -> None:
    page = notebook.page
    notebook.start_cell(0)
    tokens = notebook.evaluate("run.usage.sampled_tokens")
    print(f"| {tokens} tokens in 64 branches | Median (range) |\n|---|---|")
    drawings = [page.evaluate(DRAW) for _ in range(DRAWINGS)]
    print(f"| From running the cell to the last panel painted | {spread(drawings, ' ms')} |")
    # The end of a branch is past the details that went with the run, so the kernel is asked.
    page.evaluate(SELECT, "End")
    for name, key in (("along its branch", "ArrowLeft"), ("in another branch", "ArrowDown")):
        times = [page.evaluate(SELECT, key) for _ in range(SELECTIONS)]
        print(f"| Selecting a token {name}, until painted | {spread(times, ' ms')} |")
    page.evaluate("window.jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    notebook.start_cell(2)
    for n, ratios in zip((1, 16), json.loads(notebook.evaluate("[*ratios.values()]")), strict=True):
        print(
            f"| A run's time with the live display over without, n={n} | {spread(ratios, 'x', 3)} |"
        )


def main() -> None:
    if (browser := find_browser()) is None:
        sys.exit(NO_BROWSER)
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home), browser) as lab:
        notebook = lab.create("a.ipynb", [SETUP, "run", LIVE])
        notebook.connect()
        report(notebook)


if __name__ == "__main__":
    main()
