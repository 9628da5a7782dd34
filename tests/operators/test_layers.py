"""`Conv2D` and `FullyConnected` give what their functions give."""

import pickle

import numpy as np
import pytest

import dwconv
from benchmarks.case import values
from tests.operators.cases import Case
from tests.operators.oracle import assert_right

CASES = {
    "conv2d": (dwconv.Conv2D, [(2, 7, 6, 4), (3, 3, 2, 6)], {"padding": "same", "groups": 2, "stride": 2}),
    "fully_connected": (dwconv.FullyConnected, [(3, 20), (7, 20)], {"activation": "relu"}),
}


def layer_and_arguments(name, dtype="float32", backend="cpu"):
    kind, shapes, options = CASES[name]
    tensors, options = Case(name, dtype, shapes, options).arguments()
    return kind(*tensors[1:], **options, backend=backend), tensors, options


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_its_function(backend, name, dtype):
    layer, tensors, options = layer_and_arguments(name, dtype, backend)
    x = tensors[0]
    assert_right(y := layer(x), name, tensors, options)
    for run in (layer, layer.prepare(x), pickle.loads(pickle.dumps(layer))):
        run(x, out=(out := np.zeros_like(values(y))))
        np.testing.assert_array_equal(out, values(y))


@pytest.mark.parametrize("name", CASES)
def test_a_layer_keeps_its_own_weights(name):
    layer, (x, weights, *others), options = layer_and_arguments(name)
    original = weights.copy()
    weights[...] = 0
    assert_right(layer(x), name, [x, original, *others], options)


@pytest.mark.parametrize("kind", [dwconv.Conv2D, dwconv.FullyConnected])
def test_a_wrong_option_is_refused_at_once(kind):
    with pytest.raises(dwconv.DwconvError, match="strides"):
        kind(np.ones((1, 1, 2, 2)), strides=2)
    with pytest.raises(dwconv.DwconvError, match="activation"):
        kind(np.ones((1, 1, 2, 2)), activation="rleu")
