"""A graph compiled for one place: a plan for each node, and a place in one buffer for each tensor."""

import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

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
    """It touches no input or output, so its launches are the same in every run."""


class _Workspace(NamedTuple):
    memory: Array
    launches: list[list[Launch] | None]


class Program:
    """Any number of threads may run it. Each takes a workspace, and leaves it for the next."""

    def __init__(self, flow: Flow, backend: str, place: Place) -> None:
        self._place, self._inputs, self._storage = place, list(flow.inputs.values()), storage_of(flow)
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
        self._idle: list[_Workspace] = []

    def run(self, inputs: Sequence[Array], to_host: bool) -> dict[str, Array]:
        with self._bound(inputs) as (launches, seen, outputs):
            self._place.run([launch for step in launches for launch in step], seen)
        return {name: self._place.to_host(array) for name, array in outputs.items()} if to_host else outputs

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Timing]:
        """Each node's median. The nodes run in order, so that the caches hold what they would."""
        times: list[list[float]] = [[] for _ in self._steps]
        with self._bound(inputs) as (launches, seen, _):
            for _ in range(runs + 1):
                for step, taken in zip(launches, times, strict=True):
                    start = time.perf_counter()
                    self._place.run(step, seen)
                    self._place.finish()
                    taken.append(time.perf_counter() - start)
        return [
            Timing(step.node, step.plan.kernel, statistics.median(taken[1:]) * 1e6)
            for step, taken in zip(self._steps, times, strict=True)
        ]

    @contextmanager
    def _bound(
        self, inputs: Sequence[Array]
    ) -> Iterator[tuple[list[list[Launch]], list[Array], dict[str, Array]]]:
        """Each step's launches, the arrays that they touch, and the outputs."""
        place, storage = self._place, self._storage
        outputs = {name: place.empty(value.info) for name, value in storage.outputs.items()}
        held = {value: place.receive(array) for value, array in zip(self._inputs, inputs, strict=True)}
        held |= {storage.owners[value]: outputs[name] for name, value in storage.outputs.items()}
        try:
            workspace = self._idle.pop()
        except IndexError:
            memory = place.empty(TensorInfo((self.planned_bytes,), "uint8"))
            workspace = _Workspace(
                memory, [self._bind(step, memory, {}) if step.is_fixed else None for step in self._steps]
            )
        launches = [
            fixed or self._bind(step, workspace.memory, held)
            for step, fixed in zip(self._steps, workspace.launches, strict=True)
        ]
        yield launches, [workspace.memory, *held.values()], outputs
        self._idle.append(workspace)

    def _bind(self, step: _Step, memory: Array, held: dict[Value, Array]) -> list[Launch]:
        place, storage = self._place, self._storage

        def array(value: Value, info: TensorInfo) -> Array:
            owner = storage.owners[value]
            if owner in storage.blocks:
                return place.view(memory, storage.blocks[owner].offset, info)
            whole = held[owner] if owner in held else self._constants[owner]
            return whole if whole.shape == info.shape else place.view(whole, 0, info)

        node = step.node
        operands = [array(node.inputs[item.name], item.info) for item in node.call.inputs]
        temporaries = [
            place.view(memory, block.offset, TensorInfo((block.size,), "uint8")) for block in step.temporaries
        ]
        return place.bind(step.plan._runner, array(node.output, node.output.info), operands, temporaries)


def _log(node: Node, plan: Plan) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        tensors = ", ".join(
            f"{role} {value.dtype}{list(value.shape)}{f' {value.quant}' if value.quant else ''}"
            for role, value in node.tensors.items()
        )
        _LOG.debug(
            "%s %r runs %s on %s: %s", node.operator, node.output.name, plan.kernel, plan.backend, tensors
        )
