"""The features of dwconv's own kernels. A value is repeated where real models use it most."""

from collections.abc import Sequence
from typing import Any

from dwconv.core.activation import Activation
from dwconv.core.geometry import PADDING_MODES
from dwconv.testing.data import BYTES, FLOATS
from dwconv.testing.features import ACTIVATIONS, LAYOUTS, rank_of

_CLAMPS = (None, "relu", "relu6", Activation("lu_bounded_relu", a=1, b=-1))
_MOSTLY = (True, True, True, False)


def everything(dtypes: Sequence[str] = FLOATS + BYTES, layouts: Sequence[str] = LAYOUTS) -> dict[str, Any]:
    """The keyword arguments of `check_depthwise` or `depthwise_cases`."""
    ranks = sorted({rank_of(layout) for layout in layouts})
    features = {
        "dtypes": dtypes,
        "layouts": layouts,
        "batches": (1, 2, 3, None),
        "kernels": [(taps,) * rank for rank in ranks for taps in (3, 5)] * 4 + [3, 1, 2, 4, 5, 7, 9, 16],
        "strides": (1, 1, 2, 2, 3, 5),
        "dilations": (1, 1, 1, 2, 3, 4),
        "multipliers": (1, 1, 1, 2, 3, 4, 8),
        "paddings": ["same", "valid", *["causal"] * (1 in ranks)] * 2 + [0, 1, 2, 3, 4],
        "padding_modes": ("constant",) * 5 + PADDING_MODES,
        "ceil_mode": "all",
        "bias": _MOSTLY,
        "activations": _CLAMPS * 4 + ACTIVATIONS,
        "views": "all",
    }
    if set(dtypes) & set(BYTES):
        features |= {
            "roundings": "all",
            "weights_dtypes": "all",
            "per_channel": "all",
            "zero_points": _MOSTLY,
            "weights_zero_points": (None, None, True, False),
            "accumulators": (False, False, False, True),
        }
    return features
