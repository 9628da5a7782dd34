"""Checking an operator without data or a device."""

import inspect
import reprlib
from collections.abc import Callable
from typing import Any

from dwconv.core.arguments import choice
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Tensor, TensorInfo
from dwconv.ops.backends import BACKENDS
from dwconv.ops.call import Call, operand
from dwconv.ops.prepared import check_out
from dwconv.ops.registry import OPERATORS


def validate(op: Callable[..., Any] | str, *infos: TensorInfo | Tensor | None, **options: Any) -> Any:
    """The TensorInfo of what `op(*tensors, **options)` would return, or the error that it would raise.

    An operator with two results gives two.
    `op` is an operator or its name. Each tensor, `out` included, is a TensorInfo or the tensor itself.
    Only shapes, types and quantization are looked at, never values.
    """
    function, describe = _find(op)
    try:
        arguments = inspect.signature(function).bind(*infos, **options).arguments
    except TypeError as error:
        raise ArgumentTypeError(f"{function.__name__}: {error}") from None
    call, out = describe(**arguments), arguments.get("out")
    choice("backend", call.backend, BACKENDS)
    result = getattr(call.spec, "results", call.spec.output)
    if out is not None:
        for tensor, info in zip(out, result, strict=True) if isinstance(result, tuple) else [(out, result)]:
            given = operand("out", tensor).info
            check_out(given, given.quant, info)
    return result


def _find(op: Any) -> tuple[Callable[..., Any], Callable[..., Call]]:
    """The public function and its signature. `op` may also be that function with a backend bound."""
    found = OPERATORS.get(op if isinstance(op, str) else getattr(op, "__name__", ""))
    if found and found.function and found.describe:
        is_ours = isinstance(op, str) or found.function in (op, getattr(op, "__wrapped__", None))
        if is_ours:
            return found.function, found.describe
    names = ", ".join(name for name, each in OPERATORS.items() if each.function)
    raise ArgumentValueError(f"op must be a dwconv operator or its name ({names}), got {reprlib.repr(op)}")
