"""From a new process to its first token, beside transformers."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from timing import OURS, SMOLLM, Row


def programs(model: str, theirs: str = "", ours: str = "") -> dict[str, str]:
    """`theirs` and `ours` are the options of each side's loading, as source."""
    return {
        "transformers": f"""
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({model!r})
model = transformers.AutoModelForCausalLM.from_pretrained({model!r}, {theirs})
model.generate(**tokenizer("Once upon a time", return_tensors="pt"), max_new_tokens=1)
""",
        OURS: f"""
import workbench as wb
wb.load({model!r}, device="cpu", {ours}).generate("Once upon a time", max_tokens=1)
""",
    }


# Not getrusage, whose peak a child takes over from its parent.
REPORT = """
import os, re
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
os._exit(0)
"""


def measure(program: str) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    command, started = [sys.executable, "-c", program + REPORT], time.perf_counter()
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, env=offline, capture_output=True, check=True)
    return time.perf_counter() - started, int(done.stdout) / 1024


def compare(work: str, both: dict[str, str], targets: tuple[float, float]) -> Iterator[Row]:
    """The rows for time and for peak memory."""
    turns = [{name: measure(program) for name, program in both.items()} for _ in range(5)]
    for index, (what, unit) in enumerate([("time", "s"), ("peak memory", "MiB")]):
        theirs, ours = (statistics.median(turn[name][index] for turn in turns) for name in both)
        yield Row(f"{work}: {what}", "transformers", theirs, ours, targets[index], unit)


def startup() -> Iterator[Row]:
    both = programs(SMOLLM, theirs="dtype=torch.float32")
    return compare("import, load, first token", both, (1 / 1.3, 1 / 1.3))
