"""The memory that stages read and write, before it has an address."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dwconv.core.cache import BoundedCache

Packed = TypeVar("Packed")


class Constants:
    """An operator's weights and bias on the host, and the forms that backends have packed them in.

    A depthwise convolution's weights are (KH, KW, C * M) with any strides. They are 8-bit, or else have the
    dtype of the sums, as the bias does. Other specs say what theirs are. In a function call both are the
    caller's own arrays, so they are only read, and only during that call.
    """

    def __init__(self, weights: NDArray[Any], bias: NDArray[Any], shared: bool = False) -> None:
        self.weights = weights
        self.bias = bias
        self.shared = shared
        """They belong to a layer or a model, whose plans for other sizes are likely to pack the same."""
        self.then: Constants | None = None
        """Those of the spec's next link."""
        self._packed: BoundedCache[Hashable, Any] = BoundedCache(16)

    @property
    def links(self) -> list["Constants"]:
        return [self, *(self.then.links if self.then else ())]

    def packed(self, key: Hashable, pack: Callable[[], Packed]) -> Packed:
        found: Packed | None = self._packed.get(key)
        return self._packed.add(key, pack()) if found is None else found


def linked(links: Sequence[Constants]) -> Constants:
    """The shared constants of a chain, or of one operator."""
    shared = [Constants(link.weights, link.bias, shared=True) for link in links]
    for link, following in pairwise(shared):
        link.then = following
    return shared[0]


NO_CONSTANTS = Constants(np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Buffer:
    """An input, a result or a temporary of `size` elements, or a constant if it has `fill`."""

    dtype: np.dtype[Any]
    size: int
    fill: Callable[[Constants], NDArray[Any]] | None = None
    is_fixed: bool = False
    """`fill` does not read its argument."""
    link: int = 0
    """Whose constants it is filled from, in a chain."""
    strides: tuple[int, ...] | None = None
    """In bytes, if it is a caller's view. Only a depthwise stage takes one. Other buffers are dense."""
    skew: int = 0
    """How many bytes such a view starts after an aligned address."""
    whole: "Buffer | None" = None
    start: int = 0
    """A part of a `whole` buffer starts so many bytes into it."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def filled(self, constants: Constants) -> NDArray[Any]:
        assert self.fill is not None
        return np.ascontiguousarray(self.fill(constants.links[self.link]))

    def part(self, start: int, size: int) -> "Buffer":
        """`size` elements from element `start` on."""
        offset = self.start + start * self.dtype.itemsize
        return replace(self, size=size, whole=self.whole or self, start=offset)


def fixed(values: NDArray[Any]) -> Buffer:
    """A constant that the spec alone decides."""
    return Buffer(values.dtype, values.size, lambda _: values, is_fixed=True)
