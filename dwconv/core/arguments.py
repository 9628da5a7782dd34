"""Checks of single arguments. Each message names the argument, what came and what was expected."""

from collections.abc import Collection
from typing import Any, TypeGuard

import numpy as np

from dwconv.core.errors import ArgumentTypeError, ArgumentValueError


def integer(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    if type(value) is not int and not isinstance(value, np.integer):
        raise ArgumentTypeError(f"{name} must be an integer, got {value!r}")
    if not low <= value <= high:
        raise ArgumentValueError(f"{name} must be from {low} to {high}, got {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_, np.integer)) or value not in (0, 1):
        raise ArgumentTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def is_sequence(value: Any) -> TypeGuard[Collection[Any]]:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """A positive integer for each of `rank` axes, from one for all or one each."""
    if not is_sequence(value):
        return (integer(name, value, 1),) * rank
    if len(value) != rank:
        expected = "an integer or (rows, columns)" if rank == 2 else "one integer"
        raise ArgumentValueError(f"{name} must be {expected}, got {value!r}")
    return tuple([integer(name, item, 1) for item in value])


def numpy_dtype(name: str, value: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentTypeError(f"{name} must be a NumPy dtype, got {value!r}") from error
    return dtype if dtype.isnative else dtype.newbyteorder("=")
