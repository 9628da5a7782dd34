import os
import sys

import pytest

import dwconv
from dwconv.cli import main
from dwconv.testing.report import SCRIPT_HEADING
from tests.testing.kernels import off_by_one


@pytest.mark.gpu
@pytest.mark.parametrize("chosen", [[], ["--device", "0"]], ids=["each", "chosen"])
def test_it_names_the_device_and_its_driver(chosen, capsys, monkeypatch):
    monkeypatch.delenv("DWCONV_DEVICE", raising=False)
    assert main(["verify", "--backend", "gpu", "--examples", "2", *chosen]) == 0
    shown, devices = capsys.readouterr().out, dwconv.gpu.devices()[: 1 if chosen else None]
    assert shown.count("passed") == len(devices)
    assert all(device.name.strip() in shown and device.driver_version.strip() in shown for device in devices)
    assert "DWCONV_DEVICE" not in os.environ


@pytest.mark.gpu
@pytest.mark.parametrize(("chosen", "setting"), [([], "DWCONV_DEVICE"), (["--device", "99"], "--device")])
def test_an_unknown_device_is_blamed_on_what_named_it(chosen, setting, capsys, monkeypatch):
    monkeypatch.setenv("DWCONV_DEVICE", "99")
    assert main(["verify", "--backend", "gpu", *chosen]) == 1
    assert capsys.readouterr().err.startswith(f"dwconv: {setting} must be")


@pytest.mark.cpu
def test_without_opencl_it_verifies_the_cpu(no_devices, capsys):
    assert main(["verify", "--examples", "2", "--seed", "3"]) == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("seed 3", "numba", "passed", "gpu was skipped", "pocl-opencl-icd"))


def test_a_failure_gives_a_script_and_a_status(monkeypatch, capsys):
    monkeypatch.setattr("dwconv.cli.verify.convolve", off_by_one)
    assert main(["verify", "--backend", "cpu"]) == 1
    table, _, script = capsys.readouterr().out.partition(SCRIPT_HEADING)
    assert "FAILED" in table
    monkeypatch.setattr("sys.path", [*sys.path])
    with pytest.raises(AssertionError, match="1 of 1 values are wrong"):
        exec(script, {})


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--backend", "gpu"], "pocl-opencl-icd"),
        (["--device", "a card that is not here"], "pocl-opencl-icd"),
        (["--backend", "cpu", "--device", "0"], "--backend must be"),
        (["--examples", "0"], "--examples must be"),
        (["--seed", "-1"], "--seed must be"),
    ],
    ids=str,
)
def test_what_cannot_be_verified_is_an_error(no_devices, arguments, complaint, capsys):
    assert main(["verify", *arguments]) == 1
    assert complaint in capsys.readouterr().err
