"""Which neighbouring nodes a model runs as one kernel on a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dwconv.gpu.kernels.depthwise.weights import Traits
from dwconv.gpu.kernels.excite import commands_of_excitation, excitation_of, mean_of
from dwconv.gpu.kernels.methods import stages_of
from dwconv.gpu.kernels.products import commands_of_product
from dwconv.gpu.kernels.products.product import Product, product_of
from dwconv.gpu.kernels.separable import commands_in_turn
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer
from dwconv.ops.chains import ChainSpec
from dwconv.ops.spec import Spec

_SHORT_FILTER = 1 << 15
"""The multiply-adds for each compute unit, up to which a depthwise layer takes less time than its launch."""
_LONGEST_PIXEL = 9000
"""One work-group filters a whole pixel. So many multiply-adds take it as long as a launch."""
_SPARE_WIDTH = 256
"""Up to so many result channels, units that would be idle take the tiles that repeat a short filter."""
_WIDEST_RESULT = 64
"""A wider product has several tiles of channels, each of which would filter the same inputs."""
_LEAST_PIXEL_BYTES = 64
"""Shorter pixels leave work-items with nothing to filter."""


@dataclass(frozen=True)
class Fusing:
    device: Device

    has_bands = False

    def link_of(self, spec: Spec, buffers: Sequence[Buffer]) -> Any:
        return link_of(spec, buffers)

    def cost_of(self, links: Sequence[Any], threads: int) -> int | None:
        if excitation := excitation_of(links, self.device):
            return excitation.second.target.nbytes
        product = product_of(links)
        if product is None or not filtering_pays(product, self.device):
            return None
        return product.stage.target.nbytes

    def threads_that_pay(self, commands: Sequence[Any]) -> int:
        return 1


def link_of(spec: Spec, buffers: Sequence[Buffer]) -> Any:
    """An operator's one stage, or the mean that its stages make, or else None."""
    if not all(buffer.size for buffer in buffers):
        return None
    stages = stages_of(spec, buffers)
    if stages and (mean := mean_of(stages)):
        return mean
    return stages[0] if len(stages) == 1 else None


def filtering_pays(product: Product, device: Device) -> bool:
    """Whether the depthwise filter, if there is one, runs faster inside the product than before it.

    On a CPU it saves nothing, and takes long to build.
    """
    stage, inner = product.stage, product.inner
    if inner is None or not device.is_gpu:
        return inner is None
    of_pixel = stage.depth * inner.taps
    is_short = (
        stage.pixels * of_pixel * max(stage.width / _SPARE_WIDTH, 1) <= _SHORT_FILTER * device.compute_units
    )
    # Filtering bytes takes about twice as long as filtering floats.
    if is_short and of_pixel * (2 if stage.weights_quant else 1) <= _LONGEST_PIXEL:
        return True
    pixel_bytes = stage.depth * stage.source.dtype.itemsize
    is_thin = stage.width <= _WIDEST_RESULT and pixel_bytes >= _LEAST_PIXEL_BYTES
    return is_thin and inner.taps <= 9 and stage.weights_quant is None


def fuses(spec: ChainSpec) -> bool:
    """Whether a `Runner` takes the whole chain, and not only each of its links."""
    return product_of(_links(spec, spec.buffers)) is not None


def commands_of_chain(
    spec: ChainSpec, buffers: Sequence[Buffer], traits: Traits | None, device: Device
) -> list[Command]:
    """`traits` are those of the first link."""
    links = _links(spec, buffers)
    if excitation := excitation_of(links, device):
        return commands_of_excitation(excitation, device)
    product = product_of(links)
    assert product is not None
    # Only `separable_conv2d` asks for a filter that does not pay. A model has left the two layers apart.
    if device.is_gpu and not filtering_pays(product, device):
        assert traits is not None
        if commands := commands_in_turn(product, traits, device):
            return commands
    return commands_of_product(product, device)


def _links(spec: ChainSpec, buffers: Sequence[Buffer]) -> list[Any]:
    return list(map(link_of, spec.links, spec.link_buffers(*buffers)))
