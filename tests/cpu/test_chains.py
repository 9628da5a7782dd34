"""A model gives the bits of its nodes run one by one, however its chains are cut."""

import numpy as np
import pytest

import dwconv
from dwconv import QTensor, TensorInfo
from dwconv.cpu.kernels.chain import rules
from dwconv.cpu.runtime import command
from dwconv.graph import Graph
from dwconv.runtime import threads as thread_limit
from tests.data import random_bytes


class Blocks:
    """Writes the blocks of depthwise networks, in floats or in 8 bits."""

    def __init__(self, dtype, shape):
        self.graph, self._dtype, self._rng = Graph(), dtype, np.random.default_rng(0)
        self._quant = None if dtype.startswith("float") else (0.05, 9)
        self.ending = {"out_quant": self._quant}
        self.x = self.graph.input("x", TensorInfo(shape, dtype, self._quant))
        self.values = (
            random_bytes(self._rng, shape, dtype)
            if self._quant
            else self._rng.normal(size=shape).astype(dtype)
        )

    def _filters(self, *shape):
        spread = np.prod(shape[:-1]) ** -0.5
        if self._quant:
            return QTensor(random_bytes(self._rng, shape, "int8"), spread / 70), self._rng.integers(
                -99, 99, shape[-1], "i4"
            )
        return self._rng.normal(0, spread, shape).astype("f4"), self._rng.normal(size=shape[-1]).astype("f4")

    def dense(self, x, width, kernel=1, **options):
        filters = self._filters(kernel, kernel, x.shape[-1], width)
        return self.graph.conv2d(x, *filters, padding="same", **options, **self.ending)

    def depthwise(self, x, kernel=3, **options):
        filters = self._filters(kernel, kernel, x.shape[-1])
        return self.graph.depthwise_conv2d(x, *filters, **{"padding": "same"} | options, **self.ending)

    def inverted(self, **options):
        return self.dense(
            self.depthwise(self.dense(self.x, 24, activation="relu6"), **options), self.x.shape[-1]
        )

    def residual(self):
        return self.graph.add(self.x, self.inverted(kernel=5), activation="relu", **self.ending)

    def strided(self):
        return self.inverted(stride=2)

    def skipping(self):
        return self.inverted(stride=4, padding=(6, 1))

    def dilated(self):
        return self.inverted(dilation=2)

    def stem(self):
        return self.dense(self.depthwise(self.dense(self.x, 16, 3, stride=2), activation="relu"), 8)

    def widening(self):
        wider = self.graph.pad(self.x, [(0, 0)] * 3 + [(0, 13)])
        return self.graph.add(self.dense(self.depthwise(self.x), wider.shape[-1]), wider, **self.ending)

    def excited(self):
        scale = self.graph.mean(self.x, (1, 2), keepdims=True, **self.ending)
        return self.dense(self.graph.multiply(self.x, scale, **self.ending), 8)

    def inner_residual(self):
        wide = self.dense(self.x, 16)
        return self.graph.add(self.dense(self.depthwise(self.depthwise(wide)), 16), wide, **self.ending)

    def joined(self):
        return self.graph.concatenate(
            [self.depthwise(self.x), self.x, self.dense(self.x, 11)], -1, **self.ending
        )

    def normalized(self):
        x = self.depthwise(self.x, activation="relu")
        statistics = self._rng.uniform(0.5, 1, (4, x.shape[-1])).astype("f4")
        return self.dense(self.graph.batch_norm(x, *statistics, **self.ending), 8)

    def sliced(self):
        x = self.graph.slice(self.dense(self.x, 12), [slice(None)] * 3 + [slice(3, 11)])
        return self.graph.slice(self.depthwise(x), [slice(None), slice(None, None, -1)])

    def branches(self):
        pooled = self.graph.pool2d(self.x, "max", 3, stride=1, padding="same")
        return self.graph.concatenate([self.inverted(), pooled, self.dense(self.x, 11)], -1, **self.ending)

    def heads(self):
        """As a detector joins them, here in two steps."""
        one, two, three = (
            self.graph.reshape(y, (-1, 5)) for y in (self.inverted(), self.strided(), self.depthwise(self.x))
        )
        inner = self.graph.concatenate([one, self.graph.activation(two, "relu", **self.ending)], 0)
        return self.graph.activation(self.graph.concatenate([three, inner], 0), "relu6", **self.ending)

    def sloped(self):
        slope = self._filters(self.x.shape[-1])[0]
        slope = QTensor(slope.values.view(self._dtype), 0.01) if self._quant else slope.astype(self._dtype)
        return self.dense(self.graph.prelu(self.depthwise(self.x), slope, **self.ending), 8)


