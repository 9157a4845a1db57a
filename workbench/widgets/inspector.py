"""The inspector: what a Run displays."""

from typing import Any

import anywidget
import traitlets

from workbench.errors import InputError, check_integer
from workbench.trace.records import TokenKind
from workbench.trace.run import Run
from workbench.widgets import assets
from workbench.widgets.details import Details
from workbench.widgets.payload import run_payload

DETAILS_SENT_AHEAD = 1000
"""A busy kernel cannot answer a click, so this many tokens' details go with the run."""


class Inspector(anywidget.AnyWidget):
    """A run's tree, text, charts and candidates, with one selection among them.

    `selected` is the id of a record in `run.records`, or None. Read it, set it or observe it.
    """

    _esm = assets.script("inspector.js")
    _css = assets.styles("inspector.css", "tree.css", "step.css", "charts.css")

    selected = traitlets.Any(None, allow_none=True).tag(sync=True)
    snapshot_class = traitlets.Unicode().tag(sync=True)
    """The CSS class of a static copy of the run, to hide for as long as the widget is shown."""
    _payload = traitlets.Dict().tag(sync=True)
    _selected_detail = traitlets.Dict().tag(sync=True)

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise InputError(f"an Inspector shows a Run, not {run!r:.80}")
        self.run = run
        self._details = Details(run)
        # Generated tokens come first, so that a long prompt does not use up the allowance.
        records = sorted(run.records, key=lambda record: record.kind == TokenKind.PROMPT)
        details = {str(r.id): self._details.of(r) for r in records[:DETAILS_SENT_AHEAD]}
        super().__init__(
            _payload={**run_payload(run), "details": details}, selected=_first_selection(run)
        )

    def __repr__(self) -> str:
        return f"<Inspector of a run of {self.run.model}>"

    @traitlets.validate("selected")
    def _check_selection(self, proposal: Any) -> int | None:
        if proposal.value is None:
            return None
        record, count = check_integer("selected", proposal.value, minimum=0), len(self.run.records)
        if record >= count:
            raise InputError(f"selected must be the id of one of {count:,} records, not {record}")
        return record

    @traitlets.observe("selected")
    def _send_detail(self, change: Any) -> None:
        record = None if change.new is None else self.run.records[change.new]
        self._selected_detail = self._details.of(record) if record else {}


def _first_selection(run: Run) -> int | None:
    """The first token that was drawn and kept, or else the last of all."""
    drawn = (r.id for r in run.records if r.vocab_size is not None and not r.backtracked)
    return next(drawn, run.records[-1].id if run.records else None)
