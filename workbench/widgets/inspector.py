"""The inspector: the widget that displays a Run."""

import secrets
import threading
from functools import cached_property
from typing import Any

import traitlets

from workbench.checks import check_choice
from workbench.errors import InputError
from workbench.files import FilePath, write_atomically
from workbench.trace.records import TokenRecord
from workbench.trace.run import Run
from workbench.widgets.formats import Json
from workbench.widgets.notebook import show_snapshot
from workbench.widgets.page import run_tree_html
from workbench.widgets.queries import QueryHandler
from workbench.widgets.run_tree import RunTree, first_selection
from workbench.widgets.run_widget import RunWidget, send_delta

DETAILS_SENT_AHEAD = 500
"""How many tokens' details are sent with the run, since a busy kernel cannot answer a click."""
COLOURINGS = ("logprob", "entropy", "mask size", "probability masked", "kind")


class Inspector(RunWidget):
    """A run's tree, text, charts and candidates, with one selection among them.

    `selected` is the id of a record of `run`, or None. Read it, set it or observe it. Branching
    adds to `runs`, and `run` is the one that the selection is in. `tree`, `text`, `step_panel`,
    `charts` and `kv` are the panels as widgets of their own, with the same selection.
    """

    selected = traitlets.Any(None, allow_none=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)
    """The CSS class of a static copy of the run, to hide for as long as the widget is shown."""

    def __init__(self, run: Run, *, colour_by: str = "logprob") -> None:
        if not isinstance(run, Run):
            raise InputError(f"an Inspector shows a Run, not {run!r:.80}")
        self._run_tree = RunTree(run)
        self._queries = QueryHandler(self._run_tree)
        self._shown = len(self._run_tree.runs) - 1
        self._panels: list[RunWidget] = []
        self._lock = threading.RLock()
        self._check_colouring(colour_by)
        details = self._queries.details(DETAILS_SENT_AHEAD)
        super().__init__(self._run_tree, "all", details, self._respond, colour_by=colour_by)
        self._snapshot_class = f"wb-snapshot-{secrets.token_hex(8)}"
        self._go_to(self._shown, first_selection(run))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a run of {self.run.model}>"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        show_snapshot(self.run, self._snapshot_class)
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
        if (record := self.record) is None:
            raise InputError("select a token first")
        return self._branch(self.run, record, content)

    def _branch(self, run: Run, record: TokenRecord, token: int | str) -> Run:
        branched = run.branch(record, token)
        with self._lock:
            self._run_tree.add(branched)
            self._publish()
            self._go_to(len(self._run_tree.runs) - 1, first_selection(branched))
        return branched

    def to_html(self, path: FilePath) -> None:
        """`Run.to_html`, with every run in the tree, and the selection and colours as they are."""
        with self._lock:
            page = run_tree_html(self._run_tree, self._place, self.colour_by)
        write_atomically(path, page.encode())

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
    def charts(self) -> RunWidget:
        return self._make_panel("charts")

    @cached_property
    def kv(self) -> RunWidget:
        return self._make_panel("kv")

    def _make_panel(self, name: str) -> RunWidget:
        with self._lock:
            details = self._queries.details(DETAILS_SENT_AHEAD if name == "step" else 0)
            panel = RunWidget(self._run_tree, name, details, self._respond)
            for trait in ("_place", "colour_by"):
                traitlets.link((self, trait), (panel, trait))
            self._panels.append(panel)
        return panel

    def close(self) -> None:
        for panel in vars(self).get("_panels", ()):
            panel.close()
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
            index, record = run_tree.locate(query["run"], query["node"])
        option = query.get("option")
        token = query["token"] if option is None else record.options[option][0]
        self._branch(run_tree.runs[index], record, token)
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
            check_choice("colour_by", name, [*COLOURINGS, *sorted(numbers)])
        return name
