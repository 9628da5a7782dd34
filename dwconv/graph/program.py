"""A graph compiled for one place: a plan for each node, and a place in one buffer for each tensor."""

import logging
import statistics
import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dwconv.core.backend import Constants, Launch, Place
from dwconv.core.operators.convolution import ConvolutionSpec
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
    result: int
    operands: list[int]
    """Their places in a run's table of arrays."""


class _Workspace(NamedTuple):
    """A program's arrays and launches in one arena."""

    table: list[Array]
    """With None for the large inputs and outputs, and for views of them."""
    temporaries: list[list[Array]]
    launches: list[Any]
    """Lists that serve every run, and between them the numbers of the steps that touch a None."""


class _Arena(NamedTuple):
    memory: Array
    workspaces: "weakref.WeakKeyDictionary[Program, _Workspace]"


class Arenas(list[_Arena]):
    """A model's idle arenas in one place. They serve all its programs, so a smaller input needs no more."""

    def __init__(self, place: Place) -> None:
        weakref.finalize(self, place.trim, everything=True).atexit = False


class Program:
    """Any number of threads may run it. Each takes an arena, and leaves it for the next."""

    def __init__(self, flow: Flow, backend: str, place: Place, idle: Arenas) -> None:
        place.trim()
        self._place, self._storage = place, storage_of(flow, place.small_bytes)
        owners, blocks, outputs = self._storage.owners, self._storage.blocks, self._storage.outputs
        self._constants = {
            owner: place.receive(owner.data, lasting=True)
            for owner in set(owners.values())
            if owner.data is not None
        }
        self._places: dict[tuple[Value, TensorInfo], int] = {}
        self._inputs = [self._place_of(value, value.info) for value in flow.inputs.values()]
        self._outputs = [self._place_of(value, value.info) for value in outputs.values()]
        self._large_outputs = [
            (index, value.info)
            for index, value in zip(self._outputs, outputs.values(), strict=True)
            if owners[value] not in blocks
        ]
        self._steps = [
            self._step(index, node, backend)
            for index, node in enumerate(self._storage.nodes)
            if node.output.nbytes
        ]
        ends = {
            owners[value]: self._place_of(value, value.info)
            for value in (*flow.inputs.values(), *outputs.values())
        }
        self._views = [
            (index, ends[owner], info)
            for (owner, info), index in self._places.items()
            if not self._is_fixed(owner) and index != ends[owner]
        ]
        planned = [
            *dict.fromkeys(blocks.values()),
            *(item for step in self._steps for item in step.temporaries),
        ]
        self.planned_bytes, self.live_bytes = arrange(planned), most_alive(planned)
        _LOG.debug(
            "%d bytes of activations, of which at most %d are live", self.planned_bytes, self.live_bytes
        )
        self._idle = idle

    def run(self, inputs: Sequence[Array], to_host: bool) -> list[Array]:
        """The outputs in order."""
        place, (arena, workspace, table, seen) = self._place, self._enter(inputs)
        launches = []
        for own in workspace.launches:
            launches += own if type(own) is list else self._bind(own, workspace, table)
        place.run(launches, seen)
        outputs = []
        for index in self._outputs:
            outputs.append(table[index] if workspace.table[index] is None else table[index].copy())
        self._idle.append(arena)
        return [place.to_host(array) for array in outputs] if to_host else outputs

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Timing]:
        """Each node's median. The nodes run in order, so that the caches hold what they would."""
        times: list[list[float]] = [[] for _ in self._steps]
        for _ in range(runs + 1):
            arena, workspace, table, seen = self._enter(inputs)
            launches = [self._bind(number, workspace, table) for number in range(len(self._steps))]
            for own, taken in zip(launches, times, strict=True):
                start = time.perf_counter()
                self._place.run(own, seen)
                self._place.finish()
                taken.append(time.perf_counter() - start)
            self._idle.append(arena)
        return [
            Timing(step.node, step.plan.kernel, statistics.median(taken[1:]) * 1e6)
            for step, taken in zip(self._steps, times, strict=True)
        ]

    def _step(self, index: int, node: Node, backend: str) -> _Step:
        call, place = node.call, self._place
        spec = replace(call.spec, packs_once=True) if isinstance(call.spec, ConvolutionSpec) else call.spec
        given = call.constants()
        plan = Plan(
            spec, Constants(given.weights, given.bias, shared=True), backend, place.example(spec.input)
        )
        _log(node, plan)
        temporaries = [Block(size, index, index) for size in place.scratch(plan._runner)]
        operands = [self._place_of(node.inputs[item.name], item.info) for item in call.inputs]
        return _Step(node, plan, temporaries, self._place_of(node.output, node.output.info), operands)

    def _place_of(self, value: Value, info: TensorInfo) -> int:
        return self._places.setdefault((self._storage.owners[value], info), len(self._places))

    def _is_fixed(self, owner: Value) -> bool:
        return owner in self._storage.blocks or owner in self._constants

    def _enter(self, inputs: Sequence[Array]) -> tuple[_Arena, _Workspace, list[Array], list[Array]]:
        """A workspace with the small inputs in it, the whole table, and the arrays that own memory."""
        arena = self._arena()
        if (workspace := arena.workspaces.get(self)) is None:
            workspace = arena.workspaces[self] = self._workspace(arena.memory)
        place, table, seen = self._place, workspace.table.copy(), [arena.memory]
        for index, info in self._large_outputs:
            table[index] = place.empty(info)
            seen.append(table[index])
        for number, index in enumerate(self._inputs):
            if table[index] is None:
                table[index] = place.receive(inputs[number])
                seen.append(table[index])
            else:
                table[index][...] = inputs[number]
        for index, whole, info in self._views:
            table[index] = place.view(table[whole], 0, info)
        return arena, workspace, table, seen

    def _arena(self) -> _Arena:
        try:
            arena = self._idle.pop()
            if arena.memory.size >= self.planned_bytes:
                return arena
            del arena  # It is freed before a larger one is allocated.
        except IndexError:
            pass
        memory = self._place.empty(TensorInfo((self.planned_bytes,), "uint8"), lasting=True)
        return _Arena(memory, weakref.WeakKeyDictionary())

    def _workspace(self, memory: Array) -> _Workspace:
        place, blocks, table = self._place, self._storage.blocks, []
        for owner, info in self._places:
            if owner in blocks:
                table.append(place.view(memory, blocks[owner].offset, info))
            else:
                table.append(
                    place.view(self._constants[owner], 0, info) if owner in self._constants else None
                )
        temporaries = [
            [
                place.view(memory, block.offset, TensorInfo((block.size,), "uint8"))
                for block in step.temporaries
            ]
            for step in self._steps
        ]
        workspace = _Workspace(table, temporaries, [])
        for number, step in enumerate(self._steps):
            if any(table[index] is None for index in (step.result, *step.operands)):
                workspace.launches.append(number)
            elif workspace.launches and type(last := workspace.launches[-1]) is list:
                last += self._bind(number, workspace, table)
            else:
                workspace.launches.append(self._bind(number, workspace, table))
        return workspace

    def _bind(self, number: int, workspace: _Workspace, table: list[Array]) -> list[Launch]:
        _, plan, _, result, operands = self._steps[number]
        inputs = list(map(table.__getitem__, operands))
        return self._place.bind(plan._runner, table[result], inputs, workspace.temporaries[number])


def _log(node: Node, plan: Plan) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        tensors = ", ".join(
            f"{role} {value.dtype}{list(value.shape)}{f' {value.quant}' if value.quant else ''}"
            for role, value in node.tensors.items()
        )
        _LOG.debug(
            "%s %r runs %s on %s: %s", node.operator, node.output.name, plan.kernel, plan.backend, tensors
        )
