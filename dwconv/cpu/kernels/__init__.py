"""The CPU backend: LLVM vector code, written and compiled through Numba."""

from dwconv.core.backend import Builder
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.host import place_for
from dwconv.core.operators import SPECS
from dwconv.cpu.kernels.depthwise.runner import Depthwise, convolve_once
from dwconv.cpu.kernels.families.runner import Lowered

BUILDERS: dict[type, Builder] = {DepthwiseSpec: Depthwise, **dict.fromkeys(SPECS, Lowered)}

__all__ = ["BUILDERS", "convolve_once", "place_for"]
