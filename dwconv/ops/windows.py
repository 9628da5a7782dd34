"""The window stages that pooling and resizing share."""

from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Taps, Windowed, flat_map
from dwconv.ops.spec import EVERY_BYTE, Image, Spec, Stages


def over_pixels(
    spec: Spec, function: str, image: Image, rows: Taps, columns: Taps, y: Buffer, x: Buffer
) -> Windowed:
    """A window on each map, computed in floats."""
    outer, inner = image.outer_and_inner
    zero = spec.x_quant.zero_point
    return Windowed(function, outer, rows, columns, inner, x, y, spec.finish_reals, zero, spec.rescaling)


def selection(spec: Spec, stage: Windowed) -> Stages:
    """A window that picks one of its values. 8-bit ones are then looked up, if the epilogue changes any."""
    if spec.input.quant is None:
        yield stage
        return
    yield stage._replace(finish=None, zero=0, scale=1.0)
    table = spec.byte_table(spec.input)
    if (table != EVERY_BYTE).any():
        yield flat_map("table", stage.target, stage.target, numbers=table)
