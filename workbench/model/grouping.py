"""Which rows of a batch attend together.

Attending span by span reads a shared prefix once for each fork. Attending over everything at
once, under a mask, reads it once but is quadratic in unrelated sequences. So neighbouring spans
are merged for as long as a rough cost model says that this lowers the overhead of each: what a
call costs beyond the pairs of a query and a key that its spans really need.
"""

from dataclasses import dataclass

import numpy as np

from workbench.model.runner import Batch, Indices, Span
from workbench.text.token_set import Mask

# Costs, in units of one query meeting one key.
_COST_OF_A_CALL = 2000
_COST_OF_READING_A_KEY = 12
_LENIENCE = 1.5
"""Stopping at the very lowest overhead would often leave a small, costly group at the end."""


@dataclass(frozen=True)
class Group:
    rows: slice
    slots: Indices
    """Every slot that some row attends to, in ascending order."""
    visible: Mask
    """[rows, slots]: whether the slot is on the row's path, and not after it."""
    distance: Indices
    """[rows, slots]: how many positions the slot lies before the row."""


def _cost(rows: int, keys: int) -> int:
    return _COST_OF_A_CALL + keys * (_COST_OF_READING_A_KEY + rows)


def group_spans(batch: Batch) -> list[Group]:
    """Cut the batch's rows into consecutive groups."""
    last_group_of = np.full(max(int(span.path.max()) for span in batch.spans) + 1, -1)
    groups: list[list[Span]] = []
    rows = keys = needed = 0
    for span in batch.spans:
        own_rows, own_keys = span.rows.stop - span.rows.start, len(span.path)
        new_keys = int(np.count_nonzero(last_group_of[span.path] != len(groups) - 1))
        overhead = _cost(rows, keys) - needed
        added = _cost(rows + own_rows, keys + new_keys) - _cost(rows, keys) - own_rows * own_keys
        alone = _cost(own_rows, own_keys) - own_rows * own_keys
        if groups and added <= min(alone, _LENIENCE * overhead / len(groups[-1])):
            groups[-1].append(span)
            rows, keys = rows + own_rows, keys + new_keys
        else:
            groups.append([span])
            rows, keys, needed = own_rows, own_keys, 0
        needed += own_rows * own_keys
        last_group_of[span.path] = len(groups) - 1
    return [_merge(spans, batch.positions) for spans in groups]


def _merge(spans: list[Span], positions: Indices) -> Group:
    first, last = spans[0].rows.start, spans[-1].rows.stop
    slots = np.unique(np.concatenate([span.path for span in spans]))
    slot_positions = np.empty(len(slots), dtype=np.int64)
    on_path = np.zeros((last - first, len(slots)), dtype=np.bool_)
    for span in spans:
        columns = np.searchsorted(slots, span.path)
        slot_positions[columns] = np.arange(len(columns))
        on_path[span.rows.start - first : span.rows.stop - first, columns] = True
    distance = positions[first:last, None] - slot_positions
    return Group(slice(first, last), slots, on_path & (distance >= 0), distance)
