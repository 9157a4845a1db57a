"""The product for 16-bit weights beside FBGEMM's, and what fewer bits cost in accuracy.

./run python benchmarks/weights.py [--only products|accuracy]
"""

import argparse
import time
import warnings
from typing import Any

import torch
from timing import GPT2, LARGE, SMOLLM

import workbench as wb
from workbench.model import linear
from workbench.model.products import Product

BLOCKS = {
    "135M": (30, [(960, 576), (576, 576), (3072, 576), (576, 1536)]),
    "1.7B": (4, [(6144, 2048), (2048, 2048), (16384, 2048), (2048, 8192)]),
}
"""How many blocks to run, which is more than a cache holds, and the shapes of one's matrices."""
PROMPTS = [
    "The committee met on Tuesday, and after a long debate",
    "def parse_date(text):\n",
    "Question: Why is the sky blue?\nAnswer:",
    "Il était une fois, dans un petit village,",
]
NEW_TOKENS = 128


def fbgemm(weight: torch.Tensor) -> Product:
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None)
    return lambda x: torch.ops.quantized.linear_dynamic_fp16.default(x, packed)


def products() -> None:
    for name, (blocks, shapes) in BLOCKS.items():
        weights = [(torch.randn(shape) / 50).bfloat16() for shape in shapes * blocks]
        sides = [fbgemm(w) for w in weights], [linear.prepack([w]) for w in weights]
        for rows in (1, 16, 256):
            inputs, best = [torch.randn(rows, w.shape[1]) for w in weights], [float("inf")] * 2
            for side in (0, 1) * 9:
                started = time.perf_counter()
                for product, x in zip(sides[side], inputs, strict=True):
                    product(x)
                best[side] = min(best[side], time.perf_counter() - started)
            print(f"{name}, {rows} rows: {best[0] / best[1]:.2f}x as fast as FBGEMM")


def _logprobs(lm: wb.LM, runs: list[wb.Run]) -> torch.Tensor:
    sequences, rows = [lm.sequence(list(run.prompt.tokens)) for run in runs], []
    for tokens in zip(*(run.outputs[0].tokens for run in runs), strict=True):
        requests = [sequence.request() for sequence in sequences]
        while lm.engine.step():
            pass
        rows += [request.logprobs() for request in requests]
        for sequence, token in zip(sequences, tokens, strict=True):
            sequence.append(token)
    return torch.stack(rows)


def accuracy() -> None:
    variants: list[dict[str, Any]] = [{"quantize": "int8"}, {"dtype": "bfloat16"}]
    for name in (GPT2, SMOLLM, LARGE):
        with wb.load(name, device="cpu") as lm:
            runs = [lm.generate(p, max_tokens=NEW_TOKENS, ignore_eos=True, seed=0) for p in PROMPTS]
            exact = _logprobs(lm, runs)
        for options in variants:
            with wb.load(name, device="cpu", **options) as lm:
                found = _logprobs(lm, runs)
            divergence = (exact.exp() * (exact - found)).sum(-1)
            same = (exact.argmax(-1) == found.argmax(-1)).float().mean()
            print(
                f"{name} {options}: KL {divergence.mean():.4f} in the mean and "
                f"{divergence.max():.3f} at most; the same top token at {same:.1%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["products", "accuracy"])
    only = parser.parse_args().only
    for part in (products, accuracy):
        if only in (None, part.__name__):
            part()


if __name__ == "__main__":
    main()
