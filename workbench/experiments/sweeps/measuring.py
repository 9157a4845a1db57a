"""Computes the table row of a finished cell."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.errors import ModelError, WorkbenchError, describe
from workbench.experiments.sweeps.columns import MEASURES
from workbench.generation.token_state import by_path
from workbench.runtime.driver import Driver
from workbench.sampling.stopping import FinishReason
from workbench.trace.run import Run


class Outcome(NamedTuple):
    """A finished cell: its key, its row and its run."""

    key: str
    values: dict[str, Any]
    """The values of the columns `TEXTS` and `MEASURES`."""
    run: Run | bytes | None
    """The run; its file's bytes if it comes from a worker; None if the cell could not start."""


def failure(key: str, error: BaseException | str, run: Run | None = None) -> Outcome:
    """The outcome of a cell that failed."""
    known = isinstance(error, WorkbenchError | str)
    message = describe(error) if isinstance(error, BaseException) and not known else str(error)
    texts = {
        "text": run.text if run and run.outputs else "",
        "finish_reason": "error",
        "error": message.encode(errors="backslashreplace").decode(),
    }
    return Outcome(key, texts | dict.fromkeys(MEASURES, math.nan), run)


def outcomes(ended: Sequence[tuple[str, Driver]]) -> list[Outcome]:
    """The outcomes of finished runs, each given with its cell's key.

    Forced tokens that end a text have had no forward pass yet, so all of those are scored here in
    one batch.
    """
    pending = [_scoring_requests(driver) for _, driver in ended]
    for engine, request in itertools.chain(*pending):
        engine.submit(request)
    for engine, request in itertools.chain(*pending):
        with contextlib.suppress(ModelError):  # its own cell reports it
            engine.complete([request])
    return [
        _outcome(key, driver, [request for _, request in scoring])
        for (key, driver), scoring in zip(ended, pending, strict=True)
    ]


def _scoring_requests(driver: Driver) -> list[tuple[Engine, Request]]:
    """Requests for the logprobs that a run's first output still lacks."""
    if driver.run is None or driver.run.error or not driver.run.outputs:
        return []
    path = driver.run.outputs[0].branch
    branch = next(branch for branch in driver.branches if branch.path == path)
    groups = by_path(branch.states[max(1, branch.marks[0].index) :])
    lacking = ([state.node for state in group if math.isnan(state.logprob)] for group in groups)
    return [(branch.engine, Request(score=nodes)) for nodes in lacking if nodes]


def _outcome(key: str, driver: Driver, scoring: list[Request]) -> Outcome:
    run = driver.run
    assert run is not None
    if run.error is not None:
        return failure(key, run.error, run)
    values: dict[str, Any] = {
        **dict.fromkeys(MEASURES, math.nan),
        "text": "",
        "finish_reason": "pruned",
        "error": None,
        "tokens": 0,
        "valid": math.nan if driver.job.settings.constraint is None else 0.0,
        "forward_passes": driver.meter.model_rounds,
        "model_tokens": sum(map(len, driver.meter.nodes.values())),
        "seconds": run.usage.seconds,
    }
    try:
        return Outcome(key, values | _output_measures(run, scoring) if run.outputs else values, run)
    except Exception as error:  # the model, or a recognizer of the user's
        return failure(key, error, run)


def _output_measures(run: Run, scoring: list[Request]) -> dict[str, Any]:
    output = run.outputs[0]
    if output.finish_reason == FinishReason.DEAD_END:  # giving up early must not score well
        return {
            "text": output.text,
            "finish_reason": "dead_end",
            "tokens": len(output.tokens),
            "valid": 0.0,
        }
    logprobs = [logprob for logprob in output.logprobs if not math.isnan(logprob)]
    logprobs += [score.logprob for request in scoring for score in request.scores()]
    logprob, complete = math.fsum(logprobs), output.complete
    if complete is None and (constraint := run.settings["constraint"]) is not None:
        complete = constraint.matches(output.data)
    path = run.path(output.last_record)
    kept = [record.mask_kept for record in path if record.draw is not None]
    return {
        "text": output.text,
        "finish_reason": output.finish_reason.value,
        "tokens": len(output.tokens),
        "logprob": logprob,
        "perplexity": perplexity(logprob, len(logprobs)),
        "valid": math.nan if complete is None else float(complete),
        "mask_loss": 1 - math.fsum(kept) / len(kept) if kept else math.nan,
    }


def perplexity(logprob: float, tokens: int) -> float:
    """The perplexity of a text with this total logprob; NaN for an empty one."""
    if not tokens:
        return math.nan
    return math.exp(-logprob / tokens) if -logprob / tokens < 700 else math.inf
