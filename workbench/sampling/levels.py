"""A draw as the compiled loops take it: a level for the model, the mask and each stage."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from workbench.sampling.basic import Greedy, MinP, Temperature, TopK, TopP, divisor
from workbench.sampling.repetition import FrequencyPenalty, PresencePenalty, RepetitionPenalty
from workbench.sampling.truncation import Epsilon, Eta, Typical


class Op(IntEnum):
    """How a level's row follows from the one before."""

    ROW = 0
    """It is given, by its address."""
    MASK = 1
    DIVIDE = 2
    REPETITION = 3
    FREQUENCY = 4
    PRESENCE = 5
    GREEDY = 6
    """This and the rest are truncations."""
    TOP_K = 7
    TOP_P = 8
    TYPICAL = 9
    MIN_P = 10
    """This and the rest take the logarithm of the stage's parameter."""
    EPSILON = 11
    ETA = 12


_SAME = Op.DIVIDE, 1.0

LEVEL_OF: dict[type, Callable[[Any], tuple[Op, float]]] = {
    Greedy: lambda _: (Op.GREEDY, 0),
    Temperature: lambda s: (Op.DIVIDE, divisor(s.t)) if divisor(s.t) else (Op.GREEDY, 0),
    RepetitionPenalty: lambda s: (Op.REPETITION, s.penalty),
    FrequencyPenalty: lambda s: (Op.FREQUENCY, s.penalty),
    PresencePenalty: lambda s: (Op.PRESENCE, s.penalty),
    TopK: lambda s: (Op.TOP_K, min(s.k, 2**31)),
    TopP: lambda s: (Op.TOP_P, s.p) if s.p < 1 else _SAME,
    Typical: lambda s: (Op.TYPICAL, s.p) if s.p < 1 else _SAME,
    MinP: lambda s: (Op.MIN_P, math.log(s.p)) if s.p else _SAME,
    Epsilon: lambda s: (Op.EPSILON, math.log(s.epsilon)) if s.epsilon else _SAME,
    Eta: lambda s: (Op.ETA, math.log(s.epsilon)) if s.epsilon else _SAME,
}
"""The stages that are compiled, by their exact class: a subclass may do something else."""

LEVEL = np.dtype(
    [
        ("op", np.int64),
        ("parameter", np.float64),
        ("tokens", np.int64),  # the address of those that a penalty counts,
        ("count", np.int64),  # and how many
        ("size", np.int64),  # how many tokens are possible
        ("kept", np.float64),  # the probability that they had in the level before
        ("entropy", np.float64),
        ("logprob", np.float64),  # the drawn token's
        ("log_total", np.float64),  # of exp(logits - peak)
        ("peak", np.float32),
        ("least", np.float32),  # the lowest logit that a possible token had in the level before
        ("low", np.float32),  # a truncation keeps the logits from `low` to `high`,
        ("high", np.float32),
        ("last_tie", np.int64),  # and of those at `low`, the tokens up to this one
    ]
)
DRAW = np.dtype(
    [
        ("key", np.uint64),
        ("first", np.int64),  # its levels
        ("end", np.int64),
        ("token", np.int64),  # UNDECIDED to draw one
        ("candidates", np.int64),  # how many
    ]
)
UNDECIDED = -1
"""In the place of a token. If the loops leave it, the stages' own code must make the draw."""
