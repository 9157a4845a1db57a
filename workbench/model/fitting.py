"""Whether a model fits in memory, worked out from its configuration alone."""

import copy
import gc
from dataclasses import replace
from typing import Any

import torch

from workbench.errors import ModelError
from workbench.model.conversion import Target, is_quantizable
from workbench.model.devices import free_memory

_ROOM_TO_RUN = 1.1
"""A pass and a first stretch of KV, beside the weights."""
_UNPACKED_ON_A_CPU = ("fp8", "mxfp4")
"""The kinds of quantized checkpoint that transformers widens where it has no kernel."""


class Sizes:
    """What a model's weights would take."""

    def __init__(self, kind: Any, config: Any, *, widened: bool) -> None:
        """`kind` is its auto class. A `widened` file is unpacked to the type of the arithmetic."""
        with torch.device("meta"):
            model = kind.from_config(copy.deepcopy(config))
        owned = ((m, p) for m in model.modules() for p in m.parameters(recurse=False))
        self.parameters: int = sum(one.numel() for one in model.parameters())
        self._matrices = sum({id(p): p.numel() for m, p in owned if is_quantizable(m, p)}.values())
        self._stored: int = config.dtype.itemsize if config.dtype else 0
        self._quantization = getattr(config, "quantization_config", None) or {}
        self._widened = widened

    def on(self, target: Target) -> float:
        """The most bytes at any time. For a quantized checkpoint, it is a lower bound."""
        wide, method = target.dtype.itemsize, self._quantization.get("quant_method")
        if self._widened or (method in _UNPACKED_ON_A_CPU and target.device.type != "cuda"):
            each: float = wide
        elif method:
            each = 1 if self._quantization.get("load_in_8bit") or method == "fp8" else 0.5
        else:
            each = 1 if target.quantize else min(wide, self._stored or wide)
        return self._matrices * each + (self.parameters - self._matrices) * wide


def check_fits(name: str, kind: Any, config: Any, target: Target, *, widened: bool) -> None:
    """Raise a ModelError that gives the model's size and the options that fit, unless it does."""
    sizes = Sizes(kind, config, widened=widened)

    def needs(one: Target) -> float:
        return sizes.on(one) * _ROOM_TO_RUN

    if needs(target) <= free_memory(target.device):
        return
    gc.collect()  # an LM that is no longer used may still hold its weights
    if needs(target) <= (free := free_memory(target.device)):
        return
    cpu = torch.device("cpu")
    options = {
        'dtype="bfloat16"': replace(target, dtype=torch.bfloat16),
        'quantize="int8"': replace(target, quantize="int8"),
        'device="cpu"': replace(target, device=cpu),
        'device="cpu", quantize="int8"': replace(target, device=cpu, quantize="int8"),
    }
    fitting = {
        one: text
        for text, one in reversed(options.items())
        if needs(one) <= free_memory(one.device)
    }
    ways = [f"{text} ({in_units(needs(one))})" for one, text in reversed(fitting.items())]
    least = in_units(min(map(needs, options.values())))
    advice = f"It fits with {' or '.join(ways)}" if ways else f"No option takes less than {least}"
    raise ModelError(
        f"{name} does not fit: its {sizes.parameters:,} parameters need {in_units(needs(target))}, "
        f"and {in_units(free)} is free on {target.device.type}. {advice}. Closing other models "
        "(lm.close()) and programs frees memory, and check_memory=False loads it all the same"
    )


def in_units(size: float) -> str:
    """A number of bytes, for people."""
    power = sum(size >= 1024**n for n in (2, 3))
    return f"{size / 1024 ** (power + 1):,.1f} {'KMG'[power]}iB"
