"""The inspector: the widget that displays a Run."""

import secrets
import threading
from functools import cached_property, partial
from typing import Any

import traitlets

from workbench.checks import check_choice
from workbench.errors import InputError, problem_of
from workbench.files import FilePath, write_atomically
from workbench.interrupts import guarded
from workbench.replay.replayer import JobReplayer
from workbench.replay.tape_chooser import TapeChooser
from workbench.runtime.driver import Driver
from workbench.runtime.loop import rounds
from workbench.sampling.stopping import FinishReason
from workbench.trace.records import TokenRecord
from workbench.trace.run import Run, working_replayer
from workbench.widgets.clicks import Click, clicks, describe_click, first_to_choose, name_of
from workbench.widgets.formats import Json, shorten
from workbench.widgets.live import Throttle
from workbench.widgets.page import run_tree_html
from workbench.widgets.queries import QueryHandler
from workbench.widgets.run_tree import RunTree, first_selection
from workbench.widgets.run_widget import RunWidget, send_delta
from workbench.widgets.snapshot import show_snapshot
from workbench.widgets.worker import Worker

DETAILS_SENT_AHEAD = 500
"""How many tokens' details are sent with the run, since a busy kernel cannot answer a click."""
COLOURINGS = ("logprob", "entropy", "mask size", "probability masked", "kind")


