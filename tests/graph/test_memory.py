import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dwconv import TensorInfo
from dwconv.graph import Graph
from dwconv.runtime.arena import ALIGNMENT, Block, arrange, most_alive
from tests.graph.files import random
from tests.oracle import assert_identical

SMALL, LARGE = (1, 6, 6, 8), (1, 96, 96, 8)


def compiled_of(model):
    (compiled,) = model._compiled.values()
    return compiled


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 9), st.integers(0, 4)), max_size=12))
def test_blocks_that_live_together_do_not_overlap(lives):
    blocks = [Block(size, first, first + length) for size, first, length in lives]
    size = sum(arrange(blocks))
    assert most_alive(blocks) <= size
    assert all(block.offset % ALIGNMENT == 0 and block.offset + block.size <= size for block in blocks)
    for a, b in itertools.combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last and a.size and b.size:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def residual_chain(shape, backend):
    graph = Graph()
    y = graph.input("x", TensorInfo(shape, "float32"))
    for seed in range(6):
        y = graph.add(y, graph.depthwise_conv2d(y, random(3, 3, 8, seed=seed) / 9, padding="same"))
    return graph.compile(graph.mean(y, (1, 2)), backend)


def test_a_chain_needs_two_tensors_however_long_it_is():
    model, x = residual_chain(LARGE, "reference"), random(*LARGE)
    model(x)
    assert compiled_of(model).plan.arena == (2 * x.nbytes,)


@pytest.mark.cpu
def test_a_run_allocates_only_its_outputs():
    model, x = residual_chain(LARGE, "cpu"), random(*LARGE)
    model(x)
    tracemalloc.start()
    model(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 < x.nbytes / 30


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_inputs_and_earlier_outputs_are_never_written(backend, shape):
    graph = Graph()
    x = graph.input("x", TensorInfo(shape, "float32"))
    y = graph.activation(x, "relu")
    outputs = {"x": x, "y": y, "y again": y, "flat": graph.reshape(y, [-1]), "z": graph.multiply(y, y)}
    model, given = graph.compile(outputs | {"constant": graph.constant(random(3))}, backend), random(*shape)
    given.flags.writeable = False
    first, second = model(given), model(-given)
    kept = np.maximum(given, 0)
    for result, expected in zip(
        first, [given, kept, kept, kept.ravel(), kept * kept, random(3)], strict=True
    ):
        assert_identical(result, expected)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([given, *first, *second], 2))


def test_a_broadcast_operand_is_not_overwritten_through_another_shape(backend):
    graph = Graph()
    y = graph.multiply(graph.input("x", TensorInfo((40, 1), "float32")), 2.0)
    model, x = graph.compile(graph.exp(graph.add(y, graph.reshape(y, (1, 40)))), backend), random(40, 1)
    np.testing.assert_allclose(model(x), np.exp(2 * x + 2 * x.T), 1e-6)
