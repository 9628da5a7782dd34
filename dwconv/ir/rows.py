"""A stage for a range of its output rows, and the input rows that this needs.

The rows of a window or a convolution are those of one image. Other stages count their outermost axis.
"""

from dataclasses import replace

from dwconv.core.tensor import TensorInfo
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.stages import (
    ArgMax,
    Gather,
    Gemm,
    Map,
    Reduce,
    Softmax,
    Stage,
    Taps,
    Transpose,
    View,
    Windowed,
)

_BY_OUTER_AXIS = (ArgMax, Gather, Reduce, Softmax, Transpose)


def output_rows(stage: Stage) -> int:
    """How many there are. A stage that cannot be cut has one."""
    if isinstance(stage, Map):
        return stage.shape[0]
    if isinstance(stage, _BY_OUTER_AXIS):
        return stage.outer
    if isinstance(stage, Windowed) and _can_cut(stage):
        return len(stage.rows.first)
    return stage.rows.out if isinstance(stage, (Depthwise, Gemm)) and _can_cut(stage) else 1


def input_rows(stage: Stage, rows: range) -> range:
    """The rows of the source from the first to the last that these output rows read."""
    if isinstance(stage, (Depthwise, Gemm)):
        return stage.rows.reach(rows) if _can_cut(stage) else range(stage.rows.size)
    if isinstance(stage, Windowed):
        if not _can_cut(stage):
            return range(stage.rows.size)
        first, counts = (values[rows.start : rows.stop] for values in (stage.rows.first, stage.rows.counts))
        return range(int(first.min()), int((first + counts).max()))
    return rows


def for_rows(stage: Stage, rows: range, image: int = 0) -> Stage:
    """The stage that computes only these rows. Its buffers are parts of the whole stage's."""
    if isinstance(stage, Map):
        return _map_rows(stage, rows)
    if isinstance(stage, _BY_OUTER_AXIS):
        source, target = (
            _rows_of(buffer, 1, stage.outer, 0, rows) for buffer in (stage.source, stage.target)
        )
        return stage._replace(outer=len(rows), source=source, target=target)
    if isinstance(stage, Windowed) and _can_cut(stage):
        return _window_rows(stage, rows, image)
    if not isinstance(stage, (Depthwise, Gemm)) or not _can_cut(stage):
        return stage
    window, inputs = stage.rows.part(rows), stage.rows.reach(rows)
    if isinstance(stage, Gemm):
        source = _rows_of(stage.source, stage.batch, stage.rows.size, image, inputs)
        target = _rows_of(stage.target, stage.batch, stage.rows.out, image, rows)
        residual = stage.residual and _rows_of(stage.residual, stage.batch, stage.rows.out, image, rows)
        return stage._replace(batch=1, rows=window, source=source, target=target, residual=residual)
    source, x = _view_rows(stage, stage.source, stage.input, stage.x_strides, image, inputs)
    target, y = _view_rows(stage, stage.target, stage.output, stage.y_strides, image, rows)
    return replace(stage, source=source, target=target, input=x, output=y, batch=1, rows=window)


def _can_cut(stage: Depthwise | Gemm | Windowed) -> bool:
    """Padding that repeats the input may read any row, and "normalize" pairs equal rows of both tensors."""
    if isinstance(stage, Windowed):
        return stage.function != "normalize"
    return isinstance(stage, Gemm) or stage.padding_mode == "constant"


def _rows_of(buffer: Buffer, images: int, height: int, image: int, rows: range) -> Buffer:
    width = buffer.size // (images * height)
    return buffer.part((image * height + rows.start) * width, len(rows) * width)


def _map_rows(stage: Map, rows: range) -> Map:
    def moved(view: View) -> View:
        return view._replace(offset=view.offset + rows.start * view.strides[0])

    shape = (len(rows), *stage.shape[1:])
    return stage._replace(shape=shape, sources=tuple(map(moved, stage.sources)), target=moved(stage.target))


def _window_rows(stage: Windowed, rows: range, image: int) -> Windowed:
    whole, kept = stage.rows, slice(rows.start, rows.stop)
    inputs = input_rows(stage, rows)
    return stage._replace(
        outer=1,
        rows=Taps(len(inputs), whole.first[kept] - inputs.start, whole.counts[kept], whole.weights[kept]),
        source=_rows_of(stage.source, stage.outer, whole.size, image, inputs),
        target=_rows_of(stage.target, stage.outer, len(whole.first), image, rows),
    )


def _view_rows(
    stage: Depthwise, buffer: Buffer, info: TensorInfo, strides: tuple[int, ...], image: int, rows: range
) -> tuple[Buffer, TensorInfo]:
    """With the channels first, the rows of one image do not lie together. So the part keeps its strides."""
    sizes = dict(zip(stage.axes, info.shape, strict=True)) | {"N": 1, "H": len(rows)}
    part = TensorInfo([sizes[axis] for axis in stage.axes], info.dtype, info.quant)
    image_stride, row_stride, *_ = stage.in_nhwc_order(strides, 0)
    start = (image * image_stride + rows.start * row_stride) // info.dtype.itemsize
    return replace(buffer.part(start, part._nbytes // info.dtype.itemsize), strides=strides), part


def by_image_rows(stage: Map, images: int, height: int) -> Map | None:
    """The same map with the images and their rows as its first two axes, if its strides allow that."""
    views = (stage.target, *stage.sources)
    axes = [(size, [view.strides[axis] for view in views]) for axis, size in enumerate(stage.shape)]
    leading = []
    for wanted in (images, height):
        while len(axes) > 1 and axes[0][0] == 1:
            del axes[0]
        size, strides = axes[0]
        if size % wanted:
            return None
        axes[0] = size // wanted, strides
        leading.append((wanted, [stride * (size // wanted) for stride in strides]))
    if len(axes) > 1 and axes[0][0] == 1:
        del axes[0]
    shape, by_axis = zip(*leading, *axes, strict=True)
    target, *sources = (
        view._replace(strides=own) for view, own in zip(views, zip(*by_axis, strict=True), strict=True)
    )
    return stage._replace(shape=shape, sources=tuple(sources), target=target)
