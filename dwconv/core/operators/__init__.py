"""Every operator but the depthwise convolution: its checked spec, and the stages that it lowers to."""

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

SPECS = (
    ActivationSpec,
    ArgMaxSpec,
    ArithmeticSpec,
    BatchNormSpec,
    ConcatenateSpec,
    ConvolutionSpec,
    FilterTransformSpec,
    FullyConnectedSpec,
    FunctionSpec,
    GatherSpec,
    GradInputSpec,
    GradWeightsSpec,
    InputTransformSpec,
    LocalResponseSpec,
    LookupSpec,
    MeanSpec,
    OutputTransformSpec,
    PoolSpec,
    QuantizedPreluSpec,
    QuantizeSpec,
    RearrangeSpec,
    RequantizeSpec,
    ResizeSpec,
    SnapSpec,
    SoftmaxSpec,
    ToFloatSpec,
)
