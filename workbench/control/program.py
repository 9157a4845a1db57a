"""What controllers and scripts have in common: they are copied, and they can fail."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

import torch

from workbench.errors import ControllerError, WorkbenchError, describe


class Program:
    """The base of `Controller` and `Script`."""

    def copy(self) -> Self:
        """The object that a new branch gets. Each run starts from a copy too.

        It is a deep copy that shares models, tokenizers, vocabularies and token sets. Override
        it to share more, or to keep something that cannot be copied.
        """
        heavy: tuple[type, ...] = (torch.nn.Module,)
        if transformers := sys.modules.get("transformers"):
            heavy += (transformers.PreTrainedTokenizerBase,)
        shared = {id(value): value for value in vars(self).values() if isinstance(value, heavy)}
        return copy.deepcopy(self, shared)


P = TypeVar("P", bound=Program)


def copy_of(program: P) -> P:
    name = type(program).__name__
    try:
        twin = program.copy()
    except ControllerError:
        raise
    except Exception as error:
        raise ControllerError(
            f"{name} cannot be copied ({describe(error)}); override its copy() to say how"
        ) from error
    if not isinstance(twin, type(program)):
        raise ControllerError(f"{name}.copy() must return a {name}, not {twin!r:.80}")
    return twin


@contextmanager
def blaming(program: Program, method: str) -> Iterator[None]:
    """Turn an exception of the user's into a ControllerError that says whose it is."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        raise ControllerError(
            f"{type(program).__name__}.{method} raised {describe(error)}"
        ) from error
