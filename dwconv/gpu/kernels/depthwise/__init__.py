"""Depthwise convolution on an OpenCL device: its kernels, and the rules that choose among them."""
