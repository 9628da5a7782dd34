"""Normalization by a tensor's own statistics: layer, group, instance and RMS norms are all this operator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY, Activation
from dwconv.core.arguments import flag, integer, is_sequence, number
from dwconv.core.checks import FLOATS, Ending, epilogue_of, parse_ending, real_dtype
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Tensor, TensorInfo
from dwconv.ir.buffers import Buffer, fixed
from dwconv.ir.stages import Finish, Map, Normalize, broadcast_map
from dwconv.ops.call import Call, call_of, operand
from dwconv.ops.reduction import reduce_axes
from dwconv.ops.registry import graph_operator
from dwconv.ops.spec import Spec, Stages

Shape = tuple[int, ...]
_LONGEST_LINE = 4096
"""A longer line would lose digits in one float32 sum, and leave too few lines to share among threads."""


@dataclass(frozen=True, eq=False)
class NormalizeSpec(Spec):
    """The inputs are x, the gain and the offset."""

    block: Shape
    eps: float
    centred: bool

    @property
    def _work(self) -> np.dtype[Any]:
        return real_dtype(self.input.dtype)

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        shape, size = self.input.shape, math.prod(self.block)
        first = next((axis for axis, length in enumerate(self.block) if length > 1), len(shape))
        line = shape[first:]
        is_lines = self.block[first:] == line and 1 < size <= _LONGEST_LINE
        if not is_lines or any(math.prod(info.shape[: -len(line)]) > 1 for info in self.inputs[1:]):
            yield from self._in_passes(y, x, *others)
            return
        terms = []
        for buffer, info in zip(others, self.inputs[1:], strict=True):
            terms.append(buffer if buffer.size == size else Buffer(x.dtype, size))
            if terms[-1] is not buffer:
                yield self._scaled(terms[-1], buffer, info.shape, line, 1)
        yield Normalize(
            x.size // size, size, x, terms[0], terms[1], y, Finish(self.epilogue), self.eps, self.centred
        )

    def _in_passes(self, y: Buffer, x: Buffer, gain: Buffer, offset: Buffer) -> Stages:
        """The variance is taken from centred values, since the mean of squares would cancel."""
        shape, work = self.input.shape, self._work
        small = tuple(1 if length == size else size for length, size in zip(self.block, shape, strict=True))
        zero, one, eps = ((fixed(np.array(term, work)), ()) for term in (0, 1, self.eps))
        if self.centred:
            means, centred = Buffer(work, math.prod(small)), Buffer(work, x.size)
            yield from self._means("sum", means, x, small)
            yield broadcast_map("affine", [(x, shape), (means, small), one, zero], centred, self._plainly())
            x = centred
        variances, deviations = Buffer(work, math.prod(small)), Buffer(work, math.prod(small))
        yield from self._means("squares", variances, x, small)
        yield broadcast_map("add", [(variances, small), eps], deviations, self._plainly("sqrt"))
        both = np.broadcast_shapes(small, self.inputs[1].shape)
        factors = Buffer(work, math.prod(both))
        yield broadcast_map(
            "divide", [(gain, self.inputs[1].shape), (deviations, small)], factors, self._plainly()
        )
        sources = [(x, shape), zero, (factors, both), (offset, self.inputs[2].shape)]
        yield broadcast_map("affine", sources, y, Finish(self.epilogue))

    def _means(self, function: str, y: Buffer, x: Buffer, small: Shape) -> Stages:
        """Whole axes go first. A block of channels then has its mean in each, so that rows stay long."""
        shape, scale = self.input.shape, 1 / math.prod(self.block)
        whole = tuple(axis for axis, size in enumerate(shape) if small[axis] != size)
        parts = [min(length, size) for length, size in zip(self.block, small, strict=True)]
        if math.prod(parts) == 1:
            yield from reduce_axes(function, shape, whole, x, y, 0, scale)
            return
        sums, totals = Buffer(y.dtype, y.size), Buffer(y.dtype, y.size // math.prod(parts))
        yield from reduce_axes(function, shape, whole, x, sums, 0)
        counts = [size // part for size, part in zip(small, parts, strict=True)]
        split, blocks, within = (
            tuple(size for pair in zip(*sides, strict=True) for size in pair)
            for sides in ((counts, parts), (counts, [1] * len(parts)), ([1] * len(parts), parts))
        )
        yield from reduce_axes("sum", split, tuple(range(1, len(split), 2)), sums, totals, 0)
        yield self._scaled(y, totals, blocks, within, scale)

    def _scaled(self, y: Buffer, x: Buffer, shape: Shape, spread: Shape, scale: float) -> Map:
        """x times a number, broadcast with `spread`."""
        factors, finish = fixed(np.full(spread, scale, y.dtype)), Finish(Epilogue(y.dtype, IDENTITY))
        return broadcast_map("multiply", [(x, shape), (factors, spread)], y, finish)

    def _plainly(self, function: str | None = None) -> Finish:
        return Finish(Epilogue(self._work, Activation(function) if function else IDENTITY))


def normalize_spec(
    x: TensorInfo,
    gain: TensorInfo,
    offset: TensorInfo,
    block: Shape,
    eps: float,
    centred: bool,
    ending: Ending,
) -> NormalizeSpec:
    if x.dtype not in FLOATS:
        raise ArgumentTypeError(f"x must be float16, float32 or float64, got {x.dtype}")
    if len(block) != len(x.shape) or any(size % length for size, length in zip(x.shape, block, strict=True)):
        raise ArgumentValueError(
            f"block must have a length that divides each axis of x {x.shape}, got {block}"
        )
    for name, info in (("gain", gain), ("offset", offset)):
        if info.dtype != x.dtype:
            raise ArgumentTypeError(f"{name} must be {x.dtype} like x, got {info.dtype}")
        pairs = zip(info.shape[::-1], x.shape[::-1], strict=False)
        if len(info.shape) > len(x.shape) or any(own not in (1, size) for own, size in pairs):
            raise ArgumentValueError(f"{name} must broadcast to x {x.shape}, got shape {info.shape}")
    return NormalizeSpec((x, gain, offset), x, epilogue_of(x, ending), block, eps, centred)


@graph_operator(in_place=True, layout="axes")
def normalize(
    x: Tensor,
    block: Sequence[int],
    gain: Tensor = 1.0,
    offset: Tensor = 0.0,
    *,
    eps: float = 1e-5,
    centred: bool = True,
    activation: str | Activation | None = None,
) -> Call:
    """`gain * (x - mean) / sqrt(variance + eps) + offset`, with the statistics of each block of `x`.

    Args:
        x: float16, float32 or float64.
        block: A length that divides each axis. In NHWC, (1, 1, 1, C) is a layer norm, (1, H, W, 1) an
            instance norm and (1, H, W, C / G) a group norm.
        gain: A number, or a tensor with the dtype of `x` that broadcasts to it.
        offset: Likewise.
        eps: What is added to each variance.
        centred: False takes the mean as 0, which gives an RMS norm.

    Returns:
        A tensor with the shape and dtype of `x`.

    Example:
        >>> graph = dwconv.graph.Graph()
        >>> x = graph.input("x", dwconv.TensorInfo((1, 2), "float32"))
        >>> graph.compile(graph.normalize(x, (1, 2)))(np.float32([[1, 5]])).round(3).tolist()
        [[-1.0, 1.0]]
    """
    if not is_sequence(block):
        raise ArgumentTypeError(f"block must be a sequence of integers, got {block!r}")
    return call_of(
        normalize_spec,
        [operand("x", x), operand("gain", gain), operand("offset", offset)],
        tuple(integer("block", length, 1) for length in block),
        number("eps", eps, 0),
        flag("centred", centred),
        parse_ending(activation, None, "tflite"),
    )
