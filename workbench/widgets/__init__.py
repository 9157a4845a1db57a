"""Views of a run. Every run in a kernel imports this package, so the widgets load on first use."""

from typing import TYPE_CHECKING, Any

from workbench.widgets.live import progress
from workbench.widgets.notebook import show
from workbench.widgets.snapshot import snapshot_html

if TYPE_CHECKING:
    from workbench.widgets.inspector import Inspector

__all__ = ["Inspector", "progress", "show", "snapshot_html"]


def __getattr__(name: str) -> Any:
    if name == "Inspector":
        from workbench.widgets.inspector import Inspector

        return Inspector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
