"""The tables that hold keys and values."""

import pytest
import torch

from workbench.model.pool import SlotPool


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_table_keeps_its_rows_as_it_grows_and_starts_on_a_cache_line(dtype):
    pool, rows = SlotPool(), torch.arange(40.0, dtype=dtype).view(8, 5)
    pool.reserve(5000)
    slots = torch.tensor([0, 1, 9, 80, 81, 700, 4999, 5000])
    for slot, row in zip(slots, rows, strict=True):
        table = pool.write("layer", slot[None], int(slot), row[None])
        assert table.data_ptr() % 64 == 0
    assert (table.shape, table.dtype) == ((5001, 5), dtype)
    assert torch.equal(pool.read_all(slots), rows)
