"""A plan: commands in order, and where each of their buffers lies. A layer's is short, and a model's long."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from dwconv.ir.buffers import Buffer
from dwconv.runtime.arena import Block, arrange, most_alive


class Command(Protocol):
    """A kernel with its tables. Each backend has one type of command."""

    name: str
    buffers: tuple[Buffer, ...]


class Address(NamedTuple):
    memory: int
    """An index into a run's ends, which the pieces of its arena follow. Constant i has the index ~i."""
    offset: int
    """In bytes."""


class Plan(NamedTuple):
    commands: list[Any]
    addresses: list[list[Address]]
    """Of each command's buffers."""
    ends: int
    """How many arrays a run is given: the results, and then the inputs."""
    arena: tuple[int, ...]
    """The bytes of each piece. There are several only where one allocation could not hold them all."""
    live_bytes: int
    """The most that the temporaries take at once, which no arena can go below."""

    @property
    def kernels(self) -> str:
        return "+".join(dict.fromkeys(name for command in self.commands for name in command.name.split("+")))

    def only(self, part: slice) -> "Plan":
        """Some of the commands, over the same memory."""
        return self._replace(commands=self.commands[part], addresses=self.addresses[part])


class Planner:
    """Collects commands. A temporary lives from the first command that uses it to the last."""

    def __init__(self, ends: Sequence[Buffer]) -> None:
        self.commands: list[Command] = []
        self._ends, self._constants = len(ends), 0
        self._memory: dict[Buffer, int | Block] = {buffer: index for index, buffer in enumerate(ends)}
        self._blocks: list[Block] = []
        self._uses: list[list[tuple[int | Block, int]]] = []

    def add(self, commands: Iterable[Command], given: Mapping[Buffer, Buffer]) -> list[Buffer]:
        """Adds one operator's commands, and returns the constants that are new to the plan, in order.

        `given` maps the operator's result and inputs to buffers of the plan. Its other buffers are its own.
        """
        own: dict[Buffer, int | Block] = {}
        constants = []
        for command in commands:
            index, uses = len(self.commands), []
            for buffer in command.buffers:
                whole, offset, memories = buffer.whole or buffer, buffer.start, own
                if (outer := given.get(whole)) is not None:
                    whole, offset, memories = outer.whole or outer, offset + outer.start, self._memory
                if whole not in memories and whole.fill is not None:
                    memories[whole], self._constants = ~self._constants, self._constants + 1
                    constants.append(whole)
                elif whole not in memories:
                    memories[whole] = block = Block(whole.nbytes, index, index)
                    self._blocks.append(block)
                if isinstance(memory := memories[whole], Block):
                    memory.last = index
                uses.append((memory, offset))
            self.commands.append(command)
            self._uses.append(uses)
        return constants

    def plan(self, largest_allocation: int = sys.maxsize) -> Plan:
        def address(memory: int | Block, offset: int) -> Address:
            if isinstance(memory, Block):
                return Address(self._ends + memory.piece, memory.offset + offset)
            return Address(memory, offset)

        arena = arrange(self._blocks, largest_allocation)
        addresses = [[address(*use) for use in uses] for uses in self._uses]
        return Plan(self.commands, addresses, self._ends, arena, most_alive(self._blocks))


def plan_of(
    commands: Iterable[Command],
    ends: Sequence[Buffer],
    largest_allocation: int = sys.maxsize,
    packed_anew: Iterable[Buffer] = (),
) -> tuple[Plan, list[Buffer]]:
    """The plan of one operator, and its constants. Those that its commands pack anew are temporaries."""
    planner, temporaries = (
        Planner(ends),
        {buffer: Buffer(buffer.dtype, buffer.size) for buffer in packed_anew},
    )
    constants = planner.add(commands, {buffer: buffer for buffer in ends} | temporaries)
    return planner.plan(largest_allocation), constants
