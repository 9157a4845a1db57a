"""A run as DataFrames."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from workbench.interrupts import guarded
from workbench.trace.candidates import Candidate, Candidates
from workbench.trace.records import (
    PHASES,
    BranchPath,
    Event,
    QueueRecord,
    StepRecord,
    TokenKind,
    TokenRecord,
)

if TYPE_CHECKING:
    import pandas as pd


def events_by_token(
    records: Sequence[TokenRecord], events: Sequence[Event]
) -> dict[int, list[str]]:
    """Give each event to its branch's next token; or else its forks'; or else the last before."""
    own: dict[BranchPath, list[int]] = defaultdict(list)
    for record in records if events else ():
        if record.kind != TokenKind.PROMPT:
            own[record.branch].append(record.id)
    branches = sorted(own)
    texts: dict[int, list[str]] = defaultdict(list)

    def following(branch: BranchPath, after: int) -> list[int]:
        ids = own.get(branch, [])
        index = bisect.bisect_left(ids, after)
        return ids[index : index + 1]

    for event in events if records else ():
        found = following(event.branch, event.after)
        if not found:
            first = bisect.bisect_right(branches, event.branch)
            last = bisect.bisect_left(branches, (*event.branch[:-1], event.branch[-1] + 1))
            found = [i for fork in branches[first:last] for i in following(fork, event.after)]
        found = found or own.get(event.branch, [])[-1:] or [max(0, event.after - 1)]
        texts[min(found)].append(event.text)
    return dict(texts)


def _annotations(record: TokenRecord) -> dict[str, float | str]:
    """A record's annotations. Each NaN is `math.nan` itself, so that equal dicts compare equal."""
    return {k: v if v == v else math.nan for k, v in (record.annotations or {}).items()}


@guarded
def token_table(
    records: Sequence[TokenRecord],
    steps: Sequence[StepRecord],
    printed: Sequence[Event],
    actions: Sequence[Event],
) -> "pd.DataFrame":
    import pandas as pd

    def column(name: str, dtype: Any) -> "pd.Series[Any]":
        return pd.Series([getattr(record, name) for record in records], dtype=dtype)

    def top(which: Callable[[Candidates], list[Candidate]]) -> "pd.Series[Any]":
        found = [which(record.candidates) if record.candidates else [] for record in records]
        return pd.Series([tuple((c.text, c.logprob) for c in row) for row in found], dtype=object)

    prints, acts = events_by_token(records, printed), events_by_token(records, actions)
    walls = [*(step.wall_seconds for step in steps), math.nan]  # a paused run may have no step yet
    table = {
        "parent": column("parent", "Int64"),
        "branch": column("branch", object),
        "step": column("step", int),
        "position": column("position", int),
        "token": column("token", int),
        "text": column("text", str),
        "bytes": column("data", object),
        "kind": pd.Series([record.kind.value for record in records], dtype=str),
        "backtracked": column("backtracked", bool),
        "logprob": column("logprob", float),
        "sampled_logprob": column("sampled_logprob", float),
        "entropy": column("entropy", float),
        "mask_size": column("mask_size", "Int64"),
        "mask_kept": column("mask_kept", float),
        "mask_schedule": column("mask_schedule", object),
        "stages": column("stages", object),
        "top": top(Candidates.before_mask),
        "top_masked": top(Candidates.after_mask),
        "latency": pd.Series([walls[record.step] for record in records], dtype=float),
        "printed": pd.Series(["".join(prints.get(r.id, ())) for r in records], dtype=str),
        "actions": pd.Series([tuple(acts.get(r.id, ())) for r in records], dtype=object),
        "annotations": pd.Series([_annotations(record) for record in records], dtype=object),
        "note": column("note", object),
        "taken": column("taken", bool),
    }
    if any(record.steering for record in records):
        table["steering"] = column("steering", object)
    if any(record.lens for record in records):
        lenses = [{one.layer: (one.text, one.logprob) for one in r.lens} for r in records]
        table["lens"] = pd.Series(lenses, dtype=object)
    return pd.DataFrame(table).rename_axis("id")


@guarded
def step_table(steps: Sequence[StepRecord]) -> "pd.DataFrame":
    import pandas as pd

    counts = ("batch_size", "forward_passes", "computed_tokens", "reused_tokens", "evicted_tokens")
    table: dict[str, Any] = {
        name: pd.Series([getattr(step, name) for step in steps], dtype=int) for name in counts
    }
    for phase in PHASES:
        table[phase] = pd.Series([step.seconds[phase] for step in steps], dtype=float)
    table["wall"] = pd.Series([step.wall_seconds for step in steps], dtype=float)
    table["overlapped_mask"] = pd.Series([step.overlapped_seconds for step in steps], dtype=float)
    queues = [step.queue or QueueRecord() for step in steps]
    for name in QueueRecord._fields:
        table[name] = pd.Series([getattr(queue, name) for queue in queues], dtype=int)
    return pd.DataFrame(table).rename_axis("step")
