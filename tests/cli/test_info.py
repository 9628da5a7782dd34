import pytest

import dwconv
from dwconv.cli import main
from dwconv.cpu.codegen.target import TARGET


@pytest.mark.gpu
def test_it_shows_the_vector_width_and_every_device(capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert f"{TARGET.vector_bits}-bit vectors" in shown
    assert "gpu: on " in shown
    assert all(device.name.strip() in shown for device in dwconv.gpu.devices())


def test_without_a_device_it_says_what_to_install(no_devices, capsys):
    assert main(["info"]) == 0
    assert "pocl-opencl-icd" in capsys.readouterr().out
