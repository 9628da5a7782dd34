"""The CPU backend: LLVM vector code, written and compiled through Numba."""

from dwconv.core.backend import Builder
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.cpu.kernels.depthwise.runner import Depthwise

BUILDERS: dict[type, Builder] = {DepthwiseSpec: Depthwise}
