import re

import pytest

import dwconv
from dwconv.cli import main


@pytest.mark.gpu
@pytest.mark.slow
def test_it_checks_and_times_every_layer_on_both_backends(capsys):
    assert main(["demo"]) == 0
    shown = capsys.readouterr().out
    assert re.findall(r"^(\w+): on ", shown, re.MULTILINE) == ["cpu", "gpu"]
    rows = re.findall(r"^\d+x\d+x\d+ +[12] +(\d) +\S+ +\d+ +\S+ +\d+ +ok$", shown, re.MULTILINE)
    assert sum(map(int, rows)) == 2 * 17


def test_without_a_device_it_runs_on_the_cpu(no_devices, capsys):
    assert main(["demo"]) == 0
    assert re.search(r"(?s)cpu: on .*gpu: skipped.*Every result matches", capsys.readouterr().out)


def test_asking_for_a_missing_backend_is_an_error(no_devices, capsys):
    assert main(["demo", "--backend", "gpu"]) == 1
    assert capsys.readouterr().err.startswith("dwconv: no OpenCL device")


def test_a_wrong_result_fails(monkeypatch, capsys):
    right = dwconv.reference.depthwise_conv2d
    monkeypatch.setattr(
        dwconv.reference, "depthwise_conv2d", lambda x, weights, bias, **options: right(x, weights, **options)
    )
    assert main(["demo", "--backend", "cpu"]) == 1
    assert capsys.readouterr().out.count("WRONG") == 11
