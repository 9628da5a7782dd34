"""From a graph to one plan, for one place and one size of input."""

import logging
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from dwconv.core.tensor import Array, TensorInfo
from dwconv.graph.chains import with_chains
from dwconv.graph.nodes import Flow, Node
from dwconv.graph.passes.joining import join_in_place
from dwconv.graph.passes.residuals import fold_residuals
from dwconv.graph.passes.shuffles import gather_shuffles
from dwconv.graph.storage import storage_of
from dwconv.ir.buffers import linked
from dwconv.runtime.arena import Arenas
from dwconv.runtime.backend import Place
from dwconv.runtime.plan import Command, Plan, Planner
from dwconv.runtime.threads import get_num_threads

_LOG = logging.getLogger("dwconv.graph")


class Timing(NamedTuple):
    node: Node
    kernel: str
    microseconds: float


class Compiled:
    """A graph's plan, ready to run. It holds packed weights, and none of the graph's own."""

    def __init__(self, flow: Flow, backend: str, place: Place, arenas: Arenas, threads: int) -> None:
        self.outputs: dict[str, TensorInfo] = {name: value.info for name, value in flow.outputs.items()}
        self._place, self.threads = place, threads
        self.plan, constants = _planned(flow, backend, place, threads)
        self._executor = place.executor(self.plan, constants, arenas)

    def run(self, inputs: Sequence[Array], to_host: bool) -> list[Array]:
        """The outputs in order. Any number of threads may call this at once."""
        place = self._place
        outputs = list(map(place.empty, self.outputs.values()))
        if not to_host:
            self._executor.run(*outputs, *map(place.receive, inputs))
            return outputs
        # The inputs travel while the kernels are launched, and have arrived when the results are back.
        received = [place.receive(array, is_lent=True) for array in inputs]
        self._executor.run(*outputs, *received)
        return list(map(place.to_host, outputs))


def profile(
    flow: Flow, backend: str, place: Place, arenas: Arenas, inputs: Sequence[Array], runs: int
) -> list[Timing]:
    """Each node's median, outside any chain of several kernels.

    They run in order, so the caches hold what they would.
    """
    plan, constants, parts = _lowered(_fused(flow, place, None), backend, place)
    ends = [*(place.empty(value.info) for value in flow.outputs.values()), *map(place.receive, inputs)]
    # The whole plan runs first, so that no part finds the arena too small and replaces it.
    place.executor(plan, constants, arenas).run(*ends)
    executors = [place.executor(plan.only(part), constants, arenas) for part in parts.values()]
    times: list[list[float]] = [[] for _ in parts]
    for _ in range(runs):
        for executor, taken in zip(executors, times, strict=True):
            place.finish()
            start = time.perf_counter()
            executor.run(*ends)
            place.finish()
            taken.append(time.perf_counter() - start)
    return [
        Timing(node, plan.only(part).kernels, statistics.median(taken) * 1e6)
        for (node, part), taken in zip(parts.items(), times, strict=True)
    ]


def threads_for(place: Place) -> int:
    """Those that a plan for this place is made for."""
    return get_num_threads() if place.chaining and place.chaining.has_bands else 1


def arena_bytes(flow: Flow, backend: str, place: Place, threads: int) -> int:
    """What a run of the graph would take. No weights are packed and no kernel is compiled."""
    return sum(_planned(flow, backend, place, threads, packs=False)[0].arena)


def _planned(
    flow: Flow, backend: str, place: Place, threads: int, packs: bool = True
) -> tuple[Plan, tuple[Any, ...]]:
    plan, constants, _ = _lowered(_fused(flow, place, threads), backend, place, packs)
    if threads > 1 and place.chaining and place.chaining.threads_that_pay(plan.commands) == 1:
        # Bands that were cut for several threads only slow one down.
        plan, constants, _ = _lowered(_fused(flow, place, 1), backend, place, packs)
    return plan, constants


def _fused(flow: Flow, place: Place, threads: int | None) -> Flow:
    """With what only some places fuse. Without `threads` it has no chains of several kernels."""
    if place.chaining is None:
        return flow
    if not place.chaining.has_bands:
        return with_chains(gather_shuffles(flow), place.chaining, 1)
    flow = fold_residuals(flow)
    return join_in_place(flow if threads is None else with_chains(flow, place.chaining, threads))


def _lowered(
    flow: Flow, backend: str, place: Place, packs: bool = True
) -> tuple[Plan, tuple[Any, ...], dict[Node, slice]]:
    """The plan, its packed constants, and which of its commands each node has."""
    place.trim()
    storage, packed, parts = storage_of(flow), [], {}
    planner, by_spec = Planner(storage.ends), dict[Any, Sequence[Command]]()
    for node in storage.nodes:
        if not node.output.nbytes:
            continue
        spec, constants = node.packed_once, linked(node.call.constants().links)
        # Without weights, nodes of one spec have the same commands.
        commands = by_spec.get(spec) or place.commands(spec, constants)
        if not constants.bias.size:
            by_spec[spec] = commands
        first, buffers = (
            len(planner.commands),
            map(storage.buffers.__getitem__, (node.output, *node.operands)),
        )
        for buffer in planner.add(commands, dict(zip(spec.buffers, buffers, strict=True))):
            packed.append(place.packed.get(buffer, constants) if packs else None)
        parts[node] = slice(first, len(planner.commands))
    plan = planner.plan(place.largest_allocation)
    if _LOG.isEnabledFor(logging.DEBUG):
        for node, part in parts.items():
            _log(node, plan.only(part).kernels, backend)
        _LOG.debug("%d bytes of activations, of which at most %d are live", sum(plan.arena), plan.live_bytes)
    return plan, tuple(packed), parts


def _log(node: Node, kernels: str, backend: str) -> None:
    tensors = ", ".join(
        f"{role} {value.dtype}{list(value.shape)}{f' {value.quant}' if value.quant else ''}"
        for role, value in node.tensors.items()
    )
    _LOG.debug("%s %r runs %s on %s: %s", node.operator, node.output.name, kernels, backend, tensors)
