"""The blocks of any transformers model: finding them, hooking them, and running what follows them.

Architectures differ in what follows the last block: a norm, and then a projection, a scale or a cap
around the head. So the lens knows none of it. It runs the model's own `forward` on a copy whose
blocks do nothing but return the given hidden states.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import nn

from workbench.errors import InputError, ModelError
from workbench.model.block_hook import BlockHook
from workbench.steering import BlockShape

T = TypeVar("T")

_HOOK_ID = -1
"""Our key in a block's table of hooks. torch's own count up from 0."""


class Blocks:
    """The list of blocks in a model that is ours to put hooks on."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._calls: list[nn.Module] | None = None
        """The blocks that have run in the hooked pass under way. Outside one, hooks do nothing."""
        self._extras: dict[int, int | None] = {}
        """For each block, how many values it returns after its output; None if it has no tuple."""

    @cached_property
    def _path(self) -> str:
        """The name of the one outermost list in the decoder that has a module for each layer."""
        model, config = self._model, self._model.config.get_text_config(decoder=True)
        count = getattr(config, "num_hidden_layers", None)
        inside = set(model.get_decoder().modules())
        names = [
            name
            for name, module in model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == count and module in inside
        ]
        names = [name for name in names if not name.startswith(tuple(f"{n}." for n in names))]
        if len(names) != 1 or not hasattr(config, "hidden_size"):
            raise InputError(
                f"the blocks of {type(model).__name__} cannot be found, so it cannot be steered or "
                "read: that takes a config with hidden_size and num_hidden_layers, and one "
                f"nn.ModuleList of that length (it has {len(names)})"
            )
        return str(names[0])

    @cached_property
    def _blocks(self) -> list[nn.Module]:
        return list(self._model.get_submodule(self._path))

    @cached_property
    def shape(self) -> BlockShape:
        config = self._model.config.get_text_config(decoder=True)
        return BlockShape(len(self._blocks), config.hidden_size)

    def run(self, hook: BlockHook, rows: int, forward: Callable[[], T]) -> T:
        """Call `forward`, a pass of so many tokens, with the hook after the user's own."""
        if not hook.layers:
            return forward()
        calls: list[nn.Module] = []
        try:
            for block in self._blocks:
                block._forward_hooks[_HOOK_ID] = partial(self._after_block, hook, rows)
            self._calls = calls
            result = forward()
        finally:
            self._calls = None  # first, so that hooks which an interrupt leaves behind are inert
            for block in self._blocks:
                block._forward_hooks.pop(_HOOK_ID, None)
        if calls != self._blocks:
            raise self._refusal("its blocks do not each run once, in their order")
        return result

    def _after_block(
        self, hook: BlockHook, rows: int, block: Any, _inputs: Any, result: Any
    ) -> Any:
        if self._calls is None:
            return None
        layer = len(self._calls)  # one module may be several of the blocks
        self._calls.append(block)
        is_tuple = isinstance(result, tuple | list)
        output, *extras = result if is_tuple else [result]
        self._extras[layer] = len(extras) if is_tuple else None
        if getattr(output, "shape", None) != (1, rows, self.shape.width):
            raise self._refusal(f"block {layer} does not give one hidden state for each token")
        if layer not in hook.layers:
            return None
        hook(layer, (output := output.clone())[0])  # a hook of the user's may have kept it
        return (output, *extras) if is_tuple else output

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        """The logits, had the last block given these rows. A hooked pass must have run before."""
        return self._after_the_blocks(hidden, {})

    def final_norm(self, hidden: torch.Tensor) -> torch.Tensor:
        """What the head would be given for these rows."""
        head, given = self._model.get_output_embeddings(), []

        def keep(normed: torch.Tensor) -> torch.Tensor:
            given.append(normed[0])
            return normed

        names = (name for name, module in self._model.named_modules() if module is head)
        self._after_the_blocks(hidden, dict.fromkeys(names, keep))
        if not given:
            raise self._refusal("its head cannot be found")
        return given[0]

    def _after_the_blocks(
        self, hidden: torch.Tensor, replaced: dict[str, Callable[..., Any]]
    ) -> torch.Tensor:
        calls: list[int] = []

        def block(layer: int, *_: Any, **__: Any) -> Any:
            calls.append(layer)
            output, extras = hidden[None].clone(), self._extras[layer]
            return output if extras is None else (output, *[None] * extras)

        blocks = {f"{self._path}.{i}": partial(block, i) for i in range(self.shape.layers)}
        tokens = torch.zeros(1, len(hidden), dtype=torch.int64, device=hidden.device)
        model = _with_forwards(self._model, blocks | replaced)
        logits: torch.Tensor = model(input_ids=tokens, use_cache=False).logits[0]
        if not calls:
            raise self._refusal("a replaced `forward` is bound to it, so it has no lens")
        return logits

    def _refusal(self, reason: str) -> ModelError:
        return ModelError(f"{type(self._model).__name__} cannot be steered or read: {reason}")


def _with_forwards(module: nn.Module, forwards: dict[str, Callable[..., Any]]) -> Any:
    """A copy in which the named modules are these functions. It shares all the others."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), _modules=dict(module._modules))
    if "" in forwards:
        vars(twin).update(forward=forwards[""], _forward_hooks={}, _forward_pre_hooks={})
        return twin
    by_child: dict[str, dict[str, Callable[..., Any]]] = {}
    for path, forward in forwards.items():
        child, _, rest = path.partition(".")
        by_child.setdefault(child, {})[rest] = forward
    for child, own in by_child.items():
        twin._modules[child] = _with_forwards(module.get_submodule(child), own)
    return twin
