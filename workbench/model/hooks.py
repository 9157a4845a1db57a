"""The code that a user has put into a model, and whether its effect depends on the pass.

The engine packs the tokens of many sequences into one row, and computes a token once for all that
share it. That is right only for code that treats each token alike, whatever else is in the pass.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from workbench.fingerprint import is_users
from workbench.fingerprint.state import attributes_of
from workbench.model.architecture import private_copy

_MAX_ROWS, _MAX_NUMBERS = 4096, 1 << 23
"""The longest pass that a hook is tried on, and the most numbers in one of its tensors."""


def _tables(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    return module._forward_pre_hooks, module._forward_hooks


def _is_added(hook: object) -> bool:
    return not getattr(hook, "__module__", "").startswith("transformers.")


def hooks_of(model: nn.Module) -> list[tuple[str, Any]]:
    """Each forward hook that is not transformers' own, with its module's name."""
    tables = ((name, table) for name, one in model.named_modules() for table in _tables(one))
    return [(name, hook) for name, table in tables for hook in table.values() if _is_added(hook)]


def patches_of(model: nn.Module) -> dict[str, object]:
    """The user's other code in it, by name: replaced methods, objects, classes, global hooks."""
    shared = (torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks)
    found: dict[str, object] = {"global hooks": shared} if any(shared) else {}
    for path, module in model.named_modules():
        kind = type(module)
        if is_users(kind.__module__) or _is_users(kind.forward):
            found[kind.__qualname__] = kind, kind.forward
        for name, value in attributes_of(module).items():
            if name == "forward" or _is_users(value):
                found[f"{path}.{name}"] = value
    return found


def _is_users(value: Any) -> bool:
    value = value.func if isinstance(value, partial) else getattr(value, "__func__", value)
    # `functools.wraps` overwrites `__module__`.
    is_function = isinstance(value, FunctionType)
    return is_users(value.__globals__.get("__name__") if is_function else type(value).__module__)


def code_of(model: nn.Module) -> dict[str, object]:
    """Its hooks and patches, by name."""
    hooks = {f"hook {i} on {name}": hook for i, (name, hook) in enumerate(hooks_of(model))}
    return hooks | patches_of(model)


def without_hooks(model: Any) -> Any:
    clone = private_copy(model)
    for module in clone.modules():
        for table in _tables(module):
            table.clear()
    return clone


def hook_that_reads_the_pass(model: Any, tokens: torch.Tensor) -> str | None:
    """The module of a hook that treats these tokens, [1, length], otherwise in another pass.

    Each hook is called again on its own inputs, cut to one token and repeated to thousands. So a
    far position is tried without running the model that far.
    """
    clone, found = private_copy(model), list[str]()

    def tried(name: str, hook: Callable[..., Any], module: nn.Module, *given: Any) -> Any:
        if not found and not _treats_tokens_alike(partial(hook, module), given, tokens.shape[1]):
            found.append(name or "the model")
        return hook(module, *given)

    for name, module in clone.named_modules():
        for table in _tables(module):
            table.update({n: partial(tried, name, h) for n, h in table.items() if _is_added(h)})
    clone(input_ids=tokens, use_cache=False)
    return next(iter(found), None)


def _treats_tokens_alike(hook: Callable[..., Any], given: Any, length: int) -> bool:
    def effect(rows: torch.Tensor) -> list[torch.Tensor]:
        """The inputs too, since a hook may write to them and return nothing."""
        arguments = _at_rows(given, rows, length)
        return list(_tensors((hook(*arguments), arguments)))

    widest = max((tensor.numel() // length for tensor in _tensors(given)), default=1)
    longest = max(2 * length, min(_MAX_ROWS, _MAX_NUMBERS // max(1, widest)))
    usual = effect(torch.arange(length))
    for rows in (torch.tensor([1]), torch.arange(1, longest) % length):
        try:
            pairs = zip(effect(rows), _at_rows(usual, rows, length), strict=True)
            if not all(_is_close(found, expected) for found, expected in pairs):
                return False
        except Exception:  # it needs a pass of a certain length
            return False
    return True


def _at_rows(value: Any, rows: torch.Tensor, length: int) -> Any:
    """A copy in which each tensor with an axis of `length` tokens has these rows of it."""
    if isinstance(value, torch.Tensor):
        axes = (a for a in (1, 2, 0) if a < value.ndim and value.shape[a] == length)
        axis = next(axes, None)
        return value.clone() if axis is None else value.index_select(axis, rows.to(value.device))
    if type(value) in (list, tuple):
        return type(value)(_at_rows(part, rows, length) for part in value)
    if isinstance(value, dict):  # also transformers' outputs
        return type(value)(**{name: _at_rows(part, rows, length) for name, part in value.items()})
    return value


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    if torch.equal(found, expected):
        return True
    share = 1e-4 if found.dtype.itemsize >= 4 else 0.05
    found, expected = found.float(), expected.float()
    slack = share * float(expected.nan_to_num(0, 0, 0).abs().mean())
    return torch.allclose(found, expected, rtol=share, atol=slack, equal_nan=True)
