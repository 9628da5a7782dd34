import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.arm_plugin", "tests.opencl"]

# Each new kernel costs a compile, so the default is few examples, and the same ones on every run.
settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")

# The tests name their backends themselves.
os.environ.pop("DWCONV_BACKEND", None)

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.pop("PYTHONIOENCODING", None)

# A script's background job starts with Ctrl-C ignored, which the processes under test would inherit.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

COMPILED = [pytest.param("cpu", marks=pytest.mark.cpu), pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_configure(config):
    config.addinivalue_line("markers", "real_model: takes a model from DWCONV_MODELS")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """A worker is sent its path in UTF-8, but on Windows would read it in a legacy code page."""
    os.environ["PYTHONIOENCODING"] = "utf-8"


@pytest.fixture(scope="module", params=[*COMPILED, "reference"])
def backend(request):
    return request.param


@pytest.fixture(scope="module", params=COMPILED)
def compiled_backend(request):
    """For tests whose only oracle is the reference."""
    return request.param


@pytest.fixture(scope="session")
def models():
    if not os.environ.get("DWCONV_MODELS"):
        pytest.skip("DWCONV_MODELS does not name a folder of models")
    folder = Path(os.environ["DWCONV_MODELS"])
    assert folder.is_dir(), f"DWCONV_MODELS names {folder}, which is no folder"
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """So that `-m cpu` and `-m gpu` each select a backend's own tests with its share of the common ones."""
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        if folder in ("cpu", "gpu"):
            item.add_marker(folder)
        if "models" in item.fixturenames:
            item.add_marker("real_model")
        # On PoCL, a real model spends many seconds on building its kernels.
        backends = getattr(getattr(item, "callspec", None), "params", {}).values()
        has_real_model = "models" in item.fixturenames and "0.25" not in item.name
        if (has_real_model or item.get_closest_marker("slow_on_gpu")) and "gpu" in backends:
            item.add_marker("slow")