BLOCKS = [
    "residual",
    "strided",
    "skipping",
    "dilated",
    "stem",
    "widening",
    "excited",
    "inner_residual",
    "joined",
    "sloped",
    "normalized",
    "sliced",
    "branches",
    "heads",
]


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(thread_limit, "_chosen", None)
    yield dwconv.set_num_threads
    thread_limit.LIMIT.value = 0


@pytest.mark.parametrize("shape", [(1, 96, 50, 5), (3, 37, 9, 5)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_block(block, dtype, shape, threads, monkeypatch):
    monkeypatch.setattr(rules, "_BAND_BYTES", 4096)
    monkeypatch.setattr(rules, "_CACHED_BYTES", 0)
    monkeypatch.setattr(command, "_CYCLES_PER_THREAD", 1)
    blocks = Blocks(dtype, shape)
    y = getattr(blocks, block)()
    model, inputs = blocks.graph.compile(y, "cpu"), {"x": blocks.values}
    with monkeypatch.context() as patch:
        patch.setattr("dwconv.cpu.backend._Cpu.chaining", None)
        (expected,) = blocks.graph.compile(y, "cpu").run(inputs).values()
    for count in (1, 2, 5):
        threads(count)
        np.testing.assert_array_equal(model(blocks.values), expected)
    np.testing.assert_allclose(expected, blocks.graph.compile(y, "reference")(blocks.values), 0, 2e-5)


def test_a_large_block_is_one_command_with_little_memory(threads):
    blocks = Blocks("float32", (1, 512, 256, 4))
    model = blocks.graph.compile(blocks.residual(), "cpu")
    threads(2)
    model(blocks.values)
    plan = model._usual.plan
    assert len(plan.commands) == 1
    assert sum(plan.arena) < 512 * 256 * 24 * 4 / 8


@pytest.mark.parametrize(("block", "copies"), [("widening", 0), ("heads", 0), ("branches", 1)])
def test_residuals_and_concatenations_take_no_pass_of_their_own(block, copies):
    blocks = Blocks("float32", (1, 8, 8, 5))
    model = blocks.graph.compile(getattr(blocks, block)(), "cpu")
    kernels = [timing.kernel for timing in model.profile({"x": blocks.values}, runs=1)]
    assert sum("map_copy" in kernel or "map_add" in kernel for kernel in kernels) == copies


def test_a_model_of_small_steps_stays_on_one_thread(threads):
    blocks = Blocks("float32", (1, 12, 12, 64))
    y = blocks.x
    for _ in range(6):
        y = blocks.graph.softmax(blocks.graph.mean(blocks.depthwise(y), (3,), keepdims=True))
        y = blocks.graph.add(y, blocks.x)
    model = blocks.graph.compile(y, "cpu")
    threads(4)
    model(blocks.values)
    assert command.threads_that_pay(model._usual.plan.commands) == 1


def test_a_batch_of_small_images_is_not_cut(threads):
    blocks = Blocks("float32", (4096, 1, 1, 64))
    model = blocks.graph.compile(blocks.dense(blocks.dense(blocks.x, 128), 8), "cpu")
    threads(2)
    model(blocks.values)
    assert len(model._usual.plan.commands) == 2
