"""What users stored opens whole, and what they store now names only public things."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import dwconv
from dwconv.core import pickles
from tests.graph.files import random
from tests.stored.samples import result_of

STORED = {
    f"{name} of {path.stem}": sample
    for path in Path(__file__).with_name("stored").glob("*.pickle")
    for name, sample in pickle.loads(path.read_bytes()).items()
}


@pytest.fixture(params=STORED)
def sample(request):
    if "torch" in request.param:
        pytest.importorskip("torch")
    return STORED[request.param]


def assert_same_results(thing, x, results):
    """Floats may differ in their last bits, since the samples were made on another processor."""
    for ours, stored in zip(result_of(thing, x), results, strict=True):
        assert (ours.shape, ours.dtype) == (stored.shape, stored.dtype)
        np.testing.assert_allclose(ours, stored, rtol=0, atol=1e-5 if ours.dtype.kind == "f" else 0)


def test_a_stored_pickle_gives_the_results_that_it_gave(sample):
    data, x, results = sample
    assert_same_results(pickle.loads(data), x, results)


def test_it_can_be_stored_again_under_public_names(sample):
    data, x, results = sample
    again = pickle.dumps(pickle.loads(data), protocol=3)
    names = {name for code, name, _ in pickletools.genops(again) if code.name == "GLOBAL"}
    ours = [name.split() for name in names if name.startswith("dwconv")]
    assert ours
    assert all(module in ("dwconv", "dwconv.graph", "dwconv.torch") for module, _ in ours), ours
    assert not any(name.startswith("_") for _, name in ours)
    assert_same_results(pickle.loads(again), x, results)


def test_a_pickle_from_a_later_version_says_to_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "VERSION", pickles.VERSION + 1)
        data = pickle.dumps(dwconv.DepthwiseConv2D(random(3, 3, 4)))
    with pytest.raises(dwconv.DwconvError, match="upgrade dwconv"):
        pickle.loads(data)
