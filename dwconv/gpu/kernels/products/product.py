"""A product with the work around it that one kernel takes over, and which chains of operators are one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.core.checks import BYTES
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.stages import Finish, Gemm, Map, MatMul, Transpose

_MOST_INNER_TAPS = 49


class Product(NamedTuple):
    """The stage's source is what the kernel reads, before any of the work below."""

    stage: Gemm
    batched: MatMul | None = None
    is_planar: bool = False
    """The source is NCHW."""
    gate: Buffer | None = None
    """(images, depth) factors of the source."""
    inner: Depthwise | None = None
    """What the source goes through first. Its constants are those of the chain's first link."""
    link: int = 0
    """The matrix layer's place in the chain, by which its constants are found."""

    @property
    def quads(self) -> int:
        return self.stage.taps * -(-self.stage.depth // 4)

    @property
    def quad_steps(self) -> int:
        """QUAD_STEPS of windows.cl."""
        return 1 if self.stage.weights_quant else 4

    @property
    def steps(self) -> list[int]:
        """ROW_STEP and COLUMN_STEP of patches.cl."""
        axes = (self.inner.rows, self.inner.columns) if self.inner else ()
        return [min(axis.stride, axis.kernel) if axis.dilation == 1 else axis.kernel for axis in axes]


def product_of(stages: Sequence[Any]) -> Product | None:
    """If one kernel can do all these stages, each of which must read the result of the one before."""
    places = [index for index, stage in enumerate(stages) if isinstance(stage, Gemm)]
    are_parts = all(isinstance(stage, (Depthwise, Gemm, Map, Transpose)) for stage in stages)
    if not are_parts or len(places) != 1 or stages[places[0]].groups > 1:
        return None
    (link,), results = places, {_target_of(stage) for stage in stages}
    product: Product | None = Product(stages[link], link=link)
    for stage in reversed(stages[:link]):
        product = product and _with_earlier(product, stage)
    for stage in stages[link + 1 :]:
        product = product and (_with_residual(product, stage) or _widened(product, stage))
    if product is None or not results.isdisjoint(
        (product.stage.source, product.stage.residual, product.gate)
    ):
        return None
    return product


def _target_of(stage: Any) -> Buffer:
    target: Buffer = stage.target.buffer if isinstance(stage, Map) else stage.target
    return target


def _with_earlier(product: Product, earlier: Any) -> Product | None:
    stage = product.stage
    if _target_of(earlier) is not stage.source or product.inner or product.gate:
        return None
    if stage.depth < 4:
        # So few channels are loaded one by one, and may as well be in planes or in a wider type.
        if isinstance(earlier, Transpose) and not product.is_planar and not stage.is_pointwise:
            if earlier[:3] == (stage.batch, stage.depth, stage.rows.size * stage.columns.size):
                return product._replace(stage=stage._replace(source=earlier.source), is_planar=True)
        elif _is_float_map(earlier, "value") and earlier.sources[0].buffer.dtype == np.float32:
            return product._replace(stage=stage._replace(source=earlier.sources[0].buffer))
    if stage.depth % 4 or not stage.is_pointwise:
        return None
    if isinstance(earlier, Depthwise) and _can_filter(earlier, stage):
        return product._replace(stage=stage._replace(source=earlier.source), inner=earlier)
    if _is_float_map(earlier, "multiply"):
        # A map has merged the axes that it can, and dropped those of length 1.
        pixels = stage.rows.size * stage.columns.size
        shape = (stage.batch, pixels, stage.depth)[stage.batch == 1 :]
        for x, gate in (earlier.sources, earlier.sources[::-1]):
            if (earlier.shape, x.strides, gate.strides) == (
                shape,
                earlier.target.strides,
                (stage.depth, 0, 1)[-len(shape) :],
            ):
                return product._replace(stage=stage._replace(source=x.buffer), gate=gate.buffer)
    return None


def _is_float_map(stage: Any, function: str, may_activate: bool = False) -> bool:
    if not isinstance(stage, Map) or stage.function != function or stage.finish is None:
        return False
    is_plain = may_activate or stage.finish.epilogue.activation == IDENTITY
    return is_plain and all(view.buffer.dtype.kind == "f" for view in (stage.target, *stage.sources))


def _can_filter(inner: Depthwise, stage: Gemm) -> bool:
    is_plain = (inner.multiplier, inner.padding_mode, inner.kept_taps) == (1, "constant", None)
    if (
        not is_plain
        or inner.axes not in ("NHWC", "HWC")
        or inner.is_separable
        or inner.taps > _MOST_INNER_TAPS
    ):
        return False
    if (inner.batch, inner.rows.out, inner.columns.out) != (stage.batch, stage.rows.size, stage.columns.size):
        return False
    if inner.source.dtype != stage.source.dtype:
        return False
    if inner.weights_quant is None:
        return inner.source.dtype.kind == "f"
    first, second = inner.requantization, stage.finish.numbers
    if first is None or second is None or stage.source.dtype not in BYTES:
        return False
    return first.table is None and first.rule == second.rule


def _with_residual(product: Product, later: Any) -> Product | None:
    stage = product.stage
    if not _is_float_map(later, "add", may_activate=True) or stage.residual is not None:
        return None
    others = [view.buffer for view in later.sources if view.buffer is not stage.target]
    is_plain = stage.finish.epilogue.activation == IDENTITY and later.shape == (stage.target.size,)
    if not is_plain or len(others) != 1 or others[0].size != stage.target.size:
        return None
    return product._replace(
        stage=stage._replace(target=later.target.buffer, residual=others[0], finish=later.finish)
    )


def _widened(product: Product, later: Any) -> Product | None:
    """A cast of the result from float16 to float32, as a model's output has."""
    stage = product.stage
    if not _is_float_map(later, "value") or later.sources[0].buffer is not stage.target:
        return None
    dtypes = [buffer.dtype for buffer in (stage.source, stage.target, later.target.buffer)]
    if (
        dtypes != [np.float16, np.float16, np.float32]
        or stage.residual
        or later.shape != (stage.target.size,)
    ):
        return None
    return product._replace(
        stage=stage._replace(
            target=later.target.buffer, finish=Finish(stage.finish.epilogue._replace(dtype=dtypes[-1]))
        )
    )
