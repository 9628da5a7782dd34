"""Whole networks: a graph of the operators, which compiles to a model."""

from dwconv.graph.builder import Graph

__all__ = ["Graph"]
