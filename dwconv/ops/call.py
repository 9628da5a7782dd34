"""A call of an operator, checked but not yet run. Running it, `validate` and preparing all start from one."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import sum_dtype
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import Array, Tensor, TensorInfo, on_host, placed, split
from dwconv.ir.buffers import NO_CONSTANTS, Constants
from dwconv.ops.prepared import Prepared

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
    backend: str = "auto"
    out: Tensor | None = None
    constants: Callable[[], Constants] = lambda: NO_CONSTANTS

    def prepare(self) -> tuple[Prepared, Callable[[], Tensor]]:
        """Compile and pack now. Also gives what runs it on the inputs as they then are."""
        arrays = [item.array() for item in self.inputs]
        prepared = Prepared(self.spec, self.constants(), self.backend, placed(*arrays))
        return prepared, functools.partial(prepared._run, self.out, *arrays)

    def run(self) -> Tensor:
        return self.prepare()[1]()


def call_of(make_spec: Callable[..., Any], inputs: Sequence[Operand], *options: Hashable) -> Call:
    """For an operator that only graphs have, whose spec is made from its inputs' descriptions."""
    return Call(cached(make_spec, *(item.info for item in inputs), *options), inputs)


@dataclass(frozen=True)
class Weights:
    """The constants of a sum of products, as the caller gave them."""

    x: TensorInfo
    weights: Operand
    bias: Operand | None
    arrange: Callable[[NDArray[Any]], NDArray[Any]]
    """It puts the weights in the order that the spec states."""
    then: "Weights | None" = None
    """Those of the spec's next link."""

    @property
    def links(self) -> list["Weights"]:
        return [self, *(self.then.links if self.then else ())]

    def __call__(self) -> Constants:
        weights = self.arrange(on_host(self.weights.array()))
        constants = cast_constants(weights, self.bias and self.bias.array(), sum_dtype(self.x))
        constants.then = self.then() if self.then else None
        return constants


def cast_constants(filters: NDArray[Any], bias: Array | None, dtype: np.dtype[Any]) -> Constants:
    """For sums of `dtype`. The filters have their output channels last."""
    if dtype.kind == "f":
        filters = filters.astype(dtype, copy=False)
    if bias is None:
        return Constants(filters, np.zeros(filters.shape[-1], dtype))
    return Constants(filters, cast_bias(on_host(bias), dtype))


def cast_bias(bias: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    cast = bias.astype(dtype, copy=False)
    if cast is not bias and dtype.kind == "i" and (cast != bias).any():
        raise ArgumentValueError(f"bias must fit int32, got values from {bias.min()} to {bias.max()}")
    return cast
