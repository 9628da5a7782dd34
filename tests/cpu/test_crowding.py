"""Where arrays lie decides how the channels are cut into blocks and walked, and never the result."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import dwconv
from dwconv.cpu.kernels.depthwise import crowding
from tests.cpu.kernels import prepared
from tests.data import operands
from tests.oracle import assert_correct


def placed(array, offset):
    """A copy that starts `offset` bytes into a page, with NaN on both sides."""
    memory = np.full(array.size + 8192, np.nan, array.dtype)
    start = (4096 + (offset - memory.ctypes.data) % 4096) // array.itemsize
    copy = memory[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(("channels", "crowded"), [(1024, True), (272, False)])
def test_many_channels_crowd_the_cache_only_at_a_round_pitch(channels, crowded):
    assert ("crowded" in prepared(**operands((1, 5, 9, channels), padding="same")).kernel) == crowded


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("channels", "dtype", "stride"),
    [
        (1024, "float32", 1),
        (2304, "float32", 2),
        (272, "float32", 1),
        (272, "float16", 1),
        (512, "float64", 1),
    ],
)
def test_every_alignment_and_direction(channels, dtype, stride, threads, request):
    request.addfinalizer(partial(dwconv.set_num_threads, dwconv.get_num_threads()))
    dwconv.set_num_threads(threads)
    arguments = operands((1, 5, 9, channels), dtype=dtype, padding="same", stride=stride)
    plan = prepared(**arguments)
    expected = plan(arguments["x"])
    assert_correct(expected, **arguments)
    for x_offset, distance in product((0, 8, 16, 32, 48, 16), (0, 16, 272, 400)):
        x, out = placed(arguments["x"], x_offset), placed(np.zeros_like(expected), x_offset + distance)
        np.testing.assert_array_equal(plan(x, out=out), expected)
        assert np.count_nonzero(~np.isnan(out.base)) == out.size


def test_where_split_stores_are_slow_the_blocks_follow_the_result(monkeypatch):
    monkeypatch.setattr(crowding, "TARGET", crowding.TARGET._replace(slow_split_stores=True))
    arguments = operands((1, 3, 5, 176), padding="same")
    plan, x = prepared(**arguments), placed(arguments["x"], 16)
    assert_correct(plan(x), **arguments)
    for offset in (0, 16, 32, 48):
        out = placed(np.zeros_like(x), offset)
        plan(x, out=out)
        out[...] = 0
        assert plan._try_run(out, x)
        assert_correct(out, **arguments)
        assert np.count_nonzero(~np.isnan(out.base)) == out.size
    skews = {listing.layouts[0].skew for *_, listing in plan._runner._executor._variants}
    assert skews == set(range(0, crowding.TARGET.vector_bits // 8, 16))


def test_each_alignment_takes_the_launcher_once_it_was_seen():
    arguments = operands((1, 2, 2, 1024), padding="same")
    plan, out = prepared(**arguments), np.empty_like(arguments["x"])
    for x in (placed(arguments["x"], offset) for offset in (0, 16, 32, 48)):
        plan(x, out=out)
        out[...] = 0
        assert plan._try_run(out, x)
        assert_correct(out, **arguments)
