"""A graph's tensors and nodes. Nodes never change: a pass makes new ones."""

import functools
import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY, as_activation
from dwconv.core.cache import cached_property
from dwconv.core.errors import ArgumentTypeError
from dwconv.core.pickles import Pickled
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import QTensor, Tensor, TensorInfo, join, on_host, split
from dwconv.graph.rescaling import Rescaling, rescaling_of
from dwconv.ops.call import Call
from dwconv.ops.convolution import ConvolutionSpec
from dwconv.ops.rearrangement import RearrangeSpec
from dwconv.ops.registry import OPERATORS, Traits

NODE_OPERATORS = {name: each.describe_node for name, each in OPERATORS.items() if each.describe_node}


@dataclass(eq=False)
class Value(Pickled, home="dwconv.graph"):
    """A tensor of a graph. The methods of `Graph` make them, and take them as arguments.

    Attributes:
        name: Its name. Each input and each computed tensor of a graph has its own.
        info: Its `TensorInfo`.
        data: A constant's values, or None for a tensor that each run supplies or computes. Elementwise
            operators and those that only move values are computed at once if all their inputs are constant.

    Example:
        >>> graph = dwconv.graph.Graph()
        >>> y = graph.relu(graph.input("x", dwconv.TensorInfo((1, 4), "float32")), name="y")
        >>> y.name, y.shape, y.data
        ('y', (1, 4), None)
    """

    _pickled = ("name", "info", "data")

    name: str
    info: TensorInfo
    data: NDArray[Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> "Value":
        """Make a constant that shares a host tensor's memory. `Graph.constant` makes one with a copy.

        Args:
            name: The constant's name.
            tensor: An array or a `QTensor`.

        Returns:
            A `Value` with `data`.

        Raises:
            TypeError: `tensor` holds no real numbers.

        Example:
            >>> dwconv.graph.Value.of("bias", np.zeros(4)).shape
            (4,)
        """
        values, quant = split(name, tensor)
        return cls(name, TensorInfo(values.shape, values.dtype, quant), on_host(values))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.info.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored elements."""
        return self.info.dtype

    @property
    def quant(self) -> Quantization | None:
        """The `Quantization`, or None for a plain tensor."""
        return self.info.quant

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def argument(self) -> Tensor | TensorInfo:
        """What stands for this tensor in a call of `validate`.

        Returns:
            A constant's array or `QTensor`, and the `TensorInfo` of any other tensor.

        Example:
            >>> dwconv.graph.Graph().constant([1, 2]).argument().tolist()
            [1, 2]
        """
        return self.info if self.data is None else join(self.data, self.quant)


@dataclass(frozen=True, eq=False)
class Node(Pickled, home="dwconv.graph"):
    """One operator of a model, as `Model.nodes` lists them. It cannot be changed.

    Attributes:
        index: Its place in that list.
        operator: The name of the `Graph` method that makes it.
        inputs: A `Value` for each tensor argument, by names such as "x", "weights" or "tensors[0]".
        output: The result's `Value`.
        options: Every other argument, with its default filled in and any padding as numbers.

    Example:
        >>> graph = dwconv.graph.Graph()
        >>> x = graph.input("x", dwconv.TensorInfo((1, 8, 8, 4), "float32"))
        >>> (node,) = graph.compile(graph.depthwise_conv2d(x, np.ones((3, 3, 4)), padding="same")).nodes
        >>> node.operator, list(node.inputs), node.options["padding"]
        ('depthwise_conv2d', ['x', 'weights'], ((1, 1), (1, 1)))
    """

    _pickled: ClassVar[tuple[str, ...]] = ("index", "operator", "inputs", "output", "options")

    index: int
    operator: str
    inputs: dict[str, Value]
    """By the name of the argument, such as "x", "weights" or "tensors[0]"."""
    output: Value
    options: dict[str, Any]
    """Every other argument, with its default filled in and a window's padding as numbers."""
    call: Call = field(repr=False)

    @property
    def tensors(self) -> dict[str, Value]:
        """The `inputs`, and the result under the name "output"."""
        return self.inputs | {"output": self.output}

    @property
    def operands(self) -> list[Value]:
        """What is read at each run. The other inputs are packed."""
        return [self.inputs[item.name] for item in self.call.inputs]

    @property
    def traits(self) -> Traits:
        """What the graph's passes may assume of the operator, such as that it is elementwise."""
        return OPERATORS[self.operator].traits

    @property
    def packed_once(self) -> Any:
        """Its spec, for a plan in which the time to pack the weights does not count."""
        spec = self.call.spec
        return replace(spec, packs_once=True) if isinstance(spec, ConvolutionSpec) else spec

    @property
    def keeps_bytes(self) -> bool:
        """Whether the result has the input's bytes in the same order, as after a reshape."""
        return isinstance(self.call.spec, RearrangeSpec) and self.call.spec.keeps_order

    @cached_property
    def rescaling(self) -> Rescaling:
        """The `rule`, `multiplier`, `shift` and `clamp` that turn the node's sums into its result."""
        return rescaling_of(self.call.spec)

    @property
    def multiplier(self) -> NDArray[Any] | None:
        """What scales an 8-bit node's sums: one value or one for each channel, or None in other nodes."""
        return self.rescaling.multiplier

    @property
    def shift(self) -> NDArray[np.int32] | None:
        """With it, the real multiplier is `multiplier * 2**(shift - 31)`. It is None under a float rule."""
        return self.rescaling.shift

    @property
    def clamp(self) -> tuple[float, float] | None:
        """The least and the greatest result, with any zero point added, or None if there are no bounds."""
        return self.rescaling.clamp

    def changed(self, output: Value, inputs: Mapping[str, Value] | None = None, **options: Any) -> "Node":
        """Make a node of the same operator with some other arguments, as the graph's passes do.

        Args:
            output: The new node's result. The arguments must give its shape, dtype and quantization.
            inputs: The tensors to replace, by the names of their arguments.
            **options: The other arguments to replace.

        Returns:
            A new node. This one and its model stay as they are.

        Raises:
            TypeError: The operator does not take an argument's type.
            ValueError: A shape or an option does not fit.

        Example:
            >>> graph = dwconv.graph.Graph()
            >>> (node,) = graph.compile(graph.softmax(graph.input("x", dwconv.TensorInfo((4,), "f4")))).nodes
            >>> node.changed(node.output, beta=2.0).options["beta"]
            2.0
        """
        return _giving(
            output, self.index, self.operator, self.inputs | dict(inputs or {}), self.options | options
        )

    def _restore(self, **arguments: Any) -> None:
        vars(self).update(vars(_giving(**arguments)))


class Flow(NamedTuple):
    """A finished graph. Each node comes after those that it reads."""

    inputs: dict[str, Value]
    nodes: list[Node]
    outputs: dict[str, Value]

    def reads(self) -> Counter[Value]:
        """How often each tensor is read, by a node or as an output."""
        return Counter([*self.outputs.values(), *(value for node in self.nodes for value in node.operands)])

    def pruned(self) -> "Flow":
        needed, kept = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs.values())
                kept.append(node)
        return self._replace(nodes=kept[::-1])


