"""From a chain's links and bands to its command."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dwconv.core.aligned import CACHE_LINE
from dwconv.cpu.kernels import gemm, mapping, transpose
from dwconv.cpu.kernels.chain.kernel import SCRATCH, SLACK, Job, Place, write_kernel
from dwconv.cpu.kernels.chain.links import Cuttable, Link, buffers_of, rows_needed
from dwconv.cpu.kernels.depthwise import lowering as depthwise
from dwconv.cpu.kernels.gemm import planar
from dwconv.cpu.runtime.command import Command, word_of
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.rows import for_rows
from dwconv.ir.stages import Gemm, Map, Transpose


def command_of(links: Sequence[Link], bands: Sequence[range], threads: int | None) -> Command:
    needed = [rows_needed(links, band) for band in bands]
    steps = _Steps(links, [max(map(len, each)) for each in zip(*needed, strict=True)])
    starts, cycles = [], 0.0
    for rows, before in zip(needed, [None, *needed], strict=False):
        starts.append(len(steps.words))
        afresh = steps.add_band(rows, None)
        starts.append(len(steps.words))
        cycles += afresh if before is None else steps.add_band(rows, before)
    starts.append(len(steps.words))
    parts, images = [command for commands in steps.commands.values() for command in commands], links[0].images
    job = Job(len(bands), 8 * np.array(starts, np.int64), np.array(steps.words, np.int64), steps.inner_bytes)
    name = "+".join(dict.fromkeys(part.name for part in parts))
    scratch = steps.inner_bytes + max(part.scratch_bytes for part in parts)
    # The parts follow the job only so that their records live as long as it does.
    return Command(
        name,
        write_kernel,
        None,
        (*job, *parts),
        list(steps.outer),
        images * len(bands),
        images * cycles,
        scratch,
        threads,
    )


class _Steps:
    """Collects the steps of all bands. Those that differ only in their places share a command."""

    def __init__(self, links: Sequence[Link], most_rows: Sequence[int]) -> None:
        self._links = links
        self.words: list[int] = []
        self.commands: dict[Hashable, list[Command]] = {}
        self.outer = {links[-1].result: 0}
        """The chain's own buffers, with their indices."""
        self.inner_bytes = 0
        self._inner: dict[Buffer, int] = {}
        self._lowerings: dict[tuple[int, int], Callable[[Any], list[Command]]] = {}
        self._constants: dict[tuple[int, Buffer], Buffer] = {}
        for link, rows in zip(links, most_rows, strict=True):
            for target in dict.fromkeys(buffers_of(stage)[0] for stage in link.stages):
                if target not in self.outer:
                    self._inner[target] = self.inner_bytes
                    size = target.nbytes // (link.images * link.height) * rows + SLACK
                    self.inner_bytes += size + -size % CACHE_LINE

    def add_band(self, needed: Sequence[range], before: Sequence[range] | None) -> float:
        """`before` are the rows that the scratch memory holds already. Gives the cycles of the steps."""
        first_held, cycles = (
            {link.result: rows.start for link, rows in zip(self._links, needed, strict=True)},
            0.0,
        )
        for index, (link, rows) in enumerate(zip(self._links, needed, strict=True)):
            kept = range(rows.start, before[index].stop) if before else range(0)
            if before and kept and (dropped := rows.start - before[index].start):
                start = self._inner[link.result]
                self.words += [0, len(kept) * link.row_bytes, start, start + dropped * link.row_bytes]
            if new := rows[len(kept) :]:
                for number in range(len(link.stages)):
                    cycles += self._add_stage(index, number, new, first_held)
        return cycles

    def _add_stage(self, index: int, number: int, rows: range, first_held: dict[Buffer, int]) -> float:
        link = self._links[index]
        stage, key = link.stages[number], (index, number, link.window.part(rows))
        if key not in self.commands:
            if (index, number) not in self._lowerings:
                self._lowerings[index, number] = _lowering(stage)
            self.commands[key] = self._lowerings[index, number](_first_rows(stage, rows))
        places = []
        for buffer, row, (image_stride, row_stride) in zip(
            buffers_of(stage), _start_rows(stage, rows), _strides(stage), strict=True
        ):
            if buffer in self._inner:
                # A link's own temporary holds only the rows that are being computed.
                offset = (row - first_held.get(buffer, row)) * row_stride
                places.append(Place(SCRATCH, self._inner[buffer] + offset, 0))
            else:
                places.append(Place(self._index(buffer, index), row * row_stride, image_stride))
        for command in self.commands[key]:
            own = [
                *places,
                *(Place(self._index(each, index), 0, 0) for each in command.buffers[len(places) :]),
            ]
            self.words += [word_of(command), len(own), *(word for place in own for word in place)]
        return sum(command.cycles for command in self.commands[key])

    def _index(self, buffer: Buffer, link: int) -> int:
        if buffer.fill is not None and not buffer.is_fixed:
            buffer = self._constants.setdefault((link, buffer), replace(buffer, link=link))
        return self.outer.setdefault(buffer, len(self.outer))


def _lowering(stage: Cuttable) -> Callable[[Any], list[Command]]:
    if isinstance(stage, Map):
        return mapping.commands
    if isinstance(stage, Transpose):
        return transpose.commands
    if isinstance(stage, planar.PlanarRows):
        return planar.lowering(stage)
    return gemm.lowering(stage) if isinstance(stage, Gemm) else depthwise.lowering(stage)


def _first_rows(stage: Cuttable, rows: range) -> Any:
    """The stage of these rows, if its buffers began at the first row that it takes of each."""
    if not isinstance(stage, Map):
        return for_rows(stage, rows)
    target, *sources = (view._replace(strides=view.strides[1:]) for view in (stage.target, *stage.sources))
    return stage._replace(shape=(len(rows), *stage.shape[2:]), sources=tuple(sources), target=target)


def _start_rows(stage: Cuttable, rows: range) -> list[int]:
    if isinstance(stage, (Map, Transpose)):
        return [rows.start] * len(buffers_of(stage))
    return [rows.start, stage.rows.reach(rows).start, rows.start][: len(buffers_of(stage))]


def _strides(stage: Cuttable) -> list[tuple[int, int]]:
    """The bytes from one image to the next, and from one row to the next, in each buffer."""
    if isinstance(stage, Map):
        views = (stage.target, *stage.sources)
        return [
            (view.strides[0] * view.buffer.dtype.itemsize, view.strides[1] * view.buffer.dtype.itemsize)
            for view in views
        ]
    if isinstance(stage, Transpose):
        return [(0, stage.source.nbytes // stage.outer)] * 2
    if isinstance(stage, Depthwise):
        return [stage.in_nhwc_order(strides, 0)[:2] for strides in (stage.y_strides, stage.x_strides)]
    pairs = zip(buffers_of(stage), (stage.rows.out, stage.rows.size, stage.rows.out), strict=False)
    strides = [(each.nbytes // stage.batch, each.nbytes // (stage.batch * height)) for each, height in pairs]
    if stage.pitch:
        row = stage.columns.out * stage.pitch * stage.target.dtype.itemsize
        strides[0] = stage.rows.out * row, row
    if isinstance(stage, planar.PlanarRows):
        strides[0] = strides[0][0], stage.columns.out * stage.target.dtype.itemsize
    return strides
