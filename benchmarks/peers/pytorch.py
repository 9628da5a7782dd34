"""PyTorch: the plain operator, oneDNN with prepacked weights, and the quantized engines."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.case import Case, values
from benchmarks.other_layers import RESPONSE, ResponseCase
from benchmarks.paths import Path, aligned, with_byte_types

warnings.filterwarnings("ignore", ".*quantized tensor creation functions.*deprecated")


def paths(case: Case, threads: int) -> Iterator[Path]:
    torch.set_num_threads(threads)
    if isinstance(case, ResponseCase):
        yield _path(
            "local_response_norm",
            case,
            partial(torch.nn.functional.local_response_norm, _input(case), *RESPONSE),
        )
        return
    # PyTorch pads both sides alike. Its own "same" does the same work on windows moved by one.
    case = replace(case, padding=tuple(_even(*sides) for sides in case.padding))
    if case.out_quant is None:
        yield from _float_paths(case)
    else:
        yield from _quantized_paths(with_byte_types(case, "uint8", "int8"))


def _even(before: int, after: int) -> tuple[int, int]:
    return (max(before, after),) * 2


def _float_paths(case: Case) -> Iterator[Path]:
    x, bias, window = _input(case), torch.from_numpy(case.bias), _window(case)
    memory_format = torch.channels_last if case.channels_last else torch.contiguous_format
    weights = torch.from_numpy(case.filters()).contiguous(memory_format=memory_format)
    yield _path("conv2d", case, partial(torch.conv2d, x, weights, bias, **window))

    geometry = [window[name] for name in ("padding", "stride", "dilation", "groups")]
    packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *geometry, list(x.shape))
    run = partial(torch.ops.mkldnn._convolution_pointwise.default, x, packed, bias, *geometry, "none", [], "")
    # This operator returns channels last, whatever it is given.
    yield _path("oneDNN prepacked", case, run if case.channels_last else lambda: run().contiguous())


def _quantized_paths(case: Case) -> Iterator[Path]:
    assert case.out_quant is not None
    x, filters, geometry = _input(case), torch.from_numpy(case.filters()), _window(case).values()
    x_quant, quant = (float(case.x.scale), case.x.zero_point), case.weights.quant
    scales = torch.tensor(np.broadcast_to(quant.scale, len(filters)))
    zero_points = torch.full((len(filters),), quant.zero_point)
    bias = torch.from_numpy(case.bias) * scales * x_quant[0]

    x_tensor = torch._make_per_tensor_quantized_tensor(x, *x_quant)
    if quant.axis is None:
        weights = torch._make_per_tensor_quantized_tensor(filters, float(quant.scale), quant.zero_point)
    else:
        weights = torch._make_per_channel_quantized_tensor(filters, scales.double(), zero_points, 0)
    for engine in ("fbgemm", "qnnpack"):
        torch.backends.quantized.engine = engine
        packed = torch.ops.quantized.conv2d_prepack(weights, bias, *geometry)
        yield _path(engine, case, partial(torch.ops.quantized.conv2d.new, x_tensor, packed, *case.out_quant))

    if quant.zero_point == 0:  # oneDNN has no zero point for weights.
        packed = torch.ops.onednn.qconv_prepack(filters, scales, *x_quant, *geometry, list(x.shape))
        arguments = (x, *x_quant, packed, scales, zero_points, bias, *geometry, *case.out_quant)
        convolve = torch.ops.onednn.qconv_pointwise.default
        yield _path("oneDNN prepacked", case, partial(convolve, *arguments, None, "none", [], ""))


def _input(case: Case) -> torch.Tensor:
    x = torch.from_numpy(aligned(values(case.x)))
    return x.permute(0, 3, 1, 2) if case.channels_last else x


def _window(case: Case) -> dict[str, Any]:
    return {
        "stride": list(case.stride),
        "padding": [before for before, _ in case.padding],
        "dilation": list(case.dilation),
        "groups": case.groups,
    }


def _path(name: str, case: Case, run: Callable[[], torch.Tensor]) -> Path:
    def result() -> NDArray[Any]:
        y = run()
        y = y.int_repr() if y.is_quantized else y
        return (y.permute(0, 2, 3, 1) if case.channels_last else y).numpy()

    return Path(name, run, result, case)
