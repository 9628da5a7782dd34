"""An ONNX node's inputs and attributes, as Python's values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.graph.importers.common import integers
from dwconv.graph.importers.operator import BaseOperator
from dwconv.graph.importers.reader import checked_info
from dwconv.graph.nodes import Value

_DTYPE_NAMES = ("float32", "float16", "float64", "uint8", "int8", "int16", "uint16", "int32", "int64", "bool")
_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): np.dtype(name) for name in _DTYPE_NAMES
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


@dataclass(frozen=True)
class Operator(BaseOperator):
    node: Any
    outputs: int
    opset: int
    ending: dict[str, Any]
    """`out_quant`, if the inputs are quantized."""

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
