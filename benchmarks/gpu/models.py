"""Times whole networks on an NVIDIA GPU against PyTorch with batch norm folded, replayed as a CUDA graph.

Each call waits for its result, and a time is the best median of several rounds, which all take in turn.
PyTorch has TF32 off, and takes the faster of its two layouts. "CPU ms" is dwconv's CPU backend on all cores.
It needs torchvision and onnx.
"""

import argparse
import copy
import itertools
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch.fx.experimental.optimization import fuse
from tqdm import tqdm

import dwconv
from benchmarks.exports import export
from benchmarks.gpu import cudnn
from benchmarks.gpu.clock import wall_time
from benchmarks.networks import Network, from_torchvision, untrained

SHAPE = (3, 224, 224)
TOLERANCES = {"float32": 1e-3, "float16": 0.2}
"""Of the logits' range. Networks with random weights magnify each rounding far more than trained ones do."""
_RUNS, _ROUNDS = 101, 5
_Calls = tuple[Callable[[], Any], Callable[[], Any]]
"""From and to the device, and from and to the host."""


def network_of(name: str) -> Network:
    return Network(partial(from_torchvision, name), SHAPE)


def export_to(path: Path) -> None:
    if not path.exists():
        torch.set_num_threads(1)
        export(network_of(path.stem), path, "script")


def images(batch: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, (batch, *SHAPE)).astype(np.float32)


def loaded(path: Path, dtype: str, batch: int) -> Any:
    precision = None if dtype == "float32" else dtype
    return dwconv.load(path, "gpu", shapes={"x": (batch, *SHAPE)}, precision=precision)


def build(path: Path, dtype: str, batch: int) -> None:
    """Leaves the programs in the driver's cache."""
    loaded(path, dtype, batch)(images(batch))


def ours(model: Any, x: Any) -> _Calls:
    resident = dwconv.gpu.to_device(x)
    return lambda: (model(resident), resident.queue.finish()), partial(model, x)


@torch.inference_mode()
def pytorch(folded: torch.nn.Module, x: Any, dtype: str, layout: torch.memory_format) -> tuple[_Calls, Any]:
    """With the logits."""
    kind = getattr(torch, dtype)
    model = copy.deepcopy(folded).to("cuda", kind, memory_format=layout)
    staged = torch.from_numpy(x).cuda()
    resident = staged.to(kind, memory_format=layout)
    replay, logits = cudnn.captured(lambda: model(resident))
    replay_whole, wide = cudnn.captured(lambda: model(staged.to(kind, memory_format=layout)).float())

    def on_device(_: object = (model, resident)) -> None:
        """A CUDA graph does not keep alive the tensors that it reads, so the default argument does."""
        replay()
        torch.cuda.synchronize()

    @torch.inference_mode()
    def host_to_host() -> Any:
        staged.copy_(torch.from_numpy(x))
        replay_whole()
        return wide.cpu().numpy()

    on_device()
    return (on_device, host_to_host), logits.float().cpu().numpy()


def _best_medians(calls: list[Callable[[], Any]]) -> Any:
    """In µs. At batch 1 the host sets the pace, and its speed changes from one moment to the next."""
    return np.min([[_median(call) for call in calls] for _ in range(_ROUNDS)], axis=0)


def _median(call: Callable[[], Any]) -> float:
    """Of as many calls as take about a twentieth of a second."""
    return wall_time(call, int(np.clip(5e4 / wall_time(call, 3), 5, _RUNS)))


def measure(path: Path, args: argparse.Namespace) -> list[dict[str, Any]]:
    folded, rows, exact = fuse(untrained(network_of(path.stem))), [], {}
    for dtype, batch in itertools.product(TOLERANCES, args.batches):
        model, x = loaded(path, dtype, batch), images(batch)
        theirs = [
            pytorch(folded, x, dtype, layout) for layout in (torch.contiguous_format, torch.channels_last)
        ]
        expected = exact.setdefault(batch, theirs[0][1])
        error, their_error = (np.abs(y - expected).max() / np.ptp(expected) for y in (model(x), theirs[1][1]))
        if not error <= TOLERANCES[dtype]:
            raise AssertionError(f"{path.stem} in {dtype} is {error:.2g} of the range from PyTorch's float32")
        row = {"network": path.stem, "dtype": dtype, "batch": batch}
        times = _best_medians([*ours(model, x), *theirs[0][0], *theirs[1][0]]).reshape(3, 2)
        for where, time, peer in zip(("", "host "), times[0], times[1:].min(axis=0), strict=True):
            row |= {
                f"{where}ms": time / 1000,
                f"PyTorch {where}ms": peer / 1000,
                f"{where}ratio": peer / time,
            }
        if (dtype, batch) == ("float32", 1):
            row["CPU ms"] = _best_medians([partial(dwconv.load(path, "cpu"), x)])[0] / 1000
        rows.append(row | {"error": error, "PyTorch's error": their_error})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.models", description=__doc__)
    default = ["mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"]
    parser.add_argument("networks", nargs="*", default=default, help="torchvision's names")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--folder", type=Path, default=Path("build/exports"), help="files there are reused")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = [args.folder / f"{name}.onnx" for name in args.networks]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(export_to, paths))
        list(pool.map(build, *zip(*itertools.product(paths, TOLERANCES, args.batches), strict=True)))
    rows = [row for path in tqdm(paths, disable=None) for row in measure(path, args)]
    print(tabulate(rows, "keys", "github", floatfmt=".3g"), end="\n\n")
    for dtype, batch in itertools.product(TOLERANCES, args.batches):
        ratios = [row["ratio"] for row in rows if (row["dtype"], row["batch"]) == (dtype, batch)]
        print(f"{dtype}, batch {batch}: geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
