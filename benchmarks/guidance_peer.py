"""Times guidance for `records.py`, and prints the seconds and the texts as JSON."""

import importlib
import json
import sys
import time

import torch


def main() -> None:
    name, prompt, schema, count = json.loads(sys.argv[1])
    guidance = importlib.import_module("guidance")
    model = guidance.models.Transformers(name, echo=False, dtype=torch.float32)
    record = guidance.json("record", schema=schema, temperature=1.0)
    _ = model + "Warm up: " + guidance.gen(max_tokens=2)
    started = time.perf_counter()
    start = model + prompt
    texts = [(start + record)["record"] for _ in range(count)]
    print(json.dumps([time.perf_counter() - started, texts]))


if __name__ == "__main__":
    main()
