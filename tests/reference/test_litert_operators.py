"""The other operators against LiteRT's reference kernels, as models of one operator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.case import values
from dwconv import QTensor, reference
from tests.data import BYTES
from tests.operators.cases import Case, near_ties, tensor

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
runtime = pytest.importorskip("ai_edge_litert.interpreter")
Graph = pytest.importorskip("benchmarks.peers.litert_graph").Graph
litert = pytest.importorskip("benchmarks.peers.litert")

many = settings(max_examples=max(40, settings().max_examples))
seeds = st.integers(0, 2**32 - 1)
clamps = st.sampled_from(list(litert.ACTIVATIONS))
pytestmark = pytest.mark.parametrize("dtype", BYTES)


def invoke(name, inputs, like, options=None, constants=()):
    """`like` is a tensor with the result's shape, dtype and quantization."""
    graph = Graph(inputs[0])
    others = [
        *map(graph.further_input, inputs[1:]),
        *(graph.constant(values(each), getattr(each, "quant", None)) for each in constants),
    ]
    graph.quant, graph.dtype = getattr(like, "quant", None), like.dtype
    graph.apply(name, others, like.shape, options)
    interpreter = runtime.Interpreter(
        model_content=graph.serialize(), experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values(x))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def assert_as_litert(ours, name, inputs, options=None, constants=()):
    np.testing.assert_array_equal(ours.values, invoke(name, inputs, ours, options, constants), strict=True)


@many
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
@given(seeds, clamps, st.sampled_from([1, 0.03, 1e-4]))
@pytest.mark.slow_on_gpu
def test_arithmetic_on_every_pair_of_bytes(dtype, name, seed, activation, ratio):
    (a, b), options = Case(name, dtype, [(), ()], seed=seed).arguments()
    every = np.arange(256, dtype=np.uint8).view(dtype)
    a, b = QTensor(every[:, None], a.scale, a.zero_point), QTensor(every, b.scale * ratio, b.zero_point)
    ours = getattr(reference, name)(a, b, activation=activation, **options)
    settings = getattr(schema, f"{name[:3].title()}OptionsT")(litert.ACTIVATIONS[activation])
    assert_as_litert(ours, name[:3].upper(), [a, b], settings)


@many
@given(
    seeds, clamps, st.sampled_from(["same", "valid"]), st.integers(1, 3), st.integers(1, 2), st.integers(1, 4)
)
def test_convolution(dtype, seed, activation, padding, stride, dilation, kernel):
    window = {"padding": padding, "stride": stride, "dilation": dilation, "activation": activation}
    (x, weights, bias), options = Case(
        "conv2d", dtype, [(2, 13, 11, 9), (kernel, 3, 9, 20)], window, seed=seed
    ).arguments()
    filters = QTensor(weights.values.transpose(3, 0, 1, 2), weights.scale, weights.zero_point, 0)
    settings = schema.Conv2DOptionsT(
        getattr(schema.Padding, padding.upper()),
        stride,
        stride,
        litert.ACTIVATIONS[activation],
        dilation,
        dilation,
    )
    constants = [filters, QTensor(bias, x.scale * weights.scale, 0, 0)]
    assert_as_litert(reference.conv2d(x, weights, bias, **options), "CONV_2D", [x], settings, constants)


@many
@given(seeds, clamps, st.booleans())
def test_fully_connected(dtype, seed, activation, at_ties):
    (x, weights, bias), options = Case("fully_connected", dtype, [(64, 40), (100, 40)], seed=seed).arguments()
    if at_ties:
        x, weights, bias, options = near_ties(dtype, seed)
    ours = reference.fully_connected(x, weights, bias, activation=activation, **options)
    settings = schema.FullyConnectedOptionsT(litert.ACTIVATIONS[activation])
    assert_as_litert(
        ours, "FULLY_CONNECTED", [x], settings, [weights, QTensor(bias, x.scale * weights.scale, 0, 0)]
    )


@many
@pytest.mark.parametrize(("kind", "name"), [("avg", "AVERAGE_POOL_2D"), ("max", "MAX_POOL_2D")])
@given(seeds, clamps, st.sampled_from(["same", "valid"]), st.integers(1, 3), st.sampled_from([2, 3, 4, 12]))
def test_pooling(dtype, kind, name, seed, activation, padding, stride, size):
    x = tensor(np.random.default_rng(seed), (2, 12, 12, 16), dtype)
    ours = reference.pool2d(x, kind, size, stride=stride, padding=padding, activation=activation)
    settings = schema.Pool2DOptionsT(
        getattr(schema.Padding, padding.upper()), stride, stride, size, size, litert.ACTIVATIONS[activation]
    )
    assert_as_litert(ours, name, [x], settings)


@many
@given(
    seeds,
    st.sampled_from([(1, 2), (3,), (0, 2), (1,)]),
    st.booleans(),
    st.sampled_from([{}, {"out_quant": "other"}]),
    st.integers(1, 9),
)
def test_mean(dtype, seed, axes, keepdims, ending, side):
    (x,), options = Case("mean", dtype, [(2, side, 7, 200)], ending, seed=seed).arguments()
    ours = reference.mean(x, axes, keepdims=keepdims, **options)
    assert_as_litert(ours, "MEAN", [x], schema.ReducerOptionsT(keepdims), [np.int32(axes)])


@many
@given(seeds, st.sampled_from(BYTES), st.sampled_from([1, 0.1, 7]))
def test_requantize(dtype, seed, result, ratio):
    x = tensor(np.random.default_rng(seed), (2000,), dtype)
    ours = reference.requantize(x, (0.02 * ratio, 17), dtype=result)
    assert_as_litert(ours, "QUANTIZE", [x])


@many
@given(seeds, st.sampled_from([2, 10, 100, 500]), st.sampled_from([1.0, 0.25, 3.0, 40.0]))
def test_softmax(dtype, seed, size, beta):
    x = tensor(np.random.default_rng(seed), (20000 // size, size), dtype)
    assert_as_litert(reference.softmax(x, beta=beta), "SOFTMAX", [x], schema.SoftmaxOptionsT(beta))


@many
@given(seeds)
def test_concatenate(dtype, seed):
    """Only uint8 may differ in its quantization there."""
    ((a, b),), options = Case("concatenate", dtype, [(40, 30), (40, 50)], seed=seed).arguments()
    if dtype == "int8":
        b, options = QTensor(b.values, a.scale, a.zero_point), {}
    assert_as_litert(
        reference.concatenate([a, b], 1, **options), "CONCATENATION", [a, b], schema.ConcatenationOptionsT(1)
    )


@many
@given(st.tuples(*[st.integers(1, 90)] * 4), st.sampled_from(["center", "top_left", "align_corners"]))
def test_resize(dtype, sizes, sampling):
    x, size = tensor(np.random.default_rng(0), (1, *sizes[:2], 3), dtype), np.int32(sizes[2:])
    flags = {"alignCorners": sampling == "align_corners", "halfPixelCenters": sampling == "center"}
    ours = reference.resize(x, size, method="nearest", sampling=sampling)
    assert_as_litert(
        ours, "RESIZE_NEAREST_NEIGHBOR", [x], schema.ResizeNearestNeighborOptionsT(**flags), [size]
    )
    ours = reference.resize(x.dequantize(), size, sampling=sampling)
    theirs = invoke("RESIZE_BILINEAR", [x.dequantize()], ours, schema.ResizeBilinearOptionsT(**flags), [size])
    np.testing.assert_allclose(ours, theirs, atol=2e-4)
