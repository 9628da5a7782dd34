"""The runner of a chain on a backend that does not fuse one."""

from collections.abc import Sequence
from typing import Any

from dwconv.core.tensor import Array
from dwconv.runtime.backend import Runner


class InTurn:
    """Each runner takes the result of the one before it."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._runners = runners
        self.kernel = "+".join(dict.fromkeys(runner.kernel for runner in runners))
        self.try_run = _decline

    def run(self, out: Array | None, *inputs: Array) -> Array:
        for runner in self._runners[:-1]:
            inputs = (runner.run(None, *inputs),)
        return self._runners[-1].run(out, *inputs)


def _decline(*_ends: Any) -> bool:
    return False
