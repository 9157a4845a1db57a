"""Putting a model's weights on a device and in a type, without a wider copy of the large ones."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from workbench.checks import check_choice
from workbench.errors import InputError
from workbench.fingerprint import is_users
from workbench.model.architecture import is_customised
from workbench.model.compact import CompactWeight, is_ordinary, matrix_of
from workbench.model.devices import discard
from workbench.model.hooks import global_hooks
from workbench.model.linear import weight_of
from workbench.model.products import Matrix

Quantize = Literal["int8"] | None

_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16")}


@dataclass(frozen=True)
class Target:
    """Where and how a model is to run."""

    device: torch.device
    dtype: torch.dtype
    """The type of the arithmetic and of the KV."""
    quantize: Quantize = None

    def __post_init__(self) -> None:
        if self.quantize is not None:
            check_choice("quantize", self.quantize, ["int8"])


def resolve_dtype(dtype: str | torch.dtype, own: torch.dtype | None) -> torch.dtype:
    """`own` is the model's type, for "auto"."""
    if isinstance(dtype, str) and dtype == "auto":
        return own if own in _DTYPES.values() and own else torch.float32
    found: torch.dtype = _DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype) or found not in _DTYPES.values():
        raise InputError(f"dtype must be one of auto, {', '.join(_DTYPES)}, not {dtype!r}")
    return found


def convert(model: Any, target: Target, *, copy: bool, consume: bool = False) -> None:
    """Replace the model's parameters and buffers by ones that suit the target.

    A matrix that has fewer bits than the arithmetic keeps them, as a CompactWeight. With `copy`,
    that has memory of its own. With `consume`, the old parameters are left unreadable.
    """
    places = defaultdict[int, list[tuple[nn.Module, str]]](list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            places[id(parameter)].append((module, name))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(target.device))
    if target.quantize and quantized_layers(model):
        raise InputError(f"quantize={target.quantize!r} is for a model that is not yet quantized")
    exposed, has_compact_experts = _seen_by_user_code(model), False
    holders = Counter(one.data_ptr() for one in model.parameters() if consume)
    for own in places.values():
        module, name = own[0]
        old = getattr(module, name)
        if _is_quantized(module) or not is_ordinary(old):  # codes and scales keep their types
            if type(old) is nn.Parameter:
                setattr(module, name, nn.Parameter(old.to(target.device), requires_grad=False))
            continue
        new = _converted(module, old, target, copy=copy)
        # Any one tensor would keep its whole file mapped. Float32 matrices are repacked later.
        needs_copy = new.ndim < 2 or (copy and new.itemsize == 2)
        if consume and needs_copy and new.data_ptr() == old.data_ptr():
            new.data = new.data.clone()
        if isinstance(new, CompactWeight) and any(one in exposed for one, _ in own):
            new = nn.Parameter(new.matrix.values(target.dtype), requires_grad=False)
        for one, name in own:
            setattr(one, name, new)
        has_compact_experts |= isinstance(new, CompactWeight) and _are_experts(module, new)
        source, kept = matrix_of(old).numbers, matrix_of(new).numbers
        if holders[source.data_ptr()] == 1 and source.data_ptr() != kept.data_ptr():
            discard(source)
    if has_compact_experts:
        model.set_experts_implementation("eager")  # the others would widen every expert at once


def _converted(module: nn.Module, weight: torch.Tensor, target: Target, *, copy: bool) -> Any:
    device, dtype, matrix = target.device, target.dtype, matrix_of(weight)
    if target.quantize and matrix.scales is None and is_quantizable(module, weight):
        transposed = weight.ndim == 2 and not isinstance(module, nn.Linear | nn.Embedding)
        rows = _quantized(matrix.map(torch.t) if transposed else matrix, device)
        return CompactWeight(rows.map(torch.t) if transposed else rows, dtype)
    if weight.ndim > 1 and matrix.numbers.itemsize < dtype.itemsize:
        copy = copy and not isinstance(weight, CompactWeight)
        return CompactWeight(matrix.map(lambda part: part.to(device, copy=copy)), dtype)
    return nn.Parameter(matrix.numbers.to(device, dtype), requires_grad=False)


def _quantized(matrix: Matrix, device: torch.device) -> Matrix:
    """Each row as whole numbers up to 127, and a scale. Every machine rounds these steps alike."""
    shape = matrix.numbers.shape
    numbers = torch.empty(shape, dtype=torch.int8, device=device)
    scales = torch.empty(*shape[:-1], 1, dtype=torch.float32, device=device)
    for rows in matrix.blocks():
        block = matrix.numbers[rows].to("cpu", torch.float32, copy=True)
        peak = torch.maximum(block.amax(-1, keepdim=True), -block.amin(-1, keepdim=True))
        scales[rows] = scale = torch.where(peak == 0, 1, peak / 127)
        numbers[rows] = block.div_(scale).round_()
    return Matrix(numbers, scales)


def is_quantizable(module: nn.Module, weight: torch.Tensor) -> bool:
    """Whether it is the matrix of a linear layer, an embedding or experts: not a router's, say."""
    known = weight_of(module) is not None or isinstance(module, nn.Embedding)
    return (known and weight.ndim == 2) or _are_experts(module, weight)


def _are_experts(module: nn.Module, weight: torch.Tensor) -> bool:
    return weight.ndim == 3 and type(module).__name__.endswith("Experts")


def _is_quantized(module: nn.Module) -> bool:
    """Whether it holds codes in place of weights. A mask or a table of indices is none."""
    own = module.parameters(recurse=False)
    return not all(is_ordinary(one) or one.dtype in (torch.bool, torch.int64) for one in own)


def quantized_layers(model: nn.Module) -> set[str]:
    """The classes of the layers that another library has quantized."""
    return {type(module).__name__ for module in model.modules() if _is_quantized(module)}


def _seen_by_user_code(model: nn.Module) -> set[nn.Module]:
    """The modules that a hook or a patch is handed, whose weights it may treat in any way."""
    if any(global_hooks()):
        return set(model.modules())
    tops = (m for m in model.modules() if is_customised(m) or is_users(type(m).__module__))
    return {module for top in tops for module in top.modules()}
