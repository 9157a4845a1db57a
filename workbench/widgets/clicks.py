"""The Python that repeats a click on a candidate, and that reaches the run which it made."""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from workbench.trace.records import TokenRecord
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
    kept_as: str
    """An expression that gives the very run."""


clicks: "weakref.WeakKeyDictionary[Run, Click]" = weakref.WeakKeyDictionary()


def describe_click(
    opened: Run, inspector: object, origin: Run, record: TokenRecord, content: int | str
) -> Click:
    """The click that is about to branch `origin`, in an inspector of the run `opened`."""
    name = next(_names(opened, inspector), "run")
    if origin in lineage(opened):
        start = name + ".origin" * lineage(opened).index(origin)
    elif origin in clicks:
        start = clicks[origin].repeated_by
    else:  # it came through a pickle
        start = f"{name}.branched[{opened.branched.index(origin)}]"
    call = f"{start}.branch({record.id}, {_literal(origin, record, content)!r})"
    return Click(record.id, content, printable(call), f"{name}.branched[{len(opened.branched)}]")


def _names(run: Run, inspector: object) -> Iterator[str]:
    """The expressions that give a run in the notebook, the plainest first."""
    shell = kernel_shell()
    variables = dict(shell.user_ns) if shell else {}
    named = {name: value for name, value in variables.items() if not name.startswith("_")}
    named |= {f"Out[{count}]": value for count, value in variables.get("_oh", {}).items()}
    yield from (name for name, value in named.items() if value is run)
    index = len(lineage(run)) - 1
    yield from (f"{name}.runs[{index}]" for name, value in named.items() if value is inspector)


def _literal(run: Run, record: TokenRecord, content: int | str) -> int | str:
    """A token's text if `branch` takes that for the same token, and else its id."""
    if isinstance(content, str):
        return content
    vocab = working_replayer(run).lm.vocab
    text = vocab[vocab.table.check([content])[0]].decode(errors="replace")
    known = record.candidates.find(text) if record.candidates else None
    return text if (known.token if known else named_token(vocab, text)) == content else int(content)
