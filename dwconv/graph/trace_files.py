"""A model's trace as files: one for each tensor, named by its index, and a manifest."""

import json
import math
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from dwconv.core.activation import Activation
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import Tensor, join, split
from dwconv.graph.model import ACCUMULATORS, Model
from dwconv.graph.nodes import Node, Value

FORMAT, VERSION = "dwconv-trace", 1
MANIFEST = "manifest.json"
ENCODINGS = ("npy", "hex")


def write_trace(model: Model, inputs: Mapping[str, NDArray[Any]], folder: Path, encoding: str) -> int:
    """The inputs must have the model's own shapes. Gives the number of tensors."""
    computed = {name: join(inputs[name], info.quant) for name, info in model.inputs.items()}
    computed |= model.trace(inputs, accumulators=True)
    indices: dict[Value | str, int] = {}
    tensors: list[tuple[str, Tensor]] = []

    def index_of(value: Value | str) -> int:
        key = value.name if isinstance(value, Value) and value.data is None else value
        if key not in indices:
            indices[key] = len(tensors)
            tensors.append((key, computed[key]) if isinstance(key, str) else (key.name, key.argument()))
        return indices[key]

    def entry(node: Node) -> dict[str, Any]:
        sums = node.output.name + ACCUMULATORS
        return {
            "index": node.index,
            "operator": node.operator,
            "inputs": {role: index_of(value) for role, value in node.inputs.items()},
            "accumulators": index_of(sums) if sums in computed else None,
            "output": index_of(node.output),
            "options": node.options,
            **node.rescaling._asdict(),
        }

    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "encoding": encoding,
        "inputs": {name: index_of(name) for name in model.inputs},
        "nodes": [entry(node) for node in model.nodes],
        "outputs": {name: index_of(value) for name, value in model._flow.outputs.items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    manifest["tensors"] = [
        _write(folder / f"{index:04}.{encoding}", *named)
        for index, named in enumerate(tqdm(tensors, "tensors", leave=False, disable=None))
    ]
    # It comes last, so a folder with a manifest is whole.
    (folder / MANIFEST).write_text(json.dumps(_plain(manifest), indent=1) + "\n", encoding="utf-8")
    return len(tensors)


def _write(path: Path, name: str, tensor: Tensor) -> dict[str, Any]:
    values, quant = split(name, tensor)
    if path.suffix == ".npy":
        np.save(path, np.asarray(values, order="C"))
    else:
        text = values.astype(values.dtype.newbyteorder(">")).tobytes().hex("\n", values.itemsize)
        path.write_bytes(text.encode() + b"\n" * bool(text))
    return {"file": path.name, "name": name, "dtype": values.dtype, "shape": values.shape, "quant": quant}


def _plain(value: Any) -> Any:
    """As strict JSON has it. An infinite number becomes "inf" or "-inf"."""
    if isinstance(value, Quantization):
        value = {"scale": value.scale, "zero_point": value.zero_point, "axis": value.axis}
    elif isinstance(value, Activation):
        value = vars(value)
    elif isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    elif isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    is_text = isinstance(value, (np.dtype, Fraction)) or (
        isinstance(value, float) and not math.isfinite(value)
    )
    return str(value) if is_text else value
