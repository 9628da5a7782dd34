"""Activation, arithmetic and requantization."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY, Activation
from dwconv.core.checks import (
    BYTES,
    FLOATS,
    Ending,
    check_operand,
    check_result_size,
    epilogue_of,
    refuse_bfloat16,
)
from dwconv.core.epilogue import Epilogue, scaled_by
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.spec import Spec, Stages
from dwconv.core.quantization import INTEGER_RANGES, Quantization, as_target
from dwconv.core.rounding import PROFILES, fixed_point
from dwconv.core.stages import Alignment, Buffer, Finish, broadcast_map, fixed, flat_map
from dwconv.core.tensor import TensorInfo

MAX_BROADCAST_AXES = 12
_ALIGNMENT_BITS = 20


@dataclass(frozen=True, eq=False)
class ActivationSpec(Spec):
    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        if self.input.quant is None:
            yield flat_map("value", x, y, Finish(self.epilogue))
        else:
            yield flat_map("table", x, y, numbers=self.byte_table(self.input))


def activation_spec(x: TensorInfo, ending: Ending) -> ActivationSpec:
    function = ending.activation
    check_operand("x", x)
    if x.quant is not None and function.bounds is None and function.quant is None:
        before = as_target("quantized x", x.quant)
        ending = ending._replace(
            activation=Activation(function.name, a=function.a, b=function.b, quant=before)
        )
    epilogue = epilogue_of(x, ending, x.quant)
    return ActivationSpec((x,), TensorInfo(x.shape, x.dtype, epilogue.quant), epilogue)


@dataclass(frozen=True, eq=False)
class ArithmeticSpec(Spec):
    operation: str
    """One of "add", "subtract" and "multiply"."""
    saturates: bool
    """Of plain integers."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        sources = [(buffer, info.shape) for buffer, info in zip((x, *others), self.inputs, strict=True)]
        a, b = (info.quant for info in self.inputs)
        if y.dtype.kind == "f":
            yield broadcast_map(self.operation, sources, y, Finish(self.epilogue))
        elif a is None or b is None:
            yield broadcast_map("saturating_" * self.saturates + self.operation, sources, y)
        elif self.operation == "multiply":
            finish = Finish(
                self.epilogue, scaled_by(self.epilogue, self.multiplier(a.exact_scale * b.exact_scale))
            )
            yield broadcast_map("centred_multiply", sources, y, finish, (a.zero_point, b.zero_point))
        else:
            common = 2 * max(float(a.scale), float(b.scale)) or 1.0
            sign = -1 if self.operation == "subtract" else 1
            numbers = (*self._alignment(a, common, 1), *self._alignment(b, common, sign))
            finish = Finish(
                self.epilogue, scaled_by(self.epilogue, self.multiplier(common / 2**_ALIGNMENT_BITS))
            )
            yield broadcast_map("aligned_add", sources, y, finish, numbers)

    def _alignment(self, quant: Quantization, common: float, sign: int) -> Alignment:
        """X * 2**20 * scale / common, with the mantissa in two parts so that int32 holds every product."""
        mantissa, exponent = map(int, fixed_point(np.asarray(quant.exact_scale / common)))
        shift, twice = -exponent, PROFILES[self.epilogue.rounding].rule != "single"
        nudge, away = 2**10 * (twice or shift == 0), -(twice and shift > 0)
        high, low = divmod(mantissa, 2**11)
        return Alignment(quant.zero_point, high, low, nudge, (1 << shift) >> 1, away, shift, sign)


def arithmetic_spec(
    operation: str, a: TensorInfo, b: TensorInfo, saturates: bool, ending: Ending
) -> ArithmeticSpec:
    refuse_bfloat16("a", a)
    refuse_bfloat16("b", b)
    if (a.quant is None) != (b.quant is None):
        raise ArgumentTypeError("a and b must both be QTensors or both be plain arrays, got one of each")
    if a.dtype != b.dtype:
        raise ArgumentTypeError(f"a and b must have one dtype, got {a.dtype} and {b.dtype}")
    if max(len(a.shape), len(b.shape)) > MAX_BROADCAST_AXES:
        raise ArgumentValueError(
            f"a and b must have at most {MAX_BROADCAST_AXES} axes, got shapes {a.shape} and {b.shape}"
        )
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ArgumentValueError(f"a and b must broadcast, got shapes {a.shape} and {b.shape}") from None
    check_result_size(shape, a.dtype, f"a {a.shape} with b {b.shape}")
    if a.quant is None and a.dtype not in FLOATS:
        if a.dtype not in INTEGER_RANGES:
            raise ArgumentTypeError(
                f"a and b must be float16, float32, float64, uint8, int8, int16 or int32, got {a.dtype}"
            )
        if ending.activation != IDENTITY or ending.out_quant is not None:
            raise ArgumentValueError(
                f"activation and out_quant must be None for plain {a.dtype}"
                + ": wrap quantized values as QTensors" * (a.dtype in BYTES)
            )
        epilogue = Epilogue(a.dtype, IDENTITY)
    elif not saturates:
        raise ArgumentValueError("overflow must be 'saturate' unless a and b are plain integers, got 'wrap'")
    else:
        check_operand("b", b)
        epilogue = epilogue_of(a, ending, name="a")
    return ArithmeticSpec((a, b), TensorInfo(shape, a.dtype, epilogue.quant), epilogue, operation, saturates)


@dataclass(frozen=True, eq=False)
class RequantizeSpec(Spec):
    exact_scale: Any
    """Of the input. Accumulators whose quantizations are equal may still differ in it."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        quant, shape = self.x_quant, self.input.shape
        if quant.axis is None and x.dtype.itemsize == y.dtype.itemsize == 1:
            yield flat_map("table", x, y, numbers=self.byte_table(self.input))
            return
        multiplier, rule = self.multiplier(self.exact_scale, 2.0**30), PROFILES[self.epilogue.rounding].rule
        factors: Any = (
            [multiplier.astype(np.float32).view(np.int32)] if "float" in rule else fixed_point(multiplier)
        )
        operands = [
            np.asarray(quant.along_axis(values, len(shape)), np.int32)
            for values in (quant.zero_point, *factors)
        ]
        sources = [(x, shape), *((fixed(values), values.shape) for values in operands)]
        numbers = (self.epilogue.target.zero_point, *INTEGER_RANGES[y.dtype])
        yield broadcast_map("rescale_" + rule.replace("-", "_"), sources, y, numbers=numbers)


def requantize_spec(
    q: TensorInfo, exact_scale: bytes, out_quant: Quantization, dtype: np.dtype[Any], rounding: str
) -> RequantizeSpec:
    out_quant.check_fits(q.shape, dtype, "out_quant's zero point")
    return RequantizeSpec(
        (q,),
        TensorInfo(q.shape, dtype, out_quant),
        Epilogue(dtype, IDENTITY, out_quant, rounding),
        np.frombuffer(exact_scale).squeeze(),
    )
