"""Weights in panels: each has the constants of its channels, then their weights in the order of use."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import aligned_empty
from dwconv.cpu.codegen.instructions import FACTOR_DTYPE, factor_of
from dwconv.cpu.codegen.values import I8, I32, U8, DType
from dwconv.cpu.kernels import reduce, transpose
from dwconv.cpu.kernels.epilogue.data import IntegerData, float_settings
from dwconv.cpu.kernels.gemm.form import Form
from dwconv.cpu.runtime.executor import Executor, alone
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ir.stages import Gemm, Reduce, Transpose


class Packer:
    def __init__(self, stage: Gemm, form: Form) -> None:
        self._stage, self._form = stage, form
        self._width = form.vectors * form.lanes
        self.panels = -(-stage.width // self._width)
        self.taps = stage.taps if form.reading == "taps" else 1
        """The runs of factors in a window. Each is filled up to whole lanes."""
        self.run = stage.taps * stage.depth // self.taps
        self.steps = -(-self.run // (form.depth * form.fold))
        self._head = form.head_words * self._width
        self.panel_size = self._head + self.taps * self.steps * form.weight_vectors * form.lanes
        self.buffer = Buffer(form.sums, stage.groups * self.panels * self.panel_size, self.pack)
        settings = float_settings(stage.finish.epilogue.activation)
        if form.sums == I32:
            self._data = IntegerData(
                form.epilogue, stage.finish.numbers, stage.groups * stage.width, stage.largest_sum
            )
            settings = self._data.settings
        self.settings = np.frombuffer(settings, U8)

    def pack(self, constants: Constants) -> NDArray[Any]:
        stage, form = self._stage, self._form
        packed = aligned_empty((stage.groups, self.panels, self.panel_size), form.sums)
        head = packed[..., : self._head].reshape(stage.groups, self.panels, form.head_words, self._width)
        body = packed[..., self._head :].reshape(stage.groups, self.panels, self.taps * self.steps, -1)
        weights, words = (
            _channels_last(constants.weights).reshape(self.taps, self.run, -1),
            constants.bias[None],
        )
        if form.sums == I32:
            weights, words = self._in_lanes(weights), self._words(weights, constants.bias)
        self._spread(words, head)
        if form.fold > 1:
            body[...] = self._folded(weights[0])
            return packed
        self._spread(weights.reshape(self.taps * self.steps, -1), body[..., : self._width])
        if form.weights_zero is not None:
            factor = stage.signed_weights_zero if form.weights_zero == "shared" else 1
            body[..., self._width :] = self._joined(np.full((self.taps, self.run, 1), factor, I8)).reshape(
                -1, 1
            )
        return packed

    def _folded(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Each step's weights, with those of one channel side by side."""
        form = self._form
        whole = np.zeros((self.steps * form.fold, form.parts * form.lanes // form.fold), form.sums)
        whole[: self.run, : self._stage.width] = weights
        return whole.reshape(self.steps, form.fold, -1).swapaxes(1, 2).reshape(self.steps, -1)

    def _spread(self, rows: NDArray[Any], panels: NDArray[Any]) -> None:
        """From (row, channel) to (group, panel, row, channel)."""
        by_group = rows.reshape(len(rows), self._stage.groups, -1)
        whole, rest = divmod(self._stage.width, self._width)
        blocks = by_group[..., : whole * self._width].reshape(
            len(rows), self._stage.groups, whole, self._width
        )
        panels[:, :whole] = blocks.transpose(1, 2, 0, 3)
        if rest:
            panels[:, whole, :, :rest] = by_group[..., -rest:].transpose(1, 0, 2)
            panels[:, whole, :, rest:] = 0

    def _in_lanes(self, weights: NDArray[Any]) -> NDArray[np.int32]:
        assert self._stage.weights_quant is not None
        if FACTOR_DTYPE == I8:
            return self._joined((weights ^ 128).view(I8) if weights.dtype == U8 else weights)
        return self._joined(np.subtract(weights, self._stage.weights_quant.zero_point, dtype=FACTOR_DTYPE))

    def _joined(self, factors: NDArray[Any]) -> NDArray[np.int32]:
        """Neighbours along the run share an int32."""
        depth = self._form.depth
        if self.run % depth:
            factors = np.concatenate([factors, np.zeros_like(factors[:, :1]).repeat(-self.run % depth, 1)], 1)
        return _transposed(factors.reshape(-1, depth, factors.shape[-1])).view(I32)

    def _words(self, weights: NDArray[Any], bias: NDArray[np.int32]) -> NDArray[np.int32]:
        """With x and w less their zero points, and x' and w' as the bytes that are multiplied:

        sum(x w) = sum(x' w') - w'_zero sum(x') - x'_zero sum(w).
        """
        stage, form = self._stage, self._form
        words = np.empty((form.head_words, len(bias)), I32)
        words[0] = self._data.fill(words[1 : 1 + form.epilogue.words], bias)
        if FACTOR_DTYPE == I8:
            sums = _column_sums(weights.reshape(-1, len(bias)))
            words[0] -= factor_of(stage.zero, stage.source.dtype) * stage.centred(sums)
        if form.weights_zero == "by channel":
            words[-1] = stage.signed_weights_zero
        return words


# A function call packs every time, and NumPy takes several times as long as the product over these.


def _channels_last(weights: NDArray[Any]) -> NDArray[Any]:
    by_filter = weights.transpose(3, 2, 0, 1)
    if weights.flags.c_contiguous or not by_filter.flags.c_contiguous:
        return weights
    turned = _transposed(by_filter.reshape(1, len(by_filter), -1))
    return turned.reshape(*by_filter.shape[1:], -1).transpose(1, 2, 0, 3)


def _transposed(matrices: NDArray[Any]) -> NDArray[Any]:
    outer, rows, columns = matrices.shape
    result = np.empty((outer, columns, rows), matrices.dtype)
    _transposer(outer, rows, columns, matrices.dtype).run(result, np.ascontiguousarray(matrices))
    return result


def _column_sums(matrix: NDArray[Any]) -> NDArray[np.int32]:
    sums = np.empty(matrix.shape[1], I32)
    _summer(*matrix.shape, matrix.dtype).run(sums, np.ascontiguousarray(matrix))
    return sums


@lru_cache(maxsize=256)
def _transposer(outer: int, rows: int, columns: int, dtype: DType) -> Executor:
    buffer = Buffer(dtype, outer * rows * columns)
    return alone(*transpose.commands(Transpose(outer, rows, columns, buffer, buffer)))


@lru_cache(maxsize=256)
def _summer(rows: int, columns: int, dtype: DType) -> Executor:
    matrix, sums = Buffer(dtype, rows * columns), Buffer(I32, columns)
    return alone(*reduce.commands(Reduce("sum", 1, rows, columns, rows, matrix, sums, 0, 1)))
