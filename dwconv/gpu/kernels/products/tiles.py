"""The kernel and the tile that a product gets."""

import math
from typing import NamedTuple

import numpy as np

from dwconv.gpu.kernels.common import busy_items, lanes_for
from dwconv.gpu.kernels.products.product import Product
from dwconv.gpu.runtime.command import GROUP
from dwconv.gpu.runtime.device import Device

_WARP = 32
_FEW_PIXELS = 200
"""With more, tensor cores beat any team."""

# As (columns, runs, across), and the quads of a slice where they decide the size of a patch.
_GEMM = ((8, 2, 8), (8, 2, 16), (8, 1, 8), (4, 3, 8), (4, 2, 8), (4, 1, 8), (4, 1, 4), (2, 1, 8))
_FILTERING_GEMM = (
    *((4, 2, 4, 4), (4, 2, 8, 4)),
    *((4, 1, 8, 8), (4, 2, 8, 8), (4, 3, 8, 8), (8, 2, 16, 8)),
    *((2, 1, 8, 16), (4, 1, 8, 16), (4, 2, 8, 16)),
)
# As (columns, runs, team).
_MMA = ((2, 1, 1), (4, 1, 1), (4, 2, 1), (4, 1, 2), (4, 2, 2), (2, 1, 4), (2, 2, 4))
_FILTERING_MMA = ((4, 1, 1), (4, 2, 1), (4, 3, 1), (8, 1, 1), (4, 2, 2), (4, 3, 2), (2, 2, 4))
# As (columns, team).
_TEAMS = ((2, 4), (4, 16), (2, 32), (1, 64))
_FILTERING_TEAMS = ((4, 32),)


