"""The tuner's choices. Where times matter, the tests dictate them."""

import itertools

import pytest

from dwconv.core.errors import DeviceError
from dwconv.gpu.kernels.depthwise.layout import lay_out
from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.tuning import candidates, tuner
from tests.gpu.devices import bound, device_of, new_queue, plain, posing_as_gpu, problem_for

OTHER = Tile("sliding", lanes=2, columns=3, rows=2, ahead=2, group=64, unrolled=1)


@pytest.fixture(scope="module")
def queue():
    return new_queue()


@pytest.fixture
def timed(monkeypatch):
    """The tiles that were timed. There are two, and OTHER takes `timed.other` where the default takes 100."""

    class Timed(list):
        other = 50

    def times(bench, choice, runs):
        tiles.append(choice.tile)
        return [tiles.other if choice.tile == OTHER else 100] * runs

    tiles = Timed()
    monkeypatch.setattr(tuner.Bench, "times", times)
    monkeypatch.setattr(candidates, "shapes", lambda *_: [OTHER, OTHER._replace(lanes=5)])
    monkeypatch.setattr(candidates, "variations", lambda *_: [])
    return tiles


def tune(device, dtype="float32"):
    return tuner.tune(*bound(plain(dtype=dtype)[2]), device, "normal")


def spoil(monkeypatch, is_spoilt, fault):
    run = tuner.Bench._run

    def faulty(bench, choice, y):
        if not is_spoilt(choice.tile):
            return run(bench, choice, y)
        if fault == "wrong values":
            with monkeypatch.context() as patch:
                patch.setattr(bench, "_x", bench._expected)
                return run(bench, choice, y)

    monkeypatch.setattr(tuner.Bench, "_run", faulty)


def test_the_fastest_tile_wins(device, timed):
    found = tune(device)
    assert (found.tile, found.microseconds, found.default_microseconds, found.tried) == (OTHER, 50, 100, 2)


def test_a_lead_within_the_noise_keeps_the_default(device, timed):
    timed.other = 99
    assert tune(device).tile != OTHER
    assert OTHER in timed


@pytest.mark.parametrize("fault", ["nothing written", "wrong values"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_wrong_tile_is_never_timed(device, timed, monkeypatch, dtype, fault):
    spoil(monkeypatch, lambda tile: tile == OTHER, fault)
    with pytest.warns(UserWarning, match="is wrong for depthwise"):
        assert tune(device, dtype).tile != OTHER
    assert OTHER not in timed


@pytest.mark.filterwarnings("ignore:.*is wrong for")
def test_it_fails_if_no_tile_is_right(device, timed, monkeypatch):
    spoil(monkeypatch, lambda tile: tile.family != "general", "nothing written")
    with pytest.raises(DeviceError, match="every tile gave a wrong result"):
        tune(device)


@pytest.mark.parametrize(
    ("shape", "kernel", "layout", "families"),
    [
        ((4, 30, 30, 16), (3, 3), "NHWC", {"sliding"}),
        ((4, 30, 30, 16), (3, 3), "NCHW", {"sliding", "planar"}),
        ((4, 30, 30, 16), (7, 7), "NHWC", {"sliding", "staged"}),
        ((4, 30, 30, 16), (13, 13), "NCHW", {"staged"}),
    ],
)
def test_each_mode_tries_more_than_the_last(queue, shape, kernel, layout, families):
    problem, device = problem_for(plain(shape, kernel=kernel, layout=layout)[2]), device_of(queue)
    with posing_as_gpu(queue):
        rapid, normal, exhaustive = (
            {tile for tile in candidates.shapes(problem, device, mode) if lay_out(problem, tile, device)}
            for mode in ("rapid", "normal", "exhaustive")
        )
    assert all(len(fewer) < len(more) for fewer, more in itertools.pairwise((rapid, normal, exhaustive)))
    assert {tile.family for tile in normal} == families
