"""The benchmark must time only right results, and each peer on its fast kernels. No time is judged here."""

import json
import subprocess
import sys

import pytest

from benchmarks.case import agrees
from benchmarks.layers import Layer
from benchmarks.other_layers import Dense, Response

LAYER = Layer(12, 32, 3, stride=2)


@pytest.mark.parametrize("peer", ["litert", "pytorch", "onnx_runtime", "open_vino"])
@pytest.mark.parametrize("layer", [LAYER, Layer(20, 8, 4, rank=1, causal=True)], ids=lambda layer: layer.name)
@pytest.mark.parametrize(
    ("dtype", "layout"), [("float32", "NHWC"), ("float32", "NCHW"), ("uint8", "NHWC"), ("int8", "NHWC")]
)
def test_each_peer_has_a_right_path(peer, layer, dtype, layout):
    paths = pytest.importorskip(f"benchmarks.peers.{peer}").paths(layer.case(dtype, layout).as_2d(), 1)
    assert any(agrees(path.result(), path.case.run("reference"), steps=1) for path in paths)


@pytest.mark.parametrize("peer", ["litert", "pytorch", "onnx_runtime", "open_vino"])
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (Dense(9, 16, 3, outputs=24), "float32"),
        (Dense(9, 16, 1, outputs=24), "int8"),
        (Response(9, 16, 1), "float32"),
    ],
)
def test_each_peer_has_a_right_path_for_the_other_layers(peer, layer, dtype):
    case = layer.case(dtype)
    if (peer, dtype) == ("open_vino", "int8"):
        # Without VNNI it saturates each pair of products to int16, which weights of 7 bits cannot reach.
        case.weights.values[...] //= 2
    paths = pytest.importorskip(f"benchmarks.peers.{peer}").paths(case, 1)
    assert any(agrees(path.result(), path.case.run("reference"), steps=1) for path in paths)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_litert_hands_the_layer_to_xnnpack(dtype):
    """A model that XNNPACK declines still runs, five times slower."""
    (path,) = pytest.importorskip("benchmarks.peers.litert").paths(LAYER.case(dtype), 1)
    assert path.run.__self__._get_ops_details()[-1]["op_name"] == "DELEGATE"


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_wrong_result_is_not_fit_to_be_timed(dtype):
    expected = LAYER.case(dtype).run("reference")
    wrong = expected.copy()
    wrong.flat[expected.argmax()] *= 0.98
    assert agrees(expected, expected)
    assert not agrees(wrong, expected, steps=1)


def test_one_command_writes_results_a_chart_and_tables(tmp_path, pytestconfig):
    pytest.importorskip("benchmarks.real_layers")
    pytest.importorskip("matplotlib")
    options = "--suites multiplier --variants int8-onnx --runtimes dwconv LiteRT --threads 1 --rounds 1"
    command = [sys.executable, "-m", "benchmarks.cpu", *options.split(), "--output", tmp_path / "cpu.json"]
    tables = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    results = json.loads((tmp_path / "cpu.json").read_text())["results"]
    assert [list(result["peers"]) for result in results] == [["LiteRT"]] * 4
    assert all(result["layer"] in tables and result["kernel"] in tables for result in results)
    assert (tmp_path / "cpu-1-thread.png").read_bytes().startswith(b"\x89PNG")
