"""A trace as C99, which is C++ too: a file for each tensor and each node, and a header that declares them.

Names from the model's file appear only inside string literals, never in identifiers or comments.
"""

import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.errors import ArgumentValueError
from dwconv.core.geometry import Window
from dwconv.core.quantization import INTEGER_RANGES
from dwconv.graph.nodes import Node
from dwconv.graph.trace_json import from_text

HEADER = "trace.h"
_TYPES = "trace_types.h"
_LONGEST_LITERAL = 4095
"""C99 promises no longer string, and -pedantic warns of one."""
_LETTERS = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in "\"'\\?" else f"\\{byte:03o}" for byte in range(256)
]
"""Octal escapes end after three digits, while hex ones take in the next letter. ?? starts a trigraph."""
_MACROS = {
    "float32": {"inff": "INFINITY", "nanf": "NAN"},
    "float64": {"inf": "INFINITY", "nan": "NAN"},
    **{name: {str(np.iinfo(name).min): f"{name.upper()}_MIN"} for name in ("int32", "int64")},
}
"""For the values that have no literal. In C, the least integer is the negative of one that does not fit."""
_PATTERNS = {"float32": "%.8ef", "float64": "%r", "uint32": "%du", "uint64": "%du"}
_PER_LINE, _PER_WRITE = 16, 2**16


def _held_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype({"bool": "uint8", "float16": "uint16"}.get(dtype.name, dtype.name))


def _type_of(dtype: np.dtype[Any]) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{_held_as(dtype)}_t")


def _literals(values: NDArray[Any]) -> str:
    """Each is followed by a comma."""
    name = values.dtype.name
    pattern, (lines, rest) = _PATTERNS.get(name, "%d") + ",", divmod(values.size, _PER_LINE)
    text = ((pattern * _PER_LINE + "\n") * lines + pattern * rest) % tuple(values.tolist())
    for number, macro in _MACROS.get(name, {}).items():
        text = text.replace(number, macro)
    return text


def read_values(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The flat array that `write_tensor` wrote. One that is empty has a single 0."""
    text, held = path.read_text("latin-1").partition("= {")[2].partition("}")[0], _held_as(dtype)
    for number, macro in _MACROS.get(held.name, {}).items():
        text = text.replace(macro, number)
    text = text.replace("f,", ",") if held == np.float32 else text.replace("u,", ",")
    try:
        # An older NumPy only warns, and gives the numbers up to the first that it cannot read.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return np.fromstring(text.strip(), held, sep=",").view(dtype)
    except (ValueError, DeprecationWarning) as error:
        raise ArgumentValueError(f"{path} must be an array as `dwconv trace` writes it: {error}") from error


class _Source:
    """The definitions of one file. Its own have different names from any other's, so files may be joined."""

    def __init__(self, stem: str) -> None:
        self._stem, self._lines = stem, dict[str, None]()

    def array(self, kind: str, items: str) -> str:
        if not items:
            return "NULL"
        name = f"{self._stem}_part{len(self._lines)}"
        self._lines[f"static const {kind} {name}[] = {{{items}}};\n"] = None
        return name

    def numbers(self, dtype: str, values: Any) -> str:
        array = np.ravel(np.array([] if values is None else values, dtype))
        return self.array(_type_of(array.dtype), _literals(array))

    def text(self, text: str | None) -> str:
        if text is None:
            return "NULL"
        letters = [_LETTERS[byte] for byte in text.encode(errors="backslashreplace")]
        if len(letters) < _LONGEST_LITERAL:
            return '"' + "".join(letters) + '"'
        return self.array("char", "".join(f"'{letter}'," for letter in letters) + "0")

    def tensor(self, index: int | None) -> str:
        if index is None:
            return "NULL"
        self._lines[_declared("trace_tensor", index)] = None
        return f"&trace_tensor_{index:04}"

    def define(self, kind: str, index: int, fields: Mapping[str, object]) -> str:
        """C++ has no designators before 2020, so the fields go in order and comments name them."""
        body = "".join(f"    {value}, /* {name} */\n" for name, value in fields.items())
        return (
            f"{''.join(self._lines)}{_declared(kind, index)}const {kind} {kind}_{index:04} = {{\n{body}}};\n"
        )


def _declared(kind: str, index: int) -> str:
    return f"TRACE_EXTERN const {kind} {kind}_{index:04};\n"


def _array_of(tensor: Mapping[str, Any]) -> str:
    """C has no empty array."""
    size = max(math.prod(tensor["shape"]), 1)
    return f"const {_type_of(np.dtype(tensor['dtype']))} trace_values_{tensor['index']:04}[{size}]"


def write_tensor(path: Path, values: NDArray[Any], tensor: Mapping[str, Any]) -> None:
    """`tensor` is its entry in the manifest."""
    index, quant = tensor["index"], tensor["quant"] or {"scale": [], "zero_point": [], "axis": None}
    source, scales = _Source(f"trace_tensor_{index:04}"), np.ravel(quant["scale"])
    fields = {
        "index": index,
        "name": source.text(tensor["name"]),
        "dtype": f"TRACE_{values.dtype.name.upper()}",
        "rank": values.ndim,
        "shape": source.numbers("int32", values.shape),
        "count": values.size,
        "bytes": values.nbytes,
        "values": f"trace_values_{index:04}",
        "scale_count": scales.size,
        "scale": source.numbers("float32", scales),
        "zero_point": source.numbers("int32", np.broadcast_to(quant["zero_point"], scales.shape)),
        "axis": -1 if quant["axis"] is None else quant["axis"] % values.ndim,
    }
    flat = (np.ravel(values) if values.size else np.zeros(1, values.dtype)).view(_held_as(values.dtype))
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f'#include "{_TYPES}"\n\nTRACE_EXTERN {_array_of(tensor)};\n{_array_of(tensor)} = {{\n')
        file.writelines(_literals(flat[at : at + _PER_WRITE]) for at in range(0, flat.size, _PER_WRITE))
        file.write(f"\n}};\n\n{source.define('trace_tensor', index, fields)}")


