"""A run as DataFrames."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from workbench.trace.records import (
    PHASES,
    BranchPath,
    Candidate,
    Candidates,
    Printed,
    StepRecord,
    TokenKind,
    TokenRecord,
)

if TYPE_CHECKING:
    import pandas as pd


def printed_by_token(records: Sequence[TokenRecord], printed: Sequence[Printed]) -> dict[int, str]:
    """Give each print to the next token of its branch or its forks, or else to the last before."""
    written: dict[BranchPath, list[TokenRecord]] = defaultdict(list)
    wanted = {entry.branch for entry in printed}
    for record in records if printed else ():
        for depth in range(1, len(record.branch) + 1):
            if record.branch[:depth] in wanted and record.kind != TokenKind.PROMPT:
                written[record.branch[:depth]].append(record)
    texts: dict[int, str] = defaultdict(str)
    for entry in printed:
        if own := written[entry.branch]:
            index = bisect.bisect_left(own, entry.after, key=lambda record: record.id)
            texts[own[min(index, len(own) - 1)].id] += entry.text
        elif records:
            texts[max(0, entry.after - 1)] += entry.text
    return dict(texts)


def token_table(
    records: Sequence[TokenRecord], steps: Sequence[StepRecord], printed: Sequence[Printed]
) -> "pd.DataFrame":
    import pandas as pd

    def column(name: str, dtype: Any) -> "pd.Series[Any]":
        return pd.Series([getattr(record, name) for record in records], dtype=dtype)

    def top(which: Callable[[Candidates], list[Candidate]]) -> "pd.Series[Any]":
        found = [which(record.candidates) if record.candidates else [] for record in records]
        return pd.Series([tuple((c.text, c.logprob) for c in row) for row in found], dtype=object)

    prints = printed_by_token(records, printed)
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
        "latency": pd.Series([steps[record.step].wall_seconds for record in records], dtype=float),
        "printed": pd.Series([prints.get(record.id, "") for record in records], dtype=str),
        "note": column("note", object),
    }
    return pd.DataFrame(table).rename_axis("id")


def step_table(steps: Sequence[StepRecord]) -> "pd.DataFrame":
    import pandas as pd

    counts = ("batch_size", "forward_passes", "computed_tokens", "reused_tokens")
    table: dict[str, Any] = {
        name: pd.Series([getattr(step, name) for step in steps], dtype=int) for name in counts
    }
    for phase in PHASES:
        table[phase] = pd.Series([step.seconds[phase] for step in steps], dtype=float)
    table["wall"] = pd.Series([step.wall_seconds for step in steps], dtype=float)
    table["overlapped_mask"] = pd.Series([step.overlapped_seconds for step in steps], dtype=float)
    return pd.DataFrame(table).rename_axis("step")
