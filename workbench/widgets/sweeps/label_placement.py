"""Places labels beside points, clear of each other and of the points.

Each label in turn takes the cheapest free place on rings around its point. A place costs its
distance, and more if it lies on a line or could be taken for another point's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Lengths are in typographic points, so that the places hold at any resolution.
_RINGS = np.array([5.5, 9, 15, 23, 33, 46, 62])
_ANGLES = np.radians(np.arange(0, 360, 22.5) + 45)
_MARKER, _GAP, _LEADER_FROM = 3.5, 1.0, 12
_ON_A_LINE, _MISLEADING, _CROSSING = 9.0, 20.0, 15.0
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.3}


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many of `others` each of `boxes` overlaps. A box is left, bottom, right, top."""
    a, b = boxes[:, None], others[None]
    counts: np.ndarray = ((a[..., :2] < b[..., 2:]) & (b[..., :2] < a[..., 2:])).all(2).sum(1)
    return counts


def _distances(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distance from each box to each point, [boxes, points]."""
    outside = np.maximum(boxes[:, None, :2] - points, points - boxes[:, None, 2:]).clip(0)
    distances: np.ndarray = np.linalg.norm(outside, axis=2)
    return distances


def place_labels(
    figure: Figure,
    axes: Axes,
    points: np.ndarray,
    labels: Sequence[tuple[str, Any]],
    lines: np.ndarray,
) -> int:
    """Label `points` [n, 2], and return how many found no room. The first have the first choice.

    A label is its words and its colour. `lines` [m, 4] are the two ends of level and upright
    lines. The figure must be laid out.
    """

    points_per_pixel = 72 / figure.dpi

    def to_points(data: np.ndarray) -> np.ndarray:
        return np.array(axes.transData.transform(data.reshape(-1, 2)) * points_per_pixel)

    centres, ends = to_points(points), to_points(lines).reshape(-1, 2, 2)
    strokes = np.hstack([ends.min(axis=1), ends.max(axis=1)])
    taken = np.hstack([centres - _MARKER, centres + _MARKER])
    bounds = np.array(axes.bbox.extents) * points_per_pixel
    reach = np.repeat(_RINGS, len(_ANGLES))
    towards = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_RINGS), 1))
    offsets = reach[:, None] * towards
    anchors = 0.5 - (1.5 * towards).clip(-0.5, 0.5)  # the side or corner that faces the point
    left_out = 0
    for point, centre, (words, colour) in zip(points, centres, labels, strict=True):
        text = axes.annotate(words, point, (0, 0), textcoords="offset points", size=7.5)
        text.set(color=colour, in_layout=False, verticalalignment="bottom", bbox=_BACKING)
        size = np.array(text.get_window_extent().size) * points_per_pixel
        corners = centre + offsets - anchors * size
        boxes = np.hstack([corners, corners + size])
        inside = ((corners >= bounds[:2] + _GAP) & (corners + size <= bounds[2:])).all(axis=1)
        if not (free := inside & (_overlaps(boxes, taken) == 0)).any():
            text.remove()
            left_out += 1
            continue
        halfway = np.tile(centre + offsets / 2, 2)
        led = reach > _LEADER_FROM
        near = _distances(boxes, centres) < np.where(led, _RINGS[0], reach + 2)[:, None]
        near[:, (centres == centre).all(axis=1)] = False
        cost = reach + _ON_A_LINE * _overlaps(boxes, strokes)
        cost += _MISLEADING * near.any(axis=1)
        cost += _CROSSING * led * _overlaps(halfway, taken)
        best = int(np.where(free, cost, np.inf).argmin())
        text.set_position(tuple(corners[best] - centre))
        taken = np.vstack([taken, boxes[best] + _GAP * np.array([-2, -1, 2, 1])])
        if led[best]:
            _leader(axes, point, offsets[best])
            strokes = np.vstack([strokes, np.sort([centre, centre + offsets[best]], 0).ravel()])
    return left_out


def _leader(axes: Axes, point: Any, offset: Any) -> None:
    style = {"arrowstyle": "-", "color": "#888888", "linewidth": 0.5, "shrinkA": 1, "shrinkB": 3}
    line = axes.annotate("", point, offset, textcoords="offset points", arrowprops=style)
    line.set_in_layout(False)
