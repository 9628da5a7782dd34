"""Run a model on a photo or an array, and print its top classes or save its outputs."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import dwconv
from dwconv.cli._inputs import add_model_arguments, open_model
from dwconv.cli._labels import read_labels
from dwconv.cli._outputs import empty_folder, printable
from dwconv.core.arguments import integer
from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import join


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="UTF-8 text with a line for each class")
    parser.add_argument("--top", type=int, default=5, help="how many classes to print (default: 5)")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="save the outputs there, as output_0.npy and so on"
    )


def run(args: argparse.Namespace) -> int:
    top, folder = integer("--top", args.top, 1), args.out and empty_folder(args.out)
    labels = args.labels and read_labels(args.labels)
    model, inputs = open_model(args)
    batches = {1, *(len(array) for array in inputs.values() if array.ndim)}
    scores = {name: count for name, info in model.outputs.items() if (count := _classes(info, batches)) > 1}
    counts = list(scores.values())
    if labels is not None and len(labels) not in counts:
        classes = " or ".join(map(str, counts)) or "no"
        raise ArgumentValueError(
            f"{args.labels} has {len(labels)} labels, but the model has {classes} classes"
        )
    for index, (name, values) in enumerate(model.run(inputs).items()):
        info = model.outputs[name]
        real = values if info.quant is None else join(values, info.quant).dequantize()
        summary = f"{printable(name)}: {info.dtype}{list(info.shape)}"
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"output_{index}.npy", values)
            summary += f", saved as {folder / f'output_{index}.npy'}"
        print(
            summary
            + (f", from {real.min():.6g} to {real.max():.6g}" if real.size and name not in scores else "")
        )
        if name in scores:
            for row in real.reshape(-1, scores[name]):
                print(_top_classes(row, top, labels if labels and len(labels) == len(row) else None))
    return 0


def _classes(info: dwconv.TensorInfo, batches: set[int]) -> int:
    """How many there are, if it has one number for each class and image. Otherwise 0."""
    shape = info.shape[:2] if info.shape[2:] == (1, 1) else info.shape  # a convolution's, in NCHW
    is_real = info.quant is not None or info.dtype.kind == "f"
    is_by_image = len(shape) == 1 or (len(shape) > 1 and shape[0] in batches and set(shape[1:-1]) <= {1})
    return shape[-1] if is_real and is_by_image else 0


def _top_classes(scores: NDArray[Any], count: int, labels: list[str] | None) -> str:
    rows = [
        [index, f"{scores[index]:.6g}", *([printable(labels[index])] if labels else [])]
        for index in np.argsort(-scores, kind="stable")[:count]
    ]
    return tabulate(rows, ["class", "score", "label"][: len(rows[0])], disable_numparse=True)