def write_nodes(folder: Path, nodes: Sequence[Node], manifest: Mapping[str, Any]) -> None:
    """Writes the headers and the lists too."""
    for node, entry in zip(nodes, manifest["nodes"], strict=True):
        _write(folder / f"node_{node.index:04}.c", f'#include "{_TYPES}"\n\n{_node(node, entry)}')
    lists = {
        "tensor": ("trace_tensor", range(len(manifest["tensors"]))),
        "node": ("trace_node", range(len(nodes))),
        "input": ("trace_tensor", list(manifest["inputs"].values())),
        "output": ("trace_tensor", list(manifest["outputs"].values())),
    }
    header = [f'#ifndef DWCONV_TRACE_H\n#define DWCONV_TRACE_H\n\n#include "{_TYPES}"\n\n']
    header += ["/* These lists are in trace.c, and each ends in NULL. The nodes run in order. */\n"]
    definitions = [f'#include "{HEADER}"\n']
    for name, (kind, indices) in lists.items():
        array = f"const {kind} *const trace_{name}s[TRACE_{name.upper()}_COUNT + 1]"
        header.append(f"#define TRACE_{name.upper()}_COUNT {len(indices)}\nTRACE_EXTERN {array};\n")
        items = "".join(f"    &{kind}_{index:04},\n" for index in indices)
        definitions.append(f"\n{array} = {{\n{items}    NULL\n}};\n")
    header += ["\n", *(_declared("trace_node", node.index) for node in nodes), "\n"]
    for tensor in manifest["tensors"]:
        header += [_declared("trace_tensor", tensor["index"]), f"TRACE_EXTERN {_array_of(tensor)};\n"]
    _write(folder / _TYPES, resources.files("dwconv.graph").joinpath(_TYPES).read_text("ascii"))
    _write(folder / HEADER, "".join(header) + "\n#endif\n")
    _write(folder / "trace.c", "".join(definitions))


def _write(path: Path, text: str) -> None:
    path.write_text(text, "ascii", newline="\n")


def _node(node: Node, entry: Mapping[str, Any]) -> str:
    source, inputs, rule = _Source(f"trace_node_{node.index:04}"), entry["inputs"], entry["rule"]
    is_float, has_shift = node.output.dtype.kind == "f", entry["shift"] is not None
    whole = INTEGER_RANGES.get(node.output.dtype, INTEGER_RANGES[np.dtype(np.int32)])
    bounds = np.array(entry["clamp"] or (-math.inf, math.inf), np.float64)
    is_2d = "stride" in node.options and node.options["layout"] in ("NHWC", "NCHW")
    rows, columns = (
        (axis.kernel, axis.stride, axis.dilation, axis.before, axis.after)
        for axis in (node.call.spec.windows if is_2d else [Window(*[0] * 7)] * 2)
    )
    options = [_option(source, *named) for named in _flattened(entry["options"])]
    fields = {
        "index": node.index,
        "operator_name": source.text(node.operator),
        "input_count": len(inputs),
        "inputs": source.array(
            "trace_input",
            "".join(f"{{{source.text(role)}, {source.tensor(index)}}}, " for role, index in inputs.items()),
        ),
        "x": source.tensor(next(iter(inputs.values()), None)),
        **{role: source.tensor(inputs.get(role)) for role in ("weights", "bias")},
        **{role: source.tensor(entry[role]) for role in ("accumulators", "output")},
        "layout": source.text(node.options.get("layout")),
        "rows": _braced("int32", rows),
        "columns": _braced("int32", columns),
        "rule": "TRACE_RULE_" + (rule or "none").upper().replace("-", "_"),
        "multiplier_count": len(entry["multiplier"] or ()),
        "multiplier": source.numbers("int32", entry["multiplier"] if has_shift else None),
        "shift": source.numbers("int32", entry["shift"]),
        "real_multiplier": source.numbers("float64", None if has_shift else entry["multiplier"]),
        "clamp": _braced("int32", whole if is_float else np.clip(bounds, *whole)),
        "real_clamp": _braced("float64", bounds if is_float else (-math.inf, math.inf)),
        **{name: _braced("int32", entry[name] or (0, 0)) for name in ("input_multipliers", "input_shifts")},
        "option_count": len(options),
        "options": source.array("trace_option", "".join(options) + "\n" * bool(options)),
    }
    return source.define("trace_node", node.index, fields)


def _braced(dtype: str, numbers: Iterable[float]) -> str:
    return "{" + _literals(np.array(numbers, dtype)).removesuffix(",") + "}"


def _flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


def _option(source: _Source, name: str, value: Any) -> str:
    text, numbers = value if isinstance(value, str) else json.dumps(value), list(_numbers_in(value))
    fields = [source.text(name), source.text(text), str(len(numbers)), source.numbers("float64", numbers)]
    return f"\n    {{{', '.join(fields)}}},"


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(number := from_text(value), Fraction | int | float | None):
        yield math.nan if number is None else float(number)
