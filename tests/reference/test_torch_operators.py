"""The other operators' reference against PyTorch, in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dwconv import reference
from tests.strategies import windows

torch = pytest.importorskip("torch")
F = torch.nn.functional
many = settings(max_examples=max(60, settings().max_examples))
sides = st.integers(1, 30)


def random(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))) * 4 - 2


def assert_as_torch(expected, name, x, *arguments, **options):
    """`x` is NCHW, and the operator gets it in both layouts."""
    operator = getattr(reference, name)
    np.testing.assert_allclose(operator(x, *arguments, layout="NCHW", **options), expected, 1e-10, 1e-12)
    if name == "conv2d":
        arguments = (arguments[0].permute(2, 3, 1, 0), *arguments[1:])
    turned = operator(x.permute(0, 2, 3, 1), *arguments, **options)
    np.testing.assert_allclose(turned, expected.permute(0, 2, 3, 1), 1e-10, 1e-12)


@many
@given(
    windows(ceil_mode=False),
    st.sampled_from([(1, 4, 5), (2, 3, 2), (6, 1, 2)]),
    st.tuples(*[st.integers(0, 3)] * 2),
)
def test_convolution(window, channels, padding):
    (_, kernel, options), (groups, depth, width) = window, channels
    size = (np.subtract(kernel, 1) * options["dilation"] + 6).tolist()
    x, weights, bias = (
        random(2, groups * depth, *size),
        random(groups * width, depth, *kernel),
        random(groups * width),
    )
    options = {
        "stride": options["stride"],
        "dilation": options["dilation"],
        "padding": padding,
        "groups": groups,
    }
    assert_as_torch(F.conv2d(x, weights, bias, **options), "conv2d", x, weights, bias, **options)


@many
@given(st.integers(2, 5), st.integers(1, 4), st.integers(0, 2), st.booleans(), st.booleans(), sides, sides)
def test_pooling(size, stride, padding, ceil_mode, exclude_padding, rows, columns):
    x, options = (
        random(2, 3, rows + size, columns + size),
        {"stride": stride, "padding": min(padding, size // 2), "ceil_mode": ceil_mode},
    )
    assert_as_torch(F.max_pool2d(x, size, **options), "pool2d", x, "max", size, **options)
    for kind, power in (("avg", 1), ("l2", 2)):
        means = F.avg_pool2d(x**power, size, count_include_pad=not exclude_padding, **options)
        assert_as_torch(
            means ** (1 / power), "pool2d", x, kind, size, exclude_padding=exclude_padding, **options
        )
    assert_as_torch(F.adaptive_avg_pool2d(x, 1), "pool2d", x, "avg")


@many
@given(sides, sides, st.tuples(sides, sides))
def test_resize(rows, columns, size):
    x = random(1, 2, rows, columns)
    assert_as_torch(F.interpolate(x, size, mode="bilinear"), "resize", x, size)
    corners = F.interpolate(x, size, mode="bilinear", align_corners=True)
    assert_as_torch(corners, "resize", x, size, sampling="align_corners")
    nearest = F.interpolate(x.float(), size, mode="nearest")
    assert_as_torch(nearest, "resize", x.float(), size, method="nearest", sampling="top_left")
    grid = F.affine_grid(torch.eye(2, 3, dtype=torch.float64)[None], (1, 2, *size), align_corners=False)
    assert_as_torch(F.grid_sample(x, grid, align_corners=False), "resize", x, size, border="constant")
    # On a grid that both sizes divide, what an output covers is a whole window.
    fine = x.repeat_interleave(size[0], 2).repeat_interleave(size[1], 3)
    assert_as_torch(F.avg_pool2d(fine, (rows, columns)), "resize", x, size, method="area")


@pytest.mark.parametrize("size", [1, 2, 4, 5, 15])
def test_local_response_norm(size):
    x, options = random(2, 9, 7, 8), {"alpha": 0.7, "beta": 0.6, "kappa": 1.5, "even": "torch"}
    assert_as_torch(F.local_response_norm(x, size, 0.7, 0.6, 1.5), "local_response_norm", x, size, **options)
    along_rows = F.local_response_norm(x.transpose(1, 3), size, 0.7 * size, 0.6, 1.5).transpose(1, 3)
    assert_as_torch(along_rows, "local_response_norm", x, size, window="in_map_1d", scaled=False, **options)
    squares = F.avg_pool2d(F.pad(x**2, (size // 2, (size - 1) // 2) * 2), size, 1)
    assert_as_torch(
        x / (1.5 + 0.7 * squares) ** 0.6, "local_response_norm", x, size, window="in_map_2d", **options
    )


def test_batch_norm():
    x, (mean, var, gamma, beta) = random(2, 5, 3, 4), random(4, 5) + 2.5
    assert_as_torch(
        F.batch_norm(x, mean, var, gamma, beta, eps=0.1), "batch_norm", x, mean, var, gamma, beta, eps=0.1
    )
    assert_as_torch(F.batch_norm(x, mean, var).relu(), "batch_norm", x, mean, var, activation="relu")
    assert_as_torch((x - mean[:, None, None]) / var[:, None, None], "normalize_planar_yuv", x, mean, var)
    np.testing.assert_allclose(
        reference.batch_norm(x[..., 0, 0], mean, var), F.batch_norm(x[..., 0, 0], mean, var)
    )


def test_operators_without_a_layout():
    x, weights, bias = random(2, 3, 7), random(5, 7), random(5)
    for ours, theirs in (
        (reference.fully_connected(x, weights, bias), F.linear(x, weights, bias)),
        (reference.softmax(x, 1, beta=0.5), F.softmax(x / 2, 1)),
        (reference.mean(x, (0, -1), keepdims=True), x.mean((0, -1), keepdim=True)),
        (reference.activation(x, "gelu"), F.gelu(x)),
        (reference.subtract(x, weights[0], activation="silu"), F.silu(x - weights[0])),
    ):
        np.testing.assert_allclose(ours, theirs, 1e-10, strict=True)
