"""Progress display in a notebook cell: the tree of a long run, or a sweep's bar."""

import html
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any

import torch

from workbench.runtime.driver import Driver
from workbench.trace.run import Run
from workbench.widgets.notebook import kernel_shell, on_event, show
from workbench.widgets.tracebacks import describe_traceback

QUIET_SECONDS = 0.5
"""A run that ends sooner than this shows nothing."""
SECONDS_BETWEEN_UPDATES = 0.1
SECONDS_BETWEEN_BUSY_UPDATES = 1.0
"""The interval when the model uses every core, and so stalls while the browser draws."""
MAX_SHARE_OF_TIME = 0.02
"""The share of a run's time that updates may take. Slow ones are spaced further apart."""

_PARTIAL_RUN = "_workbench_run"
_in_use = threading.Lock()


class Throttle:
    """Rate-limits the updates of a display. The first is due after `quiet` seconds."""

    def __init__(self, quiet: float = 0.0) -> None:
        self._due = monotonic() + quiet
        all_cores_busy = torch.get_num_threads() >= (os.cpu_count() or 1)
        self._interval = SECONDS_BETWEEN_BUSY_UPDATES if all_cores_busy else SECONDS_BETWEEN_UPDATES

    def due(self) -> bool:
        return monotonic() >= self._due

    def postpone(self, seconds: float = 0.0) -> None:
        """Make the next update due after the usual interval, or after `seconds` if that is more."""
        self._due = monotonic() + max(self._interval, seconds)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time an update, and schedule the next by how long it took."""
        started = monotonic()
        yield
        self.postpone((monotonic() - started) / MAX_SHARE_OF_TIME)


class _CellOutput:
    """The Jupyter output that all the runs of a cell share.

    An output can be emptied but not removed, so one for each run would pile up.
    """

    def __init__(self) -> None:
        self._cell: str | None = None
        self._handle: Any = None

    def show(self, cell: str, widget: object) -> None:
        from IPython.display import DisplayHandle

        if cell == self._cell:
            self._handle.update(widget)
        else:
            self._handle = DisplayHandle()  # first, so that an interrupted display can be cleared
            self._handle.display(widget)
            self._cell = cell

    def clear(self) -> None:
        if self._handle is not None:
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
def progress(driver: Driver) -> Iterator[Callable[[], None]]:
    """Yield `update`, to be called as often as one likes. It shows the run when that is due.

    Outside a cell, and inside another `progress`, it does nothing.
    """
    cell = _running_cell()
    if cell is None or _in_use.locked():
        yield lambda: None
        return
    throttle = Throttle(QUIET_SECONDS)
    widget: Any = None

    def update() -> None:
        nonlocal widget
        if not throttle.due() or driver.run is not None:
            return
        if widget is not None:
            with throttle.timing():
                widget.update()
            return
        from workbench.widgets.live_widget import Live

        widget = Live(driver)
        _output.show(cell, widget)
        throttle.postpone()

    with _in_use:
        try:
            yield update
        except BaseException as error:
            run = driver.run
            wrote = run and run.usage.sampled_tokens + run.usage.forced_tokens
            if run and (wrote or isinstance(error, KeyboardInterrupt)):
                _show_if_uncaught(error, run)
            raise
        finally:
            if widget is not None:
                _output.clear()
                widget.close()


def _show_if_uncaught(error: BaseException, run: Run) -> None:
    """If the error ends the cell, show what the run had written under it."""
    if isinstance(error, KeyboardInterrupt):
        vars(error)["_render_traceback_"] = partial(_brief_traceback, error)  # IPython's hook
    vars(error)[_PARTIAL_RUN] = run
    on_event("post_run_cell", _show_partial_run)


def _brief_traceback(error: BaseException) -> list[str]:
    frames = describe_traceback(error)["frames"]
    lines = [f"{place}\n    {source}" for place, source in frames]
    return [*lines, "KeyboardInterrupt: the run was cut short. What it wrote is in lm.last_run."]


def _show_partial_run(result: Any) -> None:
    if run := getattr(result and result.error_in_exec, _PARTIAL_RUN, None):
        show(run)


@contextmanager
def cell_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield a function that draws a progress bar in the running cell.

    The bar is HTML, since a widget would leave an error in the saved notebook.
    """
    cell = _running_cell()
    drawn = False

    def draw(share: float, text: str) -> None:
        nonlocal drawn
        from IPython.display import HTML

        if cell is not None:
            bar = f'<progress value="{share:.3f}" style="width:16em"></progress>'
            _output.show(cell, HTML(f"{bar} {html.escape(text)}"))
            drawn = True

    try:
        yield draw
    finally:
        if drawn:
            _output.clear()
