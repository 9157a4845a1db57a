"""Clean-up that can come at any moment: in the collector, or on an interrupt."""

import contextvars
import gc
import weakref

import pytest
import tiny

import workbench as wb
from workbench.widgets import live


def test_collecting_a_debugger_sets_no_context_variable_of_the_code_that_it_interrupts():
    debugger = tiny.uniform().debug(tiny.controller(lambda _: wb.Sample()), "a", max_tokens=9)
    debugger.step()
    thread, dropped = debugger._worker.thread, weakref.ref(debugger)
    if thread:
        thread.join()
    context = contextvars.Context()
    gc.disable()
    try:
        del debugger
        assert dropped() is not None
        context.run(gc.collect)
    finally:
        gc.enable()
    assert dropped() is None
    assert dict(context) == {}


@pytest.mark.parametrize("where", ["DisplayHandle.__init__", "DisplayHandle.display"])
def test_an_interrupt_while_the_first_output_is_made_stays_an_interrupt(monkeypatch, where):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"IPython.display.{where}", interrupt)
    monkeypatch.setattr(live, "_output", live._CellOutput())
    monkeypatch.setattr(live, "_running_cell", lambda: "a cell")
    monkeypatch.setattr(live, "QUIET_SECONDS", 0)
    monkeypatch.setattr(live, "_show_if_uncaught", lambda *_: None)
    debugger = tiny.uniform().debug("a", max_tokens=9)
    driver = debugger._stepper._now.driver
    with pytest.raises(KeyboardInterrupt), live.progress(driver) as update:
        update()
