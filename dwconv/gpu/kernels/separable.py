"""A depthwise layer and a 1x1 convolution as two kernels, which take a few images at a time."""

from dataclasses import replace

from dwconv.gpu.kernels.depthwise.selection import select
from dwconv.gpu.kernels.depthwise.weights import Traits
from dwconv.gpu.kernels.products import commands_of_product
from dwconv.gpu.kernels.products.product import Product
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer

MOST_BYTES_BETWEEN = 32 << 20
"""Of the tensor between the two kernels. It is meant to stay in the last-level cache."""


def commands_in_turn(product: Product, traits: Traits, device: Device) -> list[Command] | None:
    """None if the batch cannot be cut into small enough pieces at aligned addresses."""
    stage, inner = product.stage, product.inner
    assert inner is not None
    batch, ends = stage.batch, (stage.source, stage.target)
    most = MOST_BYTES_BETWEEN // (inner.target.nbytes // batch)
    if not most or (most < batch and any(buffer.nbytes // batch % 16 for buffer in ends)):
        return None
    images = -(-batch // -(-batch // most))

    def piece(buffer: Buffer, first: int) -> Buffer:
        return buffer.part(buffer.size // batch * first, buffer.size // batch * images)

    x, y = (piece(buffer, 0) for buffer in ends)
    between = Buffer(inner.target.dtype, inner.target.size // batch * images)
    filtering = replace(inner.for_batch(images), source=x, target=between)
    multiplying = product._replace(stage=stage._replace(batch=images, source=between, target=y), inner=None)
    pair = [select(filtering, traits, device).command, *commands_of_product(multiplying, device)]
    # The last piece overlaps the one before it, so that all have the same kernels and packed weights.
    firsts = [min(first, batch - images) for first in range(images, batch, images)]
    moves = [{x: piece(stage.source, first), y: piece(stage.target, first)} for first in firsts]
    return pair + [command.on_other_buffers(move) for move in moves for command in pair]
