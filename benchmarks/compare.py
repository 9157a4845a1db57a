"""Run every comparison with a peer, and write the table in docs/performance.md.

./run python benchmarks/compare.py [NAME ...]

With names, it runs only those and prints them. The peers are installed into .peers on first use,
which for llama.cpp is a native build: it takes a C++ compiler, CMake and several minutes.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import generate
import hybrid
import large
import masks
import real_text
import records
import startup
import sweep
import transformers
from timing import SMOLLM, Row

ROOT = Path(__file__).parent.parent
PEERS, PAGE = ROOT / ".peers", ROOT / "docs" / "performance.md"
PACKAGES = {
    "llama": ["--no-deps", "llama-cpp-python", "diskcache", "gguf"],
    "xgrammar": ["--no-deps", "xgrammar", "apache-tvm-ffi"],
    "pydantic": ["pydantic"],
    "guidance": ["guidance==0.3.1", "transformers<5"],
}
HEADER = "| Work | Peer | Peer's | Ours | Ratio | Target | |\n|---|---|---|---|---|---|---|"
VERSIONS = ("torch", "transformers", "llama-cpp-python", "llguidance", "xgrammar", "numba")


def install_peers() -> None:
    for name, arguments in PACKAGES.items():
        if not (folder := PEERS / name).exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
            subprocess.run([*pip, *arguments], check=True)
        if name != "guidance":
            sys.path.append(str(folder))


def mask_rows() -> Iterator[Row]:
    for kind, name, peer, theirs, ours, target, remark in masks.compare(SMOLLM):
        yield Row(f"{kind} mask: {name}", peer, theirs * 1e6, ours * 1e6, target, "µs", remark)


COMPARISONS: dict[str, Callable[[], Iterator[Row]]] = {
    "decoding": generate.decoding,
    "draws": real_text.draws,
    "speculation": real_text.speculation,
    "unrelated": generate.unrelated,
    "beams": generate.beams,
    "records": lambda: records.records(PEERS / "guidance"),
    "sweep": sweep.speed,
    "masks": mask_rows,
    "overheads": generate.overheads,
    "startup": startup.startup,
    "hybrid": hybrid.decoding,
    "large-load": large.loading,
    "large": large.decoding,
}


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ", ".join(f"{name} {version(name).partition('+')[0]}" for name in VERSIONS)
    processor = cpu[1] if cpu else platform.machine()
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {packages}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMPARISONS))
    names = parser.parse_args().names
    if unknown := set(names) - COMPARISONS.keys():
        parser.error(f"there is no comparison {min(unknown)!r}")
    install_peers()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = [machine(), "", HEADER]
    print(*lines, sep="\n")
    for name in names or COMPARISONS:
        for row in COMPARISONS[name]():
            lines.append(str(row))
            print(row, flush=True)
    if not names:
        before, marker, rest = PAGE.read_text().partition("<!-- compare.py -->\n")
        PAGE.write_text(before + marker + "\n".join(lines) + "\n" + rest[rest.index(marker) :])


if __name__ == "__main__":
    main()
