"""Convolution as a product of a tile of pixels with a panel of packed weights, held in registers."""

from dwconv.cpu.kernels.gemm.schedule import commands, lowering

__all__ = ["commands", "lowering"]
