"""A function remembers what its arguments led to, but never their values."""

import tracemalloc
import weakref

import numpy as np
import pytest

import dwconv
from dwconv import QTensor
from tests.cpu.kernels import KERNELS, arguments_for
from tests.data import VIEWS, mapped, operands
from tests.operators.cases import Case
from tests.operators.oracle import assert_right
from tests.oracle import assert_correct

PRODUCTS = {
    "pointwise": ("conv2d", [(1, 5, 6, 70), (1, 1, 70, 21)], {}),
    "channels first": ("conv2d", [(1, 9, 5, 6), (21, 9, 3, 3)], {"layout": "NCHW"}),
    "large maps": ("conv2d", [(1, 9, 25, 26), (21, 9, 1, 1)], {"layout": "NCHW"}),
    "fully connected": ("fully_connected", [(9, 70), (21, 70)], {}),
    "one row": ("fully_connected", [(1, 139), (21, 139)], {}),
}


def reverse(tensor):
    values = getattr(tensor, "values", tensor)
    values[...] = np.flip(values).copy()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_depthwise_weights_changed_in_place(kernel, dtype):
    arguments = arguments_for(kernel, dtype)
    for name in ("weights", "bias", "x"):
        assert_correct(dwconv.cpu.depthwise_conv2d(**arguments), **arguments)
        reverse(arguments[name])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_dense_weights_changed_in_place(product, dtype):
    name, shapes, options = PRODUCTS[product]
    tensors, options = Case(name, dtype, shapes, options).arguments()
    for tensor in tensors[::-1]:
        assert_right(result := getattr(dwconv.cpu, name)(*tensors, **options), name, tensors, options)
        reverse(tensor)
        assert_right(getattr(dwconv.cpu, name)(*tensors, **options, out=result), name, tensors, options)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("view", VIEWS)
def test_weights_as_views(view, dtype):
    arguments = operands((1, 5, 6, 37), dtype=dtype)
    dwconv.cpu.depthwise_conv2d(**arguments)
    arguments |= {"weights": mapped(arguments["weights"], VIEWS[view]), "bias": arguments["bias"][::-1]}
    for _ in range(2):
        assert_correct(dwconv.cpu.depthwise_conv2d(**arguments), **arguments)


@pytest.mark.parametrize("dtype", ["f2", "f8", ">f4", "i2", np.longdouble])
def test_weights_of_another_type(dtype):
    arguments = operands((1, 5, 6, 37))
    arguments |= {name: (3 * arguments[name]).astype(dtype) for name in ("weights", "bias")}
    expected = dwconv.cpu.depthwise_conv2d(
        **arguments | {name: arguments[name].astype("f4") for name in ("weights", "bias")}
    )
    for _ in range(2):
        np.testing.assert_array_equal(dwconv.cpu.depthwise_conv2d(**arguments), expected)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("stride", 1, True),
        ("stride", 2, 2.0),
        ("stride", (1, 2), (1.0, 2)),
        ("padding", [[1, 1], [0, 1]], [[1, 1], [0, True]]),
    ],
)
def test_an_equal_value_of_a_wrong_type_is_still_refused(name, good, bad):
    arguments = operands((1, 5, 6, 8))
    tensors = [arguments.pop(key) for key in ("x", "weights", "bias")]
    for _ in range(3):
        dwconv.cpu.depthwise_conv2d(*tensors, **arguments | {name: good})
    with pytest.raises(TypeError, match=name):
        dwconv.cpu.depthwise_conv2d(*tensors, **arguments | {name: bad})


def test_a_list_changed_in_place():
    arguments = operands((1, 5, 6, 8)) | {"stride": [1, 1]}
    dwconv.cpu.depthwise_conv2d(**arguments)
    arguments["stride"][0] = 2
    assert_correct(dwconv.cpu.depthwise_conv2d(**arguments), **arguments)


def test_a_bias_that_stops_fitting():
    arguments = operands((1, 5, 6, 8), dtype="int8")
    arguments["bias"] = arguments["bias"].astype(np.int64)
    dwconv.cpu.depthwise_conv2d(**arguments)
    arguments["bias"][3] = 2**40
    with pytest.raises(ValueError, match="bias must fit int32"):
        dwconv.cpu.depthwise_conv2d(**arguments)


def test_an_out_of_another_quantization():
    arguments = operands((1, 5, 6, 8), dtype="int8")
    result = dwconv.cpu.depthwise_conv2d(**arguments)
    assert dwconv.cpu.depthwise_conv2d(**arguments, out=result) is result
    with pytest.raises(ValueError, match="out must have"):
        dwconv.cpu.depthwise_conv2d(**arguments, out=QTensor(result.values, 2 * result.scale))


def test_a_result_over_the_weights():
    arguments = operands((1, 3, 3, 40), padding="same")
    before = arguments | {"weights": arguments["weights"].copy()}
    dwconv.cpu.depthwise_conv2d(**arguments, out=np.empty((1, 3, 3, 40), "f4"))
    out = arguments["weights"].reshape(1, 3, 3, 40)
    assert_correct(dwconv.cpu.depthwise_conv2d(**arguments, out=out), **before)


def test_the_environment_is_read_on_every_call(monkeypatch):
    arguments = operands((1, 5, 6, 8))
    dwconv.depthwise_conv2d(**arguments)
    monkeypatch.setenv("DWCONV_BACKEND", "abacus")
    with pytest.raises(ValueError, match="DWCONV_BACKEND"):
        dwconv.depthwise_conv2d(**arguments)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_calls_that_differ_in_all_but_their_shapes(layout):
    floats, others = (operands((1, 5, 6, 37), dtype=dtype, layout=layout) for dtype in ("float32", "float16"))
    signed, unsigned = (operands((1, 5, 6, 37), dtype=dtype, layout=layout) for dtype in ("int8", "uint8"))
    rescaled = signed | {"x": QTensor(signed["x"].values, 2 * signed["x"].scale)}
    strided = floats | {"weights": np.flip(floats["weights"])}
    for arguments in (floats, others, strided, floats | {"bias": None}, floats, signed, rescaled, unsigned):
        options = dict(arguments)
        tensors = [options.pop(name) for name in ("x", "weights", "bias")]
        for _ in range(4):
            assert_correct(dwconv.cpu.depthwise_conv2d(*tensors, **options), **arguments)
            reverse(tensors[1])


def test_a_function_keeps_neither_its_weights_nor_a_large_arena():
    x, weights = np.ones((9, 4096), "f4"), np.ones((2304, 4096), "i1")
    dwconv.cpu.fully_connected(x[:, :64], weights[:64, :64])  # This compiles.
    tracemalloc.start()
    try:
        for _ in range(3):
            assert dwconv.cpu.fully_connected(x, weights)[8, -1] == 4096
        assert tracemalloc.get_traced_memory()[0] < 8 << 20
    finally:
        tracemalloc.stop()
    watched = weakref.ref(weights)
    del weights
    assert watched() is None
