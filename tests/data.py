"""The seeded operands of `dwconv.testing`, under one name."""

from dwconv.core.geometry import PADDING_MODES
from dwconv.testing.data import BYTES, FLOATS, operands, random_bytes
from dwconv.testing.features import ACTIVATIONS, ROUNDINGS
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
