"""What the tests of sweeps share. Other processes import it too."""

import zlib

import pandas as pd

import workbench as wb
from controllers import BeamSearch

TOKENS = ["a", "b", "c", " ", "ab", "!"]
PROMPTS = ["a", "ab c", "c", "ab b", "b"]


def predict(text):
    if text.endswith("!!!"):
        raise ValueError("too loud")
    weights = {token: 1 + zlib.crc32((text + token).encode()) % 7 for token in TOKENS[:5]}
    return weights | {"<eos>": 1}


def toy(**options):
    return wb.toy(TOKENS, predict, **options)


class Stutter(wb.Controller):
    """Backtracks once, and forks."""

    def __init__(self, at=2):
        self.at, self.stage = at, 0

    def step(self, seq):
        if len(seq.generated) == self.at and self.stage < 2:
            self.stage += 1
            return wb.Splice("c", backtrack=1) if self.stage == 1 else wb.Fork(2)
        return wb.Sample()


def strategies():
    return {
        "plain": None,
        "greedy": [wb.Greedy()],
        "top-k": wb.Grid(wb.TopK, k=[2, 3]),
        "regex": wb.Regex("[ab]{2} c"),
        "stutter": Stutter(),
        "beam": BeamSearch(width=2),
        "short": {"sampler": [wb.Temperature(0.5)], "max_tokens": 2},
    }


def sweep(lm=None, prompts=PROMPTS, given=None, **options):
    options = {"seeds": range(3), "max_tokens": 6, "progress": False} | options
    return wb.sweep(lm or toy(), prompts, given or strategies(), **options)


def assert_same(one, other):
    pd.testing.assert_frame_equal(
        one.table.drop(columns="seconds"), other.table.drop(columns="seconds")
    )
