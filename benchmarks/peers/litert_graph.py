"""Builds small LiteRT models."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from dwconv import Quantization


class Graph:
    """A chain of operators, each reading the result of the one before."""

    def __init__(self, x: Any) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[schema.BufferT()]
        )
        self.shape, self.quant, self.dtype = tuple(x.shape), getattr(x, "quant", None), x.dtype
        self._graph.inputs = self._graph.outputs = [self._tensor(self.shape, self.dtype, self.quant, 0)]

    @property
    def last(self) -> int:
        """The tensor that the next operator reads first."""
        return int(self._graph.outputs[0])

    @last.setter
    def last(self, index: int) -> None:
        self._graph.outputs = [index]

    def leave_open(self, axis: int) -> None:
        """Of the first input."""
        tensor = self._graph.tensors[0]
        tensor.shapeSignature = [-1 if own == axis else size for own, size in enumerate(tensor.shape)]

    def constant(self, array: NDArray[Any], quant: Quantization | None = None) -> int:
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self._tensor(array.shape, array.dtype, quant, len(self._model.buffers) - 1)

    def further_input(self, x: Any) -> int:
        index = self._tensor(x.shape, x.dtype, getattr(x, "quant", None), 0)
        self._graph.inputs = [*self._graph.inputs, index]
        return index

    def apply(
        self, name: str, constants: list[int], shape: Any, options: Any = None, results: int = 1
    ) -> None:
        fields = {}
        if options is not None:
            kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            fields = {"builtinOptionsType": kind, "builtinOptions": options}
        code = getattr(schema.BuiltinOperator, name)
        self._model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
        )
        self.shape = tuple(shape)
        inputs = [*self._graph.outputs, *constants]
        self._graph.outputs = [self._tensor(self.shape, self.dtype, self.quant, 0) for _ in range(results)]
        self._graph.operators.append(
            schema.OperatorT(len(self._graph.operators), inputs, self._graph.outputs, **fields)
        )

    def transpose(self, *order: int) -> None:
        self.apply("TRANSPOSE", [self.constant(np.array(order, np.int32))], np.take(self.shape, order))

    def serialize(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, shape: Any, dtype: np.dtype[Any], quant: Quantization | None, buffer: int) -> int:
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.name.upper()), buffer)
        tensor.name = f"tensor {len(self._graph.tensors)}"
        if quant is not None:
            scale, zero_point = np.broadcast_arrays(np.atleast_1d(quant.scale), quant.zero_point)
            axis = (quant.axis or 0) % max(len(shape), 1)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero_point.tolist(), quantizedDimension=axis
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1
