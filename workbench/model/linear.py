"""Matrix products with weights laid out once for the CPU's kernels.

torch's stock layer is several times slower at the few rows of a decoding step. The operators
used here are private and depend on the CPU, so each is tried once before it is trusted.
"""

import threading
import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch.nn import functional

_NUMBERS_AT_ONCE = 1 << 17
_TRYING = threading.Lock()
"""The warning filters are global, and weights are repacked in several threads."""

Product = Callable[[torch.Tensor], torch.Tensor]
Packer = Callable[[torch.Tensor, torch.Tensor | None], Product]


def _stock(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    return lambda x: functional.linear(x, weight, bias)


def _onednn(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, None)
    multiply = torch.ops.mkldnn._linear_pointwise.default

    def product(x: torch.Tensor) -> torch.Tensor:
        # oneDNN compiles and keeps a kernel for each number of rows, which added up to 700 MB.
        # So rows are padded to one of eight sizes between two powers of two.
        rows = x.shape[-2] if x.ndim > 1 else 0
        extra = -rows % (1 << max(0, rows.bit_length() - 4))
        padded = functional.pad(x, (0, 0, 0, extra)) if extra else x
        result: torch.Tensor = multiply(padded, packed, bias, "none", [], "")
        return result[..., :rows, :].contiguous() if extra else result

    return product


def _half_weights(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    """float16 weights under float32 arithmetic: half the memory to read at each step."""
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    multiply = getattr(multiply, "_op", multiply)  # without checks that only tracing needs
    return lambda x: multiply(x, packed)


@cache
def _works(packer: Packer) -> bool:
    weight = torch.arange(-96.0, 96.0).reshape(12, 16) / 64
    bias, x = torch.arange(12.0), torch.linspace(-1, 1, 48).reshape(3, 16)
    try:
        with _TRYING, warnings.catch_warnings(action="ignore"):
            return torch.allclose(packer(weight, bias)(x), _stock(weight, bias)(x), atol=1e-5)
    except (AttributeError, RuntimeError, TypeError):
        return False


def fits_half(weight: torch.Tensor) -> bool:
    """Whether float16 holds these weights, as it does those of most 16-bit checkpoints.

    The slack admits only the rounding of weights so small that they are subnormal in float16.
    """
    slack = 1e-6 * max(weight.max(), -weight.min())
    # In parts that stay in the CPU's cache. A float32 checkpoint fails at the first.
    parts = weight.split(max(1, _NUMBERS_AT_ONCE // weight.shape[1]))
    return all(bool(part.half().float().sub_(part).abs_().max() <= slack) for part in parts)


def prepack(weight: torch.Tensor, bias: torch.Tensor | None = None) -> Product:
    """`x @ weight.T + bias`, by the quickest kernel that keeps these weights as they are."""
    weight, bias = weight.detach(), None if bias is None else bias.detach()
    if weight.device.type == "cpu" and weight.dtype == torch.float32:
        if _works(_half_weights) and fits_half(weight):
            return _half_weights(weight.contiguous(), bias)
        if _works(_onednn):
            return _onednn(weight.contiguous(), bias)
    return _stock(weight, bias)
