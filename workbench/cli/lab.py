"""Copy the course and the manual to a folder, and open it. No file there is ever replaced."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from workbench import shipped
from workbench.checks import check_installed
from workbench.errors import FileError
from workbench.files import write_atomically

_TOUR = "notebooks/tour.ipynb"
_COPIED = {".ipynb", ".md", ".png", ".py", ".svg", ".wit"}


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "folder", nargs="?", type=Path, default="workbench-course", help="by default %(default)s"
    )
    command.add_argument("--solutions", action="store_true", help="copy the exercises' answers too")
    command.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    command.add_argument(
        "--jupyter", nargs=argparse.REMAINDER, default=[], help="the rest goes to JupyterLab"
    )


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.expanduser()
    copied, differing = _copy_course(folder, solutions=arguments.solutions)
    print(f"copied {copied} files to {folder}; start at {_TOUR}", flush=True)
    if differing:
        print(f"kept yours; delete one to get ours again: {', '.join(differing)}", flush=True)
    if arguments.copy_only:
        return 0
    check_installed("opening it", "jupyterlab", extra="lab")
    # Loopback is stated so that a user's Jupyter configuration cannot widen it unnoticed.
    command = [sys.executable, "-P", "-m", "jupyterlab", "--ip=127.0.0.1"]
    command += [
        f"--ServerApp.root_dir={folder.resolve()}",
        f"--LabApp.default_url=/lab/tree/{_TOUR}",
    ]
    command += ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # The kernel is started as `python`, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    command += arguments.jupyter
    # Ctrl-C must be JupyterLab's alone, or it is killed before it has ended its kernels.
    if sys.platform != "win32":
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


def _copy_course(target: Path, *, solutions: bool) -> tuple[int, list[str]]:
    """Gives how many files were copied, and those that were there with other contents."""
    copied, differing = 0, []
    left_out = {".ipynb_checkpoints"} if solutions else {".ipynb_checkpoints", "solutions"}
    for name in ("notebooks", "docs", "datasets", "wit"):
        root = shipped.folder(name)
        for source in sorted(file for file in root.rglob("*") if file.suffix in _COPIED):
            if left_out.intersection((place := name / source.relative_to(root)).parts):
                continue
            try:
                if not os.path.lexists(copy := target / place):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(copy, source.read_bytes())
                    copied += 1
                elif not copy.is_file() or copy.read_bytes() != source.read_bytes():
                    differing.append(place.as_posix())
            except OSError as error:
                raise FileError(f"cannot copy the course to {target}: {error}") from error
    return copied, differing
