"""A pytest plugin for the tests that need OpenCL, which are those marked `gpu`.

Without PyOpenCL or a driver they all skip from one place, so that pytest's summary has one line for them.
"""

import functools
import importlib
import os

import pytest

import dwconv

ADVICE = (
    "no OpenCL device: install your GPU's driver or `apt install pocl-opencl-icd` (`dwconv info` says more)"
)


def pytest_addoption(parser):
    parser.addoption(
        "--require-opencl", action="store_true", help="fail, not skip, if there is no OpenCL device"
    )
    parser.addoption(
        "--optimize-opencl", action="store_true", help="let PoCL optimize the kernels, as it does for users"
    )


def pytest_configure(config):
    if not config.getoption("--optimize-opencl"):
        # The tests build hundreds of programs and run each briefly. This makes a build three times cheaper.
        os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


def pytest_sessionstart(session):
    if session.config.getoption("--require-opencl") and not dwconv.gpu.devices():
        raise pytest.UsageError(f"--require-opencl was given, but there is {ADVICE}")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and _lacks_pyopencl(report.longreprtext):
        _skip(report)
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not dwconv.gpu.devices():
        pytest.skip(ADVICE)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Some tests need no device, but patch a module that imports PyOpenCL."""
    report = yield
    if call.excinfo and (str(call.excinfo.value) == ADVICE or _lacks_pyopencl(str(call.excinfo.value))):
        _skip(report)
    return report


def _skip(report):
    report.outcome, report.longrepr = "skipped", (__file__, 1, ADVICE)


def _lacks_pyopencl(message):
    return ("PyOpenCL does not load" in message or "import pyopencl" in message) and not _has_pyopencl()


@functools.cache
def _has_pyopencl():
    try:
        importlib.import_module("dwconv.gpu.backend")
    except dwconv.BackendUnavailableError:
        return False
    return True
