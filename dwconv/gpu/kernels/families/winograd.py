"""The host's side of tile_transform.cl, and a Winograd convolution as three launches."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.stages import Buffer, Matrix, TileGrid, TileTransform, Winograd
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.families.products import product_steps
from dwconv.gpu.kernels.families.step import Step, lanes_for, longs, radices
from dwconv.gpu.kernels.opencl import cl

_MOST_HELD = 80
"""The values of a work-item between the two matrices, which must fit its registers."""


def transform_steps(stage: TileTransform, device: Device) -> list[Step]:
    source, target, left, right = stage.source.buffer, stage.target.buffer, stage.left, stage.right
    most = 1 << max(_MOST_HELD // (len(left) * len(right[0])), 1).bit_length() - 1
    lanes = lanes_for(max(source.dtype.itemsize, target.dtype.itemsize), stage.channels, most)
    sizes = (stage.channels // lanes, stage.grid[2], stage.grid[1])
    count = stage.grid[0] * math.prod(sizes)
    geometry = longs(count, *_fields(stage.source), *_fields(stage.target)) + radices(*sizes)
    defines = {
        "LANES": lanes,
        "HAS_BIAS": int(stage.bias is not None),
        "OUT_ROWS": len(left),
        "IN_ROWS": len(left[0]),
        "OUT_COLUMNS": len(right),
        "IN_COLUMNS": len(right[0]),
    }
    suffix = "" if source.dtype == np.float64 else "f"
    prelude = f"#define LEFT {_literal(left, suffix)}\n#define RIGHT {_literal(right, suffix)}\n"
    buffers = (target, source, stage.bias or source)
    return [
        Step(
            device, ["tile_transform"], defines, buffers, geometry, stage.finish, prelude=prelude
        ).over_items(count)
    ]


def _fields(grid: TileGrid) -> tuple[int, ...]:
    return (*grid.strides, grid.offset, *grid.rows, *grid.columns)


def _literal(matrix: Matrix, suffix: str) -> str:
    return (
        "{" + ", ".join("{" + ", ".join(f"{value!r}{suffix}" for value in row) + "}" for row in matrix) + "}"
    )


def winograd_steps(stage: Winograd, device: Device) -> list[Step]:
    (product,), (filters,) = product_steps(stage.product, device), transform_steps(stage.filters, device)
    *arrays, weights, numbers = product.buffers
    work, channels = weights.dtype, stage.product.groups * stage.product.width

    def pack(constants: Constants) -> NDArray[Any]:
        transformed = np.empty((1, 1, stage.product.depth, channels), work)
        with device.failing_to("transform the weights"):
            queue = cl.CommandQueue(device.context, device.cl_device)
            memory = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, transformed.nbytes)
            filled = [
                device.constant(buffer.fill(constants)) if buffer.fill else memory
                for buffer in filters.buffers
            ]
            done = filters.enqueue(queue, [(place, 0) for place in filled], [])
            cl.enqueue_copy(queue, transformed, memory, wait_for=[done])
        return weights.filled(Constants(transformed, constants.bias))

    no_bias = Buffer(work, numbers.size, lambda _: np.zeros(channels, work))
    product.buffers = (*arrays, Buffer(work, weights.size, pack), no_bias)
    return [*transform_steps(stage.inward, device), product, *transform_steps(stage.outward, device)]
