"""Depthwise convolution on NumPy arrays, with Numba kernels on the CPU and OpenCL kernels on a GPU."""

from dwconv import cpu, gpu, reference
from dwconv.core.activation import Activation
from dwconv.core.errors import BackendUnavailableError, DwconvError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import QTensor, TensorInfo
from dwconv.core.threads import get_num_threads, set_num_threads
from dwconv.ops.conversion import quantize, requantize
from dwconv.ops.depthwise import depthwise_conv1d, depthwise_conv2d
from dwconv.ops.layers import DepthwiseConv1D, DepthwiseConv2D
from dwconv.ops.validation import validate

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "BackendUnavailableError",
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    "DwconvError",
    "QTensor",
    "Quantization",
    "TensorInfo",
    "cpu",
    "depthwise_conv1d",
    "depthwise_conv2d",
    "get_num_threads",
    "gpu",
    "quantize",
    "reference",
    "requantize",
    "set_num_threads",
    "validate",
]
