"""What a sweep returns."""

import html
import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from workbench.checks import check_integer, listed
from workbench.errors import InputError, warn
from workbench.experiments.export import to_csv, to_latex
from workbench.experiments.scoring import Metric, Metrics, read_metrics
from workbench.experiments.sweeps.columns import MEASURES
from workbench.experiments.traits import MEASURE_TRAITS, Traits
from workbench.files import FilePath
from workbench.fingerprint import fingerprint
from workbench.interrupts import guarded
from workbench.replay.replayer import JobReplayer
from workbench.trace import display
from workbench.trace.run import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from workbench.experiments.sweeps.outline import Outline
    from workbench.experiments.sweeps.plan import Plan
    from workbench.experiments.sweeps.store import Store

_PLACE = ("model", "strategy", "prompt_id", "seed")


class Results:
    """The cells of a sweep, with statistics and views of them."""

    def __init__(
        self,
        outline: "Outline",
        store: "Store",
        plan: "Plan | None" = None,
        *,
        without: Collection[str] = (),
    ) -> None:
        """`without` names stored metrics that are about to be worked out anew."""
        from workbench.experiments.sweeps.table import build_table

        self._outline, self._store, self._plan = outline, store, plan
        table, cells = build_table(outline, store.cells())
        self.table = table
        """A row for each model, strategy, prompt and seed, in that order."""
        self._basis = fingerprint(repr(list(zip(cells, table["error"].isna(), strict=True))))
        self.parameters = outline.parameters
        """The columns that hold the parameters of grids."""
        self.missing = len(outline.keys) - len(cells)
        """How many cells have not run, because the sweep was cut short."""
        stored, self._added = store.load_metrics(self._basis, without)
        for name in self._added:
            table[name] = stored[name].reindex(cells).array

    @classmethod
    @guarded
    def load(cls, folder: FilePath, revision: int = -1) -> Self:
        """Open the latest sweep in a folder, or an earlier one. It needs no model.

        A sweep that is still running opens with the cells that it has so far.
        """
        from workbench.experiments.sweeps.folder import Folder

        store = Folder(folder)
        return cls(store.read_outline(revision), store)

    @cached_property
    def prompts(self) -> "pd.DataFrame":
        """The dataset, indexed by `prompt_id`."""
        import pandas as pd

        return pd.DataFrame([item.row for item in self._outline.items]).rename_axis("prompt_id")

    @property
    def metrics(self) -> list[str]:
        """The columns of numbers that have any value: your metrics, then the measures."""
        columns = (self.table[name] for name in dict.fromkeys([*self._added, *MEASURES]))
        return [str(one.name) for one in columns if one.dtype == float and one.notna().any()]

    def run(self, row: int) -> Run:
        """The run behind a row of the table."""
        if check_integer("a row", row, minimum=0) not in self.table.index:
            raise InputError(f"the table has {len(self.table):,} rows, and none is {row}")
        cell = self._cell(*(self.table[name][row] for name in _PLACE))
        if (run := self._store.run(self._outline.keys[cell])) is None:
            error = self.table["error"][row]
            why = error if isinstance(error, str) else "its file is gone from the folder"
            raise InputError(f"row {row} has no run: {why}")
        if self._plan and run.traced and run.replayer is None:
            lm = self._plan.models[self._outline.place(cell).model]
            run.replayer = JobReplayer(lm, self._plan.planned(cell).job(lm.engine))
        return run

    def _cell(self, model: str, strategy: str, prompt: int, seed: int) -> int:
        """A cell's number by its labels, since the table may have been sorted or filtered."""
        return self._outline.cell(model, strategy, int(prompt), int(seed))

    @guarded
    def add_metrics(self, metrics: Metrics = (), /, **named: Any) -> Self:
        """Add or replace columns, without generating. A folder keeps them."""
        rows = [item.row for item in self._outline.items]
        given = read_metrics(metrics, self.parameters, rows, len(self._outline.seeds))
        given |= read_metrics(named, self.parameters, rows, len(self._outline.seeds))
        for error in compute_metrics(self, given).values():
            raise error
        return self

    @guarded
    def summary(self, *metrics: str, **options: Any) -> "pd.DataFrame":
        """Each strategy's means, with confidence intervals whose unit is the prompt.

        By default, of your metrics if there are any. Options: confidence, failed_as, limits,
        method ("default", "t" or "bootstrap") and seed.
        """
        from workbench.experiments.statistics.summary import summarise

        _check_options("summary", options, summarise)
        if len(metrics) == 1 and isinstance(metrics[0], list | tuple):
            metrics = tuple(metrics[0])
        own = [name for name in self.metrics if name in self._added]
        return summarise(self.table, metrics or own or self.metrics, traits_of(self), **options)

    @guarded
    def compare(
        self, metric: str, baseline: str | tuple[str, str], **options: Any
    ) -> "pd.DataFrame":
        """Paired differences from a baseline, corrected for their number.

        The options are those of `summary`, and `method` may also be "permutation".
        """
        from workbench.experiments.statistics.differences import compare

        _check_options("compare", options, compare)
        return compare(self.table, metric, baseline, traits_of(self), **options)

    @guarded
    def compare_tuned(
        self, metric: str, baseline: str | tuple[str, str], **options: Any
    ) -> "pd.DataFrame":
        """`compare` between grids, each tuned with the same `budget` on other prompts."""
        from workbench.experiments.statistics.tuned import compare_tuned

        _check_options("compare_tuned", options, compare_tuned)
        return compare_tuned(self.table, metric, baseline, traits_of(self), **options)

    @guarded
    def best_by_budget(self, metric: str, **options: Any) -> "pd.DataFrame":
        """For each grid, the held-out score of the best of 1, 2, 3... settings tried."""
        from workbench.experiments.statistics.tuning import best_by_budget

        _check_options("best_by_budget", options, best_by_budget)
        return best_by_budget(self.table, metric, traits_of(self), **options)

    @guarded
    def plot_pareto(self, x: str, y: str, **options: Any) -> "Figure":
        """Each strategy by two metrics, with the Pareto front."""
        from workbench.experiments.statistics.summary import summarise

        _check_options("plot_pareto", options, display.views().pareto_figure, summarise)
        return self._figure("pareto_figure", x, y, **options)

    @guarded
    def plot_curves(self, metric: str, parameter: str | None = None, **options: Any) -> "Figure":
        """A metric against the parameters of the grids."""
        from workbench.experiments.statistics.summary import summarise

        _check_options("plot_curves", options, self.plot_curves, summarise)
        return self._figure("curves_figure", metric, parameter, **options)

    @guarded
    def plot_cost(
        self, metric: str | Sequence[str], cost: str = "model_tokens", **options: Any
    ) -> "Figure":
        """A metric against the tokens computed for it, to compare strategies at equal cost."""
        from workbench.experiments.statistics.summary import summarise

        _check_options("plot_cost", options, self.plot_cost, summarise)
        return self._figure("cost_figure", metric, cost, **options)

    def plot_differences(
        self, metric: str, baseline: str | tuple[str, str], *, tuned: bool = False, **options: Any
    ) -> "Figure":
        """`compare` as a forest plot, or with `tuned`, `compare_tuned`."""
        return self._figure("forest_figure", metric, baseline, tuned=tuned, **options)

    def plot_budget(self, metric: str, **options: Any) -> "Figure":
        """`best_by_budget` as curves."""
        return self._figure("budget_figure", metric, **options)

    @guarded
    def _figure(self, view: str, *arguments: Any, **options: Any) -> "Figure":
        made: Figure = getattr(display.views(), view)(self, *arguments, **options)
        return made

    @guarded
    def explore(self, x: str | None = None, y: str | None = None) -> Any:
        """A widget in which a click on a point or a row opens that run in the inspector."""
        return display.views().Explorer(self, x=x, y=y)

    def to_csv(self, path: FilePath) -> None:
        """Write the table. No text in it becomes a formula in a spreadsheet."""
        to_csv(self.table, path)

    @guarded
    def to_latex(
        self, path: FilePath | None = None, *, metrics: str | Sequence[str] = (), **options: Any
    ) -> str:
        """The `summary` of `metrics` as a LaTeX table, also written to `path` if there is one."""
        from workbench.experiments.statistics.summary import summarise

        _check_options("to_latex", options, self.to_latex, summarise)
        names = metrics if isinstance(metrics, list | tuple) else [metrics]
        return to_latex(self.summary(*names, **options), path)

    def _heading(self) -> str:
        outline, errors = self._outline, self.table["error"].dropna()
        sizes = {"model": len(outline.models)} if len(outline.models) > 1 else {}
        sizes |= {"strategy": len(outline.strategies)}
        sizes |= {"prompt": len(outline.items), "seed": len(outline.seeds)}
        text = f"{_count(len(self.table), 'cell')} of "
        text += " x ".join(_count(size, name) for name, size in sizes.items())
        text += f"; {self.missing:,} not run yet" if self.missing else ""
        if len(errors):
            text += f"; {len(errors):,} failed, first row {errors.index[0]}: {errors.iloc[0]:.300}"
        return text

    def __repr__(self) -> str:
        return f"<Results: {self._heading()}>"

    @guarded
    def _repr_html_(self) -> str:
        from workbench.experiments.statistics.noted import note_html
        from workbench.experiments.sweeps.table import merge_intervals

        heading = f"<p>{html.escape(self._heading())}</p>"
        if not self.metrics:
            return heading
        summary = self.summary()
        return heading + merge_intervals(summary).to_html() + note_html(summary)


