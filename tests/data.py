"""The seeded operands of `dwconv.testing`, under one name."""

from dwconv.core.activation import PLAIN_FUNCTIONS, Activation
from dwconv.core.geometry import PADDING_MODES
from dwconv.testing import features
from dwconv.testing.data import BYTES, FLOATS, operands, random_bytes
from dwconv.testing.features import ROUNDINGS
from dwconv.testing.views import VIEWS, mapped

__all__ = [
    "ACTIVATIONS",
    "BYTES",
    "FLOATS",
    "PADDING_MODES",
    "ROUNDINGS",
    "VIEWS",
    "mapped",
    "operands",
    "random_bytes",
]

ACTIVATIONS = tuple(dict.fromkeys([*features.ACTIVATIONS, *map(Activation, PLAIN_FUNCTIONS)]))
