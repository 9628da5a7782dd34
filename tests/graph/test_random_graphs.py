"""Small random ONNX graphs: a compiled backend, with every pass, against the reference and ONNX Runtime."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dwconv
from dwconv.cpu.kernels.chain import rules
from tests.graph.files import Onnx


class Growing:
    """Each step reads a tensor that exists, so graphs have branches that join again."""

    def __init__(self, seed, shape):
        self.rng, self.add, self.shapes = np.random.default_rng(seed), Onnx(shape, opset=19), {"x": shape}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def numbers(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype("f4")

    def window(self, sizes):
        kernel, stride = self.pick(1, 2, 3), self.pick(1, 1, 2)
        pads = self.rng.integers(0, kernel, 4).tolist() if min(sizes) >= kernel else [kernel - 1] * 4
        results = [
            (size + pads[axis] + pads[axis + 2] - kernel) // stride + 1 for axis, size in enumerate(sizes)
        ]
        return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}, results

    def convolution(self, x, n, c, *sizes):
        (window, sizes), groups = self.window(sizes), self.pick(1, c)
        filters = self.pick(3, 8) if groups == 1 else c * self.pick(1, 1, 2)
        weights = self.numbers(filters, c // groups, *window["kernel_shape"]) / np.float32(2 * (c // groups))
        bias = [self.numbers(filters)] * self.pick(0, 1)
        return self.add("Conv", x, weights, *bias, group=groups, **window), (n, filters, *sizes)

    def pool(self, x, n, c, *sizes):
        window, sizes = self.window(sizes)
        if self.pick(True, False):
            return self.add("MaxPool", x, **window), (n, c, *sizes)
        return self.add("AveragePool", x, count_include_pad=self.pick(0, 1), **window), (n, c, *sizes)

    def activation(self, x, *shape):
        kind = self.pick("Relu", "Clip", "Sigmoid", "HardSwish", "HardSigmoid", "LeakyRelu", "Tanh", "Neg")
        bounds = [np.float32(-0.25), np.float32(0.5)] * (kind == "Clip")
        return self.add(kind, x, *bounds), shape

    def normalization(self, x, *shape):
        if self.pick(True, False):
            return self.add("Softmax", x, axis=self.pick(1, -1)), shape
        statistics = [self.numbers(shape[1]) + shift for shift in (0, 0, 0, 2)]
        return self.add("BatchNormalization", x, *statistics), shape

    def arithmetic(self, x, *shape):
        twins = [name for name, own in self.shapes.items() if own == shape]
        constant = self.numbers(*self.pick((), (shape[1], 1, 1), (shape[3],), shape))
        operands = [x, self.pick(constant, self.pick(*twins))][:: self.pick(1, -1)]
        return self.add(self.pick("Add", "Sub", "Mul", "Max"), *operands), shape

    def gate(self, x, *shape):
        return self.add("Mul", x, self.add("Sigmoid", self.add("GlobalAveragePool", x))), shape

    def join(self, x, *shape):
        axis = self.pick(1, 1, 2, 3)
        other = self.pick(*(name for name, own in self.shapes.items() if own == shape))
        return self.add("Concat", x, other, axis=axis), (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])

    def pad(self, x, n, c, h, w):
        mode = self.pick("constant", "constant", "edge", "wrap")
        top, left, bottom, right = self.rng.integers(0, 2, 4).tolist()
        y = self.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], mode=mode)
        return y, (n, c, h + top + bottom, w + left + right)

    def move(self, x, n, c, h, w):
        kind = self.pick("Transpose", "Reshape", "Slice", "Gather", "Resize")
        if kind == "Transpose":
            order = self.pick((0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2))
            return self.add(kind, x, perm=order), tuple((n, c, h, w)[axis] for axis in order)
        if kind == "Reshape":
            return self.add(kind, x, [0, h, c, -1]), (n, h, c, w)
        if kind == "Slice":
            return self.add(kind, x, [c // 2, -1], [c, -99], [1, 3], [1, -1]), (n, c - c // 2, h, w)
        if kind == "Gather":
            return self.add(kind, x, [c - 1, 0, -1], axis=1), (n, 3, h, w)
        y = self.add(kind, x, "", np.float32([1, 1, 2, 2]), mode=self.pick("nearest", "linear"))
        return y, (n, c, 2 * h, 2 * w)

    def grow(self):
        steps = [self.convolution, self.activation, self.arithmetic] * 2
        steps += [self.pool, self.normalization, self.gate, self.join, self.pad, self.move]
        x = self.pick(*[*self.shapes][-2:], [*self.shapes][-1])
        name, shape = self.pick(*steps)(x, *self.shapes[x])
        self.shapes[name] = shape


def random_graph(path, seed):
    """The file, and an input for it."""
    rng = np.random.default_rng(seed)
    graph = Growing(seed, tuple(int(rng.integers(1, most)) for most in (3, 10, 9, 9)))
    for _ in range(rng.integers(2, 9)):
        graph.grow()
    names = [*graph.shapes][1:]
    graph.add.save(path, *dict.fromkeys([names[-1], graph.pick(*names), names[-2]]))
    return path, {"x": graph.numbers(*graph.shapes["x"])}


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-5, strict=True)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("graphs") / "model.onnx"


@settings(max_examples=10 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_the_reference_against_onnx_runtime(path, seed):
    runtime = pytest.importorskip("onnxruntime")
    path, inputs = random_graph(path, seed)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = runtime.InferenceSession(path, options).run(None, inputs)
    assert_close(dwconv.load(path, "reference").run(inputs).values(), expected)


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_a_compiled_backend_against_the_reference(compiled_backend, path, seed):
    path, inputs = random_graph(path, seed)
    results, expected = (
        dwconv.load(path, name).run(inputs).values() for name in (compiled_backend, "reference")
    )
    assert_close(results, expected)


@pytest.mark.cpu
@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_with_every_chain_cut_into_bands(path, seed):
    path, inputs = random_graph(path, seed)
    expected = dwconv.load(path, "reference").run(inputs).values()
    with mock.patch.multiple(rules, _BAND_BYTES=64, _CACHED_BYTES=0, _FEWEST_PIXELS=1, _MOST_WORK=9):
        assert_close(dwconv.load(path, "cpu").run(inputs).values(), expected)
