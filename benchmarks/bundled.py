"""Measure greedy accuracy on the bundled datasets, as their cards report it.

./run python benchmarks/bundled.py [--model ID] [NAME ...]

Each prompt is completed as raw text up to the first newline: once freely, and once under the
constraint that the card suggests.
"""

import argparse
import json
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import workbench as wb
from workbench.experiments.bundled import load_dataset, load_schema

Row = Mapping[Hashable, Any]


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
    "extraction": Task(40, lambda _: load_schema("extraction"), record),
    "quotes": Task(8, quote, words),
}


def is_right(lm: wb.LM, task: Task, row: Row, constrained: bool) -> bool:
    run = lm.generate(
        row["prompt"],
        sampler=[wb.Greedy()],
        max_tokens=task.max_tokens,
        stop=["\n"],
        constraint=task.constraint(row) if constrained else None,
        trace=False,
    )
    return task.key(run.text) == task.key(row["answer"])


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
        rows = load_dataset(name).to_dict("records")
        cells = []
        for constrained in (False, True):
            right = sum(is_right(lm, TASKS[name], row, constrained) for row in rows)
            cells.append(f"{right} of {len(rows)} ({right / len(rows):.0%})")
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
