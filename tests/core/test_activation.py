import numpy as np
import pytest

from dwconv import Activation, DwconvError
from dwconv.core.activation import FUNCTIONS
from tests.data import ACTIVATIONS


def test_the_tests_use_every_function():
    assert sorted(activation.name for activation in ACTIVATIONS) == sorted(FUNCTIONS)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("relu6", Activation("bounded_relu", a=6)),
        ("SiLU", Activation("swish", a=1)),
        ("sigmoid", Activation("logistic")),
        ("tanh", Activation("tanh", a=1, b=1)),
        ("leaky_relu", Activation("leaky_relu", a=0.01)),
    ],
)
def test_a_name_has_its_everyday_meaning(name, meaning):
    assert Activation(name) == meaning


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("relu", {"a": 6}, "takes no a"),
        ("relu6", {"a": 5}, "takes no a"),
        ("lu_bounded_relu", {"a": 1}, "needs a bound"),
        ("lu_bounded_relu", {"a": -1, "b": 1}, "upper bound a"),
        ("elu", {"a": np.inf}, "must be finite"),
        ("bounded_relu", {"a": np.nan}, "must be finite"),
        ("elu", {"a": "1"}, "must be a number"),
        ("elu", {"quant": (0.0, 0)}, "activation's quant"),
    ],
)
def test_bad_input(name, parameters, message):
    with pytest.raises(DwconvError, match=message):
        Activation(name, **parameters)
