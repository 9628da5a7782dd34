"""LiteRT: XNNPACK for speed, and the reference kernels for exact results."""

from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from benchmarks.case import Case, same_padding, values
from benchmarks.paths import Path
from dwconv import Quantization

ACTIVATIONS = {
    None: schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}


def paths(case: Case, threads: int) -> Iterator[Path]:
    yield prepare(case, threads, OpResolverType.AUTO)


def prepare(case: Case, threads: int, kernels: OpResolverType) -> Path:
    interpreter = Interpreter(
        model_content=_build(case), num_threads=threads, experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values(case.x))

    def result() -> NDArray[Any]:
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))

    return Path("XNNPACK", interpreter.invoke, result, case)


class _Graph:
    """A chain of operators, each reading the result of the one before."""

    def __init__(self, x: Any) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[schema.BufferT()]
        )
        self.shape, self.quant, self._dtype = tuple(x.shape), getattr(x, "quant", None), x.dtype
        self._graph.inputs = self._graph.outputs = [self._tensor(self.shape, self._dtype, self.quant, 0)]

    def constant(self, array: NDArray[Any], quant: Quantization | None = None) -> int:
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self._tensor(array.shape, array.dtype, quant, len(self._model.buffers) - 1)

    def apply(self, name: str, constants: list[int], shape: Any, **fields: Any) -> None:
        code = getattr(schema.BuiltinOperator, name)
        self._model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        self.shape = tuple(shape)
        inputs = [*self._graph.outputs, *constants]
        self._graph.outputs = [self._tensor(self.shape, self._dtype, self.quant, 0)]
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
        if quant is not None:
            scale, zero_point = np.broadcast_arrays(np.atleast_1d(quant.scale), quant.zero_point)
            axis = 0 if quant.axis is None else len(shape) - 1
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero_point.tolist(), quantizedDimension=axis
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1


def _build(case: Case) -> bytes:
    """The operator has only NHWC and two named paddings, so anything else takes operators around it."""
    graph, filters = _Graph(case.x), case.filters().transpose(1, 2, 3, 0)
    if not case.channels_last:
        graph.transpose(0, 2, 3, 1)
    same = case.padding == tuple(
        map(same_padding, graph.shape[1:3], filters.shape[1:3], case.stride, case.dilation)
    )
    if not same and np.any(case.padding):
        sides = np.array([(0, 0), *case.padding, (0, 0)], np.int32)
        graph.apply("PAD", [graph.constant(sides)], graph.shape + sides.sum(1))

    weights_quant = bias_quant = None
    if case.out_quant is not None:
        weights_quant, graph.quant = case.weights.quant, Quantization(*case.out_quant)
        bias_quant = Quantization(case.x.scale * case.weights.scale, 0, case.weights.axis)
    options = schema.DepthwiseConv2DOptionsT(
        padding=schema.Padding.SAME if same else schema.Padding.VALID,
        strideH=case.stride[0],
        strideW=case.stride[1],
        dilationHFactor=case.dilation[0],
        dilationWFactor=case.dilation[1],
        depthMultiplier=len(case.bias) // case.channels,
        fusedActivationFunction=ACTIVATIONS[case.activation],
    )
    graph.apply(
        "DEPTHWISE_CONV_2D",
        [graph.constant(filters, weights_quant), graph.constant(case.bias, bias_quant)],
        [case.output.shape[case.layout.index(axis)] for axis in "NHWC"],
        builtinOptionsType=schema.BuiltinOptions.DepthwiseConv2DOptions,
        builtinOptions=options,
    )
    if not case.channels_last:
        graph.transpose(0, 3, 1, 2)
    return graph.serialize()
