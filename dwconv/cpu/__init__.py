"""The operators on the CPU, as Numba kernels."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from dwconv.ops.registry import bound_to as _bound_to

_functions = _bound_to("cpu")
globals().update(_functions)
__all__ = sorted(_functions)

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
