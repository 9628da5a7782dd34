"""Run MobileNetV2's depthwise layers on each backend, check them against the reference, and time them."""

import argparse
import statistics
import timeit
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

import dwconv
from dwconv.cli.info import describe_cpu, describe_gpu
from dwconv.core.tensor import Tensor, split

_BACKENDS = {"cpu": describe_cpu, "gpu": describe_gpu}
_DTYPES = ("float32", "uint8")
_CALLS = 9
# The sums stay below 30 in size, where float32 is this accurate over ten terms.
_FLOAT_TOLERANCE = 2e-5


class _Layer(NamedTuple):
    size: int
    channels: int
    stride: int
    repeats: int


# All 17 have a 3x3 kernel, "same" padding and ReLU6. These are their shapes for a 224x224 image.
_LAYERS = (
    _Layer(112, 32, 1, 1),
    _Layer(112, 96, 2, 1),
    _Layer(56, 144, 1, 1),
    _Layer(56, 144, 2, 1),
    _Layer(28, 192, 1, 2),
    _Layer(28, 192, 2, 1),
    _Layer(14, 384, 1, 4),
    _Layer(14, 576, 1, 2),
    _Layer(14, 576, 2, 1),
    _Layer(7, 960, 1, 3),
)


class _Outcome(NamedTuple):
    kernel: str
    microseconds: float
    correct: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=_BACKENDS, help="only this one (default: each that is present)")


def run(args: argparse.Namespace) -> int:
    print("MobileNetV2's 17 depthwise layers with random weights, timed from host array to host array.")
    correct = True
    for backend in [args.backend] if args.backend else _BACKENDS:
        try:
            correct &= _demonstrate(backend)
        except dwconv.BackendUnavailableError as error:
            if args.backend:
                raise
            print(f"\n{backend}: skipped. {error}")
    print("\nEvery result matches the reference." if correct else "\nSome results are WRONG.")
    return 0 if correct else 1


def _demonstrate(backend: str) -> bool:
    title = f"{backend}: {_BACKENDS[backend]()}"
    rows: list[list[Any]] = []
    totals, correct = np.zeros(len(_DTYPES)), True
    for layer in tqdm(_LAYERS, f"{backend}: compiling and running", leave=False, disable=None):
        outcomes = [_try(layer, dtype, backend) for dtype in _DTYPES]
        right = all(outcome.correct for outcome in outcomes)
        cells = [cell for outcome in outcomes for cell in (outcome.kernel, outcome.microseconds)]
        shape = f"{layer.size}x{layer.size}x{layer.channels}"
        rows.append([shape, layer.stride, layer.repeats, *cells, "ok" if right else "WRONG"])
        totals += [layer.repeats * outcome.microseconds for outcome in outcomes]
        correct &= right
    count = sum(layer.repeats for layer in _LAYERS)
    rows.append(["all", None, count, *(cell for total in totals for cell in (None, total))])
    columns = [name for dtype in _DTYPES for name in (f"{dtype} kernel", "us")]
    print(f"\n{title}\n{tabulate(rows, ['input', 'stride', 'layers', *columns, 'check'], floatfmt='.0f')}")
    return correct


def _try(shape: _Layer, dtype: str, backend: str) -> _Outcome:
    rng = np.random.default_rng(0)
    x: Tensor = 6 * rng.random((1, shape.size, shape.size, shape.channels), np.float32)
    weights: Tensor = rng.random((3, 3, shape.channels), np.float32) - 0.5
    bias: Tensor = rng.random(shape.channels, np.float32) * 3
    options: dict[str, Any] = {"stride": shape.stride, "padding": "same", "activation": "relu6"}
    if dtype == "uint8":
        x, weights = dwconv.quantize(x), dwconv.quantize(weights)
        bias = dwconv.quantize(bias, x.scale * weights.scale, dtype="int32").values
        options["out_quant"] = x.quant

    plan = dwconv.DepthwiseConv2D(weights, bias, backend=backend, **options).prepare(x)
    y, _ = split("y", plan(x))
    expected, _ = split("y", dwconv.reference.depthwise_conv2d(x, weights, bias, **options))
    correct = np.allclose(y, expected, rtol=0, atol=_FLOAT_TOLERANCE)
    seconds = statistics.median(timeit.repeat(lambda: plan(x, out=y), number=1, repeat=_CALLS))
    return _Outcome(plan.kernel, seconds * 1e6, correct)
