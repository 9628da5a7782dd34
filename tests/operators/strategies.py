"""A Hypothesis strategy for each operator."""

from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from tests.data import ACTIVATIONS, BYTES, FLOATS, ROUNDINGS, VIEWS
from tests.operators.cases import BINARY, Case, products_shape
from tests.strategies import CHANNELS, epilogues, mostly, windows

dtypes = st.sampled_from(["float32", *BYTES, *FLOATS])
layouts = st.sampled_from(["NHWC", "NCHW"])
channels = st.sampled_from(CHANNELS)
sides = st.integers(1, 19)
roundings = st.sampled_from(["tflite", *ROUNDINGS])
forms = st.builds(
    lambda form, axes: tuple(tuple(size if used else 1 for used in axes) for size in form),
    st.sampled_from([(4, 3), (2, 3), (4, 5), (2, 7)]),
    st.sampled_from([(True, True), (True, False), (False, True)]),
)
"""(tile, kernel)."""


def _case(draw, name, dtype, shapes, options):
    view = draw(st.just("contiguous") | st.sampled_from(list(VIEWS))) if len(shapes[0]) > 1 else "contiguous"
    return Case(name, dtype, shapes, options, view, draw(st.integers(0, 999)))


def _image(draw, layout, size=None, depth=None):
    size, depth = size or (draw(sides), draw(sides)), depth or draw(channels)
    shape = (*size, depth) if layout == "NHWC" else (depth, *size)
    return (draw(st.integers(1, 3)), *shape) if draw(mostly) else shape


def _shape(draw):
    shape = list(draw(array_shapes(max_dims=4, max_side=6)))
    shape[draw(st.integers(0, len(shape) - 1))] = draw(channels | st.sampled_from([130, 300]))
    return tuple(shape)


def _ending(draw, dtype, activates=True):
    options = {}
    if activates:
        options["activation"] = draw(epilogues(dtype)).get("activation")
    if dtype in BYTES:
        options |= {"rounding": draw(roundings)} | draw(st.sampled_from([{}, {"out_quant": "other"}]))
    return options


@st.composite
def _convolutions(draw):
    dtype, layout = draw(dtypes), draw(layouts)
    size, kernel, window = draw(windows(ceil_mode=False) | st.just(((7, 9), (1, 1), {"ceil_mode": False})))
    groups, depth, width = (
        draw(st.sampled_from([1, 1, 1, 2, 3])),
        draw(channels),
        draw(channels | st.just(96)),
    )
    weights = (*kernel, depth, groups * width) if layout == "NHWC" else (groups * width, depth, *kernel)
    options = {name: value for name, value in window.items() if name != "ceil_mode"} | draw(epilogues(dtype))
    options |= {
        "groups": groups,
        "layout": layout,
        "method": draw(st.sampled_from(["auto", "direct", "gemm"])),
    }
    if dtype in BYTES:
        options["weights_dtype"] = draw(st.sampled_from([*BYTES, "by channel"]))
    return _case(draw, "conv2d", dtype, [_image(draw, layout, size, groups * depth), weights], options)


@st.composite
def _winograd(draw, name):
    dtype, layout, (tile, kernel) = draw(st.sampled_from(FLOATS)), draw(layouts), draw(forms)
    depth, width, size = draw(channels), draw(channels), tuple(taps + draw(sides) - 1 for taps in kernel)
    weights = (*kernel, depth, width) if layout == "NHWC" else (width, depth, *kernel)
    padding = draw(st.sampled_from(["same", "valid", 1, ((0, 5), (2, 0))]))
    image, activation = _image(draw, layout, size, depth), draw(epilogues(dtype))
    shapes, options = {
        "conv2d": ([image, weights], {"method": "winograd", "padding": padding, **activation}),
        "winograd_input_transform": ([image], {"tile": tile, "kernel": kernel, "padding": padding}),
        "winograd_filter_transform": ([weights], {"tile": tile}),
        "winograd_output_transform": (
            [products_shape(2, tile, kernel, size, width), (width,)],
            {"tile": tile, "kernel": kernel, "size": size, **activation},
        ),
    }[name]
    return _case(draw, name, dtype, shapes, options | {"layout": layout})


@st.composite
def _fully_connected(draw):
    dtype, shape = draw(dtypes), _shape(draw)
    return _case(draw, "fully_connected", dtype, [shape, (draw(channels), shape[-1])], draw(epilogues(dtype)))


@st.composite
def _local_response(draw):
    dtype, layout = draw(dtypes | st.just("int16")), draw(layouts)
    options = {
        "size": draw(st.sampled_from([5, 1, 2, 3, 4, 9, 101])),
        "alpha": draw(st.sampled_from([0.5, 1e-4, 3.0])),
        "beta": draw(st.sampled_from([0.75, 0.5, 0.6, 1.3])),
        "kappa": draw(st.sampled_from([1.0, 2.0, 0.1])),
        "scaled": draw(st.booleans()),
        "window": draw(st.sampled_from(["cross_map", "in_map_1d", "in_map_2d"])),
        "even": draw(st.sampled_from(["onnx", "torch", "acl"])),
        "layout": layout,
    }
    return _case(
        draw, "local_response_norm", dtype, [_image(draw, layout)], options | _ending(draw, dtype, False)
    )


