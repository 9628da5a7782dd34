"""Times the plain function beside a layer and PyTorch's function, and a separable layer beside its peers."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tabulate import tabulate

import dwconv
from benchmarks.layers import SUITES, Layer
from benchmarks.models import REST, open_vino
from benchmarks.peers.litert_graph import Graph
from benchmarks.timing import one_round

_BLOCKS = [
    *[(112, 32, 1, 64), (112, 64, 2, 128), (56, 128, 1, 128), (28, 256, 1, 256), (14, 512, 1, 512)],
    *[
        (112, 32, 1, 16),
        (112, 96, 2, 24),
        (56, 144, 1, 24),
        (28, 192, 1, 32),
        (14, 576, 1, 96),
        (7, 960, 1, 160),
    ],
]
"""(size, channels, stride, outputs) in MobileNetV1 and V2."""
Ratios = Iterator[tuple[str, float]]


def _timed(runs: list[Callable[[], Any]], args: argparse.Namespace) -> list[float]:
    rest = REST * (dwconv.get_num_threads() > 1)
    rounds = [[(time.sleep(rest), one_round(run))[1] for run in runs] for _ in range(args.rounds)]
    return list(np.min(rounds, axis=0))


def function_ratios(layer: Layer, args: argparse.Namespace) -> Ratios:
    for dtype in ("float32", "int8"):
        case = layer.case(dtype)
        prepared, call = (
            case.layer("cpu"),
            partial(case.function, case.x, case.weights, case.bias, **case.options),
        )
        with_out, fresh, function = _timed([case.prepared("cpu")[1], partial(prepared, case.x), call], args)
        yield f"`layer(x)` over the function, {dtype}", fresh / function
        yield f"`layer(x, out=y)` over the function, {dtype}", with_out / function
    for layout in ("NHWC", "NCHW"):
        case = layer.case("float32", layout)
        options = case.options | {"padding": layer.kernel // 2}
        x, weights, bias = map(torch.from_numpy, (case.x, case.filters(), case.bias))
        x = x.permute(0, 3, 1, 2) if layout == "NHWC" else x
        arguments = (x, weights, bias, layer.stride, layer.kernel // 2, 1, layer.channels)
        runs = [partial(torch.conv2d, *arguments), partial(dwconv.torch.conv2d, *arguments)]
        theirs, drop_in, ours = _timed(
            [*runs, partial(case.function, case.x, case.weights, case.bias, **options)], args
        )
        yield f"`torch.conv2d` over the function, {layout}", theirs / ours
        yield f"`torch.conv2d` over `dwconv.torch.conv2d`, {layout}", theirs / drop_in


def separable_ratios(block: tuple[int, int, int, int], args: argparse.Namespace) -> Ratios:
    (size, channels, stride, outputs), rng = block, np.random.default_rng(0)
    shapes = (1, size, size, channels), (1, 3, 3, channels), channels, (outputs, 1, 1, channels), outputs
    x, filters, offsets, weights, bias = (rng.uniform(-0.3, 0.3, shape).astype("f4") for shape in shapes)
    layer = dwconv.SeparableConv2D(
        filters[0], weights.transpose(1, 2, 3, 0), bias, depthwise_bias=offsets, stride=stride,
        padding="same", depthwise_activation="relu6", backend="cpu",
    )  # fmt: skip
    y, graph = layer(x), Graph(x)
    first = schema.DepthwiseConv2DOptionsT(
        schema.Padding.SAME, stride, stride, 1, schema.ActivationFunctionType.RELU6
    )
    graph.apply(
        "DEPTHWISE_CONV_2D",
        [graph.constant(filters), graph.constant(offsets)],
        (*y.shape[:3], channels),
        first,
    )
    graph.apply(
        "CONV_2D",
        [graph.constant(weights), graph.constant(bias)],
        y.shape,
        schema.Conv2DOptionsT(strideW=1, strideH=1),
    )
    interpreter = Interpreter(model_content=graph.serialize(), num_threads=dwconv.get_num_threads())
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    np.testing.assert_allclose(y, interpreter.get_tensor(graph.last), atol=1e-4)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "block.tflite")).write_bytes(graph.serialize())
        other = open_vino(path, {"x": x}, dwconv.get_num_threads(), copies_outputs=False)
    ours, *theirs = _timed([partial(layer, x, out=y), interpreter.invoke, other], args)
    yield "LiteRT or OpenVINO over `SeparableConv2D`, float32", min(theirs) / ours


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.functions", description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rows: dict[str, dict[str, Any]] = {}
    for threads in args.threads:
        dwconv.set_num_threads(threads)
        torch.set_num_threads(threads)
        ratios: dict[str, list[float]] = {}
        layers = (function_ratios(layer, args) for layer in SUITES["mobilenet"] + SUITES["efficientnet"])
        for pairs in (*layers, *(separable_ratios(block, args) for block in _BLOCKS)):
            for name, ratio in pairs:
                ratios.setdefault(name, []).append(ratio)
        for name, each in ratios.items():
            figures = statistics.geometric_mean(each), statistics.median(each), min(each)
            rows.setdefault(name, {"ratio": name})[f"threads: {threads}"] = " / ".join(
                f"{x:.2f}" for x in figures
            )
    print(tabulate(rows.values(), "keys", "github"))


if __name__ == "__main__":
    main()
