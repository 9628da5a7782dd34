"""Building a model by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.graph.draft import Draft
from dwconv.graph.model import Model, Shapes
from dwconv.graph.nodes import Flow, Value


class Graph(Draft):
    """A network, written one operator at a time. Each is checked as it is added.

        graph = Graph()
        x = graph.input("image", TensorInfo((1, 56, 56, 32), "float32"))
        y = graph.depthwise_conv2d(x, weights, padding="same", name="features")
        model = graph.compile(y)

    `rounding` is the default of every operator.
    """

    def compile(self, outputs: Value | Sequence[Value] | Mapping[str, Value], backend: str = "auto") -> Model:
        """A model of what the graph holds now. A mapping gives the outputs other names than their own."""
        listed = list(outputs.values()) if isinstance(outputs, Mapping) else outputs
        listed = [listed] if isinstance(listed, Value) else listed
        if (
            not isinstance(listed, Sequence)
            or not listed
            or not all(isinstance(item, Value) for item in listed)
        ):
            raise ArgumentTypeError(f"outputs must be one or more tensors of the graph, got {outputs!r}")
        values = [self._value("outputs", value, None) for value in listed]
        names = list(outputs) if isinstance(outputs, Mapping) else [value.name for value in values]
        if len(set(names)) < len(names):
            raise ArgumentValueError(f"outputs must have different names, got {names}")
        return Model(_Built(self._flow(dict(zip(names, values, strict=True)))), backend)


@dataclass(frozen=True)
class _Built:
    fixed: Flow

    @property
    def open_axes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def flow(self, shapes: Shapes) -> Flow:
        return self.fixed
