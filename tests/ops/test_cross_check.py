"""The kernels against the reference. `pytest --hypothesis-profile thorough` draws many more examples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwconv import Activation, QTensor
from tests.data import ACTIVATIONS, BYTES, FLOATS, PADDING_MODES, ROUNDINGS, operands, random_bytes
from tests.oracle import check
from tests.strategies import CHANNELS, convolutions


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NWC", "NCW"])
@pytest.mark.parametrize("dtypes", [FLOATS, BYTES], ids=["floats", "bytes"])
@given(data=st.data())
def test_any_convolution(compiled_backend, dtypes, layout, data):
    convolution = data.draw(st.sampled_from(dtypes).flatmap(lambda dtype: convolutions(dtype, layout)))
    check(compiled_backend, **convolution.arguments())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_channels_around_the_vector_width(compiled_backend, dtype):
    for channels in CHANNELS:
        check(compiled_backend, **operands((2, 6, 19, channels), dtype=dtype, padding="same"))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_rows_around_the_vector_width(compiled_backend, dtype):
    for width in CHANNELS:
        check(compiled_backend, **operands((1, 5, width, 3), dtype=dtype, layout="NCHW", padding="same"))


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "NHWC"), ("uint8", "NCHW")])
def test_padding_modes(compiled_backend, padding_mode, dtype, layout):
    options = {"dtype": dtype, "layout": layout, "padding_mode": padding_mode}
    check(compiled_backend, **operands((1, 9, 20, 17), padding=((2, 1), (1, 3)), **options))
    # Padding that is wider than the input reflects or wraps more than once.
    check(compiled_backend, **operands((1, 2, 3, 17), padding=7, **options))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda activation: activation.name)
def test_float_activations_over_the_whole_range(compiled_backend, activation):
    sizes = np.concatenate([np.linspace(0, 12, 250), np.geomspace(1e-20, 1e15, 200), np.arange(50, 112)])
    x = np.stack([sizes, -sizes]).astype(np.float32).reshape(1, 4, 16, 16)
    check(compiled_backend, x, np.ones((1, 1, 16)), activation=activation)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("activation", ["relu6", "silu", "gelu"])
def test_activations_in_other_precisions(compiled_backend, dtype, activation):
    check(compiled_backend, **operands((1, 7, 9, 20), dtype=dtype, activation=activation))


@pytest.mark.parametrize("dtype", BYTES)
def test_quantized_activations(compiled_backend, dtype):
    before = (0.04, int(np.iinfo(dtype).min) + 131)
    for each in ACTIVATIONS:
        for quant in [before] if each.bounds is None else [before, None]:
            activation = Activation(each.name, a=each.a, b=each.b, quant=quant)
            check(compiled_backend, **operands((1, 7, 9, 20), dtype=dtype, activation=activation))


@pytest.mark.parametrize("x_dtype", BYTES)
@pytest.mark.parametrize("weights_dtype", BYTES)
@pytest.mark.parametrize("zero_points", [(0, 255), (255, 0), (0, 0), (255, 255)], ids=str)
def test_accumulators_at_extreme_zero_points(compiled_backend, x_dtype, weights_dtype, zero_points):
    rng = np.random.default_rng(0)
    x, weights = (
        QTensor(random_bytes(rng, shape, dtype), 0.5, int(np.iinfo(dtype).min) + zero_point)
        for shape, dtype, zero_point in zip(
            [(1, 7, 9, 20), (3, 3, 20)], [x_dtype, weights_dtype], zero_points, strict=True
        )
    )
    check(compiled_backend, x, weights, padding="same", out_quant="int32")


def test_a_weight_zero_point_for_each_channel(compiled_backend):
    arguments = operands((1, 7, 9, 20), dtype="uint8", padding="same")
    zero_points = np.linspace(0, 255, 20).astype(int)
    arguments["weights"] = QTensor(arguments["weights"].values, np.linspace(0.002, 0.01, 20), zero_points, -1)
    check(compiled_backend, **arguments)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@given(seed=st.integers(0, 2**32), exponents=st.lists(st.integers(-34, 9), min_size=2, max_size=2))
def test_requantization_at_and_beside_ties(compiled_backend, rounding, seed, exponents):
    """Each channel has a multiplier of its own, and a bias that puts its 256 sums across a tie."""
    rng, channels = np.random.default_rng(seed), 64
    scales = np.float32(2 ** rng.uniform(min(exponents), max(exponents) + 1, channels))
    scales[::4] = 2 ** np.floor(np.log2(scales[::4]))  # Only these give exact ties.
    ties = (rng.integers(-130, 130, channels) + 0.5) / scales
    bias = np.clip(ties, -(2**31), 2**31 - 1).astype(np.int32)
    x = np.tile(np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1), channels)
    weights = QTensor(np.ones((1, 1, channels), np.int8), scales, axis=-1)
    check(compiled_backend, QTensor(x, 0.3), weights, bias, out_quant=(0.3, -3), rounding=rounding)
