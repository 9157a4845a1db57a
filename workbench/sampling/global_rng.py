"""Seeding the global generators of torch, NumPy and Python around a call, and putting them back.

All threads share those generators, so seeding them in a background run would change the numbers
of the user's own code. There they are seeded only once the call enters code that names one of
their functions. Few processors do.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import numpy as np
import torch

_TORCH_NAMES = """
    rand rand_like randn randn_like randint randint_like randperm random_ multinomial normal normal_
    uniform_ bernoulli bernoulli_ exponential_ geometric_ cauchy_ log_normal_ poisson binomial
    dropout dropout_ _standard_gamma _sample_dirichlet
"""
_NAMES = frozenset([*random.__all__, *np.random.__all__, *_TORCH_NAMES.split()])
_lock = threading.RLock()


@contextmanager
def global_generators_seeded(rng: np.random.Generator) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() or sys.getprofile():
            stack.enter_context(_seeded(rng))
            yield
            return

        def watch(frame: FrameType, event: str, argument: object) -> None:
            if event == "call" and not _NAMES.isdisjoint(frame.f_code.co_names):
                sys.setprofile(None)
                stack.enter_context(_seeded(rng))

        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(None)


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
