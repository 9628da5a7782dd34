"""Rewritings of a graph that make it faster. None changes an 8-bit result."""

from dwconv.graph.nodes import Flow
from dwconv.graph.passes.fusion import fuse
from dwconv.graph.passes.layout import channels_last


def optimize(flow: Flow) -> Flow:
    return fuse(channels_last(flow))
