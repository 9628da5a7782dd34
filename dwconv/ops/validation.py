"""Checking an operator without data or a device."""

import inspect
import reprlib
from collections.abc import Callable
from typing import Any

from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Tensor, TensorInfo, split
from dwconv.ops.binding import Parts, describe
from dwconv.ops.call import DESCRIBERS
from dwconv.ops.options import RANKS, read_options
from dwconv.ops.plan import check_out


def validate(op: Callable[..., Any] | str, *infos: TensorInfo | Tensor | None, **options: Any) -> Any:
    """The TensorInfo of what `op(*tensors, **options)` would return, or the error that it would raise.

    An operator with two results gives two.
    `op` is an operator or its name. Each tensor, `out` included, is a TensorInfo or the tensor itself.
    Only shapes, types and quantization are looked at, never values.
    """
    operator = _find(op)
    try:
        arguments = inspect.signature(operator).bind(*infos, **options).arguments
    except TypeError as error:
        raise ArgumentTypeError(f"{operator.__name__}: {error}") from None
    out = arguments.get("out")
    if operator in DESCRIBERS:
        spec = DESCRIBERS[operator](**arguments).spec
        result = getattr(spec, "results", spec.output)
    else:
        x, weights = (_parts(name, arguments.pop(name)) for name in ("x", "weights"))
        bias = arguments.pop("bias", None)
        arguments.pop("out", None)
        parsed, _ = read_options(operator, arguments)
        result = describe(x, weights, None if bias is None else _parts("bias", bias), parsed).output
    if out is not None:
        for tensor, info in zip(out, result, strict=True) if isinstance(result, tuple) else [(out, result)]:
            check_out(*_parts("out", tensor), info)
    return result


def _find(op: Any) -> Callable[..., Any]:
    operators = [*RANKS, *DESCRIBERS]
    for operator in operators:
        if (
            op == operator.__name__
            if isinstance(op, str)
            else operator is op or operator is getattr(op, "__wrapped__", None)
        ):
            return operator
    names = ", ".join(operator.__name__ for operator in operators)
    raise ArgumentValueError(f"op must be a dwconv operator or its name ({names}), got {reprlib.repr(op)}")


def _parts(name: str, tensor: TensorInfo | Tensor) -> Parts:
    return (tensor, tensor.quant) if isinstance(tensor, TensorInfo) else split(name, tensor)
