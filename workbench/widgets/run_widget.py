"""The widget class of the inspector and of each of its panels."""

import threading
from collections.abc import Callable
from typing import Any

import traitlets

from workbench.errors import problem_of
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.formats import Json, to_json
from workbench.widgets.lifetime import Widget
from workbench.widgets.run_tree import RunTree


class RunWidget(Widget):
    """A widget that draws a `RunTree`.

    The initial data is a trait, so a view needs no answer from a busy kernel. Deltas follow as
    messages.
    """

    _esm = assets.script("inspector.js")
    _css = assets.inspector_styles()

    colour_by = traitlets.Unicode("logprob").tag(sync=True)
    _panel = traitlets.Unicode().tag(sync=True)
    _first = traitlets.Unicode().tag(sync=True)
    """The initial data. As JSON text, it is spared several walks and copies on its way."""
    _place = traitlets.Dict().tag(sync=True)
    """The selection: a `run` of the tree, a `node`, and the `end` of the path through it."""
    _branching = traitlets.Dict().tag(sync=True)
    """Whether a clicked branch is `running`, and the `error` that ended the last one."""

    def __init__(
        self,
        run_tree: RunTree,
        panel: str,
        details: Json,
        respond: Callable[[Json], Json],
        **traits: Any,
    ) -> None:
        self._feed, self._version, self._respond_to = DeltaFeed(run_tree), 0, respond
        self._sending = threading.Lock()
        first = self._feed.delta() | {"version": 0, "details": details}
        super().__init__(_panel=panel, _first=to_json(first), **traits)
        self.on_msg(self._on_message)

    def _on_message(self, _widget: object, message: Json, _buffers: object) -> None:
        if "have" in message:  # a page that was loaded again has missed the deltas
            if message["have"] != self._version:
                send_delta(self)
            return
        try:
            reply: Json = {"answer": self._respond_to(message)}
        except Exception as error:  # the kernel would log it where nobody looks
            reply = {"error": printable(problem_of(error))}
        self.send({"to": message["id"], **reply})


def send_delta(widget: RunWidget, run_tree: RunTree | None = None) -> None:
    """Send a widget what is new in its tree.

    Given another tree, send all of that. Given None, send all of its own again.
    """
    with widget._sending:
        if run_tree is not widget._feed.run_tree:
            widget._feed = DeltaFeed(run_tree or widget._feed.run_tree)
        widget._version += 1
        widget.send({"delta": widget._feed.delta() | {"version": widget._version}})
