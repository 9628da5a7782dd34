"""A run, which is fused and has one layout inside, against the trace, which is neither."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dwconv
from dwconv import QTensor, TensorInfo, reference
from dwconv.graph import Graph
from tests.graph.files import random
from tests.operators.cases import Case, tensor
from tests.oracle import assert_identical

STATISTICS = (random(8), random(8, seed=1) + 2, random(8, seed=2), random(8, seed=3))


def operators_run(build, x, backend="reference"):
    """Checks the results, and gives the operators that are left."""
    graph = Graph()
    outputs = build(graph, graph.input("x", TensorInfo(x.shape, x.dtype, getattr(x, "quant", None))))
    model = graph.compile(outputs, backend)
    traced = graph.compile(outputs, "reference").trace({"x": x})
    for name, result in model.run({"x": x}).items():
        if isinstance(traced[name], QTensor):
            assert_identical(result, traced[name].values)
        else:
            size = np.abs(traced[name]).max(initial=1)
            np.testing.assert_allclose(result, traced[name], rtol=0, atol=1e-5 * size, strict=True)
    return [timing.node.operator for timing in model.profile({"x": x}, runs=1)]


@pytest.mark.cpu
def test_a_graph_takes_winograd_where_only_its_packing_is_slow():
    x, weights, graph = random(1, 8, 8, 64), random(3, 3, 64, 64), Graph()
    model = graph.compile(
        graph.conv2d(graph.input("x", TensorInfo(x.shape, x.dtype)), weights, padding=1), "cpu"
    )
    assert model.profile({"x": x}, runs=1)[0].kernel.startswith("winograd")
    assert (
        Case("conv2d", "float32", [x.shape, weights.shape], {"padding": 1}).kernel("cpu").startswith("gemm")
    )


@pytest.mark.cpu
def test_deep_sums_take_winograds_smaller_tile():
    x, weights, graph = random(1, 12, 12, 256), random(3, 3, 256, 64), Graph()
    model = graph.compile(
        graph.conv2d(graph.input("x", TensorInfo(x.shape, x.dtype)), weights, padding=1), "cpu"
    )
    assert model.profile({"x": x}, runs=1)[0].kernel == "winograd_2x2"
    expected = reference.conv2d(x, weights, padding=1)
    assert np.abs(model(x) - expected).max() < 3e-6 * np.abs(expected).max()


def test_a_lone_convolution_keeps_its_layout():
    weights = random(8, 4, 3, 3)
    assert operators_run(lambda g, x: g.conv2d(x, weights, layout="NCHW"), random(2, 4, 7, 6)) == ["conv2d"]


def test_padding_batch_norm_and_activation_fold_into_a_convolution():
    def build(graph, x):
        y = graph.conv2d(
            graph.pad(x, [(0, 0), (0, 1), (2, 1), (0, 0)]), random(3, 3, 4, 8), padding=1, stride=2
        )
        return graph.activation(graph.batch_norm(graph.subtract(2.0, y), *STATISTICS), "relu6")

    assert operators_run(build, random(2, 7, 6, 4)) == ["conv2d"]


def test_a_hard_sigmoid_folds_into_a_convolution():
    def build(graph, x):
        line = graph.activation(
            graph.conv2d(x, random(1, 1, 4, 8)), dwconv.Activation("linear", a=0.4, b=0.5)
        )
        return graph.activation(line, dwconv.Activation("bounded_relu", a=1))

    assert operators_run(build, random(2, 7, 6, 4)) == ["conv2d"]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda g, y: g.batch_norm(g.activation(y, "relu"), *STATISTICS), "batch_norm"),
        (lambda g, y: g.multiply(g.activation(y, "relu"), -1.0), "multiply"),
        (lambda g, y: g.add(y, random(8, 1)), "add"),
        (lambda g, y: g.batch_norm(y, *STATISTICS, layout="NCHW"), "batch_norm"),
        (lambda g, y: [y, g.activation(y, "relu")], "activation"),
        (lambda g, y: g.activation(g.activation(y, "tanh"), "relu"), "activation"),
    ],
    ids=[
        "across relu",
        "a gain across relu",
        "along columns",
        "along rows",
        "also an output",
        "a second function",
    ],
)
def test_what_must_not_fold(build, left):
    x, weights = random(1, 8, 8, 8), random(3, 3, 8)
    operators = operators_run(lambda g, x: build(g, g.depthwise_conv2d(x, weights, padding="same")), x)
    assert operators == ["depthwise_conv2d", left]


@pytest.mark.parametrize(
    ("padding", "value"), [([(0, 0)] * 3 + [(0, 4)], 0), ([(0, 0), (1, 1), (1, 1), (0, 0)], 1)]
)
def test_other_padding_stays(padding, value):
    def build(graph, x):
        padded = graph.pad(x, padding, value=value)
        return graph.depthwise_conv2d(padded, random(3, 3, padded.shape[-1]))

    assert operators_run(build, random(1, 5, 5, 4)) == ["pad", "depthwise_conv2d"]


@pytest.mark.parametrize(
    ("follow", "left"),
    [
        (lambda g, y: g.activation(y, "relu6"), []),
        (lambda g, y: g.activation(y, "hard_swish", out_quant=(0.03, -100)), []),
        (lambda g, y: g.activation(y, "relu", out_quant=(0.03, -128)), ["activation"]),
        (lambda g, y: g.batch_norm(y, *STATISTICS, out_quant=(0.05, 0)), ["batch_norm"]),
    ],
    ids=["clamp", "table", "a second rounding", "batch norm"],
)
def test_8_bits_fold_only_where_no_bit_changes(backend, follow, left):
    rng = np.random.default_rng(0)
    x, weights = tensor(rng, (1, 9, 9, 8), "int8"), tensor(rng, (3, 3, 8), "int8")

    def build(graph, x):
        padded = graph.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
        return follow(graph, graph.depthwise_conv2d(padded, weights, out_quant=(0.11, 5)))

    assert operators_run(build, x, backend) == ["depthwise_conv2d", *left]


def test_space_to_batch_becomes_dilation():
    def build(graph, x):
        y = graph.depthwise_conv2d(graph.space_to_batch(x, (2, 3), [(2, 3), (3, 5)]), random(3, 3, 8))
        return graph.activation(
            graph.add(graph.batch_to_space(y, (2, 3), [(0, 1), (0, 2)]), random(8)), "relu"
        )

    assert operators_run(build, random(2, 7, 7, 8)) == ["depthwise_conv2d"]


def test_a_spelled_out_swish_is_one_activation():
    def build(graph, x):
        y = graph.conv2d(x, random(1, 1, 4, 8))
        return graph.multiply(graph.activation(y, "sigmoid"), y)

    assert operators_run(build, random(1, 5, 5, 4)) == ["conv2d"]


def test_constants_are_folded():
    def build(graph, x):
        weights = graph.dequantize(QTensor(np.ones((8, 3, 3), "int8"), 0.5))
        return graph.depthwise_conv2d(x, graph.transpose(graph.multiply(weights, 3.0), (1, 2, 0)))

    assert operators_run(build, random(1, 5, 5, 8)) == ["depthwise_conv2d"]


def test_nchw_is_transposed_once_each_way():
    def build(graph, x):
        y = graph.conv2d(x, random(8, 4, 3, 3), padding=1, layout="NCHW")
        z = graph.prelu(graph.depthwise_conv2d(y, random(8, 3, 3), padding=1, layout="NCHW"), random(8, 1, 1))
        return graph.softmax(graph.pool2d(graph.concatenate([y, z], 1), "max", 2, layout="NCHW"), 1)

    operators = operators_run(build, random(1, 4, 6, 6))
    assert (operators[0], operators[-1], operators.count("transpose")) == ("transpose", "transpose", 2)


def _other(graph, y, tensors):
    return next(each for each in tensors if each.shape == y.shape)


def _convolution(graph, y, layout):
    channels = y.shape[layout.index("C")]
    shape = (3, channels, 3, 3) if layout == "NCHW" else (3, 3, channels, 3)
    return graph.conv2d(y, random(*shape) / channels, random(3), padding="same", layout=layout)


STEPS = [
    lambda g, y, tensors, axis, layout: _convolution(g, y, layout),
    lambda g, y, tensors, axis, layout: _convolution(g, y, "NCHW"),
    lambda g, y, tensors, axis, layout: g.batch_norm(
        y, *[random(y.shape[layout.index("C")]) + 2] * 2, layout=layout
    ),
    lambda g, y, tensors, axis, layout: g.pool2d(y, "avg", 2, stride=1, padding="same", layout=layout),
    lambda g, y, tensors, axis, layout: g.resize(y, (3, 4), layout=layout),
    lambda g, y, tensors, axis, layout: g.activation(y, "tanh"),
    lambda g, y, tensors, axis, layout: g.add(y, _other(g, y, tensors)),
    lambda g, y, tensors, axis, layout: g.multiply(y, random(*y.shape[axis:])),
    lambda g, y, tensors, axis, layout: g.subtract(y, g.mean(y, axis, keepdims=True)),
    lambda g, y, tensors, axis, layout: g.reshape(g.mean(y, axis), (1, *np.delete(y.shape, axis))),
    lambda g, y, tensors, axis, layout: g.concatenate([y, _other(g, y, tensors)], axis),
    lambda g, y, tensors, axis, layout: g.softmax(y, axis),
    lambda g, y, tensors, axis, layout: g.transpose(y, np.roll(range(4), axis)),
    lambda g, y, tensors, axis, layout: g.transpose(y, (0, 2, 3, 1)),
    lambda g, y, tensors, axis, layout: g.reshape(y, y.shape[::-1]),
    lambda g, y, tensors, axis, layout: g.pad(y, [(int(own == axis), 0) for own in range(4)]),
    lambda g, y, tensors, axis, layout: g.gather(y, [-1, 0, 0], axis),
    lambda g, y, tensors, axis, layout: g.slice(y, [slice(None)] * axis + [slice(None, None, -2)]),
]
recipes = st.lists(
    st.tuples(
        st.sampled_from(range(len(STEPS))),
        st.integers(1, 3),
        st.integers(0, 3),
        st.sampled_from(["NCHW", "NHWC"]),
    ),
    min_size=3,
    max_size=10,
)


def _follow(recipe, graph, x):
    tensors = [x]
    for step, back, axis, layout in recipe:
        tensors.append(STEPS[step](graph, tensors[max(len(tensors) - back, 0)], tensors, axis, layout))
    return tensors[-3:]


@settings(max_examples=max(150, settings().max_examples))
@given(recipes)
def test_random_graphs_keep_their_results(recipe):
    operators_run(lambda graph, x: _follow(recipe, graph, x), random(2, 3, 4, 5))


@settings(max_examples=settings().max_examples // 2)
@given(recipes)
def test_random_graphs_on_the_kernels(compiled_backend, recipe):
    operators_run(lambda graph, x: _follow(recipe, graph, x), random(2, 3, 4, 5), compiled_backend)


@pytest.mark.parametrize("rounding", ["tflite", "onnx", "acl", "tflite-single"])
@pytest.mark.parametrize("activation", [None, "relu6"])
def test_dead_channels_keep_their_bits_and_get_ordinary_numbers(backend, rounding, activation):
    rng = np.random.default_rng(0)
    x = QTensor(rng.integers(-128, 128, (1, 9, 9, 4), np.int8), 0.02, 3)
    # The third has a tiny scale too, but its results lie on both sides of a step.
    scales, bias = (
        [0.004, 1e-8, 1e-6, 1e-8, 3e-8],
        np.array([50, 2**30, 1_250_000, -(2**31), 5 * 10**8], np.int32),
    )
    weights = QTensor(rng.integers(-127, 128, (3, 3, 4, 5), np.int8), scales, 0, axis=-1)
    graph = Graph(rounding)
    y = graph.conv2d(
        graph.input("x", TensorInfo(x.shape, x.dtype, x.quant)),
        weights,
        bias,
        activation=activation,
        out_quant=(0.05, -7),
    )
    model = graph.compile(y, backend)
    expected = dwconv.reference.conv2d(
        x, weights, bias, activation=activation, out_quant=(0.05, -7), rounding=rounding
    )
    assert_identical(model(x), expected.values)
    (timing,) = model.profile({"x": x}, runs=1)
    assert (
        timing.node.inputs["weights"].quant.scale.tolist()
        == np.float32([0.004, 0.004, 1e-6, 0.004, 0.004]).tolist()
    )


def test_a_shuffle_of_channels_stays_in_nhwc(backend):
    def build(graph, x):
        y = graph.reshape(graph.conv2d(x, random(12, 4, 1, 1), layout="NCHW"), (2, 3, 4, 5, 6))
        y = graph.reshape(graph.transpose(y, (0, 2, 1, 3, 4)), (2, 12, 5, 6))
        return graph.conv2d(y, random(4, 12, 1, 1), layout="NCHW")

    shuffle = "gather" if backend == "gpu" else "transpose"
    expected = ["transpose", "conv2d", shuffle, "conv2d", "transpose"]
    assert operators_run(build, random(2, 4, 5, 6), backend) == expected


@pytest.mark.parametrize(
    "shape", [(1, 4, 30), (1, 20, 6), (4, 5, 1, 2, 3, 1), (1, 1, 2, 2, 30), (120,), (6, 20), (1, 4, 5, 6)]
)
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_a_reshape_after_a_transpose(shape, order):
    x = random(1, 4, 5, 6).transpose(np.argsort(order))
    assert "activation" in operators_run(
        lambda graph, x: graph.activation(graph.reshape(graph.transpose(x, order), shape), "tanh"), x
    )


@pytest.mark.parametrize("operator", ["maximum", "minimum"])
def test_an_8_bit_activation_stays_apart_from_an_operator_that_does_not_round(operator):
    x, other = (QTensor(np.int8(values), 0.1, 3) for values in ([-90, 0, 90], [-20, 50, 1]))
    operators = operators_run(lambda g, x: g.activation(g.apply(operator, x, other), "relu"), x)
    assert operators == [operator, "activation"]