def _count(number: int, noun: str) -> str:
    plural = "strategies" if noun == "strategy" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _check_options(call: str, given: Collection[str], *takers: Callable[..., Any]) -> None:
    """Refuse an option that none of the functions behind a public call takes."""
    parameters = (one for taker in takers for one in inspect.signature(taker).parameters.values())
    named = (one for one in parameters if one.kind is not one.POSITIONAL_ONLY)
    known = [one.name for one in named if one.default is not one.empty]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"{call} has no option {listed(unknown)}; choose from: {listed(known)}")


def traits_of(results: Results) -> dict[str, Traits]:
    """What is known of each metric and measure. A metric that replaces a measure has its own."""
    return MEASURE_TRAITS | results._added


def compute_metrics(results: Results, metrics: dict[str, Metric]) -> dict[str, InputError]:
    """Add the metrics that work on any cell, and give the errors of the others.

    One that raises on only some cells gives a warning.
    """
    from workbench.experiments.sweeps.table import measure

    errors, gaps = {}, []
    for name, metric in metrics.items():
        try:
            column, gap = measure(results.table, results._outline, metric, results.run)
            results.table[name], results._added[name] = column, metric.traits
            gaps.append(gap)
        except InputError as error:
            errors[name] = error
    if added := [name for name in metrics if name not in errors]:
        cells = list(map(results._cell, *(results.table[name] for name in _PLACE)))
        traits = {name: metrics[name].traits for name in added}
        results._store.save_metrics(results.table[added].set_axis(cells), traits, results._basis)
    for gap in filter(None, gaps):
        warn(gap)
    return errors
