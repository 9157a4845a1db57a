"""The compiled loops for other CPUs and thread pools, from several threads, and after a fork."""

import os
import subprocess
import sys

import pytest
import tiny
import torch

pytestmark = pytest.mark.slow

IN_THREADS = """
import os, signal, sys, numpy, torch
from concurrent.futures import ThreadPoolExecutor
sys.path[:0] = sys.argv[1:]
import test_decoding, test_fused
from test_products import check_random_products, products, random_matrix
from workbench.forking import check_fork
from workbench.sampling import fused
torch.set_num_threads(3)
check_random_products(products.quickest, 40)
test_decoding.test_attention_is_a_softmax_over_each_rows_slots_in_any_group(9, 3, 80)
test_decoding.test_the_gate_is_silu_over_the_whole_range_and_keeps_nan()
test_fused.test_a_batch_of_draws_gives_what_the_stages_give(0)
assert products.load_kernels() and fused.load_kernels() and torch.get_num_threads() == 3

product, x = products.quickest([random_matrix(torch.int8, 999, 576)], None), torch.randn(9, 576)
draws = [test_fused.random_draw(numpy.random.default_rng(seed)) for seed in range(5)]
def work(_=None):
    return product(x).tolist(), [one and one[:7] for one in fused.draw_all(draws)]
expected = work()
with ThreadPoolExecutor(4) as pool:
    assert all(one == expected for one in pool.map(work, range(100)))
    # Before the pool ends, since an exiting thread holds a lock in libgcc that compiling needs.
    if sys.platform == "linux":
        if not os.fork():
            signal.alarm(300)  # so that a child that hangs fails the test
            check_fork()
            os._exit(work() != expected)
        assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    "machine",
    [
        {},
        {"NUMBA_THREADING_LAYER": "workqueue"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        pytest.param(
            {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"},
            marks=pytest.mark.skipif(
                not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs AVX2"
            ),
        ),
    ],
    ids=["this one", "no OpenMP", "no vector extensions", "AVX2"],
)
def test_threads_and_forks_on_other_machines(machine):
    folders = [str(tiny.HERE / name) for name in (".", "model", "sampling")]
    environment = os.environ | machine | {"NUMBA_NUM_THREADS": "4", "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, "-c", IN_THREADS, *folders], env=environment, check=True)
