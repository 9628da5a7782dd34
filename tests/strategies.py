"""`dwconv.testing`'s strategy with all of our features, and the parts of it that other operators share."""

from hypothesis import strategies as st

from dwconv.core.activation import as_activation
from dwconv.testing import depthwise_cases
from dwconv.testing.case import as_table
from dwconv.testing.data import BYTES
from dwconv.testing.everything import everything
from dwconv.testing.features import CHANNELS

__all__ = ["CHANNELS", "convolutions", "epilogues", "mostly", "windows"]

mostly = st.sampled_from([True, True, True, False])


def convolutions(dtype, layout):
    return depthwise_cases(**everything([dtype], [layout]))


def _cases(dtype, layout, *names):
    features = everything([dtype], [layout])
    return depthwise_cases(dtypes=dtype, layouts=layout, **{name: features[name] for name in names})


@st.composite
def windows(draw, rank=2, ceil_mode=True):
    """(the input's size, the kernel, the options that place it), such that at least one window fits."""
    names = ["kernels", "strides", "dilations", "paddings", *["ceil_mode"] * ceil_mode]
    case = draw(_cases("float32", "NHWC" if rank == 2 else "NWC", *names))
    options = {name: getattr(case, name) for name in ("stride", "dilation", "padding", "ceil_mode")}
    return case.size, case.kernel, options


@st.composite
def epilogues(draw, dtype):
    if dtype not in BYTES:
        return {"activation": draw(_cases("float32", "NHWC", "activations")).activation}
    case = draw(_cases(dtype, "NHWC", "activations", "weights_dtypes", "accumulators", "roundings"))
    if case.accumulators:
        return {"weights_dtype": case.weights_dtype, "out_quant": "int32"}
    activation, function = case.activation, as_activation(case.activation)
    # A clamp may go through a table too.
    if function.bounds is None or not draw(mostly):
        activation = as_table(function, dtype)
    return {"weights_dtype": case.weights_dtype, "activation": activation, "rounding": case.rounding}
