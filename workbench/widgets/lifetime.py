"""Base classes for widgets that the garbage collector can free.

ipywidgets holds every widget until it is closed: in its registry, which a reloaded page is built
from, and in its comm's callback. Ours put a weak proxy in both places, so they live while Python
code refers to them or while they are on screen.

The collector can run anywhere, even while ipywidgets or ipykernel loops over all widgets or comms.
So a collected widget's memory goes at once, but its comm is closed at the next safe point: when the
kernel has served a request, or when another of our widgets opens.
"""

import sys
import weakref
from collections import deque
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import anywidget
import ipywidgets  # type: ignore[import-untyped]
import traitlets

from workbench.widgets.display_tracker import tracker
from workbench.widgets.notebook import on_event
from workbench.widgets.registry import registry

_collected: deque["_WeakProxy"] = deque()


class _WeakProxy:
    """A widget's entry in the registry, which outlives the widget until its comm is closed."""

    def __init__(self, widget: "Collectable") -> None:
        self._widget = weakref.ref(widget)
        self.model_id, self._comm = widget.model_id, widget.comm
        # A layout that the user puts in the place of this one may be shared, and is theirs.
        self.own_layout = widget.layout

    def __getattr__(self, name: str) -> Any:
        # Every entry must have a state to send, so a collected widget passes for its layout.
        widget = self._widget()
        return getattr(self.own_layout if widget is None else widget, name)

    def receive(self, message: object) -> None:
        if (widget := self._widget()) is not None:
            widget._handle_msg(message)

    def close(self) -> None:
        """Close the widget or, if it was collected, only its own parts: others may be in use."""
        if (widget := self._widget()) is not None:
            widget.close()
        else:
            registry.pop(self.model_id, None)
            self._comm.on_msg(None)  # or the two would be a reference cycle
            self._comm.close()
            self.own_layout.close()


class Collectable(ipywidgets.DOMWidget):  # type: ignore[misc]
    """A mixin that lets a widget be collected. It goes first among the bases."""

    _holds_model = False
    _proxy: _WeakProxy | None = None
    _exiting = staticmethod(sys.is_finalizing)  # by then, this module's `sys` may be None
    _ipython_display_: Any = None  # that of ipywidgets 7 would bypass `_repr_mimebundle_`

    def open(self) -> None:
        super().open()
        close_collected()
        on_event("post_execute", close_collected)
        self._proxy = registry[self.model_id] = _WeakProxy(self)
        self.comm.on_msg(self._proxy.receive)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if self.comm is None:
            return None
        tracker.keep(self, holds_model=self._holds_model)
        # Also for a box: ipywidgets 7 has no such method, and Colab needs anywidget's metadata.
        return anywidget.AnyWidget._repr_mimebundle_(self, **options)

    def close(self) -> None:
        if self.comm is not None:
            tracker.forget(self.model_id)
        super().close()
        self.__dict__.pop("_ipython_display_", None)  # ipywidgets 7 has just hidden a subclass's
        if self._proxy is not None:
            self._proxy.own_layout.close()

    def _on_collected(self) -> None:
        """A subclass's clean-up. It runs in the collector, so it must close no widget."""

    def __del__(self) -> None:
        if self._proxy is not None and self.comm is not None and not self._exiting():
            _collected.append(self._proxy)
            # The collector may be inside a ContextVar.set, and on Python 3.11 a second set in the
            # same context then frees memory that the first still uses.
            copy_context().run(self._on_collected)


class Widget(Collectable, anywidget.AnyWidget):
    """The base of the widgets that have JavaScript of their own."""


def close_collected() -> None:
    """Close the comms and layouts of the widgets that have been collected."""
    with suppress(IndexError):  # another thread may take the last one
        while True:
            _collected.popleft().close()


class Validated(traitlets.TraitType):  # type: ignore[type-arg]  # not generic in Colab's 5.7
    """A trait that its validator alone judges. `traitlets.Any` lets None past the validator."""
