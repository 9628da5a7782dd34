"""Filter an image that is too large for one worker, tile by tile, on a local Dask cluster.

pip install "dask[array,distributed]"
python examples/dask_overlap.py
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from dask.utils import format_bytes

import dwconv

CHANNELS = 8
WORKER_BYTES = 2**30


def halo(kernel: tuple[int, int], dilation: tuple[int, int]) -> tuple[int, ...]:
    """How far a window reaches from its output, in rows and columns. An even one takes its longer side."""
    return tuple(((taps - 1) * step + 1) // 2 for taps, step in zip(kernel, dilation, strict=True))


def convolve(
    layer: dwconv.DepthwiseConv2D,
    image: da.Array,
    reach: tuple[int, ...],
    quant: dwconv.Quantization | None = None,
) -> da.Array:
    """`layer(image)`, lazily, for a stride of 1 and "same" padding.

    `image` is (H, W, C), with all channels in each tile. Dask holds bare arrays, so an 8-bit image's
    quantization comes as `quant`.
    """

    def convolve_tile(tile: np.ndarray) -> np.ndarray:
        if quant is None:
            return layer(tile)
        return layer(dwconv.QTensor(tile, quant.scale, quant.zero_point)).values

    # Dask adds no halo at the image's border, so the layer pads there as it would in one piece. Between
    # tiles, the outputs that saw padding lie in the halo, which Dask trims. `meta` spares a trial call.
    meta = np.empty((0, 0, 0), image.dtype)
    return da.map_overlap(convolve_tile, image, depth=(*reach, 0), boundary="none", meta=meta)


def local_cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, host="127.0.0.1", dashboard_address=None
    )


def main(size: int = 12288, tile: int = 512) -> None:
    kernel, dilation = (5, 5), (2, 2)
    weights = np.full((*kernel, CHANNELS), 1 / np.prod(kernel), np.float32)
    blur = dwconv.DepthwiseConv2D(weights, dilation=dilation, padding="same")

    # A worker makes each tile when it is needed, and drops it after use. `da.from_zarr` would read them.
    image = da.random.default_rng(0).random((size, size, CHANNELS), np.float32, chunks=(tile, tile, -1))
    blurred = convolve(blur, image, halo(kernel, dilation))
    print(f"{format_bytes(image.nbytes)} in {image.npartitions} tiles, {format_bytes(WORKER_BYTES)} a worker")

    with local_cluster() as cluster, Client(cluster) as client:
        client.run(dwconv.set_num_threads, 1)  # or each worker would take every core
        # The result is as large as the image, so reduce it, or store it with `to_zarr`.
        print(f"mean: {blurred.mean().compute():.4f}")


# Dask spawns its workers, and each imports this file.
if __name__ == "__main__":
    main()
