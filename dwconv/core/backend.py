"""What a backend is: a table from spec type to a builder of runners."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dwconv.core.cache import BoundedCache
from dwconv.core.tensor import Array, TensorInfo

Packed = TypeVar("Packed")


class Constants:
    """An operator's weights and bias on the host, and the forms that backends have packed them in.

    For a depthwise convolution the weights are (KH, KW, C * M) with any strides: 8-bit, or else in
    the dtype of the sums. The bias has the dtype of the sums. Other specs say what theirs are.
    In a function call both are the caller's own arrays, so they are only read, and only while the
    runner is built or first runs.
    A layer shares one Constants among its plans, so a new image size packs nothing.
    """

    def __init__(self, weights: NDArray[Any], bias: NDArray[Any], shared: bool = False) -> None:
        self.weights = weights
        self.bias = bias
        self.shared = shared
        """Others with equal values are likely, as in a model's programs for other sizes."""
        self._packed: BoundedCache[Hashable, Any] = BoundedCache(16)

    def packed(self, key: Hashable, pack: Callable[[], Packed]) -> Packed:
        found: Packed | None = self._packed.get(key)
        return self._packed.add(key, pack()) if found is None else found


NO_CONSTANTS = Constants(np.empty(0), np.empty(0))


class Runner(Protocol):
    """A compiled spec with its weights bound. Any number of threads may call `run` at once.

    It may also have `try_run(x, out)`, which takes any two objects. If they are arrays that it can
    run on at once, it does and returns true. Otherwise it does nothing.
    """

    @property
    def kernel(self) -> str:
        """The name of the kernel that was picked."""

    def run(self, x: Array, out: Array | None) -> Array:
        """Compute into `out`, or into a new array, and return it.

        Both match the spec's shapes and dtypes, and both are on the host or both on a device.
        They may have any strides and may overlap. The batch may be empty. The runner of a spec
        with several inputs takes the others after `out`.
        """


Launch = Any
"""Work that is bound to its arrays, in whatever form its place runs."""


class Place(Protocol):
    """Where a graph's tensors lie, and how its launches run: the host, or one queue of a device.

    Its arrays are dense, in C order.
    """

    @property
    def small_bytes(self) -> int:
        """An input or an output below this size is copied, which costs less than binding launches to it."""

    def example(self, info: TensorInfo) -> Array | None:
        """For a `Builder`."""

    def empty(self, info: TensorInfo, lasting: bool = False) -> Array:
        """A lasting array outlives the run. When it is dropped, its memory is freed and not pooled."""

    def view(self, memory: Array, offset: int, info: TensorInfo) -> Array:
        """The bytes of another array from `offset` on, which is a multiple of 64."""

    def receive(self, array: Array, lasting: bool = False) -> Array:
        """The array itself if launches can read it, or else a copy."""

    def to_host(self, array: Array) -> NDArray[Any]: ...

    def scratch(self, runner: Any) -> Sequence[int]:
        """The bytes of each of a runner's temporaries."""

    def bind(
        self, runner: Any, y: Array, inputs: Sequence[Array], temporaries: Sequence[Array]
    ) -> list[Launch]:
        """Launches that check and allocate nothing."""

    def run(self, launches: Sequence[Launch], seen: Sequence[Array]) -> None:
        """In order. `seen` holds all that they read and write, and on a device carries their events."""

    def finish(self) -> None:
        """Wait for what was run."""

    def trim(self, everything: bool = False) -> None:
        """Free what is kept for the sizes of earlier runs, or with `everything` also what serves any size."""


Builder = Callable[[Any, Constants, Array | None], Runner]
"""Takes a spec, its constants and an example input, whose strides and device it prepares for.

None as the example stands for a C-contiguous host array. The example is not kept.
"""
