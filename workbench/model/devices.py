"""Choosing a device, taking turns on it, and its memory."""

import ctypes
import mmap
import sys
from contextlib import AbstractContextManager, nullcontext

import psutil
import torch

from workbench.errors import InputError, describe
from workbench.forking import new_lock

_MPS_LOCK = new_lock()


def resolve_device(device: str | torch.device) -> torch.device:
    if isinstance(device, str) and device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        with device_lock(torch.device(device)):
            return torch.zeros(1, device=device).device
    except Exception as error:
        raise InputError(f"the device {device!r} cannot be used. {describe(error)}") from error


def device_lock(device: torch.device) -> AbstractContextManager[object]:
    """The lock to hold while a device is used: two threads on MPS can crash the process."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()


def free_memory(device: torch.device) -> int:
    """The bytes that can be taken without swapping."""
    if device.type == "cuda":
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + kept)
    free = psutil.virtual_memory().available
    if device.type == "mps":
        return min(free, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return free


def return_memory(device: torch.device) -> None:
    """Give the system what has been freed, which allocators would keep for later."""
    if device.type in ("cuda", "mps"):
        with device_lock(device):
            getattr(torch, device.type).empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def discard(tensor: torch.Tensor) -> None:
    """Give up the pages of a tensor that is mapped from a file, and will not be read again.

    A file stays mapped while any of its tensors lives, so loading would end with two copies.
    """
    is_mapped = tensor.is_cpu and not tensor.untyped_storage().resizable()
    if sys.platform == "linux" and is_mapped and tensor.is_contiguous():
        start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
        pages = max(0, tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE
        length = ctypes.c_size_t(pages * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), length, mmap.MADV_DONTNEED)
