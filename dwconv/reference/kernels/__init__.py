"""The reference backend. It reads the same specs as the kernels, but shares none of their arithmetic."""

from dwconv.core.backend import Builder
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.reference.kernels.depthwise import Depthwise

BUILDERS: dict[type, Builder] = {DepthwiseSpec: Depthwise}
