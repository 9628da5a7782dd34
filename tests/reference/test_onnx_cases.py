"""The other operators' reference against the `onnx` package's own cases for each node."""

import functools
import warnings

import numpy as np
import pytest

from dwconv import Activation, QTensor, reference

onnx = pytest.importorskip("onnx")


class Unsupported(Exception):
    """The case uses something that dwconv does not offer."""


def require(condition):
    if not condition:
        raise Unsupported


def window(x, strides=1, pads=(0, 0, 0, 0), auto_pad=b"NOTSET"):
    require(len(x.shape) == 4 and auto_pad != b"SAME_LOWER")
    padding = "same" if auto_pad == b"SAME_UPPER" else np.reshape(pads, (2, 2)).T
    return {"stride": strides, "padding": padding, "layout": "NCHW"}


def pool(
    kind, x, kernel_shape=None, dilations=(1,), ceil_mode=0, count_include_pad=0, storage_order=0, **rest
):
    options = window(x, **rest)
    require(
        max(dilations) == 1 and max(rest.get("pads", [0])) < min(kernel_shape or [1]) and x.dtype.kind == "f"
    )
    return reference.pool2d(
        x, kind, kernel_shape, ceil_mode=ceil_mode, exclude_padding=not count_include_pad, **options
    )


def conv(x, weights, bias=None, kernel_shape=None, dilations=1, group=1, **rest):
    return reference.conv2d(x, weights, bias, dilation=dilations, groups=group, **window(x, **rest))


def quantized_conv(x, x_scale, x_zero, weights, scale, zero, *out_quant, **rest):
    x, weights = QTensor(x, x_scale, x_zero), QTensor(weights, scale, zero, 0)
    return reference.conv2d(x, weights, out_quant=out_quant, rounding="onnx", **window(x, **rest)).values


def integer_conv(x, weights, x_zero, zero=0, **rest):
    x, weights = QTensor(x, 1, x_zero), QTensor(weights, 1, zero, 0)
    return reference.conv2d(x, weights, out_quant="int32", **window(x, **rest)).values


def resize(
    x, *factors, mode=b"nearest", coordinate_transformation_mode=b"half_pixel", nearest_mode=None, **rest
):
    require(not rest and x.ndim == 4 and len(factors) == 1)
    (factors,) = factors
    size = factors[2:] * (x.shape[2:] if factors.dtype.kind == "f" else 1)
    require((size == np.rint(size)).all())
    methods = {
        (b"linear", b"half_pixel", None): ("bilinear", "center"),
        (b"linear", b"align_corners", None): ("bilinear", "align_corners"),
        (b"nearest", b"half_pixel", None): ("nearest", "center"),
        (b"nearest", b"asymmetric", b"floor"): ("nearest", "top_left"),
    }
    require((mode, coordinate_transformation_mode, nearest_mode) in methods)
    # At a tie ONNX's default takes the lower neighbour, and dwconv the upper.
    require(mode == b"linear" or nearest_mode or not (size % x.shape[2:]).any())
    method, sampling = methods[mode, coordinate_transformation_mode, nearest_mode]
    return reference.resize(x, size.astype(int), method=method, sampling=sampling, layout="NCHW")


def gemm(a, b, c=None, alpha=1, beta=1, **turned):
    require(b.size)
    require(c is None or c.shape == (1, b.shape[1 - turned.get("transB", 0)]))
    a, b = a.T if turned.get("transA") else a, b if turned.get("transB") else b.T
    return reference.fully_connected(a, alpha * b, None if c is None else beta * c[0])


def batch_norm(x, gamma, beta, mean, var, epsilon=1e-5, training_mode=0):
    require(not training_mode)
    return reference.batch_norm(x, mean, var, gamma, beta, eps=epsilon, layout="NCHW")


def arithmetic(operator, a, b):
    require(a.dtype.name in ("float32", "uint8", "int8", "int16", "int32"))
    return operator(a, b, overflow="saturate" if a.dtype.kind == "f" else "wrap")


def gelu(x, approximate=b"none"):
    require(approximate == b"none")
    return reference.activation(x, "gelu")


NODES = {
    "Add": functools.partial(arithmetic, reference.add),
    "Sub": functools.partial(arithmetic, reference.subtract),
    "Mul": functools.partial(arithmetic, reference.multiply),
    "AveragePool": functools.partial(pool, "avg"),
    "MaxPool": functools.partial(pool, "max"),
    "GlobalAveragePool": functools.partial(pool, "avg"),
    "GlobalMaxPool": functools.partial(pool, "max"),
    "BatchNormalization": batch_norm,
    "Concat": lambda *tensors, axis: reference.concatenate(tensors, axis),
    "Conv": conv,
    "ConvInteger": integer_conv,
    "QLinearConv": quantized_conv,
    "Gemm": gemm,
    "LRN": lambda x, size, bias=1.0, **rest: reference.local_response_norm(
        x, size, kappa=bias, even="onnx", layout="NCHW", **rest
    ),
    "ReduceMean": lambda x, axes, keepdims=1: reference.mean(
        x, axes.tolist() or list(range(x.ndim)), keepdims=keepdims
    ),
    "Resize": resize,
    "Softmax": reference.softmax,
    "Gelu": gelu,
    "Elu": lambda x, alpha=1.0: reference.activation(x, Activation("elu", a=alpha)),
    "LeakyRelu": lambda x, alpha=0.01: reference.activation(x, Activation("leaky_relu", a=alpha)),
    **{
        name: functools.partial(reference.activation, function=name)
        for name in ("Abs", "HardSwish", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh")
    },
}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if len(case.model.graph.node) == 1]


@pytest.mark.parametrize("name", NODES)
def test_the_cases_of_a_node(cases, name):
    checked = 0
    for case in cases:
        (node,) = case.model.graph.node
        if node.op_type == name:
            ((inputs, outputs),) = case.data_sets
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            try:
                result = NODES[name](*inputs, **attributes)
            except Unsupported:
                continue
            np.testing.assert_allclose(
                result, outputs[0], case.rtol, max(case.atol, 1e-6), err_msg=case.name, strict=True
            )
            checked += 1
    assert checked
