"""Write the arithmetic dataset.

./run python scripts/make_arithmetic.py [FILE]
"""

import argparse
import itertools
import json
import operator
import random
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "datasets" / "arithmetic.jsonl"
SEED = 0
ROWS_OF_A_KIND = 20
EXAMPLES = "14 + 3 = 17\n13 * 2 = 26\n25 - 4 = 21\n"
"""They show the format. No kind below can draw one of them."""
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
KINDS = {
    "small sum": (range(2, 10), "+", range(2, 10)),
    "small difference": (range(10, 20), "-", range(2, 10)),
    "times table": (range(2, 13), "*", range(2, 13)),
    "large sum": (range(10, 100), "+", range(10, 100)),
    "large product": (range(14, 100), "*", range(2, 10)),
}


def problems(kind: str, rng: random.Random) -> list[dict[str, str]]:
    lefts, sign, rights = KINDS[kind]
    # Of Random's methods, only random() is promised to stay the same across Python versions.
    pairs = sorted(itertools.product(lefts, rights), key=lambda _: rng.random())
    return [
        {
            "prompt": f"{EXAMPLES}{left} {sign} {right} =",
            "expression": f"{left} {sign} {right}",
            "kind": kind,
            "answer": str(OPERATIONS[sign](left, right)),
        }
        for left, right in pairs[:ROWS_OF_A_KIND]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=TARGET)
    file = parser.parse_args().file
    rng = random.Random(SEED)
    # The kinds take turns, so that the first few rows are a fair sample.
    turns = zip(*(problems(kind, rng) for kind in KINDS), strict=True)
    lines = [json.dumps(row) + "\n" for turn in turns for row in turn]
    file.write_text("".join(lines), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
