from unittest import mock

import numpy as np
import pytest

import dwconv
from dwconv.gpu.kernels.depthwise import defaults
from dwconv.gpu.kernels.depthwise.layout import lay_out
from dwconv.gpu.kernels.depthwise.tile import FAMILIES, Tile
from tests.data import operands
from tests.gpu.cases import DEFAULTS, TUNED
from tests.gpu.devices import (
    checked_kernel,
    forcing,
    launches_within,
    plain,
    posing_as_gpu,
    problem_for,
    upload,
)
from tests.oracle import assert_correct


@pytest.mark.parametrize("case", [*DEFAULTS, *TUNED], ids=lambda case: case.name)
def test_each_kernel(queue, case):
    case.check(queue)


def test_the_cases_reach_every_family_in_floats_and_bytes():
    reached = {(case.kernel.split("_")[0], "int8" in case.dtype) for case in TUNED}
    assert reached == {(family, is_bytes) for family in FAMILIES for is_bytes in (False, True)} - {
        ("toeplitz", True)
    }


@pytest.mark.parametrize("case", [c for c in TUNED if "int8" in c.dtype], ids=lambda case: case.name)
def test_the_portable_code_gives_the_same_integers(queue, device, case):
    """On NVIDIA's driver, the test above runs inline PTX. Both equal the reference."""
    device.ptx = 0
    case.check(queue)


@pytest.mark.parametrize(("group", "local_bytes"), [(64, 16384), (4, 4096), (256, 1024)])
def test_a_gpu_with_small_limits(queue, device, group, local_bytes):
    """A kernel may allow smaller work-groups than its device does."""
    device.local_bytes, device.group_limit = local_bytes, lambda kernel, wanted: min(wanted, group)
    with posing_as_gpu(queue), launches_within(device, group, local_bytes):
        for layout, size, dtype in (("NCHW", 3, "uint8"), ("NHWC", 13, "float32")):
            checked_kernel(queue, operands((2, 9, 11, 3), (size, size), dtype, layout=layout, padding="same"))


def test_a_weight_that_is_not_finite_meets_the_padding(queue):
    _, _, arguments = plain()
    arguments["weights"][0, 0, 0] = np.inf
    assert checked_kernel(queue, arguments) == "general"


def test_a_new_size_batch_scale_or_zero_point_builds_nothing(queue, device):
    with posing_as_gpu(queue, "small"):
        for seed, shape in enumerate([(1, 9, 9, 8), (2, 17, 30, 8), (3, 41, 6, 8), (5, 8, 23, 8)]):
            checked_kernel(queue, operands(shape, dtype="uint8", seed=seed, padding="same"))
    assert device.builds == 1


def test_one_layer_shares_its_builds_among_sizes(queue, device):
    layer, _, arguments = plain()
    for size in range(3, 30):
        x = plain((1, size, 33 - size, 8))[1]
        assert_correct(dwconv.gpu.to_host(layer(upload(queue, x))), **arguments | {"x": x})
    assert device.builds == 1


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (13, 13)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(("layout", "most"), [("NHWC", 5), ("NCHW", 14)])
@pytest.mark.slow
def test_a_gpu_needs_few_programs_for_any_number_of_sizes(queue, device, layout, most, dtype, kernel):
    programs = set()
    with posing_as_gpu(queue):
        for size in range(2, 200):
            problem = problem_for(plain((1, size, size, 4), dtype, kernel=kernel, layout=layout)[2])
            layouts = (lay_out(problem, tile, device) for tile in defaults.preferences(problem, device))
            programs.add(next(filter(None, layouts)).source)
    assert len(programs) <= most


@pytest.mark.slow
@pytest.mark.parametrize("load", ["small", "cached", "large"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (3, 1, 3), (5, 1, 1), (7, 2, 1)]
)
def test_the_rules_for_a_gpu_at_every_row_alignment(queue, size, stride, dilation, dtype, layout, load):
    options = {"stride": stride, "dilation": dilation, "layout": layout, "padding": "same"}
    with posing_as_gpu(queue, load):
        for width in (19, 22, 28, 32):
            assert (
                checked_kernel(queue, operands((2, 17, width, 8), (size, size), dtype, **options))
                != "general"
            )


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_tensor_cores_keep_a_value_that_is_not_finite_within_its_windows(queue, value):
    case = next(case for case in TUNED if case.tile.family == "toeplitz")
    arguments = operands(case.shape, case.window, case.dtype, padding="same", **case.options)
    arguments["x"][1, 3, 12, 9] = arguments["x"][2, 0, 0, 22] = value
    with posing_as_gpu(queue), forcing(case.tile):
        assert checked_kernel(queue, arguments) == case.kernel


def test_tensor_cores_give_an_image_the_same_bits_anywhere_in_its_batch(queue):
    case = next(case for case in TUNED if case.tile.family == "toeplitz")
    arguments = operands(case.shape, case.window, case.dtype, padding="same")
    # Large terms that cancel leave the order of the sum in the result.
    x, weights = arguments.pop("x"), arguments["weights"]
    x[:], x[:, :, ::2], weights[:, 0], weights[:, 4] = x[0], 3000, 5, -5
    with posing_as_gpu(queue), forcing(case.tile):
        plan = dwconv.DepthwiseConv2D(**arguments).prepare(upload(queue, x))
    assert plan.kernel == case.kernel
    first, *others = plan(upload(queue, x)).get()
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_tensor_cores_get_no_weights_that_float16_cannot_hold(queue):
    case = next(case for case in TUNED if case.tile.family == "toeplitz")
    arguments = operands(case.shape, case.window, case.dtype, padding="same")
    arguments["weights"] = arguments["weights"].astype(np.float32) + 1e-5
    with posing_as_gpu(queue), forcing(case.tile):
        assert checked_kernel(queue, arguments).startswith("sliding")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_tensor_cores_with_any_tile_and_padding(queue, seed):
    rng = np.random.default_rng(seed)
    lanes, group = [(2, 128), (4, 64), (4, 128), (8, 64), (8, 128), (8, 256)][seed % 6]
    window = tuple(rng.integers(1, 8 if lanes == 8 else 14, 2).tolist())
    shape = (int(rng.integers(1, 4)), *rng.integers(13, 24, 2).tolist(), 8 * int(rng.integers(1, 10)))
    padding = tuple(map(tuple, rng.integers(0, 9, (2, 2)).tolist()))
    tile = Tile("toeplitz", lanes, 4, int(rng.choice([5, 64])), 1 if group > 128 else 3, group)
    with (
        posing_as_gpu(queue),
        forcing(tile),
        mock.patch("dwconv.gpu.kernels.depthwise.layout.MAX_REGISTERS", 400),
    ):
        assert checked_kernel(queue, operands(shape, window, "float16", padding=padding)).startswith(
            "toeplitz"
        )
