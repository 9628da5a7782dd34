"""The arguments that `run`, `profile` and `trace` share: a model, and files for its inputs."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dwconv
from dwconv.core.errors import ArgumentValueError
from dwconv.core.rounding import PROFILES
from dwconv.graph.loading import opened
from dwconv.graph.model import Model
from dwconv.ops.backends import BACKENDS

_CENTRE = 127.5


def add_model_arguments(parser: argparse.ArgumentParser, inputs: str = "+") -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a TFLite or ONNX file")
    parser.add_argument(
        "inputs", type=Path, nargs=inputs, metavar="INPUT", help="a photo or a .npy file for each input"
    )
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument("--threads", type=int, help="on the CPU (default: all)")
    parser.add_argument("--rounding", choices=PROFILES, help="default: the format's own")
    parser.add_argument(
        "--output",
        action="append",
        metavar="NAME",
        help="a tensor to compute in place of the outputs; may repeat",
    )
    photos = parser.add_argument_group(
        "photos",
        "A photo is resized to the input, and its pixels become (pixel - mean) * scale. "
        "By default that is -1 to 1 for floats, and the type's whole range for 8 bits.",
    )
    photos.add_argument(
        "--mean", type=_numbers, help="one number, or one for each channel with commas between"
    )
    photos.add_argument(
        "--scale", type=_numbers, help="likewise. If only one of them is given, the other is neutral."
    )
    photos.add_argument("--bgr", action="store_true", help="the model takes blue first")
    photos.add_argument("--raw", action="store_true", help="the photo's bytes are an 8-bit input as they are")


def _numbers(text: str) -> NDArray[np.float32]:
    try:
        numbers = np.array([float(part) for part in text.split(",")], np.float32)
    except ValueError:
        numbers = np.array([np.nan], np.float32)
    if not np.isfinite(numbers).all():
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.5 or 104,117,123, got {text!r}")
    return numbers


def open_model(args: argparse.Namespace) -> tuple[Model, dict[str, NDArray[Any]]]:
    """The model, loaded for the shapes of the inputs, and those by name. Without files they are random."""
    if args.threads is not None:
        dwconv.set_num_threads(args.threads)
    has_photo = any(path.suffix.lower() != ".npy" for path in args.inputs)
    if not has_photo and (args.mean is not None or args.scale is not None or args.bgr or args.raw):
        raise ArgumentValueError("--mean, --scale, --bgr and --raw apply only to photos, and got none")
    with opened(args.model, args.output, args.rounding) as file:
        declared = {file.name_of(key): info for key, info in file.inputs.items()}
        if args.inputs and len(args.inputs) != len(declared):
            raise ArgumentValueError(
                f"the model takes {len(declared)} inputs, {list(declared)}; got {len(args.inputs)}"
            )
        inputs = {
            name: _array(path, info, file.open_axes[name], file.rounding)
            if path.suffix.lower() == ".npy"
            else _photo(path, info, file.open_axes[name], file.rounding, args)
            for path, (name, info) in zip(args.inputs, declared.items(), strict=False)
        }
        model = Model(file, args.backend, {name: array.shape for name, array in inputs.items()})
    return model, inputs or {name: _random(info) for name, info in model.inputs.items()}


def _random(info: dwconv.TensorInfo) -> NDArray[Any]:
    values = np.random.default_rng(0).random(info.shape)
    return np.asarray(values if info.dtype.kind == "f" else (255 * values).astype(np.uint8)).astype(
        info.dtype
    )


def _array(path: Path, info: dwconv.TensorInfo, open_axes: Sequence[int], rounding: str) -> NDArray[Any]:
    try:
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ArgumentValueError(f"{path} must be an array of numbers from numpy.save: {error}") from error
    array = array[None] if array.ndim == len(info.shape) - 1 else array
    fixed = [axis for axis in range(1, len(info.shape)) if axis not in open_axes]
    if array.ndim != len(info.shape) or any(array.shape[axis] != info.shape[axis] for axis in fixed):
        wanted = ", ".join("any" if axis in open_axes else str(size) for axis, size in enumerate(info.shape))
        raise ArgumentValueError(
            f"{path} must have its axes in the order and sizes of ({wanted}), got {array.shape}"
        )
    if array.dtype.kind == "f" and info.quant is not None:
        return _quantized(array, info, rounding)
    with np.errstate(all="ignore"):
        converted = array.astype(info.dtype) if array.dtype.kind in "biuf" else None
    if converted is None or (info.dtype.kind != "f" and (converted != array).any()):
        raise ArgumentValueError(f"{path} must hold values that fit {info.dtype}, got {array.dtype}")
    return converted


def _quantized(real: NDArray[Any], info: dwconv.TensorInfo, rounding: str) -> NDArray[Any]:
    quant = info.quant or dwconv.Quantization(1.0)
    return np.asarray(
        dwconv.quantize(real, quant.scale, quant.zero_point, dtype=info.dtype, rounding=rounding).values
    )


def _photo(
    path: Path, info: dwconv.TensorInfo, open_axes: Sequence[int], rounding: str, args: argparse.Namespace
) -> NDArray[Any]:
    shape = info.shape
    axes = next(
        (axes for axes in ("NHWC", "NCHW") if len(shape) == 4 and shape[axes.index("C")] in (1, 3)), None
    )
    if axes is None:
        raise ArgumentValueError(f"{path} must be a .npy file, since an input of shape {shape} is no image")
    size = [None if axes.index(axis) in open_axes else shape[axes.index(axis)] for axis in "WH"]
    pixels = _pixels(path, size, shape[axes.index("C")])[None, ..., :: -1 if args.bgr else 1]
    values = _scaled(pixels, info.dtype, args)
    if values.dtype.kind == "f" and info.dtype.kind != "f":
        values = _quantized(values, info, rounding)
    return np.ascontiguousarray(values.transpose(["NHWC".index(axis) for axis in axes]), info.dtype)


def _pixels(path: Path, size: Sequence[int | None], channels: int) -> NDArray[np.uint8]:
    """(rows, columns, channels). A side that is None keeps the photo's length."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "F" or (image.mode, stored.format) == ("I", "TIFF"):
                raise ValueError("its pixels are floats or signed, so their range is unknown")
            if image.mode == "P":  # Pillow warns if a palette's alpha is dropped in one step
                image = image.convert("RGBA")
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB" if channels == 3 else "L")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ArgumentValueError(f"{path} must be a photo or a .npy file: {error}") from error
    width, height = (wanted or own for wanted, own in zip(size, image.size, strict=True))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(
        height, width, channels
    )


