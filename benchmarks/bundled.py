"""Measure greedy accuracy on the bundled datasets, as their cards report it.

./run python benchmarks/bundled.py [--model ID] [NAME ...]

Each prompt is completed as raw text up to the first newline: once freely, and once under the
constraint that the card suggests.
"""

import argparse
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import workbench as wb

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Task:
    max_tokens: int
    constraint: Callable[[Row], wb.Constraint]
    key: Callable[[str], object] = str.strip
    """An output is right if it has the same key as the answer."""


def record(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the")]


def quote(row: Row) -> wb.Constraint:
    return wb.Choices([" "]) + wb.Substring(row["source"], whole_words=True, closing="\n")


TASKS = {
    "arithmetic": Task(6, lambda _: wb.Regex(r" [0-9]+\n")),
    "classification": Task(3, lambda _: wb.Choices([" sports", " food", " weather", " music"])),
    "extraction": Task(40, lambda _: wb.load_schema("extraction"), record),
    "quotes": Task(8, quote, words),
}


def accuracy(lm: wb.LM, name: str) -> list[str]:
    """Free, and then constrained."""
    task = TASKS[name]
    results = wb.sweep(
        lm,
        wb.load_dataset(name),
        {"free": None, "constrained": wb.PerPrompt(task.constraint)},
        sampler=[wb.Greedy()],
        max_tokens=task.max_tokens,
        stop=["\n"],
        metrics={"right": lambda cell: task.key(cell.text) == task.key(cell.row["answer"])},
    )
    by_strategy = results.table.groupby("strategy", sort=False)["right"]
    return [f"{right.sum():.0f} of {len(right)} ({right.mean():.0%})" for _, right in by_strategy]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TASKS), metavar="NAME")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    if not set(arguments.names) <= set(TASKS):
        parser.error(f"the datasets with answers are {', '.join(TASKS)}")
    lm = wb.load(arguments.model)
    print("| Dataset | Free | Constrained |\n|---|---|---|")
    for name in arguments.names:
        print(f"| `{name}` |", " | ".join(accuracy(lm, name)), "|", flush=True)


if __name__ == "__main__":
    main()