class Tile(NamedTuple):
    """Each kernel's file says what these mean. Those that it does not have are 1."""

    kernel: str
    lanes: int
    columns: int
    runs: int = 1
    across: int = 1
    quads: int = 1
    """The weights are filled up to a multiple of so many."""
    team: int = 1

    @property
    def channels(self) -> int:
        return self.runs * self.across * self.lanes

    @property
    def pixels(self) -> int:
        return self.owners // self.across * self.columns

    @property
    def owners(self) -> int:
        """The work-items that hold a tile's sums."""
        return {"gemm": GROUP, "mma": _WARP, "direct": 1}[self.kernel]

    def patch(self, product: Product) -> tuple[int, int]:
        """The rows and columns of pixels that a work-item filters together."""
        if product.inner is None:
            return 1, 1
        count = self.pixels * self.quads // GROUP if self.kernel == "gemm" else self.columns
        rows = 2 if count >= 4 and product.inner.rows.out > 1 else 1
        return rows, count // rows

    def patches(self, product: Product) -> tuple[int, int]:
        """Down and across an image."""
        (rows, columns), stage = self.patch(product), product.stage
        return -(-stage.rows.out // rows), -(-stage.columns.out // columns)

    def all_pixels(self, product: Product) -> int:
        """With those by which the patches overhang."""
        return product.stage.batch * math.prod((*self.patches(product), *self.patch(product)))

    def count(self, product: Product) -> int:
        stage = product.stage
        return -(-self.all_pixels(product) // self.pixels) * -(-stage.width // self.channels) * stage.groups

    def groups(self, product: Product) -> int:
        return -(-self.count(product) * self.owners * self.team // GROUP)


def ranked(product: Product, device: Device) -> list[Tile]:
    """The best first. The last suits every device."""
    last = _plainest(product)
    if device.max_group < GROUP:
        return [last]
    best = min(candidates(product, device), key=lambda tile: cost(product, device, tile))
    return [last] if best == last else [best, last]


def _plainest(product: Product) -> Tile:
    return Tile("direct", _lanes(product, 4), 4 if product.stage.pixels >= 4 else 1)


def _lanes(product: Product, most: int) -> int:
    return min(lanes_for(product.stage.target.dtype.itemsize, product.stage.width), most)


def _suits_tensor_cores(product: Product, device: Device) -> bool:
    """Floats need weights that came as float16, since others would lose digits."""
    stage = product.stage
    is_half = stage.weights_dtype == np.float16 and np.float16 in (stage.source.dtype, stage.target.dtype)
    is_plain = stage.groups == 1 and product.batched is None and _lanes(product, 8) >= 2
    return device.has_tensor_cores and is_plain and (is_half or stage.weights_quant is not None)


def candidates(product: Product, device: Device) -> list[Tile]:
    plainest = _plainest(product)
    leaves_idle = device.is_gpu and plainest.count(product) < busy_items(device)
    teams = team_tiles(product) if leaves_idle else []
    if product.stage.direct:
        return [plainest, *teams]
    if not _suits_tensor_cores(product, device):
        return [*gemm_tiles(product), *teams]
    is_thin = product.stage.pixels <= _FEW_PIXELS and product.inner is None
    return [*mma_tiles(product), *teams * is_thin]


def mma_tiles(product: Product) -> list[Tile]:
    stage = product.stage
    lanes, chunk = _lanes(product, 8 if stage.width > 16 else 4), 16 if stage.weights_quant else 8
    shapes = _FILTERING_MMA if product.inner else _MMA
    return [Tile("mma", lanes, columns, runs, 4, chunk * team, team) for columns, runs, team in shapes]


def gemm_tiles(product: Product) -> list[Tile]:
    stage, lanes = product.stage, _lanes(product, 4)
    is_double = stage.source.dtype == np.float64
    quads = 8 if stage.weights_quant else 2 if is_double else 4
    shapes = _FILTERING_GEMM if product.inner else [(*shape, quads) for shape in _GEMM]
    return [Tile("gemm", lanes, *shape) for shape in shapes if not is_double or shape[0] == 4]


def team_tiles(product: Product) -> list[Tile]:
    shapes = _FILTERING_TEAMS if product.inner else _TEAMS
    return [Tile("direct", _lanes(product, 4), columns, team=team) for columns, team in shapes]


class _Prices(NamedTuple):
    """In cycles of one warp. They are fitted to times on an H100, over the layers of several networks."""

    product: float
    weights: float
    """A load of 16 bytes that feeds the products."""
    pixel: float
    """Fetching one's quad or piece."""
    result: float
    joining: float
    """A result, for each halving of a team."""
    filtering: float
    """Each input of a patch, for each four channels."""
    waiting: float
    """In each turn of the loop, however few work-groups there are."""


_PRICES = {
    "gemm": _Prices(0.23, 6.7, 39, 15, 0, 48, 0),
    "direct": _Prices(1.3, 25, 0, 18, 4.5, 29, 320),
    "mma": _Prices(0, 11, 51, 19, 12, 32, 200),
}
_START, _WINDOW_FACTOR = 110, 2.1
_LONE_GROUP = 1.2
"""A compute unit hides one group's waits behind the others' work, so its first group costs this much more."""


def cost(product: Product, device: Device, tile: Tile) -> float:
    """About the cycles of the busiest compute unit."""
    stage, prices, held = product.stage, _PRICES[tile.kernel], tile.runs * tile.lanes
    results, steps, pixels = tile.columns * held, product.quad_steps, tile.columns
    if tile.kernel == "gemm":
        steps, pixels = steps * tile.quads, -(-tile.pixels * tile.quads // GROUP)
    loads = {"gemm": steps * (tile.columns + held) / 4, "direct": steps, "mma": held / 2}[tile.kernel]
    turn = prices.product * steps * results + prices.weights * loads
    turn += prices.pixel * pixels * (1 if stage.is_pointwise else _WINDOW_FACTOR)
    if product.inner:
        axes = zip(tile.patch(product), product.steps, product.inner.weights_shape, strict=False)
        inputs = math.prod((count - 1) * step + size for count, step, size in axes)
        turn += prices.filtering * inputs * (tile.quads // tile.team // 4 if tile.kernel == "mma" else 1)
    turns = -(-product.quads // max(tile.quads, tile.team))
    work = _START + turns * turn + results * (prices.result + prices.joining * math.log2(tile.team))
    rounds = -(-tile.groups(product) // max(device.compute_units, 1))
    return work * (rounds + _LONE_GROUP) + turns * prices.waiting
