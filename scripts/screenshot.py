"""Regenerate docs/images/inspector.png in real JupyterLab: ./run python scripts/screenshot.py"""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "widgets"))

from lab_driver import NO_BROWSER, find_browser, running_lab  # noqa: E402

PICTURE = ROOT / "docs" / "images" / "inspector.png"
SETUP = """
import workbench as wb
from controllers import EveryFourthUpper

lm = wb.load("HuggingFaceTB/SmolLM2-135M-Instruct")
_ = lm.generate("Warming up", n=4, max_tokens=4)
"""
RUN = """
sampler = [wb.Temperature(0.8), wb.MinP(0.05)]
prompt = "Here is a tweet about the first day of spring:"
run = lm.run(EveryFourthUpper(), prompt, n=4, seed=0, sampler=sampler)
run
"""
MASKED_TOKEN = "next(r.id for r in run.records if r.branch == (1,) and r.step == 4)"


def main() -> None:
    browser = find_browser()
    if browser is None:
        sys.exit(NO_BROWSER)
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home), browser) as lab:
        viewport = {"width": 1280, "height": 1300}
        notebook = lab.create("a.ipynb", [SETUP, RUN], viewport=viewport, device_scale_factor=1.25)
        notebook.run_all()
        inspector = notebook.cell(1).locator(".wb-inspector")
        inspector.locator(f'.wb-tree [data-record="{notebook.evaluate(MASKED_TOKEN)}"]').click()
        notebook.page.mouse.move(0, 0)
        inspector.screenshot(path=PICTURE)
    print(f"wrote {PICTURE.relative_to(ROOT)}, {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
