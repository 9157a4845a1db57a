"""A whole run as the JSON that the views draw. Token columns are indexed by record id."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from workbench.trace.records import PHASES, Output, StepRecord, TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, preview, printable
from workbench.widgets import formats
from workbench.widgets.formats import number, shorten
from workbench.widgets.outline import Outline, Row
from workbench.widgets.pieces import read_pieces

Json = dict[str, Any]

_PROMPT_TAIL = 6
_LONG_ROW, _ROW_HEAD, _ROW_TAIL = 80, 36, 12
_TALLEST_IN_MEDIANS = 3
_VARIABLES_SHOWN = 50


def run_payload(run: Run) -> Json:
    outline = Outline(run)
    rows = outline.rows() if run.records else []
    deepest = formats.DEEPEST_LOGPROB
    return {
        "model": printable(run.model),
        "facts": formats.header_facts(run),
        "error": printable(run.error) if run.error else None,
        "traced": run.traced,
        "outputs": [] if run.records else [_output(output) for output in run.outputs],
        "variables": _variables(run),
        "tokens": _token_columns(run.records, outline),
        "rows": [_row(row, run.records) for row in rows],
        "latency": _latency(run.step_records),
        "scale": {"deepest": deepest, "colours": [formats.logprob_colour(x) for x in (0, deepest)]},
    }


def _output(output: Output) -> Json:
    return {**_endings([output])[0], "text": printable(output.text)}


def _variables(run: Run) -> list[list[str]]:
    shown = list(run.variables.items())[:_VARIABLES_SHOWN]
    rows = [[shorten(str(name), 60), printable(preview(value))] for name, value in shown]
    if hidden := len(run.variables) - len(shown):
        rows.append(["…", f"and {hidden:,} more in run.variables"])
    return rows


def _token_columns(records: Sequence[TokenRecord], outline: Outline) -> Json:
    pieces = read_pieces(records).values()
    return {
        "parent": [record.parent for record in records],
        "successor": [outline.successor(record.id) for record in records],
        "step": [record.step for record in records],
        "kind": [record.kind.value for record in records],
        "backtracked": [record.backtracked for record in records],
        "label": [printable(record.text) for record in records],
        "piece": [printable(piece.text) for piece in pieces],
        "colour": [formats.logprob_colour(piece.logprob) for piece in pieces],
        "logprob": [number(record.logprob) for record in records],
        "entropy": [number(record.entropy) for record in records],
        "vocabSize": [record.vocab_size for record in records],
        "maskSize": [record.mask_size for record in records],
    }


def _row(row: Row, records: Sequence[TokenRecord]) -> Json:
    return {
        "tokens": row.tokens,
        "depth": row.depth,
        "joint": row.joint,
        "passing": row.passing,
        "hasChildren": row.has_children,
        "ends": _endings(row.ends),
        "folds": _folds([records[token] for token in row.tokens]),
    }


def _endings(outputs: Sequence[Output]) -> list[Json]:
    """One for each finish reason, since a thousand branches can end at one token."""
    names: dict[str, list[str]] = defaultdict(list)
    for output in outputs:
        names[output.finish_reason.value].append(branch_name(output.branch))
    return [
        {
            "branch": f"branch {found[0]}" if len(found) == 1 else f"{len(found):,} branches",
            "reason": reason,
        }
        for reason, found in names.items()
    ]


def _folds(stretch: Sequence[TokenRecord]) -> list[Json]:
    """The slices of a row that start hidden: most of a prompt, and the middle of a long text."""
    prompt = sum(record.kind == TokenKind.PROMPT for record in stretch)
    folds: list[Json] = []
    if prompt > _PROMPT_TAIL + 1:
        end = prompt - _PROMPT_TAIL
        folds.append({"start": 0, "end": end, "label": f"{end:,} prompt tokens"})
    if len(stretch) - prompt > _LONG_ROW:
        start, end = prompt + _ROW_HEAD, len(stretch) - _ROW_TAIL
        folds.append({"start": start, "end": end, "label": f"{end - start:,} tokens"})
    return folds


def _latency(steps: Sequence[StepRecord]) -> Json:
    """Milliseconds by step and phase. The axis ends at `ceiling`, below outliers like a prefill."""
    walls = [step.wall_seconds * 1000 for step in steps]
    limit = _TALLEST_IN_MEDIANS * statistics.median_low(walls) if walls else 0.0
    return {
        "phases": PHASES,
        "steps": [[number(step.seconds[phase] * 1000) for phase in PHASES] for step in steps],
        "ceiling": _round_up(max((wall for wall in walls if wall <= limit), default=0.0)),
    }


def _round_up(value: float) -> float | None:
    """The next round number that is clear of the value."""
    if value <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(value)) / 2
    return number((value * 1.01 // unit + 1) * unit)
