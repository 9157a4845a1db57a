"""The text of a long run, shown in its cell while it is written."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from workbench.widgets.notebook import kernel_shell

QUIET_SECONDS = 0.5
"""A run that ends sooner than this shows nothing."""
SECONDS_BETWEEN_UPDATES = 0.1

_in_use = threading.Lock()


class _CellOutput:
    """One output for all the runs of a cell, since an output can be emptied but not removed."""

    def __init__(self) -> None:
        self._cell: str | None = None
        self._handle: Any = None

    def write(self, cell: str, text: str) -> None:
        from IPython.display import display

        if cell == self._cell:
            self._handle.update({"text/plain": text}, raw=True)
        else:
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
            self._cell = cell

    def clear(self) -> None:
        self._handle.update({}, raw=True)


_output = _CellOutput()


def _running_cell() -> str | None:
    """An id for this execution of a cell. Other threads and widget callbacks have none."""
    shell = kernel_shell()
    if shell is None or threading.current_thread() is not threading.main_thread():
        return None
    header = shell.get_parent().get("header", {})
    return header["msg_id"] if header.get("msg_type") == "execute_request" else None


@contextmanager
def progress(describe: Callable[[], str]) -> Iterator[Callable[[], None]]:
    """Yield `update`, to be called as often as one likes. It shows `describe()` when it is due.

    Outside a cell, and inside another `progress`, it does nothing.
    """
    cell = _running_cell()
    if cell is None or _in_use.locked():
        yield lambda: None
        return
    due, shown = monotonic() + QUIET_SECONDS, False

    def update() -> None:
        nonlocal due, shown
        if monotonic() >= due:
            _output.write(cell, describe())
            due, shown = monotonic() + SECONDS_BETWEEN_UPDATES, True

    with _in_use:
        try:
            yield update
        finally:
            if shown:
                _output.clear()
