"""A dict that cannot grow without bound."""

from typing import TypeVar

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
