"""Compiling with Numba, and what the compiled loops share.

Importing this module is slow, so it happens on first use.
"""

import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.forking import new_lock
from workbench.interrupts import guarded

Function = TypeVar("Function", bound=Callable[..., object])
F = np.float32

_LIBERTIES = {"reassoc", "contract", "nsz"}
"""Sums may be reordered, but NaN and infinity keep their meaning, so a fault still shows."""
_MAX_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
_launching = new_lock()
"""Without OpenMP, as on macOS, Numba ends the process if two threads start its loops at once."""


class _Threads(threading.local):
    """How many threads torch had, and Numba got, when this thread last started a loop."""

    wanted = count = 0


_threads = _Threads()


_SOURCES = (
    "jit.py",
    "*/*kernels.py",
    "model/vectors.py",
    "sampling/levels.py",
    "sampling/summary.py",
)
_PATHS = sorted(path for name in _SOURCES for path in Path(__file__).parent.glob(name))
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _PATHS))
"""Numba's cache notices an edit to a function's own file, but not to those that it calls into."""


def compiled(function: Function, *, parallel: bool = False) -> Function:
    function.__qualname__ += f"_{_VERSION:08x}"  # which names its file in the cache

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


def thread_count() -> int:
    """As many as torch uses."""
    return min(torch.get_num_threads(), _MAX_THREADS)


def in_threads(part: Callable[..., None], loop: Callable[..., None], *arguments: object) -> None:
    """Call `part(*arguments, index, count)` on each thread, by `loop(*arguments, count)`."""
    if (wanted := torch.get_num_threads()) == 1:  # as after a fork, where `loop` would hang
        part(*arguments, 0, 1)
        return
    with _launching:
        if _threads.wanted != wanted:  # asking Numba each time would take longer than some loops
            _threads.count = thread_count()
            numba.set_num_threads(_threads.count)
            if torch.get_num_threads() != wanted:  # Numba's start resets the OpenMP that they share
                torch.set_num_threads(wanted)
            _threads.wanted = wanted
        loop(*arguments, _threads.count)


def _pointer_type(context: Any, address: int) -> Any:
    def write(context: Any, code: Any, signature: Any, arguments: list[Any]) -> Any:
        return code.inttoptr(arguments[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), write


pointer: Any = intrinsic(_pointer_type)
"""An address as a pointer, for `numba.carray`."""


@compiled
def exp(x: F) -> F:
    """An exponential that vectorizes: 2**n times a Taylor series, good to a few parts in 1e7."""
    power = min(max(x * F(1.442695041), F(-100)), F(100))  # no subnormals, which are slow
    whole = np.floor(power + F(0.5))
    r = (power - whole) * F(0.6931471806)
    tail = F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720))
    series = F(1) + r * (F(1) + r * (F(1 / 2) + r * (F(1 / 6) + r * tail)))
    return F(series * np.int32((np.int32(whole) + 127) << 23).view(np.float32))
