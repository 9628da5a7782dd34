"""Convolution across channels, the fully connected layer and the Winograd transforms, each as an einsum."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dwconv.ir.buffers import Constants
from dwconv.ops.convolution import ConvolutionSpec, FullyConnectedSpec
from dwconv.ops.matmul import MatMulSpec
from dwconv.ops.winograd import (
    FilterTransformSpec,
    InputTransformSpec,
    OutputTransformSpec,
    Tiling,
)
from dwconv.ops.winograd_matrices import MATRICES
from dwconv.reference.kernels.activations import activate
from dwconv.reference.kernels.operands import centred, centred_weights, from_nhwc, to_nhwc, windows_of
from dwconv.reference.kernels.requantization import away, finish, finish_sums, requantize, saturate


def convolve(spec: ConvolutionSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    """Every method has this one result."""
    windows = windows_of(to_nhwc(centred(x, spec.input), spec.image.axes), *spec.windows)
    weights, pixels = centred_weights(spec, constants), windows.shape[:3]
    grouped = windows.reshape(*pixels, spec.groups, -1, *windows.shape[4:])
    sums = np.einsum(
        "nhwgcij,ijcgo->nhwgo", grouped, weights.reshape(*weights.shape[:3], spec.groups, -1), optimize=True
    )
    return from_nhwc(finish_sums(spec, sums.reshape(*pixels, -1) + constants.bias), spec.image.axes)


def fully_connected(spec: FullyConnectedSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    sums = centred(x, spec.input) @ centred_weights(spec, constants)[0, 0] + constants.bias
    if spec.weights_quant is None or spec.epilogue.quant is None or spec.epilogue.rounding != "tflite":
        return finish_sums(spec, sums)
    multipliers = (
        np.float64(spec.x_quant.scale)
        * np.asarray(spec.weights_quant.scale, np.float64)
        / np.float64(spec.epilogue.target.scale)
    )
    return finish(away(saturate(sums, np.int32) * multipliers), spec.epilogue)


def matmul(spec: MatMulSpec, constants: Constants, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    sums = centred(a, spec.input) @ centred(b, spec.inputs[1])
    if (b_quant := spec.inputs[1].quant) is None:
        return activate(sums, spec.epilogue.activation)
    return requantize(sums, spec.x_quant.scale, b_quant.scale, spec.epilogue)


def _matrices(tiling: Tiling, name: str) -> list[NDArray[np.float64]]:
    return [np.array(getattr(MATRICES[form], name)) for form in zip(tiling.tile, tiling.kernel, strict=True)]


def transform_input(spec: InputTransformSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    tiling, image = spec.tiling, to_nhwc(x.astype(np.float64), spec.image.axes)
    sides = [
        (before, count * tile + span)
        for before, count, tile, span in zip(
            spec.before, tiling.counts, tiling.tile, tiling.span, strict=True
        )
    ]
    patches = sliding_window_view(np.pad(image, [(0, 0), *sides, (0, 0)]), tiling.span, axis=(1, 2))
    patches = patches[:, :: tiling.tile[0], :: tiling.tile[1]][:, : tiling.counts[0], : tiling.counts[1]]
    spectra: NDArray[Any] = np.einsum(
        "ai,bj,nyxcij->nabyxc", *_matrices(tiling, "inward"), patches, optimize=True
    )
    return spectra.reshape(spec.output.shape)


def transform_filters(spec: FilterTransformSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    axes = "ijco" if spec.channels_last else "ocij"
    spectra: NDArray[Any] = np.einsum(
        f"ai,bj,{axes}->abco", *_matrices(spec.tiling, "filters"), x.astype(np.float64)
    )
    return spectra.reshape(spec.output.shape)


def transform_output(spec: OutputTransformSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    tiling, image = spec.tiling, spec.image
    products = x.astype(np.float64).reshape(image.batch, *tiling.span, *tiling.counts, image.channels)
    tiles = np.einsum("ia,jb,nabyxc->nyixjc", *_matrices(tiling, "outward"), products, optimize=True)
    joined = tiles.reshape(image.batch, tiling.counts[0] * tiling.tile[0], -1, image.channels)
    sums = joined[:, : image.rows, : image.columns] + constants.bias
    return from_nhwc(activate(sums, spec.epilogue.activation), image.axes)
