"""Hypothesis strategies for whole convolutions."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

from dwconv import Activation
from tests.data import ACTIVATIONS, BYTES, PADDING_MODES, ROUNDINGS, VIEWS, mapped, operands

# On, below and above the 4, 8 and 16 lanes of a vector, and the 32 and 64 bytes.
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65)


@dataclass
class Convolution:
    """Holds no data, so that a failing example prints short and can be pasted into a test."""

    shape: tuple
    kernel: tuple
    dtype: str
    options: dict = field(default_factory=dict)
    view: str = "contiguous"
    batched: bool = True
    biased: bool = True

    def arguments(self):
        arguments = operands(self.shape, self.kernel, self.dtype, **self.options)
        arguments["x"] = mapped(arguments["x"], lambda x: VIEWS[self.view](x if self.batched else x[0]))
        if not self.biased:
            del arguments["bias"]
        return arguments


@st.composite
def convolutions(draw, dtype, layout):
    rank = len(layout) - 2
    options = {
        "layout": layout,
        "seed": draw(st.integers(0, 999)),
        "multiplier": draw(st.sampled_from([1, 1, 1, 2, 3, 4, 8])),
        **draw(epilogues(dtype)),
    }
    size, kernel, window = draw(windows(rank))
    window["padding_mode"] = draw(st.just("constant") | st.sampled_from(PADDING_MODES))
    shape = (draw(st.integers(1, 3)), *size, draw(st.sampled_from(CHANNELS)))
    view, batched, biased = draw(st.sampled_from(list(VIEWS))), draw(mostly), draw(mostly)
    return Convolution(shape, kernel, dtype, options | window, view, batched, biased)


@st.composite
def windows(draw, rank=2, ceil_mode=True):
    """(the input's size, the kernel, the options that place it), such that at least one window fits."""

    def per_axis(*values):
        return draw(st.tuples(*[st.sampled_from(values)] * rank))

    kernel = draw(st.sampled_from([(3,) * rank, (5,) * rank, *[per_axis(3, 1, 2, 4, 5, 7, 9, 16)] * 2]))
    stride, dilation = per_axis(1, 1, 2, 2, 3, 5), per_axis(1, 1, 1, 2, 3, 4)
    sides = st.tuples(st.integers(0, 4), st.integers(0, 4))
    padding = draw(st.sampled_from(["same", "valid", "causal"][: 4 - rank]) | st.tuples(*[sides] * rank))
    least = (np.subtract(kernel, 1) * dilation) + 1
    if padding != "valid":
        least = np.maximum(least - np.sum(padding, 1), 1) if isinstance(padding, tuple) else [1] * rank
    size = tuple(int(low) + draw(st.integers(0, 20 if rank == 2 else 150)) for low in least)
    window = {"stride": stride, "dilation": dilation, "padding": padding}
    return size, kernel, window | {"ceil_mode": ceil_mode and draw(st.booleans())}


mostly = st.sampled_from([True, True, True, False])
_clamps = st.sampled_from([None, "relu", "relu6", Activation("lu_bounded_relu", a=1, b=-1)])


@st.composite
def epilogues(draw, dtype):
    if dtype not in BYTES:
        return {"activation": draw(_clamps | st.sampled_from(ACTIVATIONS))}
    weights = {"weights_dtype": draw(st.sampled_from(BYTES))}
    if not draw(mostly):
        return weights | {"out_quant": "int32"}
    before = (0.05, int(np.iinfo(dtype).min) + 120)
    tables = [Activation(each.name, a=each.a, b=each.b, quant=before) for each in ACTIVATIONS]
    activation = draw(_clamps | st.sampled_from(tables))
    return weights | {"activation": activation, "rounding": draw(st.sampled_from(ROUNDINGS))}
