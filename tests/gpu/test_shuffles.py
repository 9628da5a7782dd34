"""A channel shuffle is one gather, with the concatenations and slices around it."""

import pickle

import numpy as np
import pytest

import dwconv
from dwconv.graph import Graph
from dwconv.graph.passes.shuffles import gather_shuffles
from tests.gpu.devices import upload
from tests.operators.cases import tensor


def shuffled(graph, x, groups=2):
    *pixels, channels = x.shape
    split, last = graph.reshape(x, (*pixels, groups, channels // groups)), len(pixels)
    return graph.reshape(graph.transpose(split, (*range(last), last + 1, last)), x.shape)


def channels_of(graph, x, start, stop):
    return graph.slice(x, (*[slice(None)] * (len(x.shape) - 1), slice(start, stop)))


def start(shape, dtype="float32"):
    graph, array = Graph(), tensor(np.random.default_rng(0), shape, dtype)
    return graph, graph.input("x", dwconv.TensorInfo(shape, dtype, getattr(array, "quant", None))), array


def kernels_of(queue, graph, outputs, array):
    """After checking the results to the last bit."""
    model = graph.compile(outputs)
    results = model.run({"x": upload(queue, array)})
    for name, expected in graph.compile(outputs, "reference").run({"x": array}).items():
        got = dwconv.gpu.to_host(results[name])
        np.testing.assert_array_equal(*(getattr(y, "values", y) for y in (got, expected)), strict=True)
    (compiled,) = model._compiled.values()
    return [command.name for command in compiled.plan.commands]


@pytest.mark.parametrize("dtype", ["float16", pytest.param("int8", marks=pytest.mark.slow)])
def test_each_block_of_shufflenet_moves_its_channels_once(queue, dtype):
    graph, y, array = start((2, 3, 5, 14), dtype)
    for _ in range(6):
        branch = graph.pool2d(channels_of(graph, y, 7, 14), "max", 3, stride=1, padding="same")
        y = shuffled(graph, graph.concatenate([channels_of(graph, y, 0, 7), branch], -1))
    kernels = kernels_of(queue, graph, [y], array)
    # One more gather is needed when the channels that pass through have come from five tensors.
    assert sorted(kernels) == ["gather"] * 7 + ["map"] + ["windowed"] * 6


def random_moves(seed):
    rng = np.random.default_rng(seed)
    graph, x, array = start((*rng.integers(1, 4, rng.integers(0, 4)).tolist(), 12))
    made = [x, graph.abs(x)]
    for _ in range(14):
        y, move = made[rng.integers(max(len(made) - 3, 0), len(made))], rng.integers(7)
        width, axes = y.shape[-1], len(y.shape)
        if move < 2:
            y = shuffled(graph, y, int(rng.choice([count for count in (1, 2, 3, 4) if width % count == 0])))
        elif move == 2:
            alike = [other for other in made if other.shape[:-1] == y.shape[:-1]]
            y = graph.concatenate([y, *(alike[index] for index in rng.integers(len(alike), size=2))], -1)
        elif move == 3:
            y = graph.slice(
                y, (*[slice(None)] * rng.integers(axes), slice(None, None, int(rng.choice([2, -1]))))
            )
        elif move == 4:
            y = graph.transpose(y, tuple(rng.permutation(axes).tolist()))
        elif move == 5:
            y = graph.reshape(y, (*y.shape[:-2], -1) if axes > 2 else (*y.shape, 1))
        else:
            y = graph.concatenate([y, y], int(rng.integers(axes)))
        made.append(y)
    return graph, made[-3:], array


@pytest.mark.slow
def test_random_moves(queue):
    plans = [kernels_of(queue, *random_moves(seed)) for seed in range(150)]
    assert sum("gather" in kernels for kernels in plans) > 30


@pytest.mark.parametrize(
    ("shape", "move"),
    [
        ((2, 3, 4), lambda graph, x: graph.transpose(x, (0, 2, 1))),
        ((2, 3, 4), lambda graph, x: graph.transpose(graph.reshape(x, (3, 2, 2, 2)), (0, 1, 3, 2))),
        ((2, 3, 4), lambda graph, x: graph.slice(x, (slice(None), slice(1, 3), slice(1, 3)))),
        ((2, 3, 4), lambda graph, x: graph.concatenate([channels_of(graph, x, 1, 3), x], -1)),
        ((2, 4096), shuffled),
    ],
)
def test_other_moves_stay_as_they_are(shape, move):
    graph, x, _ = start(shape)
    flow = graph.compile(move(graph, x))._flow
    assert gather_shuffles(flow).nodes == flow.nodes


def test_the_fused_nodes_of_a_profile_can_be_pickled():
    graph, x, array = start((2, 3, 4))
    model = graph.compile(shuffled(graph, graph.concatenate([x, x], -1)), "gpu")
    (timing,) = pickle.loads(pickle.dumps(model.profile({"x": array}, runs=1)))
    assert (timing.node.operator, timing.node.output.shape) == ("concatenate+gather", (2, 3, 8))
