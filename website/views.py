"""Makes a kernel display each widget as a page in a frame, since the site has no kernel.

An inspector is its own export. Any other widget is drawn once by its own script, from its state.
"""

import json
import tempfile
from base64 import b64encode
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import ipywidgets  # type: ignore[import-untyped]
from IPython.core.getipython import get_ipython
from IPython.display import display

import workbench as wb
from workbench.widgets.sweeps.explorer import Explorer

_EXPORT = "Click any token. To branch from one, or ask about another, run this in a notebook."
_STILL = "A still picture. To use this view, run this in a notebook."


def _show_page(page: str, title: str, caption: str, text: str) -> None:
    # With srcdoc the frame has its parent's origin, so site.js can size it, even from disk.
    frame = f'<iframe title="{escape(title)}" srcdoc="{escape(page)}"></iframe>'
    html = f'<figure class="view">{frame}<figcaption>{caption}</figcaption></figure>'
    display({"text/html": html, "text/plain": text}, raw=True)


def _show_export(view: wb.Inspector) -> None:
    with tempfile.TemporaryDirectory() as folder:
        view.to_html(page := Path(folder, "run.html"))
        _show_page(page.read_text("utf-8"), "The inspector", _EXPORT, f"{view.run!r}\n{view!r}")


def _show_still(view: Any) -> None:
    state = json.dumps(view.get_state(), default=lambda raw: {"asBase64": b64encode(raw).decode()})
    state = state.replace("<", "\\u003c")  # or a text could end the script element
    page = Template(Path(__file__).with_name("still.html").read_text("utf-8"))
    _show_page(page.substitute(state=state), type(view).__name__, _STILL, repr(view))


def _show_box(box: ipywidgets.Box) -> None:
    display({"text/plain": repr(box), "text/html": "<div></div>"}, raw=True)
    for child in box.children:
        (_show_export if isinstance(child, wb.Inspector) else _show_still)(child)


_shell: Any = get_ipython()
_formatter = _shell.display_formatter.ipython_display_formatter
_formatter.for_type(wb.Inspector, _show_export)
_formatter.for_type(Explorer, _show_box)
_LABS = wb.ConstraintLab, wb.DiffLab, wb.SamplerLab, wb.SteeringLab, wb.TokenLab
for _kind in wb.Debugger, wb.KVView, *_LABS:
    _formatter.for_type(_kind, _show_still)
