"""The Python that repeats a click on a candidate, and that reaches the run which it made."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.lm import LM
from workbench.trace.records import TokenKind, TokenRecord
from workbench.trace.run import Run, lineage, working_replayer
from workbench.trace.summary import printable
from workbench.trace.verdict import named_token
from workbench.widgets.notebook import kernel_shell


class Click(NamedTuple):
    """How a run was branched from its origin in an inspector."""

    record: int
    content: int | str
    repeated_by: str
    """An expression that makes the run again."""
    opened_as: str
    """An expression that gave the inspector's own run, at the click."""
    kept_as: str | None = None
    """An expression that gives the very run, once it has ended."""


clicks: "weakref.WeakKeyDictionary[Run, Click]" = weakref.WeakKeyDictionary()


def describe_click(
    opened: Run, name: str, origin: Run, record: TokenRecord, content: int | str
) -> Click:
    """The click that is about to branch `origin`, in an inspector of `opened`, called `name`."""
    if origin in lineage(opened):
        start = name + ".origin" * lineage(opened).index(origin)
    elif origin in clicks:
        start = clicks[origin].repeated_by
    else:  # it came through a pickle
        start = f"{name}.branched[{opened.branched.index(origin)}]"
    call = f"{start}.branch({record.id}, {_literal(origin, record, content)!r})"
    return Click(record.id, content, printable(call), name)


def name_of(run: Run, inspector: object) -> str:
    """The plainest expression that gives a run in the notebook, or else a placeholder."""
    shell = kernel_shell()
    return next(_names(run, inspector, dict(shell.user_ns)), "<your run>") if shell else "run"


def _names(run: Run, inspector: object, variables: dict[str, Any]) -> Iterator[str]:
    named = {name: value for name, value in variables.items() if not name.startswith("_")}
    named |= {f"Out[{count}]": value for count, value in variables.get("_oh", {}).items()}
    yield from (name for name, value in named.items() if value is run)
    index = len(lineage(run)) - 1
    yield from (f"{name}.runs[{index}]" for name, value in named.items() if value is inspector)
    for name, value in named.items():
        if type(value) in (list, tuple):
            yield from (f"{name}[{index}]" for index, one in enumerate(value) if one is run)
        elif type(value) is LM and value.last_run is run:
            yield f"{name}.last_run"


def first_to_choose(run: Run, record: TokenRecord) -> tuple[Run, TokenRecord]:
    """The run to branch for a click on a record: its origin, if a click chose that very token."""
    click = clicks.get(run)
    if click and run.origin and click.record == record.id and record.kind == TokenKind.CHOSEN:
        return first_to_choose(run.origin, run.origin.records[record.id])
    return run, record


def _literal(run: Run, record: TokenRecord, content: int | str) -> int | str:
    """A token's text if `branch` takes that for the same token, and else its id."""
    if isinstance(content, str):
        return content
    vocab = working_replayer(run).lm.vocab
    text = vocab[vocab.table.check([content])[0]].decode(errors="replace")
    known = record.candidates.find(text) if record.candidates else None
    return text if (known.token if known else named_token(vocab, text)) == content else int(content)
