"""A graph compiled for one place: a plan for each node, and a place in one buffer for each tensor."""

import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dwconv.core.backend import Launch, Place
from dwconv.core.tensor import Array, TensorInfo
from dwconv.graph.memory import Block, arrange, most_alive
from dwconv.graph.nodes import Flow, Node, Value
from dwconv.graph.storage import storage_of
from dwconv.ops.plan import Plan

_LOG = logging.getLogger("dwconv.graph")


class Timing(NamedTuple):
    node: Node
    kernel: str
    microseconds: float


class _Step(NamedTuple):
    node: Node
    plan: Plan
    temporaries: list[Block]
    is_fixed: bool
    """It touches no large input or output, so its launches are the same in every run."""


class _Workspace(NamedTuple):
    memory: Array
    launches: list[list[Launch]]
    """Those of the fixed steps: before the first that is not, and after each."""
    inputs: dict[Value, Array]
    outputs: dict[str, Array]
    """The small ones."""


class Program:
    """Any number of threads may run it. Each takes a workspace, and leaves it for the next."""

    def __init__(self, flow: Flow, backend: str, place: Place) -> None:
        self._place, self._inputs, self._storage = (
            place,
            list(flow.inputs.values()),
            storage_of(flow, place.small_bytes),
        )
        owners, blocks = self._storage.owners, self._storage.blocks
        self._constants = {
            owner: place.receive(owner.data) for owner in set(owners.values()) if owner.data is not None
        }
        self._steps = []
        for index, node in enumerate(self._storage.nodes):
            if node.output.nbytes:
                plan = Plan(
                    node.call.spec, node.call.constants(), backend, place.example(node.call.spec.input)
                )
                temporaries = [Block(size, index, index) for size in place.scratch(plan._runner)]
                touched = (owners[value] for value in (node.output, *node.operands))
                is_fixed = all(owner in blocks or owner in self._constants for owner in touched)
                self._steps.append(_Step(node, plan, temporaries, is_fixed))
                _log(node, plan)
        planned = [
            *dict.fromkeys(blocks.values()),
            *(item for step in self._steps for item in step.temporaries),
        ]
        self.planned_bytes, self.live_bytes = arrange(planned), most_alive(planned)
        _LOG.debug(
            "%d bytes of activations, of which at most %d are live", self.planned_bytes, self.live_bytes
        )
        self._varying = [step for step in self._steps if not step.is_fixed]
        self._output_owners = {name: owners[value] for name, value in self._storage.outputs.items()}
        self._large_outputs = {
            owners[value]: value.info
            for value in self._storage.outputs.values()
            if owners[value] not in blocks
        }
        self._idle: list[_Workspace] = []

    def run(self, inputs: Sequence[Array], to_host: bool) -> dict[str, Array]:
        workspace, held = self._enter(inputs)
        launches = workspace.launches[0].copy()
        for step, following in zip(self._varying, workspace.launches[1:], strict=True):
            launches += self._bind(step, workspace.memory, held)
            launches += following
        self._place.run(launches, [workspace.memory, *held.values()])
        outputs = {
            name: held[owner] if owner in held else workspace.outputs[name].copy()
            for name, owner in self._output_owners.items()
        }
        self._idle.append(workspace)
        return {name: self._place.to_host(array) for name, array in outputs.items()} if to_host else outputs

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Timing]:
        """Each node's median. The nodes run in order, so that the caches hold what they would."""
        times: list[list[float]] = [[] for _ in self._steps]
        for _ in range(runs + 1):
            workspace, held = self._enter(inputs)
            launches = [self._bind(step, workspace.memory, held) for step in self._steps]
            for own, taken in zip(launches, times, strict=True):
                start = time.perf_counter()
                self._place.run(own, [workspace.memory, *held.values()])
                self._place.finish()
                taken.append(time.perf_counter() - start)
            self._idle.append(workspace)
        return [
            Timing(step.node, step.plan.kernel, statistics.median(taken[1:]) * 1e6)
            for step, taken in zip(self._steps, times, strict=True)
        ]

    def _enter(self, inputs: Sequence[Array]) -> tuple[_Workspace, dict[Value, Array]]:
        """A workspace with the small inputs in it, and the arrays of the large inputs and outputs."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        held = {owner: self._place.empty(info) for owner, info in self._large_outputs.items()}
        for value, array in zip(self._inputs, inputs, strict=True):
            if value in workspace.inputs:
                workspace.inputs[value][...] = array
            else:
                held[value] = self._place.receive(array)
        return workspace, held

    def _workspace(self) -> _Workspace:
        storage, memory = self._storage, self._place.empty(TensorInfo((self.planned_bytes,), "uint8"))
        launches: list[list[Launch]] = [[]]
        for step in self._steps:
            if step.is_fixed:
                launches[-1] += self._bind(step, memory, {})
            else:
                launches.append([])

        def small(values: Mapping[Any, Value]) -> dict[Any, Array]:
            return {
                key: self._array(value, value.info, memory, {})
                for key, value in values.items()
                if storage.owners[value] in storage.blocks
            }

        return _Workspace(
            memory, launches, small({value: value for value in self._inputs}), small(storage.outputs)
        )

    def _bind(self, step: _Step, memory: Array, held: dict[Value, Array]) -> list[Launch]:
        node, place = step.node, self._place
        result = self._array(node.output, node.output.info, memory, held)
        operands = [self._array(node.inputs[item.name], item.info, memory, held) for item in node.call.inputs]
        temporaries = [
            place.view(memory, block.offset, TensorInfo((block.size,), "uint8")) for block in step.temporaries
        ]
        return place.bind(step.plan._runner, result, operands, temporaries)

    def _array(self, value: Value, info: TensorInfo, memory: Array, held: dict[Value, Array]) -> Array:
        owner = self._storage.owners[value]
        if owner in self._storage.blocks:
            return self._place.view(memory, self._storage.blocks[owner].offset, info)
        whole = held[owner] if owner in held else self._constants[owner]
        return whole if whole.shape == info.shape else self._place.view(whole, 0, info)


def _log(node: Node, plan: Plan) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        tensors = ", ".join(
            f"{role} {value.dtype}{list(value.shape)}{f' {value.quant}' if value.quant else ''}"
            for role, value in node.tensors.items()
        )
        _LOG.debug(
            "%s %r runs %s on %s: %s", node.operator, node.output.name, plan.kernel, plan.backend, tensors
        )