@st.composite
def _affine(draw, name):
    dtype, layout, depth = draw(dtypes), draw(layouts), draw(channels)
    statistics = [(depth,)] * (draw(st.integers(2, 4)) if name == "batch_norm" else 2)
    shapes = [_image(draw, layout, depth=depth), *statistics]
    return _case(draw, name, dtype, shapes, {"layout": layout} | _ending(draw, dtype))


@st.composite
def _pooling(draw):
    dtype, layout = draw(dtypes), draw(layouts)
    options, size = {"kind": draw(st.sampled_from(["max", "avg", "avg", "l2"])), "layout": layout}, None
    if draw(mostly):
        kernel = draw(st.tuples(*[st.sampled_from([3, 2, 1, 5, 8])] * 2))
        pads = st.tuples(*[st.tuples(*[st.integers(0, taps - 1)] * 2) for taps in kernel])
        size = tuple(taps + draw(sides) - 1 for taps in kernel)
        options |= {
            "size": kernel,
            "stride": draw(st.sampled_from([None, 1, 2, (3, 2), (1, 4)])),
            "padding": draw(st.sampled_from(["valid", "same"]) | pads),
            "exclude_padding": draw(st.booleans()),
            "ceil_mode": draw(st.booleans()),
        }
    return _case(draw, "pool2d", dtype, [_image(draw, layout, size)], options | _ending(draw, dtype))


@st.composite
def _resizing(draw):
    dtype, layout, method = (
        draw(dtypes),
        draw(layouts),
        draw(st.sampled_from(["bilinear", "nearest", "area"])),
    )
    options = {
        "size": (draw(st.integers(1, 40)), draw(st.integers(1, 40))),
        "method": method,
        "layout": layout,
    }
    if method != "area":
        options["sampling"] = draw(st.sampled_from(["center", "top_left", "align_corners"]))
        options["border"] = draw(st.sampled_from(["edge", "constant"]))
    return _case(draw, "resize", dtype, [_image(draw, layout)], options | _ending(draw, dtype, False))


@st.composite
def _along_axes(draw, name):
    dtype, shape = draw(dtypes), _shape(draw)
    axes, shapes = st.integers(0, len(shape) - 1), [shape]
    options = {"axis": draw(axes) - draw(st.sampled_from([0, len(shape)]))}
    if name == "mean":
        options = {"axes": draw(st.lists(axes, unique=True)), "keepdims": draw(st.booleans())}
    elif name == "softmax":
        options["beta"] = draw(st.sampled_from([1.0, 0.3, 9.0]))
    else:
        axis, lengths = options["axis"] % len(shape), draw(st.lists(st.integers(0, 20), max_size=3))
        shapes += [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    return _case(draw, name, dtype, shapes, options | _ending(draw, dtype, False))


@st.composite
def _activations(draw):
    dtype = draw(dtypes)
    options = {"function": draw(st.sampled_from(ACTIVATIONS))} | _ending(draw, dtype, False)
    return _case(draw, "activation", dtype, [_shape(draw)], options)


@st.composite
def _arithmetic(draw, name):
    dtype = draw(dtypes | st.sampled_from([f"plain {each}" for each in (*BYTES, "int16", "int32")]))
    shape = _shape(draw)
    shapes = draw(
        st.just([shape] * 2)
        | st.permutations([shape, shape[-1:]])
        | mutually_broadcastable_shapes(num_shapes=2, base_shape=shape).map(
            lambda found: list(found.input_shapes)
        )
    )
    if dtype.startswith("plain"):
        return _case(draw, name, dtype, shapes, {"overflow": draw(st.sampled_from(["saturate", "wrap"]))})
    return _case(draw, name, dtype, shapes, _ending(draw, dtype))


@st.composite
def _requantizing(draw):
    integers = st.sampled_from([*BYTES, "int16", "int32"])
    scale = draw(st.sampled_from([0.03, 0.011, 2.0, 1e-5, 1e-13, 1e9]))
    options = {
        "out_quant": (scale, draw(st.integers(0, 100))),
        "dtype": draw(integers),
        "rounding": draw(roundings),
    }
    return _case(draw, "requantize", draw(integers), [_shape(draw)], options)


CASES = {
    "activation": _activations(),
    "conv2d": _convolutions(),
    "conv2d by winograd": _winograd("conv2d"),
    "fully_connected": _fully_connected(),
    "local_response_norm": _local_response(),
    "pool2d": _pooling(),
    "requantize": _requantizing(),
    "resize": _resizing(),
    "arithmetic": st.one_of(*map(_arithmetic, BINARY)),
    "batch_norm and yuv": _affine("batch_norm") | _affine("normalize_planar_yuv"),
    "winograd transforms": st.one_of(
        _winograd(f"winograd_{name}_transform") for name in ("input", "filter", "output")
    ),
    **{name: _along_axes(name) for name in ("concatenate", "mean", "softmax")},
}
