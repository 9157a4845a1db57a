"""The diff lab: two runs side by side, where they first differ, and why."""

from typing import Any

import traitlets

from workbench.checks import check_integer
from workbench.errors import InputError
from workbench.sampling.stage import stage_name
from workbench.trace.divergence import Divergence, Side, first_divergence
from workbench.trace.records import TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, printable
from workbench.widgets import assets, formats
from workbench.widgets.characters import split_label
from workbench.widgets.details import candidate_rows, funnel_levels, pending_before
from workbench.widgets.formats import Json, shorten
from workbench.widgets.lifetime import Validated, Widget
from workbench.widgets.pieces import read_pieces


class DiffLab(Widget):
    """Two runs side by side: where they first differ, and why.

    `outputs` is the index of an output of each run: by default, the first pair that differs.
    To compare two branches of one run, pass it twice. `divergence` is None if nothing differs.
    """

    _esm = assets.script("labs/diff.js")
    _css = assets.styles("wb-diff", "step.css", "labs/diff.css")

    outputs = Validated(None).tag(sync=True)
    _comparison = traitlets.Dict().tag(sync=True)

    def __init__(self, a: Run, b: Run, outputs: tuple[int, int] | None = None) -> None:
        for run in (a, b):
            if not isinstance(run, Run):
                raise InputError(f"a DiffLab compares two runs, not {run!r:.80}")
            if not run.traced or not run.outputs:
                raise InputError("a run needs a trace and an output to be compared")
        self._runs = a, b
        self.divergence: Divergence | None = None
        pair = self._first_pair() if outputs is None else self._check(outputs)
        super().__init__()
        self.outputs = pair

    def __repr__(self) -> str:
        return f"<DiffLab: {self.divergence or 'no difference'}>"

    def _first_pair(self) -> tuple[int, int]:
        a, b = self._runs
        if a is b:
            return 0, min(1, len(a.outputs) - 1)
        pairs = enumerate(zip(a.outputs, b.outputs, strict=False))
        index = next((i for i, (x, y) in pairs if x.tokens != y.tokens), 0)
        return index, index

    def _check(self, pair: Any) -> tuple[int, int]:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"outputs is a pair of indices, one for each run, not {pair!r:.80}")
        for run, index in zip(self._runs, pair, strict=True):
            if check_integer("an output's index", index, minimum=0) >= len(run.outputs):
                raise InputError(f"a run with {len(run.outputs)} outputs has no output {index}")
        return int(pair[0]), int(pair[1])

    @traitlets.validate("outputs")
    def _validate_outputs(self, proposal: Any) -> tuple[int, int]:
        return self._check(proposal.value)

    @traitlets.observe("outputs")
    def _compare(self, _change: object) -> None:
        chosen = zip("AB", self._runs, self.outputs, strict=True)
        a, b = (Side(name, run, run.outputs[index]) for name, run, index in chosen)
        found = self.divergence = first_divergence(a, b)
        records = found.records if found else (None, None)
        self._comparison = {
            "cause": found and found.cause,
            "sentence": printable(str(found or "The two have the same tokens.")),
            "common": found.position if found else len(a.path()),
            "settings": _differences(a.run, b.run),
            "sides": [_side(a, records[0]), _side(b, records[1])],
        }


def _side(side: Side, record: TokenRecord | None) -> Json:
    path = side.path()
    return {
        "name": side.name,
        "branches": [f"branch {branch_name(output.branch)}" for output in side.run.outputs],
        "pieces": [printable(piece.text) for piece in read_pieces(path).values()],
        "split": record and split_label(pending_before(side.run, record), record.data),
        "prompt": sum(one.kind == TokenKind.PROMPT for one in path),
        "reason": formats.ending(side.run, side.output),
        "funnel": funnel_levels(record) if record else [],
        "candidates": candidate_rows(side.run, record) if record else [],
    }


def _differences(a: Run, b: Run) -> list[list[str]]:
    """Each setting that differs, with both its values."""
    x, y = (
        {"model": run.model, "program": run.program, "seed": run.seed}
        | run.settings
        | run.environment
        for run in (a, b)
    )
    names = x | y  # an option that is newer than the first release is left out at its default
    described = ((n, _describe(n, x.get(n)), _describe(n, y.get(n))) for n in names)
    return [[name, shorten(p, 200), shorten(q, 200)] for name, p, q in described if p != q]


def _describe(name: str, value: Any) -> str:
    if name == "sampler":
        return ", ".join(map(stage_name, value)) or "none"
    return "none" if value is None else str(value)
