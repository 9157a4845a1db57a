"""From a new process to its first token, beside transformers."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from timing import OURS, SMOLLM, Row

PROGRAMS = {
    "transformers": f"""
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({SMOLLM!r})
model = transformers.AutoModelForCausalLM.from_pretrained({SMOLLM!r}, dtype=torch.float32)
model.generate(**tokenizer("Once upon a time", return_tensors="pt"), max_new_tokens=1)
""",
    OURS: f"""
import workbench as wb
wb.load({SMOLLM!r}, device="cpu").generate("Once upon a time", max_tokens=1)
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


def startup() -> Iterator[Row]:
    turns = [{name: measure(program) for name, program in PROGRAMS.items()} for _ in range(5)]
    later = statistics.median(
        measure(PROGRAMS[OURS].replace("max_tokens=1", "max_tokens=2"))[0] for _ in range(3)
    )
    remarks = [f"{later:.2f} s to our second token, which loads Numba", ""]
    for index, (what, unit) in enumerate([("time", "s"), ("peak memory", "MiB")]):
        theirs, ours = (statistics.median(turn[name][index] for turn in turns) for name in PROGRAMS)
        work = f"import, load, first token: {what}"
        yield Row(work, "transformers", theirs, ours, 1 / 1.3, unit, remarks[index])
