"""Every form in which a caller may hold the tensors."""

import numpy as np
import pytest

import dwconv
from dwconv import QTensor
from tests.data import VIEWS, mapped, operands
from tests.oracle import assert_correct, assert_identical, check, convolve


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "NHWC"), ("uint8", "NCHW")])
def test_strided_operands_and_out(backend, view, dtype, layout):
    arguments = operands((2, 7, 18, 19), dtype=dtype, layout=layout, padding="same")
    out = VIEWS[view](np.zeros(arguments["x"].shape, dtype))
    views = {name: mapped(arguments[name], VIEWS[view]) for name in ("x", "weights")}
    check(backend, **arguments | views)
    y = check(backend, **arguments, out=out)
    assert getattr(y, "values", y) is out


@pytest.mark.parametrize("axis", range(4))
def test_broadcast_input(backend, axis):
    arguments = operands((2, 7, 18, 19), padding="same")
    arguments["x"] = np.broadcast_to(arguments["x"].take([0], axis), arguments["x"].shape)
    check(backend, **arguments)


def test_nothing_but_a_strided_out_is_written(backend):
    arguments = operands((2, 7, 18, 19), padding="same")
    before = {name: arguments[name].copy() for name in ("x", "weights", "bias")}
    whole, part = np.full((3, 16, 21, 24), -7, np.float32), np.s_[1:, 1:15:2, 2:20, 3:22]
    check(backend, **arguments, out=whole[part])
    whole[part] = -7
    assert (whole == -7).all()
    for name, original in before.items():
        assert_identical(arguments[name], original)


@pytest.mark.parametrize("shift", [0, 1, -1, 19, -19 * 18, 2000])
def test_out_overlaps_x(backend, shift):
    arguments = operands((2, 7, 18, 19), padding="same")
    size, memory = arguments["x"].size, np.zeros(3 * arguments["x"].size, np.float32)
    x, out = (memory[start : start + size].reshape(2, 7, 18, 19) for start in (size, size + shift))
    x[...] = arguments["x"]
    assert_correct(convolve(backend, **arguments | {"x": x}, out=out), **arguments)


def test_out_overlaps_the_weights_and_the_bias(backend):
    arguments = operands((1, 7, 18, 19), padding="same")
    out = np.zeros((1, 7, 18, 19), np.float32)
    inside = {"weights": out[0, :3, :3], "bias": out[0, 0, 5]}
    for name, view in inside.items():
        view[...] = arguments[name]
    assert_correct(convolve(backend, **arguments | inside, out=out), **arguments)


def test_a_qtensor_as_out_is_returned_itself(backend):
    arguments = operands((1, 7, 9, 20), dtype="uint8")
    out = QTensor(np.zeros((1, 5, 7, 20), np.uint8), *arguments["out_quant"])
    assert check(backend, **arguments, out=out) is out


def test_state_space_view(backend):
    """As Mamba holds it: half of a projection, transposed, with PyTorch's weights."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 50, 2 * 24), np.float32)[..., :24].transpose(0, 2, 1)
    weights = rng.standard_normal((24, 1, 4), np.float32)
    check(backend, x, weights, layout="NCW", padding="causal", activation="silu")


def test_array_likes(backend):
    y = convolve(backend, [[[1.0], [2.0], [3.0]]], [[[1], [10]]], [0.5])
    assert_identical(y, np.array([[[21.5], [32.5]]]))


def test_foreign_byte_order(backend):
    arguments = operands((1, 7, 9, 20))
    swapped = {name: arguments[name].astype(">f4") for name in ("x", "weights", "bias")}
    assert_identical(convolve(backend, **swapped), check(backend, **arguments))


def test_weights_and_bias_are_cast_to_suit_x(backend):
    arguments = operands((1, 7, 9, 20), dtype="float64")
    assert check(backend, **arguments | {"x": arguments["x"].astype(np.float32)}).dtype == np.float32


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("arrange", "axis"),
    [
        pytest.param(lambda weights: weights[None], 3, id="tflite"),
        pytest.param(lambda weights: weights.transpose(2, 0, 1)[:, None], 0, id="torch"),
    ],
)
def test_per_channel_weights_in_each_frameworks_order(backend, layout, arrange, axis):
    arguments = operands((1, 7, 9, 5), (3, 2), "int8", multiplier=2)
    expected, weights = convolve("reference", **arguments), arguments["weights"]
    order = ["NHWC".index(name) for name in layout]
    arguments["x"] = mapped(arguments["x"], lambda x: x.transpose(order))
    arguments["weights"] = QTensor(arrange(weights.values), weights.scale, axis=axis)
    y = convolve(backend, **arguments | {"layout": layout})
    assert_identical(y, mapped(expected, lambda values: values.transpose(order)))


def test_a_function_sees_weights_changed_in_place(backend):
    arguments = operands((1, 7, 9, 20))
    check(backend, **arguments)
    arguments["weights"] *= -2
    arguments["bias"] += 1
    check(backend, **arguments)


def test_each_call_gives_a_new_result(backend):
    arguments = operands((1, 7, 9, 20))
    x = arguments.pop("x")
    layer = dwconv.DepthwiseConv2D(backend=backend, **arguments)
    first, second = layer(x), layer(-x)
    assert_correct(first, x, **arguments)
    assert_correct(second, -x, **arguments)
    assert first.flags.writeable
