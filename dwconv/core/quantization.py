"""How integers stand for real numbers."""

from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dwconv.core.arguments import FLOAT32_MAX, integer
from dwconv.core.dlpack import from_dlpack, offers_dlpack
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.pickles import Pickled

INTEGER_RANGES: dict[np.dtype[Any], tuple[int, int]] = {
    np.dtype(name): (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("uint8", "int8", "int16", "int32")
}


class Quantization(Pickled, home="dwconv"):
    """How integers stand for real numbers: `real = scale * (value - zero_point)`.

    It cannot be changed, and can be hashed. A tuple of its arguments will do wherever one is asked for.

    Args:
        scale: One number for the whole tensor, or one for each index along `axis`. It is held as float32.
        zero_point: The integer that stands for 0, or one for each index along `axis`.
        axis: The axis of the channels, if each has its own scale or zero point.

    Attributes:
        scale: A float32, or a read-only float32 array with `axis`.
        zero_point: An int, or a read-only int32 array where the channels' zero points differ.
        axis: An int, or None for one scale.
        exact_scale: `scale` in float64. For accumulators it is the unrounded product of two scales.

    Raises:
        TypeError: A scale is no number, or a zero point no integer.
        ValueError: A scale is negative or not finite, or there are several and `axis` is None.

    Example:
        >>> dwconv.Quantization([0.5, 0.25], axis=-1)
        Quantization(scale=[0.5  0.25], zero_point=0, axis=-1)
    """

    __slots__ = ("_hash", "_key", "_zero_range", "axis", "exact_scale", "scale", "zero_point")

    scale: Any
    """A float32, or a read-only float32 array with `axis`."""
    zero_point: Any
    """An int, or a read-only int32 array where the channels' zero points differ."""
    axis: int | None
    exact_scale: Any
    """`scale` in float64. For accumulators it is the unrounded product of two scales."""
    _zero_range: tuple[int, int]
    _key: tuple[Any, ...]
    _hash: int

    _pickled = ("scale", "zero_point", "axis", "exact_scale")

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> None:
        scales, zeros = _scales(scale), _zero_points(zero_point)
        counts = {len(item) for item in (scales, zeros) if isinstance(item, np.ndarray)}
        if len(counts) > 1:
            raise ArgumentValueError(
                f"zero_point must have one value or one per scale, got {len(zeros)} for {len(scales)} scales"
            )
        if axis is not None:
            axis = integer("axis", axis, -64, 63)
            if counts:
                scales = np.broadcast_to(scales, counts.pop())
            else:
                axis = None
        elif counts - {1}:
            raise ArgumentValueError(f"axis must be given with {max(counts)} scales or zero points, got None")
        elif isinstance(scales, np.ndarray):
            scales = scales[0]
        if isinstance(zeros, np.ndarray) and (zeros == zeros[0]).all():
            zeros = int(zeros[0])
        self._hold(scales, zeros, axis, scales.astype(np.float64))

    @classmethod
    def of_accumulators(cls, x_scale: Any, weights_scale: Any, axis: int) -> "Quantization":
        """The quantization of a convolution's int32 sums, which `out_quant="int32"` gives.

        It keeps the exact product of the scales, so that `requantize` later loses no bit.

        Args:
            x_scale: The input's scale.
            weights_scale: The weights' scale, or an array with one for each output channel.
            axis: The axis of the sums' channels. It counts only if there are several scales.

        Returns:
            A `Quantization` with a zero point of 0.

        Example:
            >>> dwconv.Quantization.of_accumulators(0.5, 0.25, -1)
            Quantization(scale=0.125, zero_point=0)
        """
        exact = np.asarray(x_scale, np.float64) * np.asarray(weights_scale, np.float64)
        rounded = np.float32(np.minimum(exact, FLOAT32_MAX))
        return _restore(rounded, 0, axis if np.ndim(exact) else None, exact)

    def _hold(self, scale: Any, zero_point: Any, axis: int | None, exact_scale: Any) -> None:
        if axis is None:
            key: tuple[Any, ...] = (float(scale), zero_point)
            zero_range = (zero_point, zero_point)
        else:
            for array in (scale, zero_point, exact_scale):
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False
            key = (scale.tobytes(), np.int32(zero_point).tobytes(), axis)
            zero_range = (int(np.min(zero_point)), int(np.max(zero_point)))
        values = (hash(key), key, zero_range, axis, exact_scale, scale, zero_point)
        for name, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    def check_fits(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str = "zero_point") -> None:
        """Raise unless a tensor of this shape and dtype can have this quantization.

        Args:
            shape: The tensor's shape.
            dtype: Its `np.dtype`.
            name: What the message calls the zero point.

        Raises:
            TypeError: The dtype is not uint8, int8, int16 or int32.
            ValueError: A zero point is outside its range, or the number of scales does not fit the axis.

        Example:
            >>> dwconv.Quantization(0.5, 128).check_fits((4,), np.dtype("uint8"))
        """
        if dtype not in INTEGER_RANGES:
            raise ArgumentTypeError(f"quantized values must be uint8, int8, int16 or int32, got {dtype}")
        low, high = INTEGER_RANGES[dtype]
        if self._zero_range[0] < low or self._zero_range[1] > high:
            raise ArgumentValueError(
                f"{name} must be from {low} to {high} for {dtype}, got {self.zero_point}"
            )
        if self.axis is None:
            return
        if not -len(shape) <= self.axis < len(shape):
            raise ArgumentValueError(f"axis must be an axis of shape {shape}, got {self.axis}")
        if len(self.scale) != shape[self.axis]:
            raise ArgumentValueError(
                f"scale must have {shape[self.axis]} values for axis {self.axis} of shape {shape}, "
                f"got {len(self.scale)}"
            )

    def along_axis(self, values: Any, ndim: int) -> Any:
        """Shape a value for each channel so that it broadcasts against a tensor.

        Args:
            values: One number, or one for each index along `axis`, such as `scale`.
            ndim: The tensor's number of axes.

        Returns:
            The same values, in an array of `ndim` axes if there are several.

        Example:
            >>> quant = dwconv.Quantization([0.5, 0.25], axis=0)
            >>> quant.along_axis(quant.scale, 3).shape
            (2, 1, 1)
        """
        if self.axis is None or np.ndim(values) == 0:
            return values
        return np.reshape(values, [-1 if axis == self.axis % ndim else 1 for axis in range(ndim)])

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Quantization cannot be changed; make a new one")

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Quantization) else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    def _restore(self, **arguments: Any) -> None:
        self._hold(**arguments)

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        with np.printoptions(threshold=6):
            return f"Quantization(scale={self.scale!s}, zero_point={self.zero_point}{axis})"


