"""A chain's operators as stages that can compute any rows of one image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dwconv.core.geometry import Window
from dwconv.cpu.kernels.gemm.planar import PlanarRows
from dwconv.cpu.kernels.methods import stages_of
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.rows import by_image_rows
from dwconv.ir.stages import Gemm, Map, Transpose, View, without_dead_taps
from dwconv.ops.filtering import FilterSpec
from dwconv.ops.spec import Spec
from dwconv.ops.transposed import TransposedSpec

Cuttable = Depthwise | Gemm | Map | Transpose


class Link(NamedTuple):
    stages: list[Cuttable]
    """A map has the images and their rows as its first axes, and a transpose as its outer one."""
    result: Buffer
    images: int
    height: int
    window: Window
    """From the rows of its inputs to those of its result."""
    rowwise: set[Buffer]
    """The buffers that it takes row by row. It may read any row of its other inputs."""

    @property
    def row_bytes(self) -> int:
        return self.result.nbytes // (self.images * self.height)

    @property
    def sources(self) -> set[Buffer]:
        return {buffer for stage in self.stages for buffer in buffers_of(stage)[1:]}

    @property
    def weight_bytes(self) -> int:
        """About so many are read for each band."""
        products = (stage for stage in self.stages if isinstance(stage, Gemm))
        return (
            sum(each.taps * each.depth * each.groups * each.width for each in products)
            * self.result.dtype.itemsize
        )


def buffers_of(stage: Cuttable) -> list[Buffer]:
    if isinstance(stage, Map):
        return [view.buffer for view in (stage.target, *stage.sources)]
    residual = [stage.residual] if isinstance(stage, Gemm) and stage.residual else []
    return [stage.target, stage.source, *residual]


def link_of(spec: Spec, buffers: Sequence[Buffer]) -> Link | None:
    """If the operator can be cut into rows."""
    if not all(buffer.size for buffer in buffers):
        return None
    if isinstance(spec, (FilterSpec, TransposedSpec)):
        return None
    shape = spec.output.shape
    stages = stages_of(spec, buffers)
    if len(stages) == 1 and isinstance(stage := without_dead_taps(stages[0]), (Depthwise, Gemm)):
        is_plain = (
            not stage.direct
            if isinstance(stage, Gemm)
            else stage.padding_mode == "constant" and stage.axes in ("NHWC", "HWC")
        )
        return (
            Link([stage], buffers[0], stage.batch, stage.rows.out, stage.rows, set(buffers))
            if is_plain
            else None
        )
    if len(shape) != 4 or not stages:
        return None
    images, height = shape[:2]
    maps = [cut for each in stages if isinstance(each, Map) and (cut := by_image_rows(each, images, height))]
    views = [(view, each.shape) for each in maps for view in (each.target, *each.sources)]
    scattered = {view.buffer for view, own in views if not _is_rowwise(view, own)}
    is_cut = len(maps) == len(stages) and not any(view.buffer.whole for view, _ in views)
    if not is_cut or any(each.target.buffer in scattered for each in maps):
        return None
    rowwise = {view.buffer for view, _ in views} - scattered
    return Link([*maps], buffers[0], images, height, Window(height, 1, 1, 1, 0, 0, height), rowwise)


def links_of_planes(depthwise: Spec, pointwise: Spec, y: Buffer, x: Buffer) -> list[Link]:
    """Of a separable convolution under NCHW, whose inner tensors then lie row by row as (N, H, C, W)."""
    middle = depthwise.buffers[0]
    (first,) = map(without_dead_taps, depthwise.stages((middle, x)))
    product = next(stage for stage in pointwise.stages() if isinstance(stage, Gemm))
    images, height, width, size = first.batch, first.rows.out, first.columns.out, middle.dtype.itemsize
    depth, channels = product.depth, product.width
    strides = {"N": height * depth * width, "H": depth * width, "C": width, "W": 1}
    middle = replace(middle, strides=tuple(strides[axis] * size for axis in first.axes))
    pixels, results, turned = (
        Buffer(middle.dtype, middle.size),
        Buffer(y.dtype, y.size),
        Buffer(y.dtype, y.size),
    )
    source = View(turned, (height * channels * width, channels * width, width, 1))
    stages: list[Cuttable] = [
        Transpose(images * height, depth, width, middle, pixels),
        product._replace(source=pixels, target=results),
        Transpose(images * height, width, channels, results, turned),
        Map(
            "copy",
            (images, height, channels, width),
            (source,),
            View(y, (source.strides[0], width, height * width, 1)),
        ),
    ]
    if first.weights_quant is None:
        stages = [PlanarRows(*product._replace(source=middle, target=y))]
    return [
        Link([replace(first, target=middle)], middle, images, height, first.rows, {x, middle}),
        Link(stages, y, images, height, product.rows, {middle, y}),
    ]


def _is_rowwise(view: View, shape: tuple[int, ...]) -> bool:
    """Whether each row of the map keeps within the same row of the buffer."""
    row, rest = divmod(view.buffer.size, shape[0] * shape[1])
    reaches = [(size - 1) * stride for size, stride in zip(shape[2:], view.strides[2:], strict=True)]
    first, last = (view.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    follows_rows = view.strides[1] == row and (shape[0] == 1 or view.strides[0] == row * shape[1])
    return not rest and follows_rows and first >= 0 and last < row


def fit_together(links: Sequence[Link]) -> bool:
    """Whether each link takes the results of earlier ones by the rows that those have."""
    heights: dict[Buffer, tuple[int, int]] = {}
    for link in links:
        for source in link.sources & heights.keys():
            if source not in link.rowwise or heights[source] != (link.images, link.window.size):
                return False
        heights[link.result] = link.images, link.height
    return all(link.images == links[-1].images for link in links)


def rows_needed(links: Sequence[Link], band: range) -> list[range]:
    """Those of each link's result that these rows of the last one depend on."""
    needed = {links[-1].result: band}
    for link in reversed(links):
        reach = link.window.reach(needed[link.result])
        for source in link.sources - {link.result}:
            others = needed.get(source, reach)
            needed[source] = range(min(reach.start, others.start), max(reach.stop, others.stop))
    return [needed[link.result] for link in links]
