"""The quickest exact product for a model's linear layers.

torch's stock layer is several times slower at the few rows of a decoding step. On a CPU, weights
that 16 or 8 bits hold go to `products.py`, and other float32 ones are repacked for oneDNN.
"""

import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from workbench.model import products
from workbench.model.compact import is_ordinary, matrix_of
from workbench.model.products import Matrix, Product

_TRYING = threading.Lock()
"""The warning filters are global, and weights are repacked in several threads."""


def weight_of(layer: nn.Module) -> torch.Tensor | None:
    """[outputs, inputs], if the layer is known to do nothing but multiply by it and add a bias.

    A subclass is not known: a quantized layer's `weight` means nothing without its scales.
    """
    from transformers.pytorch_utils import Conv1D

    weight: Any = getattr(layer, "weight", None)
    if type(layer) not in (nn.Linear, Conv1D) or not is_ordinary(weight):
        return None
    rows: torch.Tensor = weight if type(layer) is nn.Linear else weight.T
    return rows


def join(*layers: Any) -> Product:
    """One product that gives the layers' outputs side by side. An unknown layer is called."""
    weights = [weight for layer in layers if (weight := weight_of(layer)) is not None]
    biases = [layer.bias for layer in layers if getattr(layer, "bias", None) is not None]
    if len(weights) == len(layers) and len(biases) in (0, len(layers)):
        return prepack(weights, torch.cat(biases).detach() if biases else None)
    parts = [layer if weight_of(layer) is None else join(layer) for layer in layers]
    return lambda x: torch.cat([part(x) for part in parts], -1)


def prepack(weights: Sequence[torch.Tensor], bias: torch.Tensor | None = None) -> Product:
    """`x @ weight.T` for each, side by side, plus the bias. No weight's value changes."""
    matrices = [_narrowed(matrix_of(weight)) for weight in weights]
    if weights[0].is_cpu and any(one.numbers.itemsize == 4 for one in matrices) and has_onednn():
        parts = [one.values() for one in matrices]
        return _onednn(torch.cat(parts) if len(parts) > 1 else parts[0].contiguous(), bias)
    return products.quickest(matrices, bias)


def _narrowed(matrix: Matrix) -> Matrix:
    """In 16 bits, if it was widened from them: a step on a CPU mostly reads the weights."""
    numbers = matrix.numbers
    if numbers.is_cpu and numbers.dtype == torch.float32:
        for dtype in (torch.bfloat16, torch.float16):
            blocks = (numbers[rows] for rows in matrix.blocks())
            if all(torch.equal(block.to(dtype).float(), block) for block in blocks):
                return Matrix(numbers.to(dtype))
    return matrix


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


@cache
def has_onednn() -> bool:
    """Whether oneDNN's product works here. Its operators are private, and depend on the CPU."""
    weight = torch.arange(-96.0, 96.0).reshape(12, 16) / 64
    bias, x = torch.arange(12.0), torch.linspace(-1, 1, 48).reshape(3, 16)
    expected = functional.linear(x, weight, bias)
    try:
        with _TRYING, warnings.catch_warnings(action="ignore"):
            return torch.allclose(_onednn(weight, bias)(x), expected, atol=1e-5)
    except (AttributeError, RuntimeError, TypeError):
        return False
