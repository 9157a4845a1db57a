"""A run as readable text."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.trace.records import BranchPath, Output, Usage

_OUTPUTS_SHOWN = 20


def branch_name(branch: BranchPath) -> str:
    if len(branch) > 12:
        return f"{branch_name(branch[:4])}...{branch_name(branch[-4:])}"
    return ".".join(map(str, branch))


def printable(text: str) -> str:
    """Escape control characters, so that a model's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in "\n\t\u200d" else repr(char)[1:-1] for char in text
    )


def percent(share: float) -> str:
    """With enough digits to tell two small probabilities apart."""
    if 0 < share < 1e-6:
        return "less than 0.0001%"
    return f"{100 * share:.1f}%" if share >= 0.01 else f"{100 * share:.2g}%"


def preview(value: object) -> str:
    """A variable's repr, cut to a few lines' worth."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 300
    short.maxlist = short.maxtuple = short.maxdict = 12
    return short.repr(value)


def guesses_used(usage: Usage) -> str:
    return f"{usage.used_guesses:,} of {usage.guessed_tokens:,} guesses used"


def headline(model: str, usage: Usage, branches: int) -> str:
    counts = f"{usage.sampled_tokens:,} sampled, {usage.forced_tokens:,} forced"
    if usage.guessed_tokens:
        counts += f" | {guesses_used(usage)}"
    branch_count = "1 branch" if branches == 1 else f"{branches:,} branches"
    return f"{model} | {branch_count} | {counts} | {usage.seconds:.2f} s"


def describe_run(
    model: str,
    usage: Usage,
    outputs: Sequence[Output],
    variables: Mapping[str, Any],
    error: str | None,
) -> str:
    lines = [headline(model, usage, len(outputs))]
    if error:
        lines.append(f"error: {error}")
    for output in outputs[:_OUTPUTS_SHOWN]:
        lines += [f"-- branch {branch_name(output.branch)} ({output.finish_reason})", output.text]
    if len(outputs) > _OUTPUTS_SHOWN:
        lines.append(f"-- and {len(outputs) - _OUTPUTS_SHOWN:,} more in .outputs")
    if variables:
        lines += ["-- variables", *(f"{name} = {preview(v)}" for name, v in variables.items())]
    return printable("\n".join(lines))
