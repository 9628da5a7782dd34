import pytest

from tests.gpu.devices import device_of, new_queue, release


@pytest.fixture(autouse=True)
def tuning_path(tmp_path, monkeypatch):
    """No test sees the user's tuning file."""
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("DWCONV_TUNING_FILE", str(path))
    return path


@pytest.fixture
def queue():
    """A caller's own, in a context that has built nothing."""
    queue = new_queue()
    yield queue
    release(queue.context)


@pytest.fixture
def device(queue):
    return device_of(queue)
