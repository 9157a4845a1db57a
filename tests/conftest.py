import gc
import os
import random
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from workbench.runtime import job

# A shell starts its background jobs with SIGINT ignored, and some tests interrupt themselves.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Share the cores out, or torch's threads spin for each other and tests take ten times as long.

    A worker cannot do this itself: pytest's warning filter imports torch before any conftest.
    """
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // len(specs)))


def pytest_addoption(parser):
    parser.addoption("--seed", default="0", help="for the draws that a test gives no seed")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Seed whatever the test does not, from its name, so that it passes or fails every time."""
    source = random.Random(f"{item.config.getoption('seed')} {item.nodeid}")
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(source.getrandbits(32))
    job.secrets = SimpleNamespace(randbits=source.getrandbits)


def pytest_collection_modifyitems(items):
    for item in items:
        if not any(map(item.get_closest_marker, ("real", "notebook", "browser", "slow"))):
            item.add_marker("quick")


def pytest_collection_finish():
    """Every full collection would otherwise walk the libraries' objects, for half a second."""
    gc.freeze()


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
