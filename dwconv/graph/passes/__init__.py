"""Rewritings of a graph that make it faster. None changes an 8-bit result."""

from dwconv.graph.nodes import Flow
from dwconv.graph.passes.dead_channels import settle_dead_channels
from dwconv.graph.passes.fusion import fold_padding, fuse
from dwconv.graph.passes.layout import channels_last


def optimize(flow: Flow) -> Flow:
    # Padding goes first, since a transpose may come between it and its convolution.
    return settle_dead_channels(fuse(channels_last(fold_padding(flow))))
