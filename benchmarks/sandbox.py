"""What the sandbox adds to a step, beside the same controller run natively.

./run python benchmarks/sandbox.py
"""

import runpy
import statistics
import tempfile
from pathlib import Path
from typing import Any

from timing import SMOLLM, our_model, random_tokens

import workbench as wb
from workbench import cli

ROOT = Path(__file__).parent.parent
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "EveryFourthUpper": ("controllers/every_fourth_upper.py", {"length": 128}),
    "Forking": ("tests/sandbox/guests.py", {}),
}
TURNS = 7


def measure(controller: wb.Controller, prompt: list[int]) -> tuple[float, float, list[list[int]]]:
    """Milliseconds in the first round, and for each action after it; and what was written."""
    run = our_model(SMOLLM).run(controller, prompt, seed=0, ignore_eos=True)
    first, *later = 1e3 * run.timings["controller"]
    actions = sum(action.step > 0 for action in run.actions)
    return first, sum(later) / actions, [output.tokens for output in run.outputs]


def main() -> None:
    print("| Controller | Native, ms a step | Sandboxed | More | More in a run's first step |")
    print("|---|---|---|---|---|")
    for name, (source, arguments) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            component = str(Path(folder) / "controller.wasm")
            cli.main(["build", str(ROOT / source), "--class", name, "-o", component])
            native = runpy.run_path(str(ROOT / source))[name](**arguments)
            pair = native, wb.Sandboxed(component, arguments)
        turns = []
        for _ in range(TURNS):
            prompt, turn = random_tokens(256), []
            for controller in pair:
                our_model(SMOLLM).engine.evict()  # so that a pass comes between any two steps
                turn.append(measure(controller, prompt))
            if turn[0][2] != turn[1][2]:
                raise SystemExit(f"{name} wrote other tokens in the sandbox")
            turns.append([*turn[0][:2], *turn[1][:2]])
        start, step, our_start, our_step = map(statistics.median, zip(*turns, strict=True))
        figures = (
            f"{step:.2f} | {our_step:.2f} | {our_step - step:.2f} | {our_start - start:.0f} ms"
        )
        print(f"| `{name}` | {figures} |")


if __name__ == "__main__":
    main()
