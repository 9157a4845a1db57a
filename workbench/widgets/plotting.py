"""What all the matplotlib figures share."""

import io

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


class NotebookFigure(Figure):
    """Shows in a notebook without pyplot, whose global state is the user's."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def finite(values: ArrayLike) -> np.ndarray:
    """With NaN for infinities, which have no place on an axis."""
    numbers = np.asarray(values, dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def plain(text: str) -> str:
    """Between two dollar signs, matplotlib would read mathematics."""
    return text.replace("$", r"\$")
