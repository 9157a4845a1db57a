"""Executes a sweep's plan: runs the missing cells, stores them, and builds the results."""

import importlib
from collections.abc import Generator
from contextlib import closing
from typing import Any

from workbench.errors import InputError, warn
from workbench.experiments.results import Results, compute_metrics
from workbench.experiments.scoring import Metric
from workbench.experiments.sweeps.folder import Folder
from workbench.experiments.sweeps.plan import Plan
from workbench.experiments.sweeps.progress import progress_bar
from workbench.experiments.sweeps.resuming import choose_keys
from workbench.experiments.sweeps.running import StepReport, run_cells
from workbench.experiments.sweeps.store import Store
from workbench.files import FilePath


def execute_plan(
    plan: Plan,
    metrics: dict[str, Metric],
    *,
    folder: FilePath | None,
    client: Any,
    batch_size: int,
    retry_failed: bool,
    progress: bool,
) -> Results:
    """Run the cells that the store lacks. An exception carries the partial `results`."""
    if client is not None:
        cluster_module().check_client(client)

    def execute(store: Store) -> Results:
        errors = store.cells("error")["error"]
        wanted = set(plan.outline.keys)
        total = len(wanted)
        wanted.difference_update(errors.index[errors.isna()] if retry_failed else errors.index)
        try:
            with (
                progress_bar(len(wanted), total - len(wanted), shown=progress) as show,
                closing(_step_reports(plan, wanted, client, batch_size)) as reports,
            ):
                for report in reports:
                    plan.check_models_unchanged()
                    store.add(report.ended)
                    show(report)
            store.flush()
            plan.remember_drift()
            results = Results(plan.outline, store, plan, without=metrics)
            _add_metrics(results, metrics)
        except BaseException as cause:
            store.flush()
            plan.remember_drift()
            vars(cause)["results"] = Results(plan.outline, store, plan, without=metrics)
            hint = "; the same call goes on from there" if folder else ""
            cause.add_note(f"The cells that had ended are in sys.last_value.results{hint}.")
            raise
        return results

    def resume(store: Folder) -> Results:
        store.pin_date(plan.date)
        choose_keys(plan, store)
        store.record_outline(plan.outline)
        return execute(store)

    return execute(Store()) if folder is None else Folder(folder).writing(resume)


def _step_reports(
    plan: Plan, wanted: set[str], client: Any, batch_size: int
) -> Generator[StepReport, None, None]:
    for index, lm in enumerate(plan.models):
        planned = plan.planned_cells(index, wanted)
        count = len(wanted) // (len(plan.models) - index)
        if client is None:
            yield from run_cells(lm, planned, batch_size)
        else:
            yield from cluster_module().run_on_cluster(client, lm, planned, count, batch_size)


def cluster_module() -> Any:
    """Import `cluster`, whose dependency on Dask is optional."""
    try:
        return importlib.import_module("workbench.experiments.sweeps.cluster")
    except ImportError as error:
        raise InputError(
            "a cluster needs Dask: pip install 'controller-workbench[cluster]'"
        ) from error


def _add_metrics(results: Results, metrics: dict[str, Metric]) -> None:
    """Compute the metrics. One that fails gives a warning, so that the cells are not lost."""
    for error in compute_metrics(results, metrics).values():
        warn(f"{error}. It is left out: mend it, and call results.add_metrics")
