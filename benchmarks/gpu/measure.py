"""The measurements. Every result is checked against the reference before it is timed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

import dwconv
from benchmarks.case import Case, agrees, values, with_values
from benchmarks.gpu.batches import Batches
from benchmarks.gpu.clock import Clock, wall_time
from benchmarks.layers import Layer

Row = dict[str, Any]
IMAGES = 2
"""A batch repeats this many random images, which keeps the reference quick."""


def prepare(layer: Layer, dtype: str, layout: str, batches: list[int]) -> tuple[Case, Any, Any]:
    """The case, its reference result, and that with PyTorch's even padding.

    Run in several processes, it also fills the driver's cache of builds.
    """
    case, queue = layer.case(dtype, layout, IMAGES), dwconv.gpu.to_device(np.zeros(1)).queue
    for batch in batches:
        x = cl.array.empty(queue, (batch, *case.x.shape[1:]), dtype)
        case.layer("gpu").prepare(with_values(case.x, x))
    expected = case.run("reference")
    even = tuple((max(sides),) * 2 for sides in case.padding)
    return case, expected, expected if even == case.padding else replace(case, padding=even).run("reference")


def on_device(clock: Clock, batches: Batches, case: Case, expected: Any, batch: int) -> Row:
    layer, x = case.layer("gpu"), with_values(case.x, batches.repeat(values(case.x), batch))
    y = layer(x)
    _check(values(y)[:IMAGES].get(), batches.repeats(values(y), IMAGES), expected)
    return {"kernel": layer.prepare(x).kernel, "dwconv": clock.device_time(lambda: layer(x, out=y))}


def pytorch(case: Case, expected: Any, batch: int) -> Row:
    """PyTorch adds cuDNN's bias in a second kernel, so its time without one is given too."""
    from benchmarks.gpu import cudnn

    call = cudnn.convolution(case, batch, with_bias=True)
    result = cudnn.first_images(call(), case)
    # It rounds float16 before the bias and again after, so it is allowed more error than dwconv.
    error = np.abs(result.astype(np.float32) - expected[: len(result)]).max()
    if not error <= 4 * max(1e-5, np.finfo(expected.dtype).eps) * np.abs(expected).max():
        raise AssertionError(f"PyTorch's result is off by {error}")
    unbiased = cudnn.convolution(case, batch, with_bias=False)
    return {"PyTorch": cudnn.time_graph(call), "PyTorch, no bias": cudnn.time_graph(unbiased)}


def launch_costs(clock: Clock) -> Row:
    """The host's µs for each call, and the device's for the least that a kernel can take."""
    costs = {"bare PyOpenCL enqueue": clock.host_time(clock.bare_enqueue)}
    for dtype in ("float32", "uint8"):
        case = Layer(7, 960, 3).case(dtype)
        layer, x = case.layer("gpu"), dwconv.gpu.to_device(case.x, clock.queue)
        y = layer(x)
        costs[f"layer(x, out=y), {dtype}"] = clock.host_time(lambda f=layer, x=x, y=y: f(x, out=y))
        costs[f"layer(x), {dtype}"] = clock.host_time(lambda f=layer, x=x: f(x))
    return costs | {"an empty kernel, on the device": clock.device_time(clock.bare_enqueue)}


def host_to_host(clock: Clock, case: Case, expected: Any, batch: int) -> Row:
    x = case.x[np.arange(batch) % IMAGES]
    on_gpu, on_cpu, queue = case.layer("gpu"), case.layer("cpu"), clock.queue
    y = on_gpu(x)
    _check(y[:IMAGES], np.array_equal(y[IMAGES:], y[:-IMAGES]), expected)
    inward, outward = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, array.nbytes) for array in (x, y))
    return {
        "MiB in and out": (x.nbytes + y.nbytes) / 2**20,
        "layer(x, out=y)": wall_time(lambda: on_gpu(x, out=y)),
        "layer(x)": wall_time(lambda: on_gpu(x)),
        "pageable copies": wall_time(
            lambda: (cl.enqueue_copy(queue, inward, x), cl.enqueue_copy(queue, y, outward))
        ),
        "CPU backend": wall_time(lambda: on_cpu(x, out=y)),
    }


def _check(first: Any, others_repeat_them: bool, expected: Any) -> None:
    if not (agrees(first, expected[: len(first)]) and others_repeat_them):
        raise AssertionError("dwconv's result differs from the reference")
