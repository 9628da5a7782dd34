"""Time dwconv's CPU backend beside LiteRT, PyTorch, ONNX Runtime and OpenVINO."""

import argparse
import json
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path

from tqdm import tqdm

from benchmarks import report
from benchmarks.contest import VARIANTS, Timed, contest
from benchmarks.layers import SUITES
from benchmarks.other_layers import OTHER_SUITES
from benchmarks.timing import ROUNDS
from benchmarks.worker import RUNTIMES, Worker

_PACKAGES = {"dwconv", "numba", "ai-edge-litert", "torch", "onnxruntime", "openvino"}


def main() -> None:
    # Imported here since every worker imports this module, and is to load no runtime but its own.
    from benchmarks.real_layers import real_layers
    from dwconv.cpu.codegen.target import TARGET

    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    suites = SUITES | OTHER_SUITES
    parser.add_argument(
        "--suites", nargs="+", choices=suites, default=list(SUITES), help="default: all depthwise ones"
    )
    for option, choices in (("--variants", VARIANTS), ("--runtimes", RUNTIMES)):
        parser.add_argument(option, nargs="+", choices=choices, default=list(choices), help="default: all")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of which the best counts")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/benchmarks/cpu.json"),
        help="default: %(default)s; the charts go beside it",
    )
    parser.add_argument(
        "--real",
        nargs=2,
        type=Path,
        metavar=("MODEL", "PHOTO"),
        help="in place of the suites, the depthwise layers of a quantized .tflite image model",
    )
    args = parser.parse_args()
    args.output.parent.mkdir(parents=True, exist_ok=True)

    layers: list[tuple[str, Timed]]
    if args.real:
        real = list(real_layers(*args.real))
        layers = [(args.real[0].stem, layer) for layer in real]
        args.variants = [name for name in args.variants if VARIANTS[name].dtype == real[0].output.dtype]
    else:
        layers = [(suite, layer) for suite in args.suites for layer in suites[suite]]
    steps = tqdm([(*named, threads) for named in layers for threads in args.threads], unit="layer")
    results = []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(name))) for name in args.runtimes}
        for suite, layer, threads in steps:
            steps.set_postfix_str(layer.name)
            variants = [name for name in args.variants if suite != "lrn" or "float" in name]
            results += contest(suite, layer, variants, threads, workers, args.rounds)

    machine = f"{TARGET.cpu_name} ({TARGET.description})"
    record = {
        "machine": machine,
        "versions": {found.name: found.version for found in distributions() if found.name in _PACKAGES},
        "results": [asdict(result) for result in results],
    }
    args.output.write_text(json.dumps(record, indent=1) + "\n")
    report.draw_charts(results, machine, args.output.with_suffix(""))
    print(
        report.layer_tables(results), report.summary_table(results), report.wrong_paths(results), sep="\n\n"
    )


if __name__ == "__main__":
    main()
