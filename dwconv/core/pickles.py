"""The format of pickles: a public class, a version, and the public arguments that make the object again."""

from typing import Any, ClassVar

from dwconv.core.errors import ArgumentValueError

VERSION = 1
"""Pickles from dwconv 0.1.0 have none, and name the modules that their classes had then."""


class Pickled:
    """A subclass gives its public module as `home=`, and pickles name it by that module."""

    __slots__ = ()
    _pickled: ClassVar[tuple[str, ...]] = ()
    """The attributes that are the constructor's arguments."""

    def __init_subclass__(cls, home: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__module__ = home or cls.__module__

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._pickled}

    def _restore(self, **arguments: Any) -> None:
        type(self).__init__(self, **arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, **self._arguments()}

    def __setstate__(self, state: Any) -> None:
        # For a class with slots, version 0.1.0 stored (None, its private attributes).
        if isinstance(state, tuple):
            state = {name.lstrip("_"): value for name, value in state[1].items()}
        arguments = dict(state)
        check_version(arguments.pop("version", 0))
        self._restore(**arguments)


def check_version(version: int) -> None:
    if version > VERSION:
        raise ArgumentValueError(
            f"this pickle has version {version}, but this dwconv reads up to {VERSION}: upgrade dwconv"
        )
