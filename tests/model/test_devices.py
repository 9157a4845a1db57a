"""What is done for devices that the tests do not have."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import tiny
import torch

import workbench as wb
from workbench.model import devices
from workbench.model.pooled import PooledRunner

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("cuda", "mps", "device"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_automatic_device(monkeypatch, cuda, mps, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.resolve_device("auto").type == device


@pytest.mark.parametrize("as_on_mps", [False, True])
def test_on_mps_one_thread_at_a_time_loads_or_runs_any_model(as_on_mps, monkeypatch):
    lock = devices.device_lock(torch.device("mps")) if as_on_mps else nullcontext()
    monkeypatch.setattr(devices, "nullcontext", lambda: lock)
    forward, inside, counts, start = PooledRunner.forward, [], set(), threading.Barrier(3)

    def counted(runner, batch):
        inside.append(runner)
        time.sleep(0.02)
        counts.add(len(inside))
        inside.pop()
        return forward(runner, batch)

    def use(model):
        start.wait()
        return (
            wb.from_transformers(model, tiny.TOKENIZER)
            .generate("the", max_tokens=20, ignore_eos=True, seed=0)
            .text
        )

    monkeypatch.setattr(PooledRunner, "forward", counted)
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(use, [tiny.tiny_model() for _ in range(3)]))) == 1
    assert (max(counts) == 1) == as_on_mps
