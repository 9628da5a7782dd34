"""The tensors and operators of a TFLite file."""

import math
import struct
from collections.abc import Hashable
from typing import Any

import numpy as np
import tflite

from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import Tensor, TensorInfo, join
from dwconv.graph.importers.reader import (
    ASSUMED_SIZE,
    MAX_AXES,
    Operation,
    Reader,
    Translation,
    check_count,
    checked_info,
    parsing,
    reading,
)
from dwconv.graph.importers.tflite_operators import TRANSLATIONS
from dwconv.graph.importers.tflite_values import Operator
from dwconv.graph.nodes import Value

_MOST_LISTED = 2**20
"""Of the tensors that all operators together list. Lists may overlap in the file, so its size is no bound."""
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, struct.error)


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_KINDS, _OPTIONS, _TYPES = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))
_DTYPES = ("FLOAT32", "FLOAT16", "FLOAT64", "UINT8", "INT8", "INT16", "INT32", "INT64", "BOOL")


def _listed(table: Any, field: str, most: int) -> Any:
    count = check_count(f"values in {field}", getattr(table, f"{field}Length")(), most)
    return getattr(table, f"{field}AsNumpy")().tolist() if count else []


class TfliteFile(Reader):
    """A tensor's key is its index."""

    def __init__(self, content: bytes, outputs: list[str] | None, rounding: str | None) -> None:
        self._arguments = content, outputs, rounding
        self._content, self.file_bytes, self.rounding = content, len(content), rounding or "tflite"
        self._budget = _MOST_LISTED
        with reading("the header"), parsing(*_DAMAGE):
            self._model = tflite.Model.GetRootAs(content)
            if not self._model.SubgraphsLength():
                raise ModelError("there is no graph")
            self._graph = graph = self._model.Subgraphs(0)
        with reading("the tensors"), parsing(*_DAMAGE):
            self._tensors = [
                graph.Tensors(index) for index in range(check_count("tensors", graph.TensorsLength()))
            ]
            self._names = self._unique_names()
        with reading("the operators"), parsing(*_DAMAGE):
            count = check_count("operators", graph.OperatorsLength())
            self.operations = [self._operation(graph.Operators(index)) for index in range(count)]
        with reading("the inputs and outputs"), parsing(*_DAMAGE):
            self.inputs, self.open_axes = {}, {}
            for key in self._keys(graph, "Inputs"):
                with self.reading_end("input", key):
                    self._add_input(key)
            self.outputs = self._keys(graph, "Outputs")
        self.choose_outputs(outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return TfliteFile, self._arguments

    def name_of(self, key: Hashable) -> str:
        return self._names[key]

    def supports(self, kind: str) -> bool:
        return kind in TRANSLATIONS

    @parsing(*_DAMAGE)
    def constant(self, key: Any) -> Tensor | None:
        tensor = self._tensors[key]
        if tensor.Sparsity() is not None:
            raise UnsupportedOperatorError("with sparse weights")
        if tensor.IsVariable():
            raise UnsupportedOperatorError("with a variable")
        if not tensor.Buffer() < self._model.BuffersLength():
            raise ModelError(
                f"its buffer must be one of {self._model.BuffersLength()}, got {tensor.Buffer()}"
            )
        buffer, info = self._model.Buffers(tensor.Buffer()), self._declared(key, is_constant=True)
        if buffer.Offset() > 1:
            data = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        else:
            data = buffer.DataAsNumpy() if buffer.DataLength() else np.empty(0, np.uint8)
        needed = math.prod(info.shape) * info.dtype.itemsize
        if needed and not data.size:
            return None
        if data.size != needed:
            raise ModelError(f"{info.dtype} of shape {info.shape} needs {needed} bytes, got {data.size}")
        return join(np.require(data.view(info.dtype), requirements="A").reshape(info.shape), info.quant)

    @parsing(*_DAMAGE)
    def operator(
        self, translation: Translation, operation: Operation, inputs: list[Value | None]
    ) -> Operator:
        declared = [self._declared(key) for key in operation.outputs]
        options, kind = None, _OPTIONS.get(operation.record.BuiltinOptionsType(), "NONE")
        if kind != "NONE" and (table := operation.record.BuiltinOptions()) is not None:
            options = getattr(tflite, kind)()
            options.Init(table.Bytes, table.Pos)
        return Operator(translation, inputs, declared, options)

    @parsing(*_DAMAGE)
    def translate(self, operator: Operator, operation: Operation) -> list[Value]:
        translation = operator.translation
        results = TRANSLATIONS[operation.kind](operator)
        results = [results] if isinstance(results, Value) else results
        return [
            self._as_declared(translation, *pair) for pair in zip(results, operation.outputs, strict=False)
        ] + results[len(operation.outputs) :]

    def _as_declared(self, translation: Translation, value: Value, key: Any) -> Value:
        """LiteRT's operators that only move values give them the meaning that the file states."""
        info = self._declared(key)
        # Shapes that follow from open ones are left at some small guess.
        is_fixed = info.shape and not translation.is_resized and not any(map(any, self.open_axes.values()))
        is_fixed = is_fixed and -1 not in _listed(self._tensors[key], "ShapeSignature", MAX_AXES)
        if value.dtype != info.dtype or (is_fixed and value.shape != info.shape):
            raise ModelError(
                f"it gives {value.dtype} of shape {value.shape}, "
                f"but the file has {self.name_of(key)!r} as {info.dtype} of shape {info.shape}"
            )
        if info.quant is None or info.quant == value.quant:
            return value
        return translation.graph.reshape(value, value.shape, out_quant=info.quant)

    def _declared(self, key: Any, is_constant: bool = False) -> TensorInfo:
        tensor = self._tensors[key]
        kind = _TYPES.get(tensor.Type(), f"type {tensor.Type()}")
        if kind not in _DTYPES:
            raise UnsupportedOperatorError(f"on {kind}")
        dtype, shape, numbers = (
            np.dtype(kind.lower()),
            _listed(tensor, "Shape", MAX_AXES),
            tensor.Quantization(),
        )
        # A bias has the scale of its sums, whatever the file says of it.
        if kind not in ("UINT8", "INT8", "INT16") or numbers is None or not numbers.ScaleLength():
            return checked_info(shape, dtype)
        if kind == "INT16":
            raise UnsupportedOperatorError("on quantized int16")
        scale, count = (
            numbers.ScaleAsNumpy(),
            check_count("scales", numbers.ScaleLength(), 2**20 if is_constant else 1),
        )
        zero = (
            numbers.ZeroPointAsNumpy() if check_count("zero points", numbers.ZeroPointLength(), count) else 0
        )
        if not is_constant and not scale[0]:
            return checked_info(shape, dtype)
        if np.size(zero) == 1:
            zero = np.ravel(zero)[0]
        return checked_info(
            shape, dtype, Quantization(scale, zero, numbers.QuantizedDimension() if count > 1 else None)
        )

    def _add_input(self, key: Any) -> None:
        info, signature = self._declared(key), _listed(self._tensors[key], "ShapeSignature", MAX_AXES)
        axes = tuple(axis for axis, size in enumerate(signature[: len(info.shape)]) if size < 0)
        shape = [
            ASSUMED_SIZE if axis and axis in axes and size == 1 else size
            for axis, size in enumerate(info.shape)
        ]
        self.inputs[key], self.open_axes[self.name_of(key)] = TensorInfo(shape, info.dtype, info.quant), axes

    def _unique_names(self) -> dict[Hashable, str]:
        """A file may leave names out, or give one twice."""
        names: dict[str, int] = {}
        characters = 0
        for index, tensor in enumerate(self._tensors):
            name = (tensor.Name() or b"").decode(errors="replace")
            characters = check_count("characters in the names", characters + len(name), 2**24)
            while not name or name in names:
                name += f"#{index}"
            names[name] = index
        return {index: name for name, index in names.items()}

    def _operation(self, record: Any) -> Operation:
        if not record.OpcodeIndex() < self._model.OperatorCodesLength():
            raise ModelError(
                f"a code must be one of {self._model.OperatorCodesLength()}, got {record.OpcodeIndex()}"
            )
        code = self._model.OperatorCodes(record.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _KINDS.get(number, f"number {number}")
        if kind == "CUSTOM":
            kind = f"CUSTOM {(code.CustomCode() or b'')[:100].decode(errors='replace')!r}"
        inputs = [None if key == -1 else key for key in self._keys(record, "Inputs", lowest=-1)]
        return Operation(kind, inputs, self._keys(record, "Outputs"), record)

    def _keys(self, table: Any, field: str, lowest: int = 0) -> list[Hashable]:
        keys = _listed(table, field, self._budget)
        self._budget -= len(keys)
        if keys and not lowest <= min(keys) <= max(keys) < len(self._tensors):
            raise ModelError(
                f"{field.lower()} must be among the {len(self._tensors)} tensors, got {keys[:20]}"
            )
        return list(keys)
