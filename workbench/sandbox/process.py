"""Starting and ending workers.

A guest runs in a process of its own, so one means ends a spin, a sleep and a huge argument alike,
and a fault in the runtime cannot take the kernel with it.
"""

import os
import socket
import subprocess
import sys
import time
import weakref
from pathlib import Path

from workbench.checks import check_installed
from workbench.errors import ControllerError, InputError
from workbench.sandbox.worker import channel

_START = """
import runpy, sys
sys.path += sys.argv.pop(1).split('\\n')
runpy.run_module('worker', run_name='__main__')
"""
_START_SECONDS = 60
_KEPT_IDLE = 2

_idle: list["Worker"] = []


def require(module: str) -> Path:
    """The folder from which a package of the `wasm` extra is imported."""
    if os.name != "posix":
        raise InputError("the sandbox needs Linux or macOS")
    return check_installed("the sandbox", module, extra="wasm")


def worker_command(*arguments: str) -> list[str]:
    """The command that starts a worker.

    The working folder stays off its path, since that may be where the untrusted files are.
    It finds the standard library itself: under Homebrew, that is not below `sys.base_prefix`.
    """
    path = [str(require("wasmtime")), str(Path(__file__).parent)]
    return [sys.executable, "-I", "-S", "-c", _START, "\n".join(path), *arguments]


class Worker:
    def __init__(self) -> None:
        command = worker_command()
        self.connection, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that Jupyter's interrupt reaches the kernel alone.
            self.process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
        self.kill = weakref.finalize(self, _kill, self.process, self.connection, os.getpid())
        try:
            channel.receive(self.connection, time.monotonic() + _START_SECONDS)
        except (EOFError, OSError) as error:
            self.kill()
            raise ControllerError("the sandbox's process did not start; see stderr") from error

    @classmethod
    def take(cls) -> "Worker":
        while True:
            try:
                worker = _idle.pop()
            except IndexError:
                return cls()
            if worker.process.poll() is None:
                return worker

    def give_back(self) -> None:
        """Free its guest. Only a worker in which nothing went wrong is still alive to be kept."""
        try:
            if self.kill.alive and len(_idle) < _KEPT_IDLE:
                channel.send(self.connection, ["close", 0])
                _idle.append(self)
                return
        except OSError:
            pass
        self.kill()


def _kill(process: subprocess.Popen[bytes], connection: socket.socket, owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
    connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
