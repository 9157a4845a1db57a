"""The errors and the warning that the workbench raises."""

import sys
import warnings
from types import FrameType


class WorkbenchError(Exception):
    """The base of every error that the workbench raises."""


class InputError(WorkbenchError, ValueError):
    """An argument cannot be used: text, a token id, a mask, an option."""


class ContextError(InputError):
    """A sequence is longer than the model's context or the KV pool."""


class ConstraintError(InputError):
    """A constraint's source is unusable, or some text does not satisfy the constraint."""


class ModelError(WorkbenchError):
    """A model or tokenizer cannot be loaded, or failed while it ran."""


class SamplerError(WorkbenchError):
    """A sampler stage raised, or returned something other than usable logits."""


class ControllerError(WorkbenchError):
    """A controller or script raised, broke the protocol, or left all its branches waiting."""


class LimitError(ControllerError):
    """A run went past one of its `Limits`."""


class ReplayError(WorkbenchError):
    """A run cannot be replayed, or its replay did something else than the run had."""


class FileError(WorkbenchError):
    """A file cannot be read or written: it is missing, damaged, foreign or too new."""


class WaitError(WorkbenchError, TimeoutError):
    """A run has not ended within the time that its caller would wait. It goes on."""


class DistributionError(WorkbenchError, AssertionError):
    """A strategy's samples do not fit the distribution that `assert_distribution` was given."""


class IntegrityError(WorkbenchError):
    """The prefix tree and the KV pool disagree. This is a bug in the workbench."""


class WorkbenchWarning(UserWarning):
    """The call goes on, but not quite as it was asked to."""


def warn(message: str) -> None:
    """Issue a WorkbenchWarning at the line that called into the workbench."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).startswith(("workbench.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, WorkbenchWarning, stacklevel=level)


def describe(error: BaseException) -> str:
    """An exception as the last line of a traceback would give it."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def problem_of(error: BaseException) -> str:
    """An error's message for the user, with its type unless it is one of ours."""
    return str(error) if isinstance(error, WorkbenchError) else describe(error)
