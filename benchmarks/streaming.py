"""Time the memory-bound operators beside a copy of the same bytes."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

import dwconv
from benchmarks.case import agrees, values, with_values
from benchmarks.other_layers import as_model
from benchmarks.paths import aligned
from benchmarks.timing import in_turn


class Work(NamedTuple):
    """An operator on one image of `size` rows and columns and `channels`."""

    name: str
    function: Callable[..., Any]
    size: int
    channels: int
    options: dict[str, Any] = {}  # noqa: RUF012
    inputs: int = 1

    def arguments(
        self, dtype: str, layout: str, batch: int
    ) -> tuple[list[Any], list[Any], dict[str, Any]] | None:
        """The inputs, the other tensors and the options. None if the operator does not take this dtype."""
        name, rng, options = self.function.__name__, np.random.default_rng(0), dict(self.options)
        if (name == "requantize") != (dtype == "int8") and name in ("requantize", "winograd_input_transform"):
            return None
        sizes = {"N": batch, "H": self.size, "W": self.size, "C": self.channels}
        shape = [sizes[axis] for axis in layout]
        inputs: list[Any] = [(4 * rng.random(shape, np.float32) - 2) for _ in range(self.inputs)]
        if dtype == "int8":
            inputs = [
                dwconv.quantize(x, 0.016 + 0.0013 * index, 3, dtype=dtype) for index, x in enumerate(inputs)
            ]
            if name in ("add", "multiply", "batch_norm", "normalize_planar_yuv", "requantize"):
                options["out_quant"] = (0.0271, -5)
            if name == "concatenate":
                inputs = [with_values(inputs[0], x.values) for x in inputs]
        else:
            inputs = [x.astype(dtype) for x in inputs]
        options |= {"layout": layout} if "layout" in self.function.__wrapped__.__kwdefaults__ else {}  # type: ignore[attr-defined]
        options |= {"axis": layout.index("C")} if name in ("softmax", "concatenate") else {}
        options |= {"axes": (layout.index("H"), layout.index("W"))} if name == "mean" else {}
        statistics = [
            rng.uniform(0.5, 1.5, self.channels)
            for _ in range(2 * (name in ("batch_norm", "normalize_planar_yuv")))
        ]
        return inputs, statistics, options


WORK = (
    Work(
        "Winograd input F(4, 3)",
        dwconv.winograd_input_transform,
        56,
        64,
        {"tile": 4, "kernel": 3, "padding": 1},
    ),
    Work(
        "Winograd input F(2, 3)",
        dwconv.winograd_input_transform,
        56,
        64,
        {"tile": 2, "kernel": 3, "padding": 1},
    ),
    Work("relu6", dwconv.activation, 112, 96, {"function": "relu6"}),
    Work("silu", dwconv.activation, 112, 96, {"function": "silu"}),
    Work("batch norm", dwconv.batch_norm, 112, 96),
    Work("YUV", dwconv.normalize_planar_yuv, 640, 3),
    Work("add", dwconv.add, 112, 96, inputs=2),
    Work("multiply", dwconv.multiply, 112, 96, inputs=2),
    Work("concatenate", dwconv.concatenate, 112, 48, inputs=2),
    Work("requantize", dwconv.requantize, 112, 96),
    Work("max pool 3x3 s2", dwconv.pool2d, 112, 96, {"kind": "max", "size": 3, "stride": 2, "padding": 1}),
    Work("average pool 2x2", dwconv.pool2d, 112, 96, {"kind": "avg", "size": 2}),
    Work("average pool 3x3", dwconv.pool2d, 112, 96, {"kind": "avg", "size": 3, "stride": 1, "padding": 1}),
    Work("mean", dwconv.mean, 56, 384),
    Work("nearest to 2x", dwconv.resize, 56, 96, {"size": 112, "method": "nearest"}),
    Work("bilinear to 2x", dwconv.resize, 56, 96, {"size": 112}),
    Work("area to a half", dwconv.resize, 112, 96, {"size": 56, "method": "area"}),
    Work("softmax", dwconv.softmax, 35, 1000),
    Work("softmax", dwconv.softmax, 257, 21),
)


def measure(
    work: Work, dtype: str, layout: str, backend: str, batch: int, timer: Callable[..., tuple[float, float]]
) -> tuple[float, float] | None:
    """The operator's µs and the copy's."""
    arguments = work.arguments(dtype, layout, batch if backend == "cpu" else 1)
    if arguments is None:
        return None
    inputs, statistics, options = arguments

    def tensors(inputs: list[Any]) -> list[Any]:
        return [inputs] if work.function is dwconv.concatenate else [*inputs, *statistics]

    expected = values(work.function(*tensors(inputs), **options, backend="reference"))
    if backend == "gpu":
        inputs = [dwconv.gpu.to_device(with_values(x, values(x).repeat(batch, 0))) for x in inputs]
    name = work.function.__name__
    _, run = as_model(lambda graph, *xs: graph.apply(name, *tensors(list(xs)), **options), inputs, backend)
    out = run()
    if not agrees(out if backend == "cpu" else dwconv.gpu.to_host(out[-1:]), expected, steps=1):
        raise AssertionError(f"{work.name} differs from the reference in {dtype}, {layout}")
    return timer(run, out.nbytes + sum(values(x).nbytes for x in inputs))


def _on_the_host(run: Callable[[], Any], nbytes: int) -> tuple[float, float]:
    source = aligned(np.ones(nbytes // 2, np.uint8))
    times = in_turn({"run": run, "copy": functools.partial(np.copyto, aligned(source), source)})
    return times["run"], times["copy"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--batch", type=int, help="default: 1 on the CPU, 64 on a GPU")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16", "int8"])
    parser.add_argument("--layouts", nargs="+", default=["NHWC", "NCHW"])
    parser.add_argument("--only", default="", help="a part of the names to run")
    args = parser.parse_args()
    dwconv.set_num_threads(1)
    timer, batch = _on_the_host, args.batch or 1
    if args.backend == "gpu":
        from benchmarks.gpu.clock import Clock

        clock, batch = Clock(dwconv.gpu.to_device(np.zeros(1)).queue), args.batch or 64

        def timer(run: Callable[[], Any], nbytes: int) -> tuple[float, float]:
            return clock.device_time(run), clock.copy_time(nbytes)

    rows = []
    for work in tqdm([work for work in WORK if args.only in work.name], disable=None):
        row = {"operator": f"{work.name}, {work.size}x{work.channels}"}
        for dtype in args.dtypes:
            for layout in args.layouts:
                times = measure(work, dtype, layout, args.backend, batch, timer)
                row[f"{dtype} {layout}"] = f"{times[0] / times[1]:.1f}× ({times[0]:.0f})" if times else ""
        rows.append(row)
    print("The operator's time over a copy's, and in µs\n", tabulate(rows, "keys", "github"), sep="\n")


if __name__ == "__main__":
    main()
