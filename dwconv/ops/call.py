"""A call of an operator, checked but not yet run. Running it, `validate` and preparing all start from one."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from dwconv.core.arguments import choice
from dwconv.core.backend import NO_CONSTANTS, Constants
from dwconv.core.errors import ArgumentTypeError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import Array, Tensor, TensorInfo, placed, split
from dwconv.ops.backends import BACKENDS
from dwconv.ops.plan import Plan

Arguments = ParamSpec("Arguments")
AnySpec = TypeVar("AnySpec")


class Operand(NamedTuple):
    name: str
    values: Array
    """None if the caller gave a TensorInfo."""
    info: TensorInfo

    def array(self) -> Array:
        if self.values is None:
            raise ArgumentTypeError(f"{self.name} must be an array, got a TensorInfo, which is for validate")
        return self.values


def operand(name: str, tensor: Tensor | TensorInfo) -> Operand:
    if isinstance(tensor, TensorInfo):
        return Operand(name, None, tensor)
    values, quant = split(name, tensor)
    return Operand(name, values, _info(values.shape, values.dtype, quant))


def optional(name: str, tensor: Tensor | TensorInfo | None) -> Operand | None:
    return None if tensor is None else operand(name, tensor)


@functools.lru_cache(maxsize=1024)
def _info(shape: tuple[int, ...], dtype: np.dtype[Any], quant: Quantization | None) -> TensorInfo:
    return TensorInfo(shape, dtype, quant)


def cached(make_spec: Callable[..., AnySpec], *arguments: Hashable) -> AnySpec:
    """The same spec for the same checked arguments, so that backends find what they compiled for it."""
    spec: AnySpec = _specs(make_spec, arguments)
    return spec


@functools.lru_cache(maxsize=1024)
def _specs(make_spec: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Any:
    return make_spec(*arguments)


class Call(NamedTuple):
    spec: Any
    inputs: Sequence[Operand]
    backend: str
    out: Tensor | None
    constants: Callable[[], Constants] = lambda: NO_CONSTANTS

    def prepare(self) -> tuple[Plan, Callable[[], Tensor]]:
        """Compile and pack now. Gives the plan, and what runs it on the inputs as they then are."""
        first, *others = [item.array() for item in self.inputs]
        plan = Plan(self.spec, self.constants(), self.backend, placed(first, *others))
        return plan, functools.partial(plan._run, first, self.out, *others)


DESCRIBERS: dict[Callable[..., Any], Callable[..., Call]] = {}
"""For each public operator, the function with its signature that gives its `Call`."""


def operator(describe: Callable[Arguments, Call]) -> Callable[Arguments, Tensor]:
    """The public function that runs the call."""

    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> Call:
        call = describe(*args, **options)
        choice("backend", call.backend, BACKENDS)
        return call

    @functools.wraps(describe)
    def run(*args: Arguments.args, **options: Arguments.kwargs) -> Tensor:
        _, compute = checked(*args, **options).prepare()
        return compute()

    register(run, functools.wraps(describe)(checked), Tensor)
    return run


def register(function: Any, describe: Callable[..., Call], result: object) -> None:
    function.__signature__ = inspect.signature(describe).replace(return_annotation=result)
    DESCRIBERS[function] = describe
