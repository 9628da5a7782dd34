"""Convolution as a product of a tile of pixels with a panel of packed weights, held in registers."""

from dwconv.cpu.kernels.families.gemm.schedule import steps

__all__ = ["steps"]
