"""Weights, bias and requantization, in the order in which the kernel reads them.

    the epilogue's settings | Head | the taps of each phase | a block for each vector of channels

A block is a list of vectors: the epilogue's words, those that `Block` names, then the weights.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import CACHE_LINE, aligned_empty
from dwconv.core.epilogue import Epilogue, requantization
from dwconv.core.quantization import Quantization
from dwconv.cpu.codegen.instructions import FACTOR_DTYPE
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import I16, I32, I64, U8
from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.weight_order import WeightOrder
from dwconv.cpu.kernels.epilogue.data import SETTINGS_BYTES, IntegerData, float_settings
from dwconv.ir.buffers import Buffer, Constants


class Head(NamedTuple):
    """Offsets are in bytes."""

    first_block: Any
    block_bytes: Any
    weights: Any
    """From the start of a block."""
    second_half: Any
    """From a weight to its other half, or 0 if weights are whole."""
    round_bytes: Any
    phases: Any
    rounds: Any
    padding: Any
    """The byte that constant padding holds."""
    unflipped: Any
    """All bits if no channel's inputs are to be inverted, else 0."""


PHASE_TAPS = SETTINGS_BYTES + 8 * len(Head._fields)


class Block(NamedTuple):
    """Indices of a block's vectors. Float blocks have only the first."""

    start: int
    """What each sum starts from."""
    flip: int
    """The bits of an input byte to invert."""
    skipped: int
    """Looped forms: what padding would add in all rounds before each, and then in all."""
    common: int
    """Forms that sum windows: the constant taken from all weights, and then its negative."""
    weights: int
    """Unless the form is looped."""


def block_of(form: Form) -> Block:
    start = form.epilogue.words
    weights = start + 1 + form.quantized + 2 * form.sums_windows
    return Block(start, flip=start + 1, skipped=start + 2, common=start + 2, weights=weights)


