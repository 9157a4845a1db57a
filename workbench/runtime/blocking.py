"""A run that its caller waits for: it shows its progress, and ends up in `lm.last_run`."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from typing import Protocol

from workbench.engine.engine import Engine
from workbench.interrupts import guarded
from workbench.runtime.driver import Driver
from workbench.runtime.loop import rounds
from workbench.runtime.streaming import TextStream
from workbench.trace import display
from workbench.trace.run import Run


class Facade(Protocol):
    """What a blocking run needs of an LM, which lives in a higher layer."""

    engine: Engine
    last_run: Run | None
    show_progress: bool


@guarded
def run_to_end(lm: Facade, driver: Driver) -> Run:
    shown = lm.show_progress and "ipykernel" in sys.modules
    progress = display.views().progress(driver) if shown else nullcontext(lambda: None)
    with progress as update, _as_last_run(lm, driver):
        for _ in rounds(driver):
            update()
    assert driver.run is not None
    return driver.run


def stream(lm: Facade, driver: Driver) -> Generator[str, None, None]:
    text = TextStream(driver)
    with _as_last_run(lm, driver):
        for _ in rounds(driver):
            if piece := text.read():
                yield piece


@contextmanager
def _as_last_run(lm: Facade, driver: Driver) -> Iterator[None]:
    abandoned = False
    try:
        with driver.aborting():
            yield
    except GeneratorExit:  # a stream can be collected long after later runs
        abandoned = lm.last_run is not None
        raise
    finally:
        if not abandoned and not driver.state.chooser.failure:
            lm.last_run = driver.run
