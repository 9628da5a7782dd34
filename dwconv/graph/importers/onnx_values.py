"""An ONNX node's inputs and attributes, as Python's values."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.graph.draft import Draft
from dwconv.graph.importers.common import integers
from dwconv.graph.importers.reader import Translation, checked_info
from dwconv.graph.nodes import Value

_DTYPES = {
    getattr(onnx.TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(name, name.upper())): np.dtype(
        name
    )
    for name in (
        "float32",
        "float16",
        "float64",
        "uint8",
        "int8",
        "int16",
        "uint16",
        "int32",
        "int64",
        "bool",
    )
}


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in _DTYPES:
        raise UnsupportedOperatorError(f"on {onnx.TensorProto.DataType.Name(code)}")
    return _DTYPES[code]


def array_of(tensor: Any) -> NDArray[Any]:
    info = checked_info(tensor.dims, dtype_of(tensor.data_type))
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise UnsupportedOperatorError("with external data in an attribute")
    needed = Value("", info).nbytes
    if tensor.HasField("raw_data") and len(tensor.raw_data) != needed:
        raise ModelError(
            f"{info.dtype} of shape {info.shape} needs {needed} bytes, got {len(tensor.raw_data)}"
        )
    return np.asarray(onnx.numpy_helper.to_array(tensor))


class Operator(NamedTuple):
    translation: Translation
    inputs: list[Any]
    node: Any
    outputs: int
    opset: int
    ending: dict[str, Any]
    """`out_quant`, if the inputs are quantized."""

    @property
    def graph(self) -> Draft:
        return self.translation.graph

    @property
    def x(self) -> Value:
        return self.input(0)

    def input(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise ModelError(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    return array_of(value)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def required(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise ModelError(f"attribute {name} is missing")
        return value

    def numbers(self, name: str, index: int) -> Any:
        """Integers that older opsets have as an attribute, and newer ones as an input. None if neither."""
        value = self.optional(index)
        return self.get(name) if value is None else integers(value, name)

    def insist(self, name: str, *supported: Any) -> Any:
        """An attribute whose default is the first of those."""
        if (value := self.get(name, supported[0])) not in supported:
            raise UnsupportedOperatorError(f"with {name}={value!r:.60}")
        return value
