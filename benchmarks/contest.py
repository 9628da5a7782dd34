"""Every runtime on one layer: prepared, checked against the reference, and timed in turn."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from benchmarks.case import Case, agrees
from benchmarks.floor import floor
from benchmarks.report import Result
from benchmarks.worker import OURS, Worker, centred


class Timed(Protocol):
    """A layer of a suite, or of a real model."""

    @property
    def name(self) -> str: ...

    def __hash__(self) -> int: ...

    def case(self, dtype: str, layout: str, *, rounding: str) -> Case: ...


class Variant(NamedTuple):
    dtype: str
    layout: str = "NHWC"
    rounding: str = "tflite"


VARIANTS = {
    "float32": Variant("float32"),
    "float32-nchw": Variant("float32", "NCHW"),
    "float16": Variant("float16"),
    "uint8": Variant("uint8"),
    "int8-onnx": Variant("int8", rounding="onnx"),
    "int8-tflite": Variant("int8"),
}
# A peer's path this far behind after one round will not be the fastest, and slow ones take most of the time.
_HOPELESS = 4.0


class _Entry(NamedTuple):
    runtime: str
    variant: Variant


@dataclass
class _Score:
    handle: int
    name: str
    correct: bool
    time: float = math.inf


def contest(
    suite: str,
    layer: Timed,
    variants: list[str],
    threads: int,
    workers: Mapping[str, Worker],
    rounds: int,
) -> list[Result]:
    rivals = {name: _rivals(VARIANTS[name], workers) for name in variants}
    own = [_Entry(OURS, VARIANTS[name]) for name in variants if OURS in workers]
    entries = dict.fromkeys(own + [entry for named in rivals.values() for entry in named.values()])
    scores = {entry: _prepare(layer, entry, threads, workers[entry.runtime]) for entry in entries}
    for finished in range(rounds):
        for runtime, worker in workers.items():
            running = [
                score
                for entry in entries
                for score in scores[entry]
                if entry.runtime == runtime
                and score.correct
                and (runtime == OURS or not finished or score.time < _HOPELESS * _lead(scores, entry.variant))
            ]
            for score, time in zip(running, worker.time([score.handle for score in running]), strict=True):
                score.time = min(score.time, time)
    for worker in workers.values():
        worker.forget()

    results = []
    for name in variants:
        result = Result(suite, layer.name, name, threads)
        if OURS in workers:
            prepared, function = scores[_Entry(OURS, VARIANTS[name])]
            result.kernel, result.ours, result.function = prepared.name, prepared.time, function.time
            result.floor = floor(_case(layer, VARIANTS[name]), threads)
        for peer, entry in rivals[name].items():
            paths = scores[entry][:1] if entry.runtime == OURS else scores[entry]
            result.paths |= {f"{peer}, {path.name}": path.time if path.correct else None for path in paths}
            if any(path.correct for path in paths):
                result.peers[peer] = min(path.time for path in paths)
        results.append(result)
    return results


def _rivals(variant: Variant, runtimes: Mapping[str, Worker]) -> dict[str, _Entry]:
    if variant.dtype == "float16":
        return {"dwconv float32": _Entry(OURS, Variant("float32"))} if OURS in runtimes else {}
    # A peer rounds in its own way, so one timing serves every rounding.
    return {name: _Entry(name, Variant(variant.dtype, variant.layout)) for name in runtimes if name != OURS}


def _lead(scores: Mapping[_Entry, list[_Score]], variant: Variant) -> float:
    rivals = (paths for entry, paths in scores.items() if entry.variant == variant and entry.runtime != OURS)
    return min(score.time for paths in rivals for score in paths)


def _prepare(layer: Timed, entry: _Entry, threads: int, worker: Worker) -> list[_Score]:
    case, scores = _case(layer, entry.variant), []
    for path in worker.prepare(case, threads):
        expected = _expected(layer, entry.variant, path.padding[-len(case.padding) :])
        correct = agrees(path.result.squeeze(), expected.squeeze(), steps=int(entry.runtime != OURS))
        if entry.runtime == OURS and not correct:
            raise AssertionError(f"{path.name} differs from the reference on {layer.name}, {entry.variant}")
        scores.append(_Score(path.handle, path.name, correct))
    return scores


@functools.lru_cache(len(VARIANTS))
def _case(layer: Timed, variant: Variant) -> Case:
    return layer.case(variant.dtype, variant.layout, rounding=variant.rounding)


@functools.lru_cache(2 * len(VARIANTS))
def _expected(layer: Timed, variant: Variant, padding: tuple[tuple[int, int], ...]) -> NDArray[Any]:
    case = replace(_case(layer, variant), padding=padding)
    return centred(case.run("reference"), case)
