"""The fixtures import PyOpenCL only when they run, since pytest cannot skip a conftest that fails to load."""

import pytest


@pytest.fixture(autouse=True)
def tuning_path(tmp_path, monkeypatch):
    """No test sees the user's tuning file."""
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("DWCONV_TUNING_FILE", str(path))
    return path


@pytest.fixture
def queue():
    """A caller's own, in a context that has built nothing."""
    from tests.gpu.devices import new_queue, release

    queue = new_queue()
    yield queue
    release(queue.context)


@pytest.fixture
def device(queue):
    from tests.gpu.devices import device_of

    return device_of(queue)
