"""The reference backend. It reads the same specs as the kernels, but shares none of their arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dwconv.core.backend import Builder
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.host import place_for
from dwconv.core.operators.concatenation import ConcatenateSpec
from dwconv.core.operators.conversion import QuantizeSpec, SnapSpec, ToFloatSpec
from dwconv.core.operators.convolution import ConvolutionSpec, FullyConnectedSpec
from dwconv.core.operators.elementwise import ActivationSpec, ArithmeticSpec, RequantizeSpec
from dwconv.core.operators.functions import ArgMaxSpec, FunctionSpec, LookupSpec, QuantizedPreluSpec
from dwconv.core.operators.gather import GatherSpec
from dwconv.core.operators.gradients import GradInputSpec, GradWeightsSpec
from dwconv.core.operators.normalization import BatchNormSpec, LocalResponseSpec
from dwconv.core.operators.pooling import PoolSpec
from dwconv.core.operators.rearrangement import RearrangeSpec
from dwconv.core.operators.reduction import MeanSpec
from dwconv.core.operators.resize import ResizeSpec
from dwconv.core.operators.softmax import SoftmaxSpec
from dwconv.core.operators.winograd import FilterTransformSpec, InputTransformSpec, OutputTransformSpec
from dwconv.reference.kernels import (
    convolution,
    depthwise,
    elementwise,
    gradients,
    graph_operators,
    normalization,
    spatial,
)
from dwconv.reference.kernels.runner import Runner

_FORMULAS: dict[type, Callable[..., Any]] = {
    DepthwiseSpec: depthwise.convolve,
    ActivationSpec: elementwise.activation,
    ArithmeticSpec: elementwise.arithmetic,
    BatchNormSpec: normalization.batch_norm,
    ConcatenateSpec: elementwise.concatenate,
    ConvolutionSpec: convolution.convolve,
    FilterTransformSpec: convolution.transform_filters,
    FullyConnectedSpec: convolution.fully_connected,
    GradInputSpec: gradients.grad_input,
    GradWeightsSpec: gradients.grad_weights,
    InputTransformSpec: convolution.transform_input,
    LocalResponseSpec: normalization.local_response,
    MeanSpec: spatial.mean,
    OutputTransformSpec: convolution.transform_output,
    PoolSpec: spatial.pool,
    RequantizeSpec: elementwise.requantize,
    ResizeSpec: spatial.resize,
    SoftmaxSpec: normalization.softmax,
    ArgMaxSpec: graph_operators.argmax,
    FunctionSpec: graph_operators.function,
    GatherSpec: graph_operators.gather,
    LookupSpec: graph_operators.lookup,
    QuantizedPreluSpec: graph_operators.prelu,
    QuantizeSpec: graph_operators.quantize,
    RearrangeSpec: graph_operators.rearrange,
    SnapSpec: graph_operators.snap,
    ToFloatSpec: graph_operators.to_float,
}
BUILDERS: dict[type, Builder] = {spec: partial(Runner, formula) for spec, formula in _FORMULAS.items()}

__all__ = ["BUILDERS", "place_for"]
