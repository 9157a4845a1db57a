"""Deciding which of a folder's cells a sweep may take as its own."""

import itertools
import math
from collections.abc import Iterator

from workbench.experiments.sweeps.folder import Folder
from workbench.experiments.sweeps.plan import Plan
from workbench.experiments.sweeps.running import run_cells
from workbench.fingerprint.restoring import restoring
from workbench.trace.run import Run

_CELLS_TRIED = 16
_LOGPROB_TOLERANCE = {4: 2e-3, 2: 0.5}
"""By the bytes of the model's numbers. Another batch rounds in another way."""


def choose_keys(plan: Plan, folder: Folder) -> None:
    """Give the plan the keys that its cells have in this folder.

    What an earlier sweep has changed by running it keeps its old digest only if it still writes
    the cells that are stored under that.
    """
    known, now = folder.known_models(), plan.digests
    before = [[digest.before_sweeps() for digest in own] for own in now]
    drifted = {part for part, own in enumerate(now) if own != before[part]}
    confirmed, refuted = set[int](), set[int]()
    if drifted:
        plan.use(before, known.copy())
        for parts, cells in _stored_cells(plan, folder, drifted):
            (confirmed if _reproduces(plan, folder, cells) else refuted).update(parts)
    kept = confirmed - refuted
    plan.use([before[part] if part in kept else own for part, own in enumerate(now)], known)
    folder.save_known_models(known)


def _stored_cells(
    plan: Plan, folder: Folder, drifted: set[int]
) -> Iterator[tuple[tuple[int, int], list[int]]]:
    """For each model and strategy of which one has drifted, some cells that the folder has."""
    errors, outline = folder.cells("error")["error"], plan.outline
    done, each = set(errors.index[errors.isna()]), len(outline.items) * len(outline.seeds)
    models = len(plan.models)
    pairs = itertools.product(range(models), range(models, len(plan.digests)))
    for first, parts in zip(itertools.count(0, each), pairs):
        cells = [cell for cell in range(first, first + each) if outline.keys[cell] in done]
        if cells and drifted.intersection(parts):
            yield parts, cells[:: math.ceil(len(cells) / _CELLS_TRIED)]


def _reproduces(plan: Plan, folder: Folder, cells: list[int]) -> bool:
    lm, planned = plan.models[plan.outline.place(cells[0]).model], list(map(plan.planned, cells))
    with restoring({"strategy": planned[0].variant}):
        ended = [one for report in run_cells(lm, planned, len(cells)) for one in report.ended]
    tolerance = _LOGPROB_TOLERANCE[lm.engine.runner.dtype.itemsize]
    pairs = ((outcome.run, folder.run(outcome.key)) for outcome in ended)
    return all(isinstance(new, Run) and old and _is_same(new, old, tolerance) for new, old in pairs)


def _is_same(new: Run, old: Run, tolerance: float) -> bool:
    """Whether they wrote the same, and with the same probabilities where the trace has those."""
    tokens = [[output.tokens for output in run.outputs] for run in (new, old)]
    drawn = [[r.sampled_logprob for r in run.records if r.draw is not None] for run in (new, old)]
    if tokens[0] != tokens[1] or len(drawn[0]) != len(drawn[1]):
        return False
    return not any(abs(ours - theirs) > tolerance for ours, theirs in zip(*drawn, strict=True))
