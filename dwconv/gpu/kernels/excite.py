"""The host's side of excite.cl, and which chains of operators it can run."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY
from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.common import is_wide, lanes_for, shared_command
from dwconv.gpu.kernels.lines import ends_in_finish
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ir.stages import Gemm, Reduce

_GROUP = 256
_LONGEST = 2048
_LOCAL_BYTES = 2 * 4 * _LONGEST
_LAUNCH_BYTES = 640 << 10
"""One compute unit reads so much in about the time of a small kernel with its launch."""
_SHARE_OF_MEMORY = 4
"""When all units read at once, each is so many times slower than one alone."""


class Mean(NamedTuple):
    """From (images, pixels, channels) to (images, channels)."""

    source: Buffer
    target: Buffer
    channels: int


class Excitation(NamedTuple):
    source: Buffer
    """Images, or their means."""
    first: Gemm
    second: Gemm
    link: int
    """The first layer's place in the chain."""

    @property
    def pixels(self) -> int:
        return self.source.size // self.first.source.size

    @property
    def weights_dtype(self) -> np.dtype[Any]:
        """float16 only if both layers came so."""
        are_half = self.first.weights_dtype == self.second.weights_dtype == np.float16
        return np.dtype(np.float16 if are_half else np.float32)

    @property
    def bytes_of_group(self) -> int:
        """Those of one image, and of both layers' weights."""
        weights = 2 * self.first.depth * self.first.width
        return self.source.nbytes // self.first.pixels + weights * self.weights_dtype.itemsize


def mean_of(stages: Sequence[Any]) -> Mean | None:
    """If an operator's stages are such a mean."""
    *sums, last = stages
    if ends_in_finish(stages):
        if last.finish is None or last.finish.epilogue.activation != IDENTITY:
            return None
        target = last.target.buffer
    elif isinstance(last, Reduce):
        sums, target = [*sums, last], last.target
    else:
        return None
    images = getattr(sums[0], "outer", 0)
    if not all(isinstance(each, Reduce) and (each.function, each.outer) == ("sum", images) for each in sums):
        return None
    source, last = sums[0].source, sums[-1]
    is_mean = (
        target.size == images * last.inner
        and last.scale == target.size / source.size
        and source.dtype == target.dtype
    )
    return Mean(source, target, last.inner) if is_mean else None


def excitation_of(links: Sequence[Any], device: Device) -> Excitation | None:
    """If the links are two small layers, with or without a mean before them, and one kernel is the faster."""
    *before, first, second = links
    if not (_is_plain(first) and _is_plain(second)) or second.source is not first.target:
        return None
    if (second.depth, second.width) != (first.width, first.depth) or first.depth % 4:
        return None
    source = first.source
    if before:
        mean, *others = before
        if others or not isinstance(mean, Mean) or (mean.target, mean.channels) != (source, first.depth):
            return None
        source = mean.source
    excitation = Excitation(source, first, second, len(before))
    return excitation if _fits(excitation, device) and _pays(excitation, device) else None


def _fits(excitation: Excitation, device: Device) -> bool:
    """The kernel counts bytes in 32 bits. A work-item's loops turn less than once for 32 of them."""
    first, turns = excitation.first, excitation.bytes_of_group // 32
    has_room = max(first.depth, first.width) <= _LONGEST and device.local_bytes > _LOCAL_BYTES
    return has_room and not is_wide(excitation.bytes_of_group) and turns <= (device.most_turns or turns)


def _pays(excitation: Excitation, device: Device) -> bool:
    units, fewer_launches = max(device.compute_units, 1), 1 + excitation.link
    saved = _LAUNCH_BYTES * fewer_launches + _SHARE_OF_MEMORY * excitation.source.nbytes // units
    return -(-excitation.first.pixels // units) * excitation.bytes_of_group <= saved


def _is_plain(stage: Any) -> bool:
    if not isinstance(stage, Gemm) or not stage.is_pointwise or stage.groups > 1 or stage.residual:
        return False
    return stage.source.dtype == stage.target.dtype and stage.source.dtype in (np.float16, np.float32)


def commands_of_excitation(excitation: Excitation, device: Device, group: int = _GROUP) -> list[Command]:
    source, first, second, link = excitation
    group, channels = min(group, device.max_group), first.depth
    dtype = excitation.weights_dtype
    weights = [_weights(first, dtype, link), _weights(second, dtype, link + 1)]
    defines = {
        "GROUP": group,
        "LONGEST": _LONGEST,
        "LANES": lanes_for(source.dtype.itemsize, channels),
        "WEIGHTS": dtype.name.upper(),
        "INNER_ACTIVATION": epilogue.defines(source.dtype, *first.finish)["ACTIVATION"],
    }
    geometry = struct.pack("4i", excitation.pixels, channels, first.width, 0)
    geometry += epilogue.argument(*first.finish, first.width)
    buffers = (second.target, source, weights[0])
    command = shared_command(
        device, ["excite"], defines, buffers, geometry, second.finish, weights[1], channels
    )
    if group > 1 and not command.fits(group):
        return commands_of_excitation(excitation, device, group // 2)
    return [command.over_groups(first.pixels, group)]


def _weights(layer: Gemm, dtype: np.dtype[Any], link: int) -> Buffer:
    spare = -layer.width % (16 // dtype.itemsize)

    def packed(constants: Constants) -> NDArray[Any]:
        rows = np.pad(constants.weights.reshape(layer.depth, layer.width).astype(dtype), ((0, 0), (0, spare)))
        return np.concatenate([rows.ravel().view(np.uint32), constants.bias.view(np.uint32)])

    words = layer.depth * (layer.width + spare) * dtype.itemsize // 4 + layer.width
    return Buffer(np.dtype(np.uint32), words, packed, link=link)
