"""A convolution for each kernel of the CPU backend, by the start of its `plan.kernel`, on every target."""

import dwconv
from tests.data import operands

_CHANNELS, _PLANES = {"shape": (2, 11, 13, 37)}, {"shape": (2, 11, 37, 3), "layout": "NCHW"}
_COLOUR = {"shape": (2, 11, 37, 1), "multiplier": 2}

KERNELS = {
    "channels_unrolled": _CHANNELS | {"kernel": (2, 2)},
    "channels_unrolled_expand": _CHANNELS | {"kernel": (2, 2), "multiplier": 2},
    "channels_loop": _CHANNELS | {"padding_mode": "reflect"},
    "channels_loop_rounds": _CHANNELS | {"kernel": (13, 13), "stride": 2, "padding_mode": "edge"},
    "channels_long_rounds": _CHANNELS | {"kernel": (17, 31), "stride": (1, 2)},
    "row_unrolled": _PLANES | {"kernel": (2, 3)},
    "row_loop": _PLANES | {"padding_mode": "wrap", "stride": 2},
    "row_loop_rounds": _PLANES | {"kernel": (7, 45)},
    "row_long_rounds": _PLANES | {"kernel": (31, 5), "dilation": (1, 2)},
    "pixels_unrolled_expand": _COLOUR | {"kernel": (2, 3)},
    "pixels_loop": {"shape": (2, 11, 37, 2), "padding_mode": "symmetric"},
}


def arguments_for(kernel, dtype):
    return operands(dtype=dtype, padding="same", **KERNELS[kernel])


def prepared(x, weights, bias=None, **options):
    kind = dwconv.DepthwiseConv2D if "H" in options["layout"] else dwconv.DepthwiseConv1D
    return kind(weights, bias, backend="cpu", **options).prepare(x)
