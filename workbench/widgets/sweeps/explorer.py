"""The explorer: a sweep's cells as points and rows, and the run of one in the inspector."""

from typing import Any

import ipywidgets  # type: ignore[import-untyped]
import traitlets

from workbench.checks import check_choice, check_integer
from workbench.errors import InputError, problem_of
from workbench.experiments.results import Results
from workbench.widgets import assets
from workbench.widgets.formats import Json, shorten
from workbench.widgets.inspector import Inspector
from workbench.widgets.labs.lab import Lab
from workbench.widgets.lifetime import Collectable
from workbench.widgets.sweeps.cells import axis_names, pack
from workbench.widgets.sweeps.checks import check_results

_PROBLEM_CHARACTERS = 2000


class Explorer(Collectable, ipywidgets.VBox):  # type: ignore[misc]
    """A sweep's cells as points and rows, and the run of one. From `Results.explore`.

    `selected` is a row of `results.table`, or None, and `x` and `y` are the scatter's axes.
    Read them, set them or observe them. `inspector` shows the selected cell's run, if it has one,
    and is closed when another is selected.
    """

    selected = traitlets.Any(None, allow_none=True)
    x = traitlets.Any()
    y = traitlets.Any()

    def __init__(self, results: Results, *, x: str | None = None, y: str | None = None) -> None:
        check_results(results)
        self.results, self._axes = results, axis_names(results)
        self.inspector: Inspector | None = None
        self._problem: str | None = None
        table = results.table
        self._rows: list[int] = table.index.tolist()
        """The index label at each position. The browser sends positions, which differ from
        labels once the table is sorted or filtered."""
        self._errors = dict(zip(self._rows, table["error"], strict=True))
        # By default, the first two that can spread the points out.
        varied = sorted(self._axes, key=lambda name: table[name].nunique() < 2)
        self.y = next((name for name in varied if name != x), x) if y is None else y
        self.x = next((name for name in varied if name != self.y), self.y) if x is None else x
        self._view = _CellsView(self)
        super().__init__([self._view])
        self.observe(lambda _: self._view.redraw(), ["x", "y"])

    def __repr__(self) -> str:
        return f"<Explorer of {len(self._rows):,} cells>"

    def close(self) -> None:
        parts = vars(self)
        if "_view" in parts:  # or the arguments were refused
            _close(parts["inspector"], self._view)
            self.inspector = None
        super().close()

    @traitlets.validate("x", "y")
    def _check_axis(self, proposal: Any) -> str:
        return check_choice(proposal.trait.name, proposal.value, self._axes)

    @traitlets.validate("selected")
    def _check_selection(self, proposal: Any) -> int | None:
        if proposal.value is None:
            return None
        row = check_integer("selected", proposal.value, minimum=0)
        if row not in self._errors:
            raise InputError(f"selected is a row of the table, or None; the table has no row {row}")
        return row

    @traitlets.observe("selected")
    def _open(self, change: Any) -> None:
        before, self.inspector = self.inspector, None
        failure = None if change.new is None else self._errors[change.new]
        problem = f"This cell failed: {failure}" if isinstance(failure, str) else ""
        try:
            if change.new is not None:
                self.inspector = Inspector(self.results.run(change.new))
        except Exception as error:  # after a click, the kernel would log it where nobody looks
            problem = problem or f"The run cannot be shown: {problem_of(error)}"
        finally:
            self._problem = shorten(problem, _PROBLEM_CHARACTERS) or None
            self.children = [self._view, *filter(None, [self.inspector])]
            self._view.redraw()
            _close(before)


class _CellsView(Lab):
    """The explorer's scatter plot and table."""

    _esm = assets.script("sweeps/explorer.js")
    _css = assets.styles("wb-explorer", "sweeps/explorer.css")

    _cells = traitlets.Dict().tag(sync=True)

    def __init__(self, explorer: Explorer) -> None:
        self._explorer, self._cells = explorer, pack(explorer.results)
        super().__init__()

    def redraw(self) -> None:
        self._refresh()

    def _describe(self) -> Json:
        one = self._explorer
        position = None if one.selected is None else one._rows.index(one.selected)
        return {"x": one.x, "y": one.y, "selected": position, "problem": one._problem}

    def _do_select(self, row: int | None) -> None:
        self._explorer.selected = None if row is None else self._explorer._rows[row]

    def _do_axis(self, axis: str, name: str) -> None:
        setattr(self._explorer, "x" if axis == "x" else "y", name)


def _close(*widgets: Any) -> None:
    for widget in filter(None, widgets):
        widget.close()
