"""A chain's operators as stages that can compute any rows of one image."""

from collections.abc import Sequence
from typing import NamedTuple

from dwconv.core.geometry import Window
from dwconv.cpu.kernels.methods import with_method
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.rows import by_image_rows
from dwconv.ir.stages import Gemm, Map, View
from dwconv.ops.convolution import ConvolutionSpec
from dwconv.ops.spec import Spec


class Link(NamedTuple):
    stages: list[Depthwise | Gemm | Map]
    """A map has the images and their rows as its first axes."""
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


def buffers_of(stage: Depthwise | Gemm | Map) -> list[Buffer]:
    if isinstance(stage, Map):
        return [view.buffer for view in (stage.target, *stage.sources)]
    return [stage.target, stage.source]


def link_of(spec: Spec, buffers: Sequence[Buffer]) -> Link | None:
    """If the operator can be cut into rows."""
    shape = spec.output.shape
    stages = (with_method(spec) if isinstance(spec, ConvolutionSpec) else spec).stages(buffers)
    if len(stages) == 1 and isinstance(stage := stages[0], (Depthwise, Gemm)):
        is_plain = (
            not stage.direct
            if isinstance(stage, Gemm)
            else stage.padding_mode == "constant" and stage.axes.endswith("HWC")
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
    if len(maps) < len(stages) or any(each.target.buffer in scattered for each in maps):
        return None
    rowwise = {view.buffer for view, _ in views} - scattered
    return Link([*maps], buffers[0], images, height, Window(height, 1, 1, 1, 0, 0, height), rowwise)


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
