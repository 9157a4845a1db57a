"""The limit on the host's own work for a guest."""

import sys

import pytest

import workbench as wb
from workbench.sandbox.clock import Clock


def test_the_limit_holds_if_time_runs_out_in_a_finalizer(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    clock, calls, before = Clock(wb.SandboxLimits()), [], (sys.gettrace(), sys.getprofile())

    class Garbage:
        def __del__(self):  # Python drops what is raised in here
            pass

    def work():
        garbage = Garbage()
        clock.deadline = 0
        del garbage
        for _ in range(100):
            calls.append((lambda: None)())

    clock.start()
    with pytest.raises(wb.LimitError, match="step_seconds"):
        clock.enforce(work)
    assert len(calls) <= 1
    assert (sys.gettrace(), sys.getprofile()) == before
    assert (sys.unraisablehook, reported) == (reported.append, [])