QuantizationLike = Quantization | tuple[Any, ...]


_remembered = lru_cache(maxsize=256, typed=True)(Quantization)
"""A function call reads its `out_quant` every time."""


def as_quantization(name: str, value: Any) -> Quantization:
    if isinstance(value, Quantization):
        return value
    if not isinstance(value, (tuple, list)) or not 1 <= len(value) <= 3:
        raise ArgumentTypeError(f"{name} must be a Quantization or (scale, zero_point), got {value!r}")
    try:
        is_plain = len(value) == 2 and type(value[0]) in (float, np.float32) and type(value[1]) is int
        return _remembered(*value) if is_plain else Quantization(*value)
    except (ArgumentTypeError, ArgumentValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def whole_quantization(quant: Quantization, is_alone: bool) -> Quantization:
    """One that was passed in place of a scale."""
    if not is_alone:
        raise ArgumentValueError(f"zero_point and axis must be left out beside {quant}, which has its own")
    return quant


def as_target(name: str, value: Any) -> Quantization:
    """A quantization that results are rounded to: one scale, which can be divided by."""
    quant = as_quantization(name, value)
    if quant.axis is not None or quant.scale == 0:
        raise ArgumentValueError(f"{name} must have one scale, above 0, got {quant}")
    return quant


def _restore(*fields: Any) -> Quantization:
    """From fields that are known to be right. Pickles of version 0.1.0 call this by its name."""
    quant = object.__new__(Quantization)
    quant._hold(*fields)
    return quant


def as_numbers(name: str, value: Any, kinds: str, expected: str) -> NDArray[Any]:
    if offers_dlpack(value):
        value = from_dlpack(name, value, may_copy=True)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in kinds:
        raise ArgumentTypeError(f"{name} must be {expected} or a list of them, got {value!r}")
    if array.ndim > 1 or array.size == 0:
        raise ArgumentValueError(f"{name} must be {expected} or a list of them, got shape {array.shape}")
    return array


def _scales(value: Any) -> Any:
    if isinstance(value, (float, np.float32)) and 0 <= float(value) <= FLOAT32_MAX:
        return np.float32(value)
    array = as_numbers("scale", value, "fiu", "a number").astype(np.float64)
    if not ((array >= 0) & (array <= FLOAT32_MAX)).all():
        raise ArgumentValueError(f"scale must be finite in float32 and not negative, got {value!r}")
    return array.astype(np.float32)[()]


def _zero_points(value: Any) -> Any:
    if type(value) is int:
        return integer("zero_point", value, -(2**31))
    array = as_numbers("zero_point", value, "iu", "an integer")
    for extreme in (array.min(), array.max()):
        integer("zero_point", extreme, -(2**31))
    return array.astype(np.int32) if array.ndim else int(array)
