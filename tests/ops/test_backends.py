import inspect
import pickle

import numpy as np
import pytest

import dwconv
from tests.data import operands
from tests.oracle import assert_correct


def picked(**options):
    return (
        dwconv.DepthwiseConv2D(np.ones((3, 3, 4)), **options).prepare(np.ones((8, 8, 4), np.float32)).backend
    )


def test_host_arrays_run_on_the_cpu_by_default():
    assert picked() == "cpu"


def test_the_environment_changes_only_auto(backend, monkeypatch):
    monkeypatch.setenv("DWCONV_BACKEND", backend)
    assert picked() == backend
    assert picked(backend="reference") == "reference"


def test_unknown_backends_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"backend must be one of 'auto'.*got 'cuda'"):
        dwconv.depthwise_conv2d(**operands((1, 8, 8, 4)), backend="cuda")
    monkeypatch.setenv("DWCONV_BACKEND", "cuda")
    with pytest.raises(ValueError, match="DWCONV_BACKEND"):
        picked()


@pytest.mark.parametrize(
    ("has_gpu", "expected"), [(False, "cpu"), pytest.param(True, "gpu", marks=pytest.mark.gpu)]
)
def test_prefer_gpu(has_gpu, expected, monkeypatch):
    monkeypatch.setattr("dwconv.gpu.backend.has_gpu", lambda: has_gpu)
    assert picked(backend="prefer-gpu") == expected


@pytest.mark.parametrize(
    ("name", "shape"), [("depthwise_conv2d", (1, 7, 9, 20)), ("depthwise_conv1d", (1, 9, 20))]
)
def test_each_backend_has_the_functions_with_itself_bound(backend, name, shape):
    bound, arguments = getattr(getattr(dwconv, backend), name), operands(shape, (3,) * (len(shape) - 2))
    assert_correct(bound(**arguments), **arguments)
    assert set(inspect.signature(getattr(dwconv, name)).parameters) == {
        *inspect.signature(bound).parameters,
        "backend",
    }
    assert pickle.loads(pickle.dumps(bound)) is bound
    with pytest.raises(TypeError, match="takes no backend"):
        bound(**arguments, backend="cpu")
