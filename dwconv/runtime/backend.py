"""What a backend offers. `dwconv.<name>.backend` has a class `Runner` and a function `place_for`."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from dwconv.core.tensor import Array, TensorInfo
from dwconv.ir.buffers import Buffer, Constants
from dwconv.runtime.arena import Arenas
from dwconv.runtime.packing import PackedWeights
from dwconv.runtime.plan import Command, Plan


class Runner(Protocol):
    """Runs one operator on a caller's arrays, and copies those that its kernels cannot take.

    It is made from a spec, its constants and an example input, whose strides and device it prepares for.
    None as the example stands for a dense array on the host. Any number of threads may share it.
    """

    kernel: str
    """The names of the kernels that were picked."""
    try_run: Callable[..., bool]
    """Takes any objects as the result and the inputs. It runs if it can do so at once, and says whether."""

    def run(self, out: Array | None, *inputs: Array) -> Array:
        """Computes into `out`, or into a new array, and returns it.

        All match the spec's shapes and dtypes. They may have any strides, overlap, or be empty.
        """


class Executor(Protocol):
    """Runs one plan. Any number of threads may share it."""

    def run(self, *ends: Array) -> None:
        """The results and the inputs, which are dense and lie apart."""


class Chaining(Protocol):
    """What a backend that runs chains knows of them."""

    @property
    def has_bands(self) -> bool:
        """Whether a chain is several kernels on bands of rows, cut for the threads. Else it is one kernel."""

    def link_of(self, spec: Any, buffers: Sequence[Buffer]) -> Any:
        """An operator over its result's and its inputs' buffers as a link, or None if it cannot be one."""

    def cost_of(self, links: Sequence[Any], threads: int) -> int | None:
        """In bytes, where an operator alone costs those of its result. None if they are better apart."""

    def threads_that_pay(self, commands: Sequence[Any]) -> int: ...


class Place(Protocol):
    """Where a model's tensors lie and its plan runs: the host, or one queue of a device."""

    @property
    def largest_allocation(self) -> int: ...

    @property
    def chaining(self) -> Chaining | None: ...

    @property
    def packed(self) -> PackedWeights: ...

    def commands(self, spec: Any, constants: Constants) -> Sequence[Command]:
        """Over the spec's own buffers. Nothing is cached, so that the tables go when their model does."""

    def executor(self, plan: Plan, constants: Sequence[Any], arenas: Arenas) -> Executor:
        """`constants` are the plan's, packed."""

    def empty(self, info: TensorInfo) -> Array: ...

    def receive(self, array: Array, is_lent: bool = False) -> Array:
        """The array itself if an executor can read it, or else a copy.

        A lent array may still be read after the call, so the caller must wait for work that uses the copy.
        """

    def to_host(self, array: Array) -> NDArray[Any]: ...

    def finish(self) -> None:
        """Wait for what was run."""

    def trim(self, everything: bool = False) -> None:
        """Free what is kept for the sizes of earlier runs, or with `everything` also what serves any size."""
