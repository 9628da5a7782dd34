"""A network that runs: from arrays by name to arrays by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from dwconv.core.arguments import choice, flag, integer
from dwconv.core.backend import Place
from dwconv.core.cache import BoundedCache
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Array, Tensor, TensorInfo, join, placed, split
from dwconv.graph.nodes import Flow, Node, make_node
from dwconv.graph.operators import PRODUCTS
from dwconv.graph.passes import optimize
from dwconv.graph.program import Arenas, Program, Timing
from dwconv.ops.backends import BACKENDS, kernels, resolve

Shapes = Mapping[str, tuple[int, ...]]
ACCUMULATORS = ":accumulators"
"""Follows a tensor's name in that of its sums."""


class Source(Protocol):
    """A model's file, or a graph that was built by hand."""

    @property
    def open_axes(self) -> dict[str, tuple[int, ...]]:
        """Of each input, those that may have any size."""

    def flow(self, shapes: Shapes) -> Flow:
        """The graph for inputs of these shapes. An input that is not named has its own."""


class Model:
    """It compiles on its first run, and again for each new size of an open axis. Threads may share it."""

    def __init__(self, source: Source, backend: str, shapes: Shapes | None = None) -> None:
        self._source, self._backend = source, choice("backend", backend, BACKENDS)
        self._shapes = dict(shapes or {})
        self._flow = _numbered(source.flow(self._shapes))
        self._programs: BoundedCache[tuple[Any, ...], tuple[Flow, Program]] = BoundedCache(8)
        self._arenas: WeakValueDictionary[Place, Arenas] = WeakValueDictionary()
        self._expected = [(name, info.shape, info.dtype, info.quant) for name, info in self.inputs.items()]
        self._usual: Program | None = None
        """That of the CPU for the model's own shapes. Finding it takes as long as a small layer."""

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return {name: value.info for name, value in self._flow.inputs.items()}

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return {name: value.info for name, value in self._flow.outputs.items()}

    @property
    def open_axes(self) -> dict[str, tuple[int, ...]]:
        """Of each input, the axes that may have another size than in `inputs`."""
        return {name: self._source.open_axes.get(name, ()) for name in self._flow.inputs}

    @property
    def nodes(self) -> list[Node]:
        """As they were given, before any are fused."""
        return list(self._flow.nodes)

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Array]:
        """The outputs lie where the inputs do. Quantized ones are plain integers, as `outputs` describes."""
        return dict(zip(self._flow.outputs, self._run(self._in_order(inputs)), strict=True))

    def __call__(self, *inputs: Tensor) -> Any:
        """The inputs in order. Gives the one output, or a tuple of them."""
        if len(inputs) != len(self._expected):
            names = list(self._flow.inputs)
            raise ArgumentTypeError(f"the model takes {len(names)} inputs, {names}; got {len(inputs)}")
        outputs = self._run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def trace(self, inputs: Mapping[str, Tensor], accumulators: bool = False) -> dict[str, Tensor]:
        """The result of every node by its name, with nothing fused. A quantized one is a QTensor.

        `accumulators` adds the int32 sums of each 8-bit convolution and fully connected layer, under its
        result's name and ":accumulators".
        """
        arrays, _ = self._checked(self._in_order(inputs))
        flow, program = self._program("sums" if flag("accumulators", accumulators) else "trace", arrays)
        results = program.run(arrays, _are_on_host(arrays))
        return {
            name: join(array, value.quant)
            for (name, value), array in zip(flow.outputs.items(), results, strict=True)
        }

    def profile(self, inputs: Mapping[str, Tensor], runs: int = 20) -> list[Timing]:
        """(node, kernel, microseconds) for each node that a run has after fusing."""
        arrays, _ = self._checked(self._in_order(inputs))
        return self._program("run", arrays)[1].profile(arrays, integer("runs", runs, 1))

    def _run(self, tensors: Sequence[Tensor]) -> list[Array]:
        arrays, is_usual = self._checked(tensors)
        if not is_usual or resolve(self._backend, False) != "cpu":
            return self._program("run", arrays)[1].run(arrays, _are_on_host(arrays))
        if self._usual is None:
            _, self._usual = self._program("run", arrays)
        return self._usual.run(arrays, False)

    def _in_order(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        expected = self._flow.inputs
        if not isinstance(inputs, Mapping):
            raise ArgumentTypeError(
                f"inputs must be a dict with {list(expected)}, got {type(inputs).__name__}"
            )
        if inputs.keys() != expected.keys():
            raise ArgumentValueError(f"inputs must have the names {list(expected)}, got {list(inputs)}")
        return [inputs[name] for name in expected]

    def _checked(self, tensors: Sequence[Tensor]) -> tuple[list[Array], bool]:
        """The arrays, and whether all are on the host with the model's own shapes."""
        arrays, is_usual = [], True
        for index, (name, shape, dtype, wanted) in enumerate(self._expected):
            array, quant = split(name, tensors[index])
            if array.dtype != dtype:
                raise ArgumentTypeError(f"input {name!r} must be {dtype}, got {array.dtype}")
            if quant is not None and quant is not wanted and quant != wanted:
                raise ArgumentValueError(
                    f"input {name!r} must have {wanted or 'no quantization'}, got {quant}"
                )
            if array.shape != shape:
                check_shape(name, array.shape, shape, self.open_axes[name])
            is_usual = is_usual and array.shape == shape and type(array) is np.ndarray
            arrays.append(array)
        return arrays, is_usual

    def _program(self, purpose: str, arrays: list[Array]) -> tuple[Flow, Program]:
        example = None if _are_on_host(arrays) else placed(*arrays)
        backend = resolve(self._backend, example is not None)
        place, shapes = kernels(backend).place_for(example), tuple(array.shape for array in arrays)
        key = (purpose, backend, place, shapes)
        if (found := self._programs.get(key)) is not None:
            return found
        flow = self._flow
        if shapes != tuple(value.shape for value in flow.inputs.values()):
            flow = _numbered(self._source.flow(dict(zip(flow.inputs, shapes, strict=True))))
        flow = optimize(flow) if purpose == "run" else _exposed(flow, purpose == "sums")
        if (arenas := self._arenas.get(place)) is None:
            arenas = self._arenas[place] = Arenas(place)
        return self._programs.add(key, (flow, Program(flow, backend, place, arenas)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._source, self._backend, self._shapes)

    def __repr__(self) -> str:
        ends = f"inputs={list(self._flow.inputs)}, outputs={list(self._flow.outputs)}"
        return f"Model({ends}, {len(self._flow.nodes)} nodes, backend={self._backend!r})"


def _are_on_host(arrays: Sequence[Array]) -> bool:
    return all(type(array) is np.ndarray for array in arrays)


def check_shape(name: str, got: tuple[int, ...], usual: tuple[int, ...], open_axes: tuple[int, ...]) -> None:
    wanted = ["any" if axis in open_axes else size for axis, size in enumerate(usual)]
    if len(got) != len(usual) or any(size not in ("any", own) for size, own in zip(wanted, got, strict=True)):
        raise ArgumentValueError(f"input {name!r} must have shape ({', '.join(map(str, wanted))}), got {got}")


def _numbered(flow: Flow) -> Flow:
    return flow._replace(nodes=[replace(node, index=index) for index, node in enumerate(flow.nodes)])


def _exposed(flow: Flow, with_sums: bool) -> Flow:
    """Every node's result becomes an output."""
    nodes = []
    for node in flow.nodes:
        if with_sums and node.operator in PRODUCTS and node.output.dtype.itemsize == 1:
            options = node.options | {"activation": None, "out_quant": "int32"}
            nodes.append(
                make_node(node.index, node.operator, node.inputs, options, node.output.name + ACCUMULATORS)
            )
        nodes.append(node)
    return Flow(flow.inputs, nodes, {node.output.name: node.output for node in nodes})
