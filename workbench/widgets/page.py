"""The inspector as one HTML file."""

import base64
import gzip
from html import escape
from string import Template

from workbench.trace.run import Run
from workbench.widgets import assets
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.formats import Json, shorten, to_json
from workbench.widgets.queries import QueryHandler
from workbench.widgets.run_tree import RunTree, first_selection
from workbench.widgets.snapshot import snapshot_html


def page_html(run: Run) -> str:
    run_tree, record = RunTree(run), first_selection(run)
    index = run_tree.runs.index(run)
    node = None if record is None else run_tree.node_of[index][record]
    return run_tree_html(run_tree, {"run": index, "node": node, "end": None}, "logprob")


def run_tree_html(run_tree: RunTree, place: Json, colour_by: str) -> str:
    """A standalone HTML page of a run tree, with this selection and colouring.

    The data is compressed and in base64, so no text in it can end its element.
    """
    first = DeltaFeed(run_tree).delta() | {
        "details": QueryHandler(run_tree, explained=True).details()
    }
    state = {"_first": first, "_panel": "all", "_place": place, "colour_by": colour_by}
    data = gzip.compress(to_json(state).encode(), compresslevel=6, mtime=0)
    run = run_tree.runs[place["run"]]
    return Template(assets.read("page.html")).substitute(
        title=escape(shorten(run.model, 200)),
        styles=assets.inspector_styles(),
        snapshot=snapshot_html(run),
        data=base64.b64encode(data).decode(),
        script=assets.script("page.js"),
    )
