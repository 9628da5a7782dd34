import pytest


@pytest.fixture
def no_devices(monkeypatch):
    """As on a machine with no OpenCL driver."""
    monkeypatch.setattr("dwconv.gpu.runtime.discovery._find_devices", lambda: ())
    monkeypatch.setenv("DWCONV_DEVICE", "a name whose device no earlier test has cached")
