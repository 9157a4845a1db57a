"""Showing a run in IPython."""

import sys
from collections.abc import Callable
from typing import Any

from workbench.trace.run import Run
from workbench.widgets.snapshot import snapshot_html

# Hides the bare "model not found" that JupyterLab puts in the place of a widget with no kernel.
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.wb-snapshot) + * > .jupyter-widgets:not(:has(*))"
    " { display: none }</style>"
)


def kernel_shell() -> Any | None:
    """The IPython shell of the Jupyter kernel that this code runs in, if it runs in one."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None


def on_event(event: str, callback: Callable[[], None]) -> None:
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


def show_snapshot(run: Run, css_class: str) -> None:
    """Display a static copy of a run, in an output of its own before the inspector's.

    A widget dies with its kernel, and JupyterLab does not fall back on HTML in the same output. The
    inspector hides the copy, by `css_class`, for as long as it is there.
    """
    from IPython.display import display

    html = f'<div class="{css_class}">{snapshot_html(run)}'
    snapshot = {"text/plain": repr(run), "text/html": f"{html}{_HIDE_DEAD_WIDGET}</div>"}
    display(snapshot, raw=True)
