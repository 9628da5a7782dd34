"""Times the depthwise gradients in float32 on the default OpenCL device, against PyTorch with cuDNN."""

import argparse
import inspect
import statistics
from functools import partial
from typing import Any

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

import dwconv
from benchmarks.gpu.clock import Clock
from benchmarks.layers import SUITES, Layer


def contest(clock: Clock, layer: Layer, layout: str, batch: int) -> list[tuple[float, float]]:
    """PyTorch's µs and ours, for the input's gradient and for those of the weights and the bias."""
    import torch

    from benchmarks.gpu import cudnn

    case = layer.case("float32", layout).as_2d()
    padding, order = (
        [max(sides) for sides in case.padding],
        (0, 3, 1, 2) if case.channels_last else (0, 1, 2, 3),
    )
    options = {"stride": case.stride, "padding": padding, "dilation": case.dilation, "layout": layout}
    options["weights_layout"], filters = "torch", case.filters()
    arrays = [each.repeat(batch, 0) for each in (case.x, dwconv.depthwise_conv2d(case.x, filters, **options))]
    x, gradient = map(dwconv.gpu.to_device, arrays)
    # The function uploads its weights at every call, which PyTorch's time would not include.
    _, of_input = inspect.unwrap(dwconv.depthwise_conv2d_grad_input)(
        gradient, filters, x.shape, **options
    ).prepare()
    ours = [of_input, partial(dwconv.depthwise_conv2d_grad_weights, x, gradient, filters.shape, **options)]
    images, upstream = (torch.from_numpy(each).cuda().permute(order) for each in arrays)
    weights = torch.from_numpy(filters).cuda()
    weights = weights.contiguous(memory_format=torch.channels_last) if case.channels_last else weights
    window = (case.stride, padding, case.dilation, False, [0, 0], case.groups)

    def theirs(*wanted: bool) -> Any:
        return torch.ops.aten.convolution_backward(upstream, images, weights, [len(filters)], *window, wanted)

    results = ours[0]().get().transpose(order), *(each.get() for each in ours[1]())
    for result, tensor in zip(results, theirs(True, True, True), strict=True):
        expected = tensor.cpu().numpy()
        assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max()
    times = (
        cudnn.time_graph(lambda: theirs(True, False, False)),
        cudnn.time_graph(lambda: theirs(False, True, True)),
    )
    return list(zip(times, map(clock.device_time, ours), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.gradients", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["mobilenet", "large"])
    parser.add_argument("--batch", type=int, default=64)
    args = parser.parse_args()
    clock = Clock(dwconv.gpu.to_device(np.zeros(1)).queue)
    for suite in args.suites:
        rows = []
        for layer in tqdm(SUITES[suite], suite, disable=None):
            row: dict[str, Any] = {"layer": layer.name}
            for layout in ("NHWC", "NCHW"):
                for name, (theirs, ours) in zip(
                    ("input", "weights"), contest(clock, layer, layout, args.batch), strict=True
                ):
                    row |= {f"{name}, {layout}, µs": ours, f"{name}, {layout}, ratio": theirs / ours}
            rows.append(row)
        means = {
            key: statistics.geometric_mean(row[key] for row in rows) for key in rows[0] if "ratio" in key
        }
        print(
            f"### {suite}\n",
            tabulate([*rows, {"layer": "geometric mean"} | means], "keys", "github", floatfmt=".2f"),
            "",
            sep="\n",
        )


if __name__ == "__main__":
    main()
