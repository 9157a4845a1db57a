"""Draws on long rows, worked out together on all cores by `draw_kernels.py`.

`SamplerChain`, `noise.draw` and `plain_summary` are the twin that the tests compare this with.
They also serve short rows, so that a toy never waits for Numba.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import describe, warn
from workbench.interrupts import guarded
from workbench.sampling.basic import Temperature, TopP
from workbench.sampling.chain import SamplerChain
from workbench.sampling.levels import DRAW, LEVEL, LEVEL_OF, UNDECIDED, Op
from workbench.sampling.noise import draw as plain_draw
from workbench.sampling.prediction import Prediction
from workbench.sampling.repetition import counted_tokens
from workbench.sampling.stage import Stage, StageContext
from workbench.sampling.summary import ROW, TOP_CANDIDATES, Summary, plain_summary

SHORT_ROW = 4096
_BLANK = (0,) * len(LEVEL.descr[4:])


class FusedDraw(NamedTuple):
    chain: SamplerChain
    """With the stages that need their row already run."""
    stages: Sequence[Stage] = ()
    """The rest, which are all compiled."""
    key: int = 0
    history: Sequence[int] = ()
    start: int = 0
    """How much of the history is the prompt."""
    token: int = UNDECIDED
    """If it is given, it is not drawn."""


def applies_to(model: Prediction) -> bool:
    return len(model.logits) > SHORT_ROW and load_kernels() is not None


def first_compiled(stages: Sequence[Stage]) -> int:
    """From where on all the stages are compiled."""
    first = len(stages)
    while first and type(stages[first - 1]) in LEVEL_OF:
        first -= 1
    return first


def draw_all(draws: Sequence[FusedDraw]) -> list[Summary | None]:
    """Each draw's summary, or None if the twin is to decide.

    That is for a dead end, a huge logit, or a top-p that a sum meets to within rounding.
    """
    by_length = groupby(draws, key=lambda draw: len(draw.chain.model.logits))
    return [one for _, own in by_length for one in _draw_all(load_kernels(), list(own))]


def summarize(chain: SamplerChain, token: int) -> Summary:
    """The summary of a chain that has run, for a given token."""
    quick = draw_all([FusedDraw(chain, token=token)])[0] if applies_to(chain.model) else None
    return quick or plain_summary(chain, token)


@lru_cache(4)
def _every_id(size: int) -> NDArray[np.int32]:
    return np.arange(size, dtype=np.int32)


def _draw_all(kernels: Any, draws: Sequence[FusedDraw]) -> list[Summary | None]:
    (size,) = {len(draw.chain.model.logits) for draw in draws}
    held: list[NDArray[Any]] = []  # the loops get their addresses alone

    def address(array: Any, dtype: type, length: int = size) -> int:
        held.append(np.ascontiguousarray(array, dtype).reshape(length))
        return held[-1].ctypes.data

    heads, ops = [], list[tuple[Op, float, int, int]]()
    for chain, stages, key, history, start, token in draws:
        first, context = len(ops), StageContext(history, start, None, key, None)
        ops.append((Op.ROW, address(chain.model.logits, np.float32), 0, 0))
        if chain.mask is not None:
            ops.append((Op.MASK, address(chain.mask, np.bool_), 0, 0))
        ops += [(Op.ROW, address(after.logits, np.float32), 0, 0) for _, after in chain.stages]
        for stage in stages:
            count = len(tokens := counted_tokens(stage, context))
            ops.append(
                (*LEVEL_OF[type(stage)](stage), count and address(tokens, np.int64, count), count)
            )
        heads.append((key, first, len(ops), token, 0))
    table, levels = np.array(heads, DRAW), np.array([op + _BLANK for op in ops], LEVEL)
    candidates = np.zeros((len(draws), 3 * TOP_CANDIDATES + 1), ROW)
    kernels.draw_all(table, levels, _every_id(size), candidates)

    figures = levels[["size", "kept", "entropy", "logprob"]].tolist()
    return [
        None if token == UNDECIDED else _summary(draw.chain, token, figures[first:end], own[:count])
        for draw, (_, first, end, token, count), own in zip(
            draws, table.tolist(), candidates, strict=True
        )
    ]


def _summary(
    chain: SamplerChain, token: int, levels: list[tuple[Any, ...]], candidates: NDArray[Any]
) -> Summary:
    """From each level's size, kept probability, entropy and logprob, as the loops leave them."""
    size, (possible, _, entropy, logprob) = len(chain.model.logits), levels[0]
    steps = [level[:2] for level in levels[1:]]
    allowed, kept = (size, 1.0) if chain.mask is None else steps.pop(0)
    if chain.mask is not None and possible < size:  # its size counts impossible tokens too
        allowed = int(np.count_nonzero(chain.mask))
    return Summary(token, logprob, entropy, levels[-1][3], allowed, kept, steps, candidates)


@cache
@guarded
def load_kernels() -> Any:
    """`draw_kernels`, once it has agreed with its twin on this machine; or None, with a warning."""
    try:
        from workbench.sampling import draw_kernels

        chain = SamplerChain(Prediction(np.sin(np.arange(999, dtype=np.float32)) * 9))
        stages: list[Stage] = [Temperature(2), TopP(0.5)]
        (found,) = _draw_all(draw_kernels, [FusedDraw(chain, stages, 1)])
        chain.run(stages, tokens=(), start=0, vocab=None, key=1)
        expected = plain_summary(chain, plain_draw(chain.final.logits, 1))
        if found is None or not np.allclose(found[:6], expected[:6], rtol=0, atol=1e-4):
            raise ArithmeticError("they disagree with NumPy")
    except Exception as error:
        warn(f"sampling is slower, as its compiled loops cannot be used. {describe(error)}")
        return None
    return draw_kernels
