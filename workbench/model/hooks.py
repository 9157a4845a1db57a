"""The code that a user has put into a model: hooks, replaced methods and modules."""

from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from workbench.errors import ModelError
from workbench.fingerprint import is_users
from workbench.fingerprint.state import attributes_of
from workbench.model.architecture import hook_tables, private_copy


def _is_added(hook: object) -> bool:
    return not getattr(hook, "__module__", "").startswith("transformers.")


def hooks_of(model: nn.Module) -> list[tuple[str, Any]]:
    """Each forward hook that is not transformers' own, with its module's name."""
    tables = ((name, table) for name, one in model.named_modules() for table in hook_tables(one))
    return [(name, hook) for name, table in tables for hook in table.values() if _is_added(hook)]


def global_hooks() -> tuple[dict[int, Any], dict[int, Any]]:
    return torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks


def patches_of(model: nn.Module) -> dict[str, object]:
    """The user's other code in it, by name: replaced methods, objects, classes, global hooks."""
    shared = global_hooks()
    found: dict[str, object] = {"global hooks": shared} if any(shared) else {}
    for path, module in model.named_modules():
        kind = type(module)
        if is_users(kind.__module__) or is_users(package_of(kind.forward)):
            found[kind.__qualname__] = kind, kind.forward
        for name, value in attributes_of(module).items():
            if name == "forward" or is_users(package_of(value)):
                found[f"{path}.{name}"] = value
    return found


def package_of(value: Any) -> str:
    """The top-level package that defines a function, or an object's class."""
    value = value.func if isinstance(value, partial) else getattr(value, "__func__", value)
    # `functools.wraps` overwrites `__module__`.
    is_function = isinstance(value, FunctionType)
    module = value.__globals__.get("__name__") if is_function else type(value).__module__
    return str(module).partition(".")[0]


def code_of(model: nn.Module) -> dict[str, object]:
    """Its hooks and patches, by name."""
    hooks = {f"hook {i} on {name}": hook for i, (name, hook) in enumerate(hooks_of(model))}
    return hooks | patches_of(model)


def without_hooks(model: Any) -> Any:
    clone = private_copy(model)
    for module in clone.modules():
        for table in hook_tables(module):
            table.clear()
    return clone


def check_copy(original: Any, ours: Any) -> None:
    """Refuse a model whose hooks do something else on a copy of it, such as `ours`."""
    if ours is None or original.training or not hooks_of(original):
        return
    tokens = torch.arange(3, 10, device=original.device)[None]
    try:
        with torch.inference_mode():
            models = (original, private_copy(original))
            theirs, copied = (one(input_ids=tokens, use_cache=False).logits for one in models)
    except Exception:  # a hook may be written for the LM's type, or for a longer pass
        return
    if not torch.allclose(theirs, copied, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise ModelError(
            "a hook gives other results on the workbench's copy of the model. Hooks are called "
            "with a copy of their module, so `module is ...` and `vectors.get(module)` fail: "
            "give each module's hook its values in a closure"
        )
