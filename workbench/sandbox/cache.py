"""The folder of built and compiled components, and the slow jobs that fill it."""

import contextlib
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from workbench.errors import FileError
from workbench.sandbox.process import require, worker_command

_MAX_BYTES = 2 << 30
_MAX_SECONDS = 600
_COMPONENT, _MODULE = b"\0asm\x0d\0\x01\0", b"\0asm\x01\0\0\0"


def folder() -> Path:
    """The cache's folder. It holds native code, so nobody else may be able to write to it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("WORKBENCH_CACHE") or home / "controller-workbench") / "components"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make {path}: {error.strerror}; set WORKBENCH_CACHE") from error
    if path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o022:
        raise FileError(f"others can write to {path}, so its code cannot be trusted: remove it")
    return path.resolve()


def cached(parts: list[str | bytes], suffix: str, make: Callable[[Path], None]) -> Path:
    """The file for these inputs. `make` writes the path that it is given, in a scratch folder."""
    hashes = (hashlib.sha256(p.encode() if isinstance(p, str) else p).digest() for p in parts)
    target = folder() / (hashlib.sha256(b"".join(hashes)).hexdigest() + suffix)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            _trim(target.parent)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                make(draft := Path(scratch) / "made")
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                draft.replace(target)
        target.touch()
    return target


def _trim(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # another process is trimming it too
        total = 0
        for file in sorted(path.glob("*wasm"), key=lambda file: -file.stat().st_mtime):
            if (total := total + file.stat().st_size) > _MAX_BYTES:
                file.unlink()


def run_slowly(command: list[str], doing: str, **options: Any) -> str | None:
    """Run a command, counting the seconds on stderr. Gives what it said if it failed."""
    started, shown = time.monotonic(), False
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes, **options) as process:
        try:
            while (seconds := time.monotonic() - started) < _MAX_SECONDS:
                try:
                    said = process.communicate(timeout=1)[0].decode(errors="replace").strip()
                except subprocess.TimeoutExpired:
                    print(f"\r{doing}: {seconds + 1:.0f} s", end="", file=sys.stderr, flush=True)
                    shown = True
                else:
                    failure = said[-2000:] or f"it ended with status {process.returncode}"
                    return failure if process.returncode else None
            return f"it took more than {_MAX_SECONDS} seconds"
        finally:
            process.kill()
            print(end="\n" * shown, file=sys.stderr)


def compiled(component: bytes, name: str) -> Path:
    """Native code for a component. It comes from here or nowhere: no other path is ever loaded."""
    if component.startswith(_MODULE):
        raise FileError(f"{name} is a core WebAssembly module, and a controller is a component")
    if component.startswith(b"\x7fELF"):
        raise FileError(f"{name} is native or precompiled code, which is never loaded from a file")
    if not component.startswith(_COMPONENT):
        raise FileError(f"{name} is not a WebAssembly component, nor a Python file ending in .py")

    def make(target: Path) -> None:
        (source := target.with_name("source")).write_bytes(component)
        command = worker_command("compile", str(source), str(target))
        if problem := run_slowly(command, f"compiling {name}, once for this machine", env={}):
            raise FileError(f"{name} cannot be used: {problem}")

    require("wasmtime")
    return cached([component, version("wasmtime"), _processor()], ".cwasm", make)


def _processor() -> str:
    """The CPU's features, for a key: unlike machines may share a home folder."""
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.platform()
