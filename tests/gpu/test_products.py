"""The three matrix kernels, with all that they fuse. Without NVIDIA's PTX, mma.cl runs its portable form."""

import itertools
import re
from functools import partial
from unittest import mock

import numpy as np
import pytest

import dwconv
from dwconv.core.rounding import PROFILES
from dwconv.gpu.kernels.chaining import Fusing
from dwconv.graph.chains import with_chains
from tests.gpu import products
from tests.gpu.devices import posing_as_gpu, upload
from tests.gpu.products import (
    excited,
    first_layer,
    gated_residual,
    pointwise,
    ragged,
    separable,
    widened,
    windows,
)
from tests.ops.test_separable import WINDOWS, arguments_for, assert_same, in_turn

QUICK = [
    (pointwise, "float16", "mma", {"team": 4}),
    (pointwise, "uint8", "mma", {"team": 1}),
    (separable, "float16", "mma", {"team": 1}),
    (gated_residual, "float16", "mma", {"runs": 2}),
    (separable, "int8", "gemm", {}),
    (first_layer, "float32", "gemm", {}),
    (excited, "float32", "direct", {"team": 32}),
]
TILES = [
    ("mma", {"team": 1}),
    ("mma", {"team": 4}),
    ("gemm", {}),
    ("direct", {"team": 1}),
    ("direct", {"team": 32}),
]
FOR_TYPES = {gated_residual: ["float32", "float16"], excited: ["float32", "float16"], widened: ["float16"]}
SLOW = [
    pytest.param(make, dtype, kernel, sizes, marks=pytest.mark.slow)
    for make, dtype, (kernel, sizes) in itertools.product(
        (pointwise, ragged, windows, first_layer, separable, gated_residual, excited, widened),
        ("float32", "float16", "uint8", "int8"),
        TILES,
    )
    if (kernel, dtype) != ("mma", "float32") and dtype in FOR_TYPES.get(make, [dtype])
]


@pytest.mark.parametrize(
    ("make", "dtype", "kernel", "sizes"), QUICK + SLOW, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_one_kernel_does_it_all(queue, make, dtype, kernel, sizes):
    products.check(queue, make, dtype, kernel, **sizes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "squeezed"),
    [((1, 70, 64, 4), 1), ((2, 1, 2, 2048), 9), ((1, 9, 9, 12), 1500), ((2, 33, 35, 100), 25)],
)
def test_gates_of_every_width(queue, shape, squeezed, dtype):
    products.check(queue, partial(excited, shape=shape, squeezed=squeezed), dtype, "gemm")


def test_a_mean_over_other_axes_is_no_gate(queue):
    net = products.Net("float32", (2, 8, 8, 8))
    y = net.dense(net.dense(net.graph.transpose(net.graph.mean(net.x, 2, keepdims=True), (0, 2, 1, 3)), 4), 8)
    z = net.dense(net.dense(net.graph.mean(net.x, 1, keepdims=True), 4), 8)
    results = net.graph.compile([y, z])(upload(queue, net.array))
    for result, expected in zip(results, net.graph.compile([y, z], "reference")(net.array), strict=True):
        np.testing.assert_allclose(result.get(), expected, atol=1e-5)


@pytest.mark.parametrize(("side", "is_one_kernel"), [(2**6, True), (2**14, False)])
def test_a_gate_takes_no_image_that_32_bits_cannot_index(device, side, is_one_kernel):
    net = products.Net("float32", (1, 1, 1, 4))
    x = net.graph.input("large", dwconv.TensorInfo((1, side, side, 4), "float32"))
    y = net.dense(net.dense(net.graph.mean(x, (1, 2), keepdims=True), 2), 4)
    with mock.patch.object(device, "compute_units", 1), mock.patch.object(device, "most_turns", None):
        flow = with_chains(net.graph.compile(y)._flow, Fusing(device), 1)
    assert (len(flow.nodes) == 1) == is_one_kernel


def separable_case(seed):
    """The arguments of a random layer that one kernel can run, and those of its two halves."""
    rng = np.random.default_rng(seed)
    dtype = ("float32", "float16", "uint8", "int8")[seed % 4]
    kernel, stride, dilation = (
        tuple(rng.integers(1, most, 2).tolist()) for most in (6, 4, 2 + seed % 3 // 2)
    )
    shape = (*rng.integers(1, (4, 12, 12)).tolist(), 4 * int(rng.integers(1, 13)))
    window = {"shape": shape, "kernel": kernel, "stride": stride, "dilation": dilation, "padding": "same"}
    with mock.patch.dict(WINDOWS, random=window):
        parts = arguments_for("random", dtype, 2 * int(rng.integers(5, 40)))
    rounding = {"rounding": list(PROFILES)[seed // 4 % len(PROFILES)]}
    both, first, second = (part | rounding for part in parts)
    if dtype == "float16":
        both["pointwise_weights"] = second["weights"] = second["weights"].astype(dtype)
    return both, first, second


@pytest.mark.parametrize("seed", [2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 75))])
def test_a_separable_layer_is_one_kernel_with_any_tile(queue, seed):
    both, first, second = separable_case(seed)
    x = upload(queue, both.pop("x"))
    with products.any_tile(queue, seed):
        plan = dwconv.SeparableConv2D(**both).prepare(x)
    assert re.fullmatch("separable_(gemm|direct|mma)", plan.kernel)
    assert_same(dwconv.gpu.to_host(plan(x)), in_turn(first, second, "reference"))


@pytest.mark.parametrize(
    ("dtype", "images", "pairs"),
    [
        ("float16", 2, 3),
        *(
            pytest.param(dtype, *sizes, marks=pytest.mark.slow)
            for dtype in ("float32", "uint8", "int8")
            for sizes in ((0.5, 0), (1, 5), (3, 2), (5, 1))
        ),
    ],
)
def test_a_wide_separable_layer_takes_a_few_images_at_a_time(queue, dtype, images, pairs):
    """So many of its five images fit between the kernels. If none does, the filter is fused after all."""
    window = {"shape": (5, 6, 4, 16), "kernel": (3, 3), "padding": "same"}
    with mock.patch.dict(WINDOWS, wide=window):
        both, first, second = arguments_for("wide", dtype, 72)
    x = upload(queue, both.pop("x"))
    room = int(images * 6 * 4 * 16 * np.dtype(dtype).itemsize)
    with (
        posing_as_gpu(queue),
        mock.patch("dwconv.gpu.kernels.chaining._SHORT_FILTER", 0),
        mock.patch("dwconv.gpu.kernels.separable.MOST_BYTES_BETWEEN", room),
    ):
        layer = dwconv.SeparableConv2D(**both).prepare(x)
    plan = layer._runner._first.plan
    assert len(plan.commands) == (2 * pairs or 1)
    assert sum(plan.arena) <= room
    assert_same(dwconv.gpu.to_host(layer(x)), in_turn(first, second, "reference"))