@functools.cache
def signature_of(operator: str) -> tuple[inspect.Signature, frozenset[str]]:
    """Without `backend` and `out`. Also gives the names of the tensors."""
    parameters = inspect.signature(NODE_OPERATORS[operator]).parameters
    kept = [parameter for name, parameter in parameters.items() if name not in ("backend", "out")]
    kinds = (Tensor, Tensor | None, QTensor, Sequence[Tensor])
    return inspect.Signature(kept), frozenset(item.name for item in kept if item.annotation in kinds)


def make_node(
    index: int, operator: str, inputs: dict[str, Value], options: dict[str, Any], name: str
) -> Node:
    arguments: dict[str, Any] = {}
    for role, value in inputs.items():
        if role.startswith("tensors["):
            arguments.setdefault("tensors", []).append(value.argument())
        else:
            arguments[role] = value.argument()
    call = NODE_OPERATORS[operator](**arguments, **options)
    for role in inputs.keys() - {item.name for item in call.inputs}:
        if inputs[role].data is None:
            raise ArgumentTypeError(
                f"{role} must be a constant, got the computed tensor {inputs[role].name!r}"
            )
    output = Value(name, call.spec.output)
    return Node(index, operator, inputs, output, _resolved(options, call.spec), call)


def _giving(
    output: Value, index: int, operator: str, inputs: dict[str, Value], options: dict[str, Any]
) -> Node:
    """Pickles of version 0.1.0 call this by its name."""
    node = make_node(index, operator, inputs, options, output.name)
    assert node.output.info == output.info
    return replace(node, output=output)


def _resolved(options: dict[str, Any], spec: Any) -> dict[str, Any]:
    resolved = dict(options)
    for key in options.keys() & {"activation", "function"}:
        function = as_activation(options[key])
        resolved[key] = None if function == IDENTITY else function
    if not isinstance(options.get("out_quant", ""), str):
        resolved["out_quant"] = spec.output.quant
    if "stride" in options and options["layout"] in ("NHWC", "NCHW"):
        windows = spec.windows
        for key in options.keys() & {"stride", "dilation"}:
            resolved[key] = tuple(getattr(axis, key) for axis in windows)
        # What `ceil_mode` adds is not padding, which a mean would count.
        if not options.get("ceil_mode") and "output_padding" not in options:
            resolved["padding"] = tuple((axis.before, axis.after) for axis in windows)
    return resolved