def _scaled(pixels: NDArray[np.uint8], dtype: np.dtype[Any], args: argparse.Namespace) -> NDArray[Any]:
    is_plain, is_bytes = args.mean is None and args.scale is None, dtype in (np.uint8, np.int8)
    if args.raw and not (is_plain and is_bytes):
        raise ArgumentValueError(f"--raw needs an 8-bit input and no --mean or --scale, got {dtype}")
    if is_plain and is_bytes:
        return (pixels if args.raw or dtype == np.uint8 else pixels ^ 128).view(dtype)
    mean, scale = (
        (_CENTRE, 1 / _CENTRE)
        if is_plain
        else (0 if args.mean is None else args.mean, 1 if args.scale is None else args.scale)
    )
    if not {np.size(mean), np.size(scale)} <= {1, pixels.shape[-1]}:
        raise ArgumentValueError(
            f"--mean and --scale must have 1 or {pixels.shape[-1]} numbers, got {mean} and {scale}"
        )
    return np.asarray((pixels.astype(np.float32) - mean) * scale)


def printable(text: str) -> str:
    """Names and labels come from files, and must not break a table or steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def empty_folder(path: Path) -> Path:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ArgumentValueError(
            f"--out must be a new or empty folder, so that nothing is overwritten; got {path}"
        )
    return path