class Packer:
    """Works out once all that does not depend on the values of the weights."""

    def __init__(
        self, order: WeightOrder, before_weights: int, halves: int = 1, padding: int = 0, flips: bool = False
    ) -> None:
        self._order, self._taps, self._channels = order, order.tap_index(), order.channel_index()
        blocks, lanes = self._channels.shape
        in_order = (self._channels == np.arange(blocks * lanes).reshape(blocks, lanes)).all(axis=1)
        self._plain_blocks = int(np.append(in_order, False).argmin())
        vector = lanes * order.form.sum_dtype.itemsize
        self._shape = (blocks, before_weights + halves * len(self._taps), lanes)
        self._first_block = -(-(PHASE_TAPS + 8 * len(order.phases)) // CACHE_LINE) * CACHE_LINE
        head = Head(
            first_block=self._first_block,
            block_bytes=self._shape[1] * vector,
            weights=before_weights * vector,
            second_half=(halves - 1) * len(self._taps) * vector,
            round_bytes=len(self._taps) // (len(order.phases) * order.rounds) * vector,
            phases=len(order.phases),
            rounds=order.rounds,
            padding=padding,
            unflipped=0 if flips else -1,
        )
        self._head = np.array(
            [*head, *(sum(tap >= 0 for tap in taps) for taps in order.phases)], I64
        ).tobytes()
        self.buffer = Buffer(U8, self._first_block + blocks * head.block_bytes, self.pack)

    def pack(self, constants: Constants) -> NDArray[np.uint8]:
        settings, vectors = self._vectors(constants.weights, constants.bias)
        packed, head = aligned_empty((self.buffer.size,), U8), settings + self._head
        packed.data[: self._first_block] = head.ljust(self._first_block, b"\0")
        blocks = np.ndarray(self._shape, vectors.dtype, packed, self._first_block)
        # `take` goes element by element, so it is kept for the blocks that need it.
        plain, (_, count, lanes) = self._plain_blocks, self._shape
        blocks[:plain] = vectors[:, : plain * lanes].reshape(count, plain, lanes).transpose(1, 0, 2)
        if plain < len(blocks):
            blocks[plain:] = vectors.take(self._channels[plain:], axis=1).transpose(1, 0, 2)
        return packed

    def _vectors(self, weights: NDArray[Any], bias: NDArray[Any]) -> tuple[bytes, NDArray[Any]]:
        """The epilogue's settings, and an array of (vector of a block, output channel)."""
        raise NotImplementedError


class _FloatPacker(Packer):
    def __init__(self, order: WeightOrder, epilogue: Epilogue) -> None:
        super().__init__(order, before_weights=1)
        self._settings = float_settings(epilogue.activation)
        self._rows = np.append(order.taps + 1, self._taps)
        self._rows_shape = (order.taps + 2, order.channels * order.multiplier)

    def _vectors(self, weights: NDArray[Any], bias: NDArray[Any]) -> tuple[bytes, NDArray[Any]]:
        rows = np.empty(self._rows_shape, bias.dtype)
        rows[:-2].reshape(weights.shape)[...], rows[-2], rows[-1] = weights, 0, bias
        if TARGET.slow_subnormals:
            rows[np.abs(rows) < np.finfo(rows.dtype).smallest_normal] = 0
        return self._settings, rows.take(self._rows, axis=0)


class _IntegerPacker(Packer):
    """The weights' zero point is subtracted from them, and the input's is folded into the sums' start.

    A dot product of bytes wants unsigned inputs and signed weights. Weights that then need nine bits
    are split in two halves, or into a byte and a constant for the channel. Those reach all values but 255,
    so a channel that may hold it is negated, and its input too.
    """

    def __init__(
        self,
        order: WeightOrder,
        epilogue: Epilogue,
        x: Quantization,
        weights: Quantization,
    ) -> None:
        form, channels = order.form, order.channels * order.multiplier
        self._weights_zero = np.broadcast_to(weights.zero_point, channels).astype(I16)
        flip, self._x_zero = np.zeros(channels, I64), np.full(channels, x.zero_point, I32)
        self._signs, self._split = None, False
        if TARGET.dot_depth == 4:
            lowest = np.iinfo(form.weights_dtype).min
            self._split = not form.sums_windows and (lowest == 0 or bool(self._weights_zero.any()))
            negated = self._weights_zero == lowest
            self._signs = np.where(negated, -1, 1).astype(I16) if negated.any() else None
            flip = np.where(negated, 0xFF, 0) ^ (0x80 if form.dtype == "int8" else 0)
            self._x_zero = (self._x_zero & 0xFF ^ flip).astype(I32)
        numbers = requantization(epilogue, x, weights, channels) if epilogue.quant else None
        self._epilogue = IntegerData(form.epilogue, numbers, channels, largest_sum=order.taps * 255 * 255)

        self._block = block = block_of(form)
        before_weights = block.weights + (order.rounds + 1) * form.cross.looped
        super().__init__(order, before_weights, 1 + self._split, x.zero_point & 0xFF, bool(flip.any()))
        self._halves_shape = (-1, len(self._taps), channels, form.factors)
        self._known = np.zeros((before_weights, channels), I32)
        self._known[block.flip] = (flip * 0x01010101).astype(I32)
        self._common = np.where(self._weights_zero, 128 - self._weights_zero, -127).astype(I16)
        if form.sums_windows:
            both = np.array([self._common, -self._common], I64)
            self._known[block.common : block.weights] = ((both & 0xFF) * 0x01010101).astype(I32)

    def _vectors(self, weights: NDArray[Any], bias: NDArray[Any]) -> tuple[bytes, NDArray[Any]]:
        order, block, known = self._order, self._block, len(self._known)
        centred = np.zeros((order.taps + 1, len(bias)), I16)
        window = centred[:-1].reshape(weights.shape)
        np.subtract(weights, self._weights_zero, out=window)
        if self._signs is not None:
            centred *= self._signs

        vectors = np.empty((self._shape[1], len(bias)), I32)
        vectors[:known] = self._known
        start = self._epilogue.fill(vectors[: block.start], bias)
        np.subtract(start, self._x_zero * np.add.reduce(centred, 0, I32), out=vectors[block.start])
        if order.form.cross.looped:
            starts = np.arange(order.rounds) * order.form.cross.taps
            by_round = np.add.reduceat(window.sum(order.slide_axis, dtype=I32), starts)
            vectors[block.skipped + 1 : known] = self._x_zero * by_round.cumsum(axis=0)

        # With the channels as the last axis of both, a ufunc's inner loop is a long one.
        halves = vectors[known:].view(FACTOR_DTYPE).reshape(self._halves_shape).swapaxes(2, 3)
        if order.form.sums_windows:  # a factor that is no tap then cancels its part of the sum
            centred -= self._common
        if self._split:
            upper = centred >> 1
            parts = np.array([upper, centred - upper], FACTOR_DTYPE)
        else:
            parts = centred[None].astype(FACTOR_DTYPE)
        np.positive(parts.take(self._taps, axis=1), out=halves)
        return self._epilogue.settings, vectors


@lru_cache(maxsize=256)
def packer(
    order: WeightOrder,
    epilogue: Epilogue,
    x: Quantization | None,
    weights: Quantization | None,
) -> Packer:
    if x is None or weights is None:
        return _FloatPacker(order, epilogue)
    return _IntegerPacker(order, epilogue, x, weights)
