"""LiteRT: XNNPACK for speed, and the reference kernels for exact results."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from benchmarks.case import Case, same_padding, values
from benchmarks.other_layers import RESPONSE, DenseCase, ResponseCase
from benchmarks.paths import Path
from benchmarks.peers.litert_graph import Graph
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


def _build(case: Case) -> bytes:
    """The operators have only NHWC and two named paddings, so anything else takes operators around them."""
    graph = Graph(case.x)
    if not case.channels_last:
        graph.transpose(0, 2, 3, 1)
    if isinstance(case, ResponseCase):
        size, alpha, beta, kappa = RESPONSE
        options = schema.LocalResponseNormalizationOptionsT(size // 2, kappa, alpha / size, beta)
        graph.apply("LOCAL_RESPONSE_NORMALIZATION", [], graph.shape, options)
    else:
        _convolve(graph, case)
    if not case.channels_last:
        graph.transpose(0, 3, 1, 2)
    return graph.serialize()


def _convolve(graph: Graph, case: Case) -> None:
    is_dense = isinstance(case, DenseCase)
    filters = case.filters().transpose((0, 2, 3, 1) if is_dense else (1, 2, 3, 0))
    same = case.padding == tuple(
        map(same_padding, graph.shape[1:3], filters.shape[1:3], case.stride, case.dilation)
    )
    if not same and np.any(case.padding):
        sides = np.array([(0, 0), *case.padding, (0, 0)], np.int32)
        graph.apply("PAD", [graph.constant(sides)], graph.shape + sides.sum(1))

    weights_quant = bias_quant = None
    if case.out_quant is not None:
        quant, graph.quant = case.weights.quant, Quantization(*case.out_quant)
        weights_quant = Quantization(quant.scale, quant.zero_point, 0 if is_dense else -1)
        bias_quant = Quantization(case.x.scale * quant.scale, 0, 0)
    window = {
        "padding": schema.Padding.SAME if same else schema.Padding.VALID,
        "strideH": case.stride[0],
        "strideW": case.stride[1],
        "dilationHFactor": case.dilation[0],
        "dilationWFactor": case.dilation[1],
        "fusedActivationFunction": ACTIVATIONS[case.activation],
    }
    name, options = "CONV_2D", schema.Conv2DOptionsT(**window)
    if not is_dense:
        multiplier = len(case.bias) // case.channels
        name, options = (
            "DEPTHWISE_CONV_2D",
            schema.DepthwiseConv2DOptionsT(**window, depthMultiplier=multiplier),
        )
    constants = [graph.constant(filters, weights_quant), graph.constant(case.bias, bias_quant)]
    graph.apply(name, constants, [case.output.shape[case.layout.index(axis)] for axis in "NHWC"], options)
