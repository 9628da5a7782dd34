"""The depthwise layers of a quantized .tflite model, with what LiteRT's reference kernels compute there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

from benchmarks.case import Case, same_padding
from benchmarks.layers import Layer
from benchmarks.peers.litert import ACTIVATIONS
from dwconv import QTensor


@dataclass(frozen=True, eq=False)
class RealLayer:
    """Stands in for a `Layer` in the benchmark, in the one dtype and layout that it has."""

    name: str
    fed: Case
    output: QTensor

    def case(self, dtype: str, layout: str, rounding: str) -> Case:
        # Not every peer can fuse the clamp, and in 8 bits it costs nothing.
        return replace(self.fed, activation=None, rounding=rounding)


def real_layers(model: Path, photo: Path) -> Iterator[RealLayer]:
    """The model must take one RGB image in uint8."""
    interpreter = Interpreter(
        str(model),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    pixels = Image.open(photo).convert("RGB").resize(tuple(image["shape"][2:0:-1]))
    interpreter.set_tensor(image["index"], np.asarray(pixels)[None])
    interpreter.invoke()

    graph = schema.ModelT.InitFromPackedBuf(model.read_bytes()).subgraphs[0]

    def tensor(index: int) -> QTensor:
        quant = graph.tensors[index].quantization
        axis = quant.quantizedDimension if len(quant.scale) > 1 else None
        return QTensor(interpreter.get_tensor(index), quant.scale, quant.zeroPoint, axis)

    for position, operator in enumerate(graph.operators):
        if isinstance(options := operator.builtinOptions, schema.DepthwiseConv2DOptionsT):
            x, weights, bias, y = map(tensor, [*operator.inputs, *operator.outputs])
            shape = Layer(x.shape[1], x.shape[3], weights.shape[1], options.strideH, options.dilationHFactor)
            yield RealLayer(f"#{position} {shape.name} {x.dtype}", _case(x, weights, bias, y, options), y)


def _case(x: QTensor, weights: QTensor, bias: QTensor, y: QTensor, options: Any) -> Case:
    stride, dilation = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
    same = tuple(map(same_padding, x.shape[1:3], weights.shape[1:3], stride, dilation))
    return Case(
        x,
        QTensor(weights.values[0], weights.scale, weights.zero_point, weights.axis and -1),
        bias.values,
        stride,
        dilation,
        padding=same if options.padding == schema.Padding.SAME else ((0, 0), (0, 0)),
        activation={code: name for name, code in ACTIVATIONS.items()}[options.fusedActivationFunction],
        out_quant=(float(y.scale), y.zero_point),
    )
