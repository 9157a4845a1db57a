"""Runs a notebook with its views as pages, and keeps the result until a source changes."""

import hashlib
from pathlib import Path

import nbclient
import nbformat
from nbformat import NotebookNode

from website import BUILD, ROOT
from workbench.files import write_atomically

_KEPT = BUILD / "executed"
_SOURCES = (
    *("workbench/**/*", "controllers/**/*", "datasets/**/*", "notebooks/**/*.py"),
    *("website/execution.py", "website/views.py", "website/still.html", "constraints.txt"),
)
"""What a notebook's outputs depend on, besides its own code and the models."""
_CELL_SECONDS = 600


def execute(path: Path) -> NotebookNode:
    """The notebook with new outputs. A cell that raises fails the call."""
    notebook, kept = _read(path), _kept_path(path)
    setup = f"__import__('runpy').run_path({str(ROOT / 'website/views.py')!r})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    nbclient.execute(
        notebook,
        cwd=str(path.parent),
        timeout=_CELL_SECONDS,
        store_widget_state=False,
        coalesce_streams=True,  # MyST-NB's own merging ends a line wherever a piece ends
    )
    del notebook.cells[0]
    _KEPT.mkdir(parents=True, exist_ok=True)
    for stale in _KEPT.glob(f"{path.stem}.*.ipynb"):
        stale.unlink()
    write_atomically(kept, nbformat.writes(notebook).encode())
    return notebook


def executed(path: Path) -> NotebookNode:
    """The notebook with the outputs that were kept, or with new ones if those are stale."""
    if (kept := _kept_path(path)).exists():
        return _read(kept)
    print(f"running {path.name}", flush=True)
    return execute(path)


def _read(path: Path) -> NotebookNode:
    notebook: NotebookNode = nbformat.read(path, as_version=4)
    return notebook


def _kept_path(path: Path) -> Path:
    files = {file for pattern in _SOURCES for file in ROOT.glob(pattern) if file.is_file()}
    digest = hashlib.sha256()
    for file in [path, *sorted(file for file in files if "__pycache__" not in file.parts)]:
        digest.update(file.read_bytes())
    return _KEPT / f"{path.stem}.{digest.hexdigest()[:16]}.ipynb"
