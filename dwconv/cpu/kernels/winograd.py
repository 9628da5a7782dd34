"""A Winograd convolution, a few tiles at a time, so that what lies between its stages stays in the cache."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import CACHE_LINE, aligned_empty
from dwconv.cpu.codegen.values import at_most
from dwconv.cpu.kernels import gemm, tile_transform
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.cpu.runtime.executor import alone
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ir.stages import Winograd

_BLOCK_BYTES = 256 << 10
_FEWEST_TILES, _TILE_MULTIPLE = 12, 6


class _Job(NamedTuple):
    inward: Any
    product: Any
    outward: Any
    tiles: Any
    block: Any
    spectrum_bytes: Any
    product_bytes: Any
    """Of one tile."""
    products: Any
    """Where they start in the scratch memory."""


def _tiles_per_block(tiles: int, points: int, depth: int, width: int, itemsize: int) -> int:
    """Filters that no cache holds are read once for each block, so a block may be as large as they are."""
    budget = max(_BLOCK_BYTES, points * depth * width * itemsize // 2)
    most = max(budget // (points * (depth + width) * itemsize), _FEWEST_TILES)
    blocks = -(-tiles // most)
    return min(-(-tiles // (blocks * _TILE_MULTIPLE)) * _TILE_MULTIPLE, tiles)


def commands(stage: Winograd) -> list[Command]:
    whole, work = stage.product, stage.product.source.dtype
    block = _tiles_per_block(whole.batch, whole.groups, whole.depth, whole.width, work.itemsize)
    spectra, products = (
        Buffer(work, block * whole.groups * channels) for channels in (whole.depth, whole.width)
    )
    (product,) = gemm.commands(whole._replace(batch=block, source=spectra, target=products))
    (inward,), (outward,), (filters,) = map(
        tile_transform.commands, (stage.inward, stage.outward, stage.filters)
    )
    packed, transform = product.buffers[2], alone([filters], filters.buffers[:2])

    def pack(constants: Constants) -> NDArray[Any]:
        weights, transformed = (
            np.ascontiguousarray(constants.weights),
            aligned_empty((1, 1, whole.depth, whole.groups * whole.width), work),
        )
        transform.run(transformed, weights)
        return packed.filled(Constants(transformed, np.zeros(transformed.shape[-1], work)))

    spectrum_bytes, product_bytes = (buffer.size // block * work.itemsize for buffer in (spectra, products))
    start = -(-block * spectrum_bytes // CACHE_LINE) * CACHE_LINE
    job = _Job(inward, product, outward, whole.batch, block, spectrum_bytes, product_bytes, start)
    buffers = (
        outward.buffers[0],
        inward.buffers[1],
        Buffer(packed.dtype, packed.size, pack),
        outward.buffers[2],
    )
    cycles = math.prod((whole.batch, whole.groups, whole.depth + 32, whole.width)) / 32
    return [
        Command(
            f"winograd_{len(stage.outward.left)}x{len(stage.outward.right)}",
            _write,
            None,
            job,
            buffers,
            -(-whole.batch // block),
            cycles,
            start + block * product_bytes,
        )
    ]


@kernel
def _write(task: Task, _form: None) -> None:
    code, job, (y, x, packed, bias) = task.code, task.job(_Job), task.buffers(4)
    spectra, products = task.scratch, task.scratch + job.products
    with code.loop(task.first * job.block, task.end * job.block, job.block) as first:
        end = at_most(first + job.block, job.tiles)
        task.delegate(job.inward, (spectra - first * job.spectrum_bytes, x, x), (first, end))
        task.delegate(job.product, (products, spectra, packed))
        task.delegate(job.outward, (y, products - first * job.product_bytes, bias), (first, end))
