"""The window kernel: pooling, resizing and local response normalization.

It works on a few output rows at a time. It first folds their input rows into scratch memory, with
vectors along the whole row, and then folds the columns there in one of three ways:

- "channels": vectors hold the channels of one pixel.
- "lanes": each lane has its own pixel and picks its inputs, for few channels or none.
- "shifts": every output has the same window, so its inputs lie at fixed distances.
"""

from dwconv.cpu.kernels.window.schedule import commands

__all__ = ["commands"]
