"""Compiling with Numba. Importing this module is slow, so it happens on first use."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from workbench.interrupts import guarded

Function = TypeVar("Function", bound=Callable[..., object])

_LIBERTIES = {"reassoc", "contract", "nsz"}
"""Sums may be reordered, but NaN and infinity keep their meaning, so a fault still shows."""


def compiled(function: Function, *, parallel: bool = False) -> Function:
    def jit(cache: bool) -> Function:
        compiler = numba.njit(
            cache=cache, nogil=True, parallel=parallel, fastmath=_LIBERTIES, error_model="numpy"
        )
        dispatcher: Any = compiler(function)
        dispatcher.compile = guarded(dispatcher.compile)
        return cast(Function, dispatcher)

    try:
        return jit(cache=True)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return jit(cache=False)
