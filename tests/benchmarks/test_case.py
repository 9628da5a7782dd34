import pytest

from benchmarks.layers import Layer


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_the_floor_counts_only_work_that_cannot_be_skipped(layout):
    """On each axis the three windows read (0, 2), (0, 2, 4) and (2, 4)."""
    case = Layer(5, 2, 3, stride=2, dilation=2, multiplier=3).case("float16", layout, batch=4)
    assert case.multiply_adds == 4 * 7 * 7 * 6
    assert case.bytes_moved == 4 * 3 * 3 * (2 + 6) * 2
