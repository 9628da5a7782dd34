"""Python source that gives a value again: an import where one will do, else a definition."""

import dis
import functools
import inspect
import math
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from dwconv.core.activation import Activation


class NoSourceError(Exception):
    """The value cannot be written down."""


class Source:
    """Gathers the statements that some names need."""

    def __init__(self) -> None:
        self._folders: list[str] = []
        self._imports: list[str] = []
        self._definitions: list[str] = []
        self._bound: dict[str, Any] = {}

    def __str__(self) -> str:
        paths = [f"sys.path.insert(0, {folder!r})" for folder in dict.fromkeys(self._folders)]
        blocks = [["import sys", *paths] if paths else [], dict.fromkeys(self._imports)]
        return "\n\n".join([*("\n".join(block) for block in blocks if block), *self._definitions])

    def expression(self, value: Any) -> str:
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, bytes):
            return repr(value)
        if type(value) in (list, tuple):
            items = ", ".join(map(self.expression, value))
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, Activation):
            self._imports.append("import dwconv")
            quant = value.quant and (float(value.quant.scale), value.quant.zero_point)
            given = {"a": value.a, "b": value.b} if value.a or value.b or "bounded" in value.name else {}
            return self._call("dwconv.Activation", [value.name], given | ({"quant": quant} if quant else {}))
        if isinstance(value, functools.partial):
            self._imports.append("import functools")
            return self._call("functools.partial", [value.func, *value.args], value.keywords)
        name: str = getattr(value, "__name__", "")
        if not name.isidentifier():
            raise NoSourceError
        self._bind(name, value)
        return name

    def _call(self, function: str, arguments: list[Any], keywords: dict[str, Any]) -> str:
        named = [f"{name}={self.expression(value)}" for name, value in keywords.items()]
        return f"{function}({', '.join([*map(self.expression, arguments), *named])})"

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise NoSourceError
            return
        self._bound[name] = value
        own = getattr(value, "__name__", None)
        alias = "" if own == name else f" as {name}"
        if isinstance(value, ModuleType):
            self._locate(value)
            self._imports.append(f"import {own}{alias}")
        elif own and (home := _home(value, own)):
            self._locate(home)
            self._imports.append(f"from {home.__name__} import {own}{alias}")
        elif own == name:
            self._define(value)
        else:
            self._definitions.append(f"{name} = {self.expression(value)}")

    def _define(self, value: Any) -> None:
        """For a function of a script or a notebook, or inside another: its text, after what that reads."""
        function = inspect.unwrap(value)
        if not inspect.isfunction(function) or inspect.ismethod(value):
            raise NoSourceError
        try:
            text = textwrap.dedent(inspect.getsource(function)).rstrip()
            code = compile(text, "<kernel>", "exec")
            scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        except (OSError, SyntaxError, ValueError) as error:
            raise NoSourceError from error
        # A wrapper that the text does not show would be lost.
        if function is not value and not text.startswith("@"):
            raise NoSourceError
        for name in _names_read(code):
            if name in scope:
                self._bind(name, scope[name])
            elif name not in function.__builtins__:  # type: ignore[attr-defined, unused-ignore]
                raise NoSourceError
        self._definitions.append(text)

    def _locate(self, module: ModuleType) -> None:
        """The script may be saved anywhere, so it names the folder of a module that is not installed."""
        file = getattr(module, "__file__", None)
        if file is None or module.__name__.partition(".")[0] == "dwconv":
            return
        path = Path(file).resolve()
        if not any(path.is_relative_to(Path(sysconfig.get_path(kind)).resolve()) for kind in _INSTALLED):
            depth = module.__name__.count(".") + (path.stem == "__init__")
            self._folders += map(str, path.parents[depth : depth + 1])


_INSTALLED = ("stdlib", "purelib", "platlib")


def _home(value: Any, name: str) -> ModuleType | None:
    """The module to import `value` from. Importing a script would run it again."""
    # An operator with its backend bound names the module of the unbound one.
    for home in (getattr(value, "__module__", ""), "dwconv.cpu", "dwconv.gpu", "dwconv.reference"):
        if home != "__main__" and getattr(sys.modules.get(home), name, None) is value:
            return sys.modules[home]
    return None


def _names_read(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_read(constant)
