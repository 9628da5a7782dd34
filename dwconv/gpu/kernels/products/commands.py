"""The host's side of gemm.cl, direct.cl and mma.cl."""

from functools import partial

import numpy as np

from dwconv.core.checks import real_dtype
from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.common import is_wide, longs, radices, shared_command
from dwconv.gpu.kernels.products.product import Product
from dwconv.gpu.kernels.products.tiles import Tile, ranked
from dwconv.gpu.kernels.products.weights import packed_inner, packed_numbers, packed_weights
from dwconv.gpu.runtime.command import GROUP, Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.stages import Gemm, MatMul


def gemm_commands(stage: Gemm, device: Device) -> list[Command]:
    return commands_of_product(Product(stage), device)


def matmul_commands(stage: MatMul, device: Device) -> list[Command]:
    return commands_of_product(Product(stage.as_convolution, batched=stage), device)


def commands_of_product(product: Product, device: Device) -> list[Command]:
    *better, last = ranked(product, device)
    for tile in better:
        command = _command(product, tile, device)
        turns = -(-product.quads // tile.quads) * (2 + tile.quads * product.quad_steps)
        if command.fits(GROUP) and turns <= (device.most_turns or turns):
            return [command.over_groups(tile.groups(product), GROUP)]
    device.check_turns("direct", product.quads)
    return [_command(product, last, device).over_items(last.count(product))]


def _command(product: Product, tile: Tile, device: Device) -> Command:
    stage, inner, link = product.stage, product.inner, product.link
    is_quantized, channels = stage.weights_quant is not None, stage.groups * stage.width
    steps = -(-product.quads // tile.quads) * tile.quads * product.quad_steps
    pitch = -(-stage.width // tile.channels) * tile.channels
    work = np.dtype(np.int32) if is_quantized else real_dtype(stage.source.dtype)
    fill = partial(packed_weights, stage, tile, steps, pitch)
    weights = Buffer(work, stage.groups * (steps + 1) * pitch, fill, link=link)
    numbers: Buffer | None = Buffer(work, channels, partial(packed_numbers, stage), link=link)
    if product.batched is not None:
        weights, numbers, channels = product.batched.right, None, stage.width
    filters = inner and Buffer(work, (inner.taps + 7) * inner.channels, partial(packed_inner, inner))
    others = [each for each in (stage.residual, product.gate, filters) if each]
    sizes = (stage.source.size, stage.target.size, weights.size, tile.all_pixels(product))
    defines = _defines(product, tile) | {"WIDE": int(is_wide(*sizes))}
    defines |= _filter_defines(product, inner, device) if inner else {"INNER_ROWS": 0}
    files = ("windows", *["patches"] * bool(inner), "sums", tile.kernel)
    command = shared_command(
        device,
        [*["tensor_cores"] * (tile.kernel == "mma"), *(f"products/{name}" for name in files)],
        defines,
        (stage.target, stage.source, weights, *others),
        _geometry(product, tile, steps, pitch),
        stage.finish,
        numbers,
        channels,
    )
    command.name = "separable_" * bool(inner) + tile.kernel
    return command


def _defines(product: Product, tile: Tile) -> dict[str, object]:
    stage, inner, dtype = product.stage, product.inner, product.stage.source.dtype
    is_quantized = stage.weights_quant is not None
    # A piece of filtered bytes would take too many registers, and one of float32 is two loads.
    has_pieces = tile.kernel == "mma" and dtype.itemsize <= 2 and not (inner and is_quantized)
    has_pieces = has_pieces and stage.depth * dtype.itemsize % 16 == 0
    flags = {
        "POINTWISE": stage.is_pointwise and inner is None,
        "WHOLE_QUADS": stage.depth % 4 == 0,
        "WHOLE_PIECES": has_pieces,
        "BATCHED": product.batched is not None,
        "WHOLE_FOURS": product.batched is not None and stage.width % 4 == 0,
        "PLANAR": product.is_planar,
        "GATED_INPUT": product.gate is not None,
        "HAS_RESIDUAL": stage.residual is not None,
        "HAS_WEIGHTS_ZERO": is_quantized and np.any(stage.signed_weights_zero),
    }
    return {
        **dict(zip(("LANES", "COLUMNS", "RUNS", "ACROSS", "QUADS", "TEAM"), tile[1:], strict=True)),
        **{name: int(flag) for name, flag in flags.items()},
        "GROUP": GROUP,
        **dict(zip(("PATCH_ROWS", "PATCH_COLUMNS"), tile.patch(product), strict=True)),
        "INNER_CHANNELS": 8 if has_pieces else 4,
    }


def _filter_defines(product: Product, inner: Depthwise, device: Device) -> dict[str, object]:
    row_step, column_step = product.steps
    return {
        "INNER_ROWS": inner.rows.kernel,
        "INNER_COLUMNS": inner.columns.kernel,
        "ROW_STEP": row_step,
        "COLUMN_STEP": column_step,
        "DEPTH": inner.channels if device.is_gpu else "g.depth",
        "INNER_ACTIVATION": epilogue.defines(inner.output.dtype, inner.epilogue, None)["ACTIVATION"],
    }


def _geometry(product: Product, tile: Tile, steps: int, pitch: int) -> bytes:
    stage, inner = product.stage, product.inner
    rows, columns = (inner or stage).rows, (inner or stage).columns
    sizes = longs(
        tile.count(product),
        tile.all_pixels(product),
        stage.groups,
        stage.depth,
        stage.width,
        product.quads,
        steps,
        pitch,
    )
    sizes += longs(stage.zero, product.batched.left_pitch if product.batched else 0)
    sizes += longs(inner.input.quant.zero_point if inner and inner.input.quant else 0)
    for axis in (rows, columns):
        sizes += longs(axis.size, axis.stride, axis.dilation, axis.before, axis.out)
    sizes += radices(pitch // tile.channels, stage.groups, *tile.patches(product)[::-1])
    sizes += radices(-(-stage.depth // 4), stage.columns.kernel, rows.out * columns.out)
    ending = (inner.epilogue, inner.requantization) if inner else stage.finish
    return sizes + epilogue.argument(*ending, stage.depth)
