"""Which rows of a batch go through a recurrent layer together.

A span is cut wherever its state is needed: for a checkpoint, or by a span that forks from it.
Segments of one length are a rectangular batch, provided that none goes on from another.
"""

from collections import defaultdict
from dataclasses import dataclass

from workbench.model.runner import Batch


@dataclass
class Segment:
    """Consecutive rows of one span. With no `checkpoint` and no `after_row`, it starts a path."""

    rows: slice
    checkpoint: int | None
    """The slot that has the state before it."""
    after_row: int | None
    """Or the row of this batch that it follows."""
    saved_in: int | None
    """The slot that is to have the state after it."""
    is_continued: bool = False
    """Whether another segment follows it."""


def cut_into_segments(batch: Batch) -> list[list[Segment]]:
    """Groups of equally long segments. Each goes on only from checkpoints and earlier groups."""
    positions = batch.positions.tolist()
    row_of_slot: dict[int, int] = {}
    forks: list[int | None] = []
    for span in batch.spans:
        first = positions[span.rows.start]
        follows_a_row = first > 0 and span.checkpoint is None
        forks.append(row_of_slot[int(span.path[first - 1])] if follows_a_row else None)
        rows = range(span.rows.start, span.rows.stop)
        row_of_slot.update(zip(span.path[first:].tolist(), rows, strict=True))

    ends = {*forks, *batch.checkpoints, *(span.rows.stop - 1 for span in batch.spans)}
    groups = defaultdict[tuple[int, int], list[Segment]](list)
    ending_at: dict[int, tuple[Segment, int]] = {}
    for span, after_row in zip(batch.spans, forks, strict=True):
        start, checkpoint = span.rows.start, span.checkpoint
        for last in (row for row in range(start, span.rows.stop) if row in ends):
            depth = 0
            if after_row is not None:
                previous, depth = ending_at[after_row]
                previous.is_continued = True
            saved_in = batch.checkpoints.get(last)
            segment = Segment(slice(start, last + 1), checkpoint, after_row, saved_in)
            groups[depth, last + 1 - start].append(segment)
            ending_at[last] = segment, depth + 1
            start, checkpoint, after_row = last + 1, None, last
    return [groups[key] for key in sorted(groups)]
