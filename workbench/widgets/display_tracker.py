"""Keeps displayed widgets alive, whether or not Python code refers to them.

The kernel is not told what is on the page. But a cell's output goes when the cell is run again or
deleted, and JupyterLab reports both with each request to execute.
"""

import gc
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

import ipywidgets  # type: ignore[import-untyped]

from workbench.widgets.formats import Json
from workbench.widgets.notebook import kernel_shell, on_event
from workbench.widgets.registry import registry

SOURCES_KEPT = 100
"""How many cells are tracked when the client sends no cell ids. Each is known by its source."""
CALLBACKS_KEPT = 20
"""How many callbacks are tracked that displayed a widget which no Output is known to show."""

_VIEW = "application/vnd.jupyter.widget-view+json"


@dataclass
class _RequestWidgets:
    """The widgets that one request displayed, by model id."""

    request: str | None
    widgets: dict[str, Any] = field(default_factory=dict)


class DisplayTracker:
    """Holds each displayed widget until the cell, callback or Output that shows it is gone."""

    def __init__(self) -> None:
        self._cells: dict[str, _RequestWidgets] = {}
        self._sources: dict[str, _RequestWidgets] = {}
        self._callbacks: dict[str, _RequestWidgets] = {}
        self._in_outputs: dict[str, Any] = {}
        self._displayed: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._holding_a_model: weakref.WeakSet[Any] = weakref.WeakSet()
        self._model_released = False
        self._lock = threading.RLock()

    def keep(self, widget: Any, *, holds_model: bool) -> None:
        """Hold a widget that the kernel's current request is displaying."""
        if (shell := kernel_shell()) is None:
            return
        on_event("pre_execute", self._before_request)
        on_event("post_execute", self._after_request)
        request = shell.get_parent()
        with self._lock:
            group, key = self._group_of(request)
            shown = group.setdefault(key, _RequestWidgets(_id_of(request)))
            shown.widgets[widget.model_id] = self._displayed[widget.model_id] = widget
            if holds_model:
                self._holding_a_model.add(widget)
            for group, limit in (self._sources, SOURCES_KEPT), (self._callbacks, CALLBACKS_KEPT):
                for key in list(group)[:-limit]:
                    self._release(group, key)

    def forget(self, model_id: str) -> None:
        """Drop every reference to a widget that has been closed."""
        with self._lock:
            self._displayed.pop(model_id, None)
            self._in_outputs.pop(model_id, None)
            for group in (self._cells, self._sources, self._callbacks):
                _remove(group, {model_id})

    def _group_of(self, request: Json) -> tuple[dict[str, _RequestWidgets], str]:
        """The dict that holds a request's widgets, and their key in it."""
        if request.get("header", {}).get("msg_type") != "execute_request":
            return self._callbacks, str(_id_of(request))
        if cell := (request.get("metadata") or {}).get("cellId"):
            return self._cells, cell
        return self._sources, request["content"]["code"]

    def _before_request(self) -> None:
        if (shell := kernel_shell()) is None:
            return
        request = shell.get_parent()
        with self._lock:
            for cell in (request.get("metadata") or {}).get("deletedCells") or ():
                self._release(self._cells, cell)
            group, key = self._group_of(request)
            # A magic can run code of its own within the same request.
            if key in group and group[key].request != _id_of(request):
                self._release(group, key)

    def _release(self, group: dict[str, _RequestWidgets], key: str) -> None:
        if shown := group.pop(key, None):
            self._scan_outputs()
            self._model_released |= any(w in self._holding_a_model for w in shown.widgets.values())

    def _after_request(self) -> None:
        with self._lock:
            self._scan_outputs()
            collect, self._model_released = self._model_released, False
        # A widget is a reference cycle, and collections are triggered by counts, not by bytes.
        if collect:
            gc.collect()

    def _scan_outputs(self) -> None:
        """Hold the widgets that an `ipywidgets.Output` shows, as the page reports them.

        An Output can outlast the cell that wrote to it.
        """
        boxes = [one for one in list(registry.values()) if isinstance(one, ipywidgets.Output)]
        views = (output.get("data", {}).get(_VIEW) for box in boxes for output in box.outputs)
        ids = {view.get("model_id") for view in views if view}
        self._in_outputs = {key: widget for key in ids if (widget := self._displayed.get(key))}
        _remove(self._callbacks, ids)


def _id_of(request: Json) -> str | None:
    found: str | None = request.get("header", {}).get("msg_id")
    return found


def _remove(group: dict[str, _RequestWidgets], model_ids: set[str]) -> None:
    for key, shown in list(group.items()):
        for model_id in model_ids & shown.widgets.keys():
            del shown.widgets[model_id]
        if not shown.widgets:
            del group[key]


tracker = DisplayTracker()
