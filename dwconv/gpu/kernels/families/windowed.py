"""The host's side of windowed.cl."""

import numpy as np

from dwconv.core.checks import real_dtype
from dwconv.core.stages import Windowed, fixed
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.families.step import Step, is_wide, lanes_for, longs, radices, reals


def windowed_steps(stage: Windowed, device: Device) -> list[Step]:
    rows, columns, dtype = stage.rows, stage.columns, stage.source.dtype
    lanes = lanes_for(dtype.itemsize, stage.inner)
    planes = min(max(4 // lanes, 1), 4 if stage.outer >= 4 else 1)
    sizes = (stage.inner // lanes, len(columns.first), len(rows.first))
    count = sizes[0] * sizes[1] * sizes[2] * -(-stage.outer // planes)
    taps = np.concatenate([np.stack([axis.first, axis.counts], axis=1) for axis in (rows, columns)])
    weights = np.concatenate([axis.weights.ravel() for axis in (rows, columns)])
    if stage.function in ("mean", "root_mean"):
        weights = 1 / weights
    wide = is_wide(stage.source.size, stage.target.size)
    tables = fixed(taps.astype(np.int64 if wide else np.int32)), fixed(weights.astype(real_dtype(dtype)))
    geometry = longs(
        count,
        stage.outer,
        rows.size,
        columns.size,
        stage.inner,
        rows.weights.shape[1],
        columns.weights.shape[1],
    )
    geometry += radices(*sizes) + reals(
        dtype, stage.zero, stage.scale, stage.offset, stage.coefficient, stage.power, 0
    )
    defines = {
        "FUNCTION": f"WINDOW_{stage.function.upper()}",
        "LANES": lanes,
        "PLANES": planes,
        "QUARTERS": {0.5: 2, 0.75: 3}.get(stage.power, 0),
        "WIDE": int(wide),
    }
    buffers = (stage.target, stage.source, *tables)
    return [Step(device, ["windowed"], defines, buffers, geometry, stage.finish).over_items(count)]
