"""Tensors, quantized or not, and their descriptions."""

import math
import sys
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np
from numpy.ma import MaskedArray
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dwconv.core.arguments import integer, is_sequence, numpy_dtype
from dwconv.core.dlpack import from_dlpack, offers_dlpack
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.pickles import Pickled
from dwconv.core.quantization import Quantization, QuantizationLike, as_quantization, whole_quantization

Array: TypeAlias = Any
"""A NumPy array or a pyopencl.array.Array."""
Tensor: TypeAlias = Any
"""An `Array`, a `QTensor`, or as an argument a host array with DLPack or anything that NumPy reads."""


@dataclass(frozen=True, init=False)
class TensorInfo(Pickled, home="dwconv"):
    """What is known of a tensor without its data. It cannot be changed, and can be hashed.

    `validate`, `prepare` and `Graph.input` take one in place of a tensor, and a model describes its inputs
    and outputs with them.

    Args:
        shape: The length of each axis.
        dtype: A NumPy dtype, or its name.
        quant: A `Quantization` or (scale, zero_point), if the tensor is quantized.

    Attributes:
        shape: A tuple of ints.
        dtype: A `np.dtype`.
        quant: A `Quantization`, or None.

    Raises:
        TypeError: `shape` is no sequence of integers, or this dtype cannot be quantized.
        ValueError: A size is negative, or the quantization does not fit the shape or the dtype.

    Example:
        >>> info = dwconv.TensorInfo((1, 224, 224, 3), "uint8", (0.5, 128))
        >>> info.shape, info.quant
        ((1, 224, 224, 3), Quantization(scale=0.5, zero_point=128))
    """

    _pickled: ClassVar[tuple[str, ...]] = ("shape", "dtype", "quant")

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quant: Quantization | None

    def __init__(self, shape: Any, dtype: DTypeLike, quant: QuantizationLike | None = None) -> None:
        if not is_sequence(shape):
            raise ArgumentTypeError(f"shape must be a tuple of integers, got {shape!r}")
        object.__setattr__(self, "shape", tuple(integer("shape", size, 0, 2**63 - 1) for size in shape))
        object.__setattr__(self, "dtype", numpy_dtype("dtype", dtype))
        object.__setattr__(self, "quant", None if quant is None else as_quantization("quant", quant))
        if self.quant is not None:
            self.quant.check_fits(self.shape, self.dtype)

    @property
    def _nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class QTensor(Pickled, home="dwconv"):
    """Integers with the quantization that gives them their meaning: `scale * (value - zero_point)`.

    It wraps integers that are quantized already, whereas `quantize` makes one from floats. It never turns
    into an array by itself: take its `values`, or call `dequantize`.

    Args:
        values: uint8, int8, int16 or int32 of any shape, on the host or a device. They are not copied.
        scale: One number, one for each index along `axis`, or a whole `Quantization`, such as
            `model.outputs[name].quant`.
        zero_point: The integer that stands for 0, or one for each index along `axis`.
        axis: The axis of the channels, if each has its own scale.

    Raises:
        TypeError: The values have another dtype.
        ValueError: A scale is negative or not finite, a zero point is outside the type's range, or their
            number does not fit the axis.

    Example:
        >>> dwconv.QTensor(np.uint8([126, 128, 131]), 0.5, 128)
        QTensor(shape=(3,), dtype=uint8, Quantization(scale=0.5, zero_point=128))
    """

    __slots__ = ("_quant", "_values")
    _pickled = ("values", "quant")

    def __init__(
        self,
        values: Array,
        scale: ArrayLike | Quantization,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
    ) -> None:
        """`scale` may be a `Quantization`, as in `QTensor(scores, model.outputs["scores"].quant)`."""
        self._values = as_array("values", values)
        if isinstance(scale, Quantization):
            self._quant = whole_quantization(
                scale, type(zero_point) is int and not zero_point and axis is None
            )
        else:
            self._quant = Quantization(scale, zero_point, axis)
        self._quant.check_fits(self._values.shape, self._values.dtype)

    @property
    def values(self) -> Array:
        """The stored integers, as a NumPy array or a device array."""
        return self._values

    @property
    def quant(self) -> Quantization:
        """The scale, zero point and axis as one `Quantization`."""
        return self._quant

    @property
    def scale(self) -> Any:
        """A float32, or a read-only array of them along `axis`."""
        return self._quant.scale

    @property
    def zero_point(self) -> Any:
        """An int, or a read-only int32 array where the channels' zero points differ."""
        return self._quant.zero_point

    @property
    def axis(self) -> int | None:
        """The axis of the channels if each has its own scale, and None otherwise."""
        return self._quant.axis

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return tuple(self._values.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The integer type of the values."""
        dtype: np.dtype[Any] = self._values.dtype
        return dtype

    def dequantize(self) -> NDArray[np.float32]:
        """The real values: `scale * (values - zero_point)`.

        Returns:
            A new float32 array of the same shape, on the host.

        Example:
            >>> dwconv.QTensor(np.uint8([126, 128, 131]), 0.5, 128).dequantize().tolist()
            [-1.0, 0.0, 1.5]
        """
        values, quant = on_host(self._values), self._quant
        steps = values.astype(np.int64) - quant.along_axis(quant.zero_point, values.ndim)
        return np.asarray(steps * quant.along_axis(quant.exact_scale, values.ndim), np.float32)

    def _restore(self, **arguments: Any) -> None:
        self._values, self._quant = arguments["values"], arguments["quant"]

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentTypeError("a QTensor is not an array: take its .values, or call .dequantize()")

    def __repr__(self) -> str:
        return f"QTensor(shape={self.shape}, dtype={self.dtype}, {self._quant})"


def split(name: str, tensor: Tensor) -> tuple[Array, Quantization | None]:
    """A caller's tensor as its array and its quantization."""
    if type(tensor) is np.ndarray and tensor.dtype.isnative:
        return tensor, None
    if isinstance(tensor, QTensor):
        return tensor._values, tensor._quant
    return as_array(name, tensor), None


def join(values: Array, quant: Quantization | None) -> Tensor:
    """The reverse of `split`, for parts that are known to fit."""
    if quant is None:
        return values
    tensor = object.__new__(QTensor)
    tensor._values, tensor._quant = values, quant
    return tensor


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """NumPy has none of its own. That of the ml_dtypes package is known by its name, with no import."""
    return dtype.type.__name__ == "bfloat16"


def is_device_array(value: object) -> bool:
    # Whoever holds a device array has imported PyOpenCL, so there is no need to import it here.
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def placed(*arrays: Array) -> Array:
    """The input that decides where a result goes: the first on a device, if there is one."""
    for array in arrays:
        if type(array) is not np.ndarray:
            return array
    return arrays[0]


def byte_range(array: Array) -> tuple[int, int]:
    """The bytes that an array with elements touches, counted from its first element."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    first, last = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return first, last + array.dtype.itemsize


def flush_for(queue: Any, event: Any) -> None:
    """OpenCL lets a queue wait for an unfinished event of another only once that other is flushed."""
    if event.command_execution_status > 0 and (owner := event.command_queue) is not None and owner != queue:
        owner.flush()


def on_host(array: Array) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    if array.queue is None:
        raise ArgumentValueError("a device array must have a queue to be read, got none: use .with_queue()")
    if not array.size:
        return np.empty(array.shape, array.dtype)
    for event in array.events:
        flush_for(array.queue, event)
    # PyOpenCL reads only contiguous arrays, so this reads all the bytes that the array spans.
    start, end = byte_range(array)
    if hasattr(array.base_data, "svm_ptr"):  # It reads shared virtual memory only whole.
        start, end = -array.offset, (array.base_data.size or array.offset + end) - array.offset
    span = type(array)(
        array.queue,
        end - start,
        np.uint8,
        data=array.base_data,
        offset=array.offset + start,
        events=array.events,
    )
    return np.ndarray(array.shape, array.dtype, span.get(), -start, array.strides)


def as_array(name: str, value: Any) -> Array:
    """A device array as it is; anything else as a NumPy array of numbers, copied only if it must be."""
    if is_device_array(value):
        if not value.dtype.isnative:
            raise ArgumentTypeError(f"{name} must have the host's byte order on a device, got {value.dtype}")
        return value
    if isinstance(value, MaskedArray):
        raise ArgumentTypeError(f"{name} must not be a masked array, whose mask would be lost: use .filled()")
    if offers_dlpack(value):
        value = from_dlpack(name, value, may_copy=True)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        kind = ArgumentValueError if isinstance(error, ValueError) else ArgumentTypeError
        raise kind(f"{name} must be an array, got {type(value).__name__}: {error}") from error
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise ArgumentTypeError(f"{name} must hold real numbers, got {type(value).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The strides of a dense array in C order."""
    return tuple([itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
