"""The widget that shows a model's KV cache."""

import weakref
from time import monotonic

import traitlets

from workbench.checks import check_flag
from workbench.errors import InputError, WorkbenchError
from workbench.lm import LM, check_model
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.formats import Json
from workbench.widgets.kv_picture import kv_picture
from workbench.widgets.lifetime import Validated, Widget
from workbench.widgets.notebook import on_event

QUIET_SECONDS = 2.0
"""An engine that has had no background run and no change for this long is taken to be idle."""

_views: "weakref.WeakValueDictionary[int, KVView]" = weakref.WeakValueDictionary()


class KVView(Widget):
    """What a model's KV pool holds, who shares what, who waits, and what was evicted.

    The branches of the model's latest run are named. It is a still picture, until `refresh`. With
    `follow`, which can be set, it keeps up with the engine for as long as it is in sight.
    """

    _esm = assets.script("kv.js")
    _css = assets.styles("wb-kv-view", "kv.css")

    follow = Validated(False).tag(sync=True)
    _picture = traitlets.Dict().tag(sync=True)
    _busy = traitlets.Bool(False).tag(sync=True)
    """The browser polls while this is true, so the kernel needs no timer."""

    def __init__(self, lm: LM, *, follow: bool = False) -> None:
        check_model(lm)
        check_flag("follow", follow)
        self._lm = weakref.ref(lm)  # a picture on screen must not hold weights
        self._name = printable(lm.engine.name)
        super().__init__()
        self.refresh()
        self.follow = follow
        self.on_msg(self._on_message)
        _views[id(self)] = self
        on_event("post_execute", _wake_views)

    def __repr__(self) -> str:
        return f"<KVView of {self._name}>"

    def refresh(self) -> None:
        """Draw the pool as it is now."""
        self._drawn, self._drawn_at = self._state(), monotonic()
        try:
            if (lm := self._lm()) is None:
                raise InputError("the model of this KVView has been dropped")
            picture = kv_picture(lm.engine, lm.last_run)
        except WorkbenchError as error:
            picture = {"problem": printable(str(error))}
        self._picture = picture | {"model": self._name}

    def _state(self) -> object:
        """A cheap key that changes whenever the picture would.

        It takes no lock, so it does not wait for a forward pass.
        """
        if (lm := self._lm()) is None or (engine := lm.engine).closed:
            return None
        return engine.steps, engine.tree.used, len(engine.tickets), id(lm.last_run)

    def _has_work(self) -> bool:
        lm = self._lm()
        return lm is not None and lm.background and bool(lm.handles)

    @traitlets.validate("follow")
    def _check_follow(self, proposal: Json) -> bool:
        return check_flag("follow", proposal["value"])

    @traitlets.observe("follow")
    def _start_or_stop(self, _change: object) -> None:
        self._busy = self.follow

    def _wake(self) -> None:
        if self.follow and not self._busy and (self._state() != self._drawn or self._has_work()):
            self._busy = True

    def _on_message(self, _widget: object, message: Json, _buffers: object) -> None:
        if "poll" not in message:
            self.refresh()
            return
        try:
            if self._state() != self._drawn:
                self.refresh()
            recent = monotonic() - self._drawn_at < QUIET_SECONDS
            self._busy = self.follow and (recent or self._has_work())
        finally:  # even after an interrupt, or the browser would wait for ever
            self.send({"to": message["poll"]})


def _wake_views() -> None:
    """Restart polling in the views whose engine has new work.

    Work begins in a cell or in a widget's callback, so this runs after each of those.
    """
    for reference in _views.valuerefs():
        if (view := reference()) is not None:
            view._wake()
