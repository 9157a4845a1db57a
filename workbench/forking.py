"""Calls in a process that `os.fork` has made, which has only the thread that called that."""

from __future__ import annotations

import os
import threading
from weakref import WeakSet

import torch

from workbench.errors import ModelError

_locks: WeakSet[threading.RLock] = WeakSet()
_is_new_child = _has_lost_a_lock = False


def new_lock() -> threading.RLock:
    """A lock that a forked child will not wait for in vain."""
    _locks.add(lock := threading.RLock())
    return lock


def check_fork() -> None:
    """In a forked child, make torch usable, or raise a ModelError if no call can work."""
    global _is_new_child
    if _has_lost_a_lock:
        raise ModelError(
            "this process was forked while another thread was using the workbench, whose work is "
            "half done here. Wait for submitted runs before forking, or start it with 'spawn'"
        )
    if _is_new_child:
        torch.set_num_threads(1)  # OpenMP would wait for the parent's threads
        _is_new_child = False


def _after_fork() -> None:
    global _is_new_child, _has_lost_a_lock
    _is_new_child = True
    for lock in list(_locks):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            _has_lost_a_lock = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
