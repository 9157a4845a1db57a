"""An exception's traceback, cut down to the lines that the user wrote."""

import linecache
import traceback
from types import FrameType

from workbench.fingerprint import is_users
from workbench.programs.program import Program
from workbench.programs.view import SequenceView
from workbench.trace.summary import preview
from workbench.widgets.formats import Json, shorten
from workbench.widgets.notebook import kernel_shell

_FRAMES_SHOWN, _VARIABLES_SHOWN = 6, 20


def describe_traceback(error: BaseException) -> Json:
    """Its innermost `frames`, each a place and a source line; and the last one's `variables`."""
    frames = _users_frames(error)[-_FRAMES_SHOWN:]
    return {
        "frames": [[_place(frame, line), _source(frame, line)] for frame, line in frames],
        "variables": _variables(frames[-1][0]) if frames else [],
    }


def _users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Outermost first, through the errors that ours were raised from."""
    lines: dict[FrameType, int] = {}
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    for one in chain:
        lines |= dict(traceback.walk_tb(one.__traceback__))
    return [(frame, line) for frame, line in lines.items() if _is_users(frame)]


def _is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return isinstance(module, str) and (is_users(module) or module.startswith("controllers."))


def _place(frame: FrameType, line: int) -> str:
    file = frame.f_code.co_filename
    name_cell = getattr(getattr(kernel_shell(), "compile", None), "format_code_name", None)
    cell = name_cell and name_cell(file)  # Colab's IPython has no such method
    function = "" if frame.f_code.co_name == "<module>" else f", in {frame.f_code.co_qualname}"
    return shorten(f"{' '.join(cell) if cell else file}, line {line}{function}", 300)


def _source(frame: FrameType, line: int) -> str:
    return shorten(linecache.getline(frame.f_code.co_filename, line).strip(), 300)


def _variables(frame: FrameType) -> list[list[str]]:
    found: dict[str, object] = {}
    for name, value in () if frame.f_locals is frame.f_globals else frame.f_locals.items():
        if isinstance(value, Program):
            found |= {f"{name}.{attribute}": own for attribute, own in vars(value).items()}
        elif not isinstance(value, SequenceView):  # which the tree shows
            found[name] = value
    shown = list(found.items())[:_VARIABLES_SHOWN]
    return [[shorten(name, 60), shorten(preview(value), 300)] for name, value in shown]
