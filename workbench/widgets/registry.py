"""ipywidgets' dict of the widgets that are open, by model id."""

from typing import Any

import ipywidgets  # type: ignore[import-untyped]

registry: dict[str, Any]
if ipywidgets.__version__.startswith("7."):  # which Colab has
    registry = ipywidgets.Widget.widgets
else:
    from ipywidgets.widgets.widget import _instances  # type: ignore[import-untyped]

    registry = _instances