class Inspector(RunWidget):
    """A run's tree, text, charts and candidates, with one selection among them.

    `selected` is the id of a record of `run`, or None. Read it, set it or observe it. Branching
    adds to `runs`, and `run` is the one that the selection is in. `tree`, `text`, `step_panel`,
    `lens`, `charts` and `kv` are the panels as widgets of their own, with the same selection.
    """

    selected = traitlets.Any(None, allow_none=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)
    """The CSS class of a static copy of the run, to hide for as long as the widget is shown."""

    def __init__(self, run: Run, *, colour_by: str = "logprob", outcomes: Any = None) -> None:
        """`outcomes` is what `wb.forking_paths` gave for this run."""
        if not isinstance(run, Run):
            raise InputError(f"an Inspector shows a Run, not {run!r:.80}")
        self._opened, self._has_snapshot = run, False
        self._outcomes = {} if outcomes is None else _outcome_details(run, outcomes)
        self._replace_tree(RunTree(run))
        self._shown = self._run_tree.runs.index(run)
        self._worker = Worker(self._fail, self._pause)
        self._panels: list[RunWidget] = []
        self._lock = threading.RLock()
        self._check_colouring(colour_by)
        details = self._queries.details(DETAILS_SENT_AHEAD)
        super().__init__(self._run_tree, "all", details, self._respond, colour_by=colour_by)
        self._snapshot_class = f"wb-snapshot-{secrets.token_hex(8)}"
        by_change = sorted(self._outcomes, key=lambda record: -self._outcomes[record]["change"])
        self._go_to(self._shown, by_change[0] if by_change else first_selection(run))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a run of {self.run.model}>"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        show_snapshot(self._opened, self._snapshot_class)
        self._has_snapshot = True
        if self.comm is not None:  # or it has been closed
            data, metadata = self._repr_mimebundle_()
            display(data, metadata=metadata, raw=True)

    @property
    def run(self) -> Run:
        """The run that the selection is in."""
        return self._run_tree.runs[self._shown]

    @property
    def runs(self) -> list[Run]:
        """The runs in the tree, in the order in which they were made."""
        return list(self._run_tree.runs)

    @property
    def record(self) -> TokenRecord | None:
        """The selected record."""
        with self._lock:
            return None if self.selected is None else self.run.records[self.selected]

    def branch(self, content: int | str) -> Run:
        """Branch the run at the selected record, and add the new run to the tree."""
        with self._lock:
            run, record = self.run, self.record
        if record is None:
            raise InputError("select a token first")
        self._worker.join()
        branched = run.branch(record, content)
        self._keep(branched, self._describe_click(run, record, content))
        return branched

    def wait(self) -> Run:
        """Wait for a clicked branch to end, and give `run`. If it failed, raise that."""
        self._worker.wait()
        return self.run

    def _click(self, run: Run, record: TokenRecord, content: int | str) -> None:
        """Start to write a branch in the background, unless the tree has it already."""
        if self._branching.get("running"):
            raise InputError("a branch is still being written: wait for it, or stop it")
        clicked, (run, record) = run, first_to_choose(run, record)
        if run is not clicked and record.token == content:
            self._go_to(self._run_tree.runs.index(run), record.id)
            return
        for index, other in enumerate(self._run_tree.runs):
            same = other.origin is run and clicks.get(other, ())[:2] == (record.id, content)
            whole = all(one.finish_reason != FinishReason.CANCELLED for one in other.outputs)
            if same and whole and not other.error:
                self._go_to(index, first_selection(other))
                return
        replayer = working_replayer(run)
        assert isinstance(replayer, JobReplayer)
        driver = replayer.branch_driver(run, record, content)
        click = self._describe_click(run, record, content)
        self._branching = {"running": True}
        self._worker.submit(partial(self._write_branch, driver, click, replayer.lm))

    def _describe_click(self, run: Run, record: TokenRecord, content: int | str) -> Click:
        return describe_click(self._opened, name_of(self._opened, self), run, record, content)

    def _write_branch(self, driver: Driver, click: Click, _lm: object) -> None:
        """Grow a branch in the tree until it ends or is stopped.

        `_lm` keeps the model alive meanwhile, since a run holds it weakly.
        """
        chooser, throttle, steps = driver.state.chooser, Throttle(), rounds(driver)
        assert isinstance(chooser, TapeChooser)
        driver.state.quiet = True  # prints from this thread would land in any cell
        try:
            with driver.aborting():
                while driver.run is None and not self._worker.waiting:
                    self._worker.watchdog.call(partial(next, steps))
                    if chooser.replaced and driver.run is None and throttle.due():
                        with throttle.timing():
                            self._show_branch(driver.snapshot(), click)
        except KeyboardInterrupt:
            if not self._worker.watchdog.has_interrupted:  # which is how Stop ends a long round
                raise
        finally:
            self._worker.watchdog.finish(driver.cancel)
            if chooser.replaced and driver.run:
                self._keep(driver.run, click)
        self._branching = {}

    def _show_branch(self, run: Run, click: Click) -> None:
        clicks[run] = click
        with self._lock:
            is_new = not self._run_tree.continues(run)
            (self._run_tree.add if is_new else self._run_tree.grow)(run)
            self._publish()
            if is_new:
                self._go_to(len(self._run_tree.runs) - 1, first_selection(run))

    def _keep(self, branched: Run, click: Click) -> None:
        """Show an ended branch, and store it with the run and in the notebook."""
        (kept := self._opened.branched).append(branched)
        kept_as = f"{click.opened_as}.branched[{kept.index(branched)}]"
        self._show_branch(branched, click._replace(kept_as=kept_as))
        with self._lock:
            if (settled := self._run_tree.settled()) is not self._run_tree:
                selected = self.selected
                self._replace_tree(settled)
                self._publish()
                self._go_to(self._shown, selected)
        if self._has_snapshot:
            show_snapshot(self._opened, self._snapshot_class, update=True)

    def _pause(self) -> None:
        """An empty command. Queueing it stops a clicked branch, which gives way to any command."""

    def _fail(self, error: BaseException) -> None:
        self._branching = {"error": shorten(problem_of(error), 2000)} if self._worker.error else {}

    def _replace_tree(self, run_tree: RunTree) -> None:
        if self._outcomes:
            node_of = run_tree.node_of[run_tree.runs.index(self._opened)]
            run_tree.outcomes = {node_of[record]: one for record, one in self._outcomes.items()}
        self._run_tree, self._queries = run_tree, QueryHandler(run_tree)

    def to_html(self, path: FilePath) -> None:
        """`Run.to_html`, with every run in the tree, and the selection and colours as they are."""
        write_atomically(path, self._page().encode())

    def _page(self) -> str:
        with self._lock:
            return run_tree_html(self._run_tree, self._place, self.colour_by)

    @cached_property
    def tree(self) -> RunWidget:
        return self._make_panel("tree")

    @cached_property
    def text(self) -> RunWidget:
        return self._make_panel("text")

    @cached_property
    def step_panel(self) -> RunWidget:
        return self._make_panel("step")

    @cached_property
    def lens(self) -> RunWidget:
        return self._make_panel("lens")

    @cached_property
    def charts(self) -> RunWidget:
        return self._make_panel("charts")

    @cached_property
    def kv(self) -> RunWidget:
        return self._make_panel("kv")

    def _make_panel(self, name: str) -> RunWidget:
        with self._lock:
            details = self._queries.details(DETAILS_SENT_AHEAD if name == "step" else 0)
            panel = RunWidget(self._run_tree, name, details, self._respond)
            for trait in ("_place", "_branching", "colour_by"):
                traitlets.link((self, trait), (panel, trait))
            self._panels.append(panel)
        return panel

    def close(self) -> None:
        for panel in vars(self).get("_panels", ()):
            panel.close()
        if (worker := vars(self).get("_worker")) and worker.thread:
            worker.submit_interrupting(self._pause)
        super().close()

    def _publish(self) -> None:
        for widget in (self, *self._panels):
            send_delta(widget, self._run_tree)

    def _respond(self, query: Json) -> Json:
        with self._lock:
            queries, run_tree, kind = self._queries, self._run_tree, query["kind"]
            if kind == "detail":
                return queries.detail(query["node"])
            if kind == "kv":
                return queries.kv(query["run"])
            if kind == "why":
                return queries.why(query["run"], query["node"], query["token"])
            if kind == "export":
                return {"page": self._page()}
            if kind == "stop":
                self._worker.submit_interrupting(self._pause)
                return {}
            index, record = run_tree.locate(query["run"], query["node"])
        option = query.get("option")
        token = query["token"] if option is None else record.options[option][0]
        self._click(run_tree.runs[index], record, token)
        return {}

    def _go_to(self, run: int, record: int | None) -> None:
        node = None if record is None else self._run_tree.node_of[run][record]
        self._place = {"run": run, "node": node, "end": None}
        self._follow_place()

    @traitlets.observe("_place")
    def _follow_place(self, _change: object = None) -> None:
        """Update `selected` from the browser's selection."""
        with self._lock:
            node = self._place["node"]
            if node is None or node >= len(self._run_tree.nodes):  # or a click that came too late
                self.selected = None
                return
            self._shown, record = self._run_tree.locate(self._place["run"], node)
            self.selected = record.id

    @traitlets.validate("selected")
    def _check_selection(self, proposal: Any) -> int | None:
        try:
            return None if proposal.value is None else self.run.record(proposal.value).id
        except InputError as error:
            raise InputError(f"that cannot be selected: {error}") from None

    @traitlets.observe("selected")
    def _move_place(self, change: Any) -> None:
        """Update the browser's selection from `selected`."""
        with self._lock:
            node = None if change.new is None else self._run_tree.node_of[self._shown][change.new]
            if node != self._place["node"]:
                self._go_to(self._shown, change.new)

    @traitlets.validate("colour_by")
    def _validate_colouring(self, proposal: Any) -> str:
        return self._check_colouring(proposal.value)

    def _check_colouring(self, name: str) -> str:
        if not isinstance(name, str) or name not in COLOURINGS:
            annotated = (node.record.annotations or {} for node in self._run_tree.nodes)
            numbers = {k for found in annotated for k, v in found.items() if not isinstance(v, str)}
            numbers |= {"outcome change"} if self._outcomes else set()
            check_choice("colour_by", name, [*COLOURINGS, *sorted(numbers)])
        return name


@guarded
def _outcome_details(run: Run, outcomes: Any) -> dict[int, Json]:
    from workbench.widgets.outcomes import token_details  # which brings pandas with it

    if getattr(outcomes, "run", None) is not run:
        raise InputError("outcomes must be what wb.forking_paths gave for this very run")
    return token_details(outcomes)
