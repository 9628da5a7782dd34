"""Small convolutions that between them reach every kernel and each of its forms.

No size is a multiple of its tile, unless wide accesses need that.
"""

from typing import NamedTuple

from dwconv import Activation
from dwconv.gpu.kernels.tile import Tile
from tests.data import operands
from tests.gpu.devices import checked_kernel, forcing, posing_as_gpu


class Case(NamedTuple):
    kernel: str
    """The name that the plan must give."""
    shape: tuple
    window: tuple
    dtype: str
    options: dict
    tile: Tile | None
    """None for the tile that a real GPU gets by default."""
    is_busy: bool

    @property
    def name(self):
        return f"{self.kernel}-{self.dtype}"

    def check(self, queue):
        layout = ("NCHW" if "nchw" in self.kernel else "NHWC").replace("H", "H" * (len(self.window) - 1))
        options = {"padding": "same", "layout": layout} | self.options
        with posing_as_gpu(queue, self.is_busy), forcing(self.tile):
            assert (
                checked_kernel(queue, operands(self.shape, self.window, self.dtype, **options)) == self.kernel
            )


def case(kernel, shape, dtype, tile=None, *, is_busy=True, window=None, **options):
    window = window or tuple(map(int, kernel.split("_")[2].split("x")))
    return Case(kernel, shape, window, dtype, options, tile, is_busy)


TABLE = Activation("hard_swish", quant=(0.05, 3))

DEFAULTS = []

TUNED = [
    case("general", (2, 7, 9, 3), "float16", Tile("general"), window=(2, 3), multiplier=2, padding_mode="wrap"),
    case("general", (2, 7, 9, 3), "uint8", Tile("general"), window=(3, 2), stride=5, layout="NCHW"),
    case("sliding_nhwc_3x3_c8w2h2", (1, 5, 5, 16), "float16", Tile("sliding", 8, 2, 2, 2, 32, 1)),
    case("sliding_nhwc_3x3_c8w1h3", (1, 5, 5, 8), "int8", Tile("sliding", 8, 1, 3, 3), activation=TABLE),
    case("sliding_nhwc_2x3_c4w2h3", (2, 8, 9, 6), "float32", Tile("sliding", 4, 2, 3), multiplier=2, stride=3),
    case("sliding_nhwc_3x2_c2w3h4", (1, 7, 8, 4), "float64", Tile("sliding", 2, 3, 4), padding_mode="reflect"),
    case("sliding_nhwc_3x3_c2w2h3", (1, 7, 7, 6), "uint8", Tile("sliding", 2, 2, 3), out_quant="int32"),
    case("sliding_nchw_3x3_c1w2h3", (1, 7, 6, 3), "uint8", Tile("sliding", 1, 2, 3, 2), rounding="onnx"),
    case("planar_nchw_3x3_c1w2h3", (3, 7, 5, 5), "float16", Tile("planar", 1, 2, 3, 2, 32), multiplier=3),
    case("planar_nchw_3x2_c1w3h2", (2, 9, 11, 7), "int8", Tile("planar", 1, 3, 2, 1, 32, 1), padding_mode="edge"),
    case("staged_nhwc_3x5_c4w4h2", (2, 9, 19, 3), "float32", Tile("staged", 4, 4, 2, group=32), multiplier=2, stride=2),
    case("staged_nchw_4x6_c1w4h3", (1, 19, 21, 3), "uint8", Tile("staged", 1, 4, 3, group=8), dilation=2, padding_mode="symmetric"),
]  # fmt: skip
