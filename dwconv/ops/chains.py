"""Several operators as one spec, so that a backend may take them through a band of rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from dwconv.ir.buffers import Buffer
from dwconv.ops.spec import Spec, Stages


@dataclass(frozen=True, eq=False)
class ChainSpec(Spec):
    """Its result is that of the last link. Its constants have one link for each of its own."""

    links: tuple[Spec, ...]
    reads: tuple[tuple[int, ...], ...]
    """What each link takes, as indices into the chain's inputs, which the links' results follow."""
    threads: int | None = None
    """The most threads that will run it, if that is known. The result does not depend on it."""

    def link_buffers(self, y: Buffer, *inputs: Buffer) -> list[Sequence[Buffer]]:
        """Those of each link's result and inputs."""
        results = [*(Buffer(link.output.dtype, link.buffers[0].size) for link in self.links[:-1]), y]
        tensors = [*inputs, *results]
        return [
            [result, *(tensors[index] for index in reads)]
            for result, reads in zip(results, self.reads, strict=True)
        ]

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        for link, buffers in zip(self.links, self.link_buffers(y, x, *others), strict=True):
            yield from link.stages(buffers)
