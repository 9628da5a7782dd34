"""The host as the place of a graph's tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Launch, Place
from dwconv.core.buffers import aligned_empty
from dwconv.core.tensor import TensorInfo


class Host:
    """A runner with temporaries has `scratch` and `bind`. Any other is called through `run`.

    A launch is two calls: a quick one that may decline by returning false, and the one to make then.
    """

    small_bytes = 16 << 10

    def example(self, info: TensorInfo) -> None:
        return None

    def empty(self, info: TensorInfo, lasting: bool = False) -> NDArray[Any]:
        return aligned_empty(info.shape, info.dtype)

    def view(self, memory: NDArray[Any], offset: int, info: TensorInfo) -> NDArray[Any]:
        return np.ndarray(info.shape, info.dtype, memory, offset)

    def receive(self, array: NDArray[Any], lasting: bool = False) -> NDArray[Any]:
        return np.asarray(array, order="C")

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def scratch(self, runner: Any) -> Sequence[int]:
        return getattr(runner, "scratch", ())

    def bind(self, runner: Any, y: Any, inputs: Sequence[Any], temporaries: Sequence[Any]) -> list[Launch]:
        if hasattr(runner, "bind"):
            launches: list[Launch] = runner.bind(y, inputs, temporaries)
            return launches
        quick = partial(runner.try_run, inputs[0], y) if hasattr(runner, "try_run") else bool
        return [(quick, partial(runner.run, inputs[0], y, *inputs[1:]))]

    def run(self, launches: Sequence[Launch], seen: Sequence[Any]) -> None:
        for quick, sure in launches:
            if not quick():
                sure()

    def finish(self) -> None:
        """Nothing is left running."""

    def trim(self, everything: bool = False) -> None:
        """The host has no pool."""


_HOST = Host()


def place_for(example: None) -> Place:
    return _HOST
