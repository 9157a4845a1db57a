"""Widgets that can be collected.

ipywidgets holds every widget until it is closed: in its registry, which a reloaded page is built
from, and in its comm's callback. Ours put a weak stand-in in both places, so they live while Python
code refers to them or while they are on screen.
"""

import sys
import traceback
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import anywidget
import ipywidgets  # type: ignore[import-untyped]
from ipywidgets.widgets.widget import _instances as registry  # type: ignore[import-untyped]

from workbench.widgets.display_tracker import tracker
from workbench.widgets.notebook import on_event

_DO_NOT_DISTURB = {
    # ipywidgets and ipykernel loop over all widgets, or all comms.
    "get_manager_state",
    "_handle_control_comm_msg",
    "close_all",
    "comm_info_request",
}
"""The collector can strike anywhere. While a thread is in one of these, closing has to wait."""

_overdue: deque["Collectable"] = deque()


class _StandIn:
    def __init__(self, widget: "Collectable") -> None:
        self.target = weakref.ref(widget)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target(), name)

    def receive(self, message: object) -> None:
        if (widget := self.target()) is not None:
            widget._handle_msg(message)


class Collectable(ipywidgets.DOMWidget):  # type: ignore[misc]
    """Goes before the widget's class among the bases."""

    _holds_model = False
    _stand_in: _StandIn | None = None
    _exiting = staticmethod(sys.is_finalizing)  # by then, this module's `sys` may be None

    def open(self) -> None:
        super().open()
        _close_overdue()
        on_event("post_execute", _close_overdue)
        # A layout that the user puts in the place of this one may be shared, and is theirs.
        self._own_layout, self._stand_in = self.layout, _StandIn(self)
        registry[self.model_id] = self._stand_in
        self.comm.on_msg(self._stand_in.receive)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        tracker.keep(self, holds_model=self._holds_model)
        return super()._repr_mimebundle_(**options)

    def close(self) -> None:
        if self.comm is not None:
            tracker.forget(self.model_id)
        self._disconnect()

    def _disconnect(self) -> None:
        super().close()
        if self._stand_in is not None:
            self._own_layout.close()

    def _collected(self) -> None:
        """Unlike `close`, this leaves other widgets alone, since they may be in use."""
        self._disconnect()

    def __del__(self) -> None:
        if self._stand_in is None or self.comm is None or self._exiting():
            return
        if _would_disturb():
            self._stand_in.target = weakref.ref(self)
            _overdue.append(self)
        else:
            self._collected()


class Widget(Collectable, anywidget.AnyWidget):
    """The base of the widgets that have JavaScript of their own."""


def _would_disturb() -> bool:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_code.co_name in _DO_NOT_DISTURB for stack in stacks for frame, _ in stack)


def _close_overdue() -> None:
    with suppress(IndexError):
        while True:
            _overdue.popleft()._collected()
