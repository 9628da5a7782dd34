"""Ways to remember results that suit a process that lives long, runs threads and forks."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """Lookups are a plain dict's, since they are on the path of every call. The oldest entry leaves first."""

    __slots__ = ("_limit",)

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def add(self, key: Key, value: Value) -> Value:
        if len(self) >= self._limit:
            # Listing the keys is atomic, while an iterator would fail if another thread added one.
            self.pop(list(self)[0], None)  # noqa: RUF015
        self[key] = value
        return value


class cached_property(Generic[Value]):
    """Python 3.11's own takes a lock, on which a child hangs if it was forked while another thread held it.

    Threads that race here may each compute the value, but all get the same object.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
