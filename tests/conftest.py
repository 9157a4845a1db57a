import os

if "PYTEST_XDIST_WORKER" in os.environ:  # before torch starts, here and in every kernel
    workers = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // workers))

import pytest
import tiny


def pytest_collection_modifyitems(items):
    for item in items:
        if not any(map(item.get_closest_marker, ("real", "notebook", "browser", "slow"))):
            item.add_marker("quick")


@pytest.fixture
def smollm():
    return tiny.pretrained(tiny.SMOLLM)


@pytest.fixture
def gpt2():
    return tiny.pretrained(tiny.GPT2)


@pytest.fixture
def llama():
    """A tiny transformers model, and a fresh LM that runs it."""
    model = tiny.tiny_model()
    return model, tiny.quiet_lm(model)
