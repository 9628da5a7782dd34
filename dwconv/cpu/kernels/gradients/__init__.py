"""The gradients of a depthwise convolution.

A task takes one vector of channels over a band of an image. It copies the band into scratch memory as whole
vectors with zeros around them, so its sums see neither the layout, the dtype nor the borders.
"""
