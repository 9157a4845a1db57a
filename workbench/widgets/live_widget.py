"""The widget that a long run is streamed into."""

from dataclasses import replace

import traitlets

from workbench.runtime.driver import Driver
from workbench.trace.run import Run
from workbench.widgets import assets
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.formats import Json, number, to_json
from workbench.widgets.lifetime import Widget
from workbench.widgets.run_tree import RunTree


class Live(Widget):
    """Shows a run's tree while it grows.

    It asks nothing, since the kernel handles no message from the browser while the cell runs.
    """

    _esm = assets.script("live.js")
    _css = assets.styles("wb-live", "inspector.css", "tree.css", "live.css")

    _first = traitlets.Unicode().tag(sync=True)

    def __init__(self, driver: Driver) -> None:
        self._driver, self._version = driver, 0
        self._feed = DeltaFeed(RunTree(self._snapshot()), brief=True)
        super().__init__(_first=to_json(self._delta()))

    def __repr__(self) -> str:
        return f"{self._feed.run_tree.runs[0].model} is writing..."

    def _snapshot(self) -> Run:
        return replace(self._driver.snapshot(), origin=None)

    def update(self) -> None:
        self._feed.run_tree.grow(self._snapshot())
        self._version += 1
        self.send({"delta": self._delta()})

    def _delta(self) -> Json:
        done, speed = self._driver.progress, self._feed.run_tree.runs[0].usage.tokens_per_second
        progress = {"done": None if done is None else number(done), "speed": round(speed)}
        return self._feed.delta() | {"version": self._version, "progress": progress}
