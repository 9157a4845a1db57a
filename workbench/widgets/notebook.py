"""Showing a run in IPython."""

import sys
from collections.abc import Callable
from typing import Any

from workbench.trace.run import Run


def kernel_shell() -> Any | None:
    """The IPython shell of the Jupyter kernel that this code runs in, if it runs in one."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None


def on_event(event: str, callback: Callable[..., None]) -> None:
    """In a kernel, register the callback with IPython, once.

    "pre_execute" and "post_execute" come around each cell and each message from a widget.
    """
    if (shell := kernel_shell()) and callback not in shell.events.callbacks[event]:
        shell.events.register(event, callback)


def show(run: Run) -> None:
    """Display the inspector in a kernel, and the run's text anywhere else."""
    if kernel_shell() is None:
        print(repr(run))
        return
    from IPython.display import display

    display(run.inspect())
