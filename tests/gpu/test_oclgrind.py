"""Oclgrind simulates a device, and logs every access outside a buffer and every data race."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EVERY_KERNEL = """
import numpy as np
from dwconv.gpu.tuning import candidates
from dwconv.gpu.tuning import tuner
from tests.gpu.cases import DEFAULTS, TUNED
from tests.gpu.devices import bound, device_of, new_queue, plain, upload
from tests.oracle import assert_correct

queue = new_queue()
for case in (*DEFAULTS, *TUNED):
    case.check(queue)
layer, x, arguments = plain()
in_place = upload(queue, x)
assert_correct(layer(in_place, out=in_place).get(), **arguments)
assert_correct(layer(x), **arguments)
candidates.variations = lambda *_: []
tuner.tune(*bound(plain((1, 2, 2, 4))[2]), device_of(queue), "rapid")
"""

EVERY_SHARED_KERNEL = """
from tests.gpu.devices import check_operator, new_queue
from tests.operators.cases import TOUR

queue = new_queue()
for case in TOUR.values():
    check_operator(queue, case)
"""

EVERY_FUSED_KERNEL = """
from tests.gpu import test_products as cases, test_shuffles
from tests.gpu.devices import new_queue

queue = new_queue()
for case in cases.QUICK:
    cases.test_one_kernel_does_it_all(queue, *case)
for seed in range(8):
    cases.test_a_separable_layer_is_one_kernel_with_any_tile(queue, seed)
cases.test_a_wide_separable_layer_takes_a_few_images_at_a_time(queue, "float16", 2, 3)
test_shuffles.test_each_block_of_shufflenet_moves_its_channels_once(queue, "float16")
"""

EVERY_INDEXING_KERNEL = """
from tests.graph import test_indexing as cases

cases.test_every_pair_of_awkward_values("gpu", "remainder", "int64")
cases.test_cast("gpu", "float16", "int8")
cases.test_where_and_repeats_keep_the_bits("gpu", "float64", 64)
cases.test_computed_indices_take_the_nearest_end("gpu", 3)
cases.test_top_k_takes_the_first_of_equals("gpu", "float16", 0)
cases.test_top_k_takes_the_first_of_equals("gpu", "int64", 1)
cases.test_suppression_by_hand("gpu")
cases.test_random_suppression("gpu", 4)
"""

HOST_MEMORY = """
import numpy as np, pyopencl as cl, dwconv
from dwconv.core.aligned import aligned_empty
from tests.gpu.devices import new_queue, plain
from tests.oracle import assert_correct, assert_identical

queue, (layer, x, arguments) = new_queue(), plain()

def in_host_memory(start, offset):
    memory = aligned_empty((x.nbytes + 32,), np.dtype("u1"))[start:]
    memory[offset : offset + x.nbytes] = x.ravel().view("u1")
    buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    return cl.array.Array(queue, x.shape, x.dtype, data=buffer, offset=offset)

for place in ((4, 12), (8, 8), (1, 15), (4, 0), (0, 16)):
    source, out = in_host_memory(*place), in_host_memory(*place)
    assert_correct(dwconv.gpu.to_host(layer(source, out=out)), **arguments)
    assert_identical(dwconv.gpu.to_host(dwconv.add(source, source, out=out)), 2 * x)
"""

READ_PAST_THE_END = """
import numpy as np, pyopencl as cl
from tests.gpu.devices import new_queue, upload

x = upload(new_queue(), np.zeros(4, np.int32))
program = cl.Program(x.context, "kernel void f(global int *x) { x[0] = x[4]; }").build()
program.f(x.queue, (1,), None, x.data).wait()
"""


@pytest.fixture
def log_of(tmp_path, pytestconfig):
    if not shutil.which("oclgrind"):
        (pytest.fail if pytestconfig.getoption("--require-opencl") else pytest.skip)(
            "oclgrind is not installed"
        )

    def run(script):
        log = tmp_path / "oclgrind.log"
        finished = subprocess.run(
            ["oclgrind", "--data-races", "--log", log, sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"DWCONV_DEVICE": "Oclgrind", "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert finished.returncode == 0, finished.stderr
        return log.read_text()

    return run


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(EVERY_KERNEL, marks=pytest.mark.slow),
        EVERY_SHARED_KERNEL,
        pytest.param(EVERY_INDEXING_KERNEL, marks=pytest.mark.slow),
        pytest.param(EVERY_FUSED_KERNEL, marks=pytest.mark.slow),
    ],
    ids=["depthwise", "shared", "indexing", "fused"],
)
def test_every_kernel_leaves_the_log_empty(log_of, script):
    assert log_of(script) == ""


def test_accesses_are_aligned_even_if_the_device_copies_the_hosts_memory(log_of):
    assert log_of(HOST_MEMORY) == ""


def test_a_stray_read_would_show(log_of):
    assert "Invalid read" in log_of(READ_PAST_THE_END)
