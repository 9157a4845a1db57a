"""Seeding the global generators of torch, NumPy and Python around a call, and putting them back.

All threads share those generators, so seeding them in a background run would change the numbers
of the user's own code. There they are seeded only when the call is about to use one, which few
processors do. A profile hook tells that, since it sees this thread's calls alone.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, MethodType
from typing import Any

import numpy as np
import torch

from workbench.forking import new_lock

_TORCH_NAMES = """
    rand rand_like randn randn_like randint randint_like randperm random_ multinomial normal normal_
    uniform_ bernoulli bernoulli_ exponential_ geometric_ cauchy_ log_normal_ poisson binomial
    dropout dropout_ _standard_gamma _sample_dirichlet
"""
_TORCH_FUNCTIONS = frozenset(_TORCH_NAMES.split())
_GENERATORS = (random.Random, np.random.RandomState)
_lock = new_lock()


@contextmanager
def global_generators_seeded(rng: np.random.Generator) -> Iterator[None]:
    with ExitStack() as stack:

        def watch(frame: FrameType, event: str, function: Any) -> None:
            if _may_draw(frame, event, function):
                sys.setprofile(None)
                stack.enter_context(_seeded(rng))

        if threading.current_thread() is threading.main_thread() or sys.getprofile():
            stack.enter_context(_seeded(rng))
        else:
            stack.callback(sys.setprofile, None)
            sys.setprofile(watch)
        yield


def _may_draw(frame: FrameType, event: str, function: Any) -> bool:
    if event == "c_call":
        return function.__name__ in _TORCH_FUNCTIONS or isinstance(function.__self__, _GENERATORS)
    if event != "call":
        return False
    # The hook is not told of NumPy's compiled functions, so this goes by what the code names.
    names = frame.f_code.co_names
    return any("random" in name for name in names) or any(
        value is np.random
        or (type(value) is MethodType and isinstance(value.__self__, _GENERATORS))
        for value in map(frame.f_globals.get, names)
    )


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    with _lock:  # or two runs would each put back the other's seeded state
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        seeds = rng.integers(2**32, size=3).tolist()
        torch.default_generator.manual_seed(seeds[0])
        np.random.seed(seeds[1])
        random.seed(seeds[2])
        try:
            yield
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])
