"""What is particular to the shared kernels on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import dwconv
from benchmarks.case import values
from dwconv.cpu import runner
from dwconv.cpu.codegen import jit
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.runtime import command
from dwconv.runtime import threads
from tests.operators.cases import TOUR, Case
from tests.operators.oracle import check


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("channels", "window_mean_channels"),
        ("near lanes", "window_weighted_lanes"),
        ("shifts", "window_normalize_shifts"),
        ("short softmax", "softmax_transposed"),
        ("planar", "gemm_planar_"),
        ("rows", "gemm_rows_"),
        ("copies", "gemm_copies_"),
        ("patches", ("transpose+gemm_patches_", "interleave+gemm_patches_")),
        ("taps", "map_factor+gemm_taps_"),
        ("winograd", "winograd_4x4"),
    ],
)
def test_the_tour_reaches_the_kernel_that_it_names(name, kernel):
    assert TOUR[name].kernel("cpu").startswith(kernel)


def convolution(dtype, size, channels, **options):
    weights = (3, 3, channels // options.get("groups", 1), channels)
    return Case("conv2d", dtype, [(1, size, size, channels), weights], {"padding": "same", **options})


def test_auto_takes_winograd_only_for_float32_layers_with_many_tiles():
    assert convolution("float32", 40, 48).kernel("cpu").startswith("winograd")
    check(convolution("float32", 40, 48), "cpu")
    for case in (
        convolution("float16", 40, 48),
        convolution("float32", 4, 48),
        convolution("float32", 40, 48, stride=2),
    ):
        assert "gemm_taps" in case.kernel("cpu")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_group_for_each_channel_is_a_depthwise_convolution(dtype, layout):
    shapes = [(1, 9, 9, 20), (3, 3, 1, 40)] if layout == "NHWC" else [(1, 20, 9, 9), (40, 1, 3, 3)]
    case = Case("conv2d", dtype, shapes, {"groups": 20, "layout": layout})
    assert "gemm" not in case.kernel("cpu")
    as_a_product = replace(case, options=case.options | {"method": "gemm"})
    np.testing.assert_allclose(values(case.run("cpu")), values(as_a_product.run("reference")), atol=1e-5)


@pytest.mark.parametrize("name", TOUR)
def test_results_do_not_depend_on_the_threads(name, monkeypatch):
    case = TOUR[name]
    # Many images make many tasks.
    batches = [
        (60 * shape[0], *shape[1:]) if index == 0 or case.name == "concatenate" else shape
        for index, shape in enumerate(case.shapes)
    ]
    case = replace(case, shapes=batches)
    monkeypatch.setattr(command, "_CYCLES_PER_THREAD", 1)
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr(runner, "_lowered", runner._lowered.__wrapped__)
    results = set()
    for count in (1, 2, 3, 8):
        dwconv.set_num_threads(count)
        results.add(values(case.run("cpu")).tobytes())
    check(case, "cpu")
    threads.LIMIT.value = 0
    assert len(results) == 1


def test_scales_and_zero_points_compile_nothing(monkeypatch):
    cases = [TOUR[name] for name in ("table", "broadcast", "far lanes", "reduce across", "copies")]
    for case in cases:
        case.run("cpu")
    monkeypatch.setattr(jit, "_load_or_compile", lambda *_: pytest.fail("a kernel was compiled"))
    for case in cases:
        check(replace(case, seed=1), "cpu")


def test_a_product_leaves_the_rounding_of_floats_as_it_was():
    for name in ("rows", "copies"):
        TOUR[name].run("cpu")
        assert np.float32(2.0**-140) * np.float32(2) > 0
        assert np.float32(1) + np.float32(0.75 * 2**-23) > 1


@pytest.mark.skipif(TARGET.dot_depth < 4, reason="only there is the zero point a term of its own")
@pytest.mark.parametrize("weights_dtype", ["uint8", "by channel"])
def test_zero_points_of_weights_over_a_ragged_depth(weights_dtype):
    for method in ("direct", "gemm"):
        check(convolution("uint8", 5, 7, method=method, weights_dtype=weights_dtype), "cpu")
