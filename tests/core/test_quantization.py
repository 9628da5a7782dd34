import numpy as np
import pytest

from dwconv import DwconvError, Quantization


def test_scales_are_held_as_float32():
    assert Quantization(0.1).scale.dtype == np.float32
    assert {Quantization(0.1, np.int8(2))} == {Quantization(np.float32(0.1), 2), Quantization([0.1], [2])}


def test_it_cannot_be_changed():
    scales = np.float32([1, 2])
    quant = Quantization(scales, axis=0)
    scales[0] = 5
    assert quant.scale.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        quant.scale[0] = 5
    with pytest.raises(AttributeError):
        quant.zero_point = 5


def test_every_field_counts_for_equality():
    fields = [
        ([1, 2], 0, 0),
        ([1, 3], 0, 0),
        ([1, 2], 1, 0),
        ([1, 2], [0, 1], 0),
        ([1, 2], 0, 1),
        (1, 0, None),
    ]
    assert len({Quantization(*each) for each in fields * 2}) == len(fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((-0.5,), "scale"),
        ((np.nan,), "scale"),
        ((1e39,), "scale must be finite in float32"),
        (("0.5",), "scale"),
        (([],), "scale"),
        (([[1.0]], 0, 0), "scale"),
        (([1, 2],), "axis must be given"),
        ((1.0, 0.5), "zero_point"),
        ((1.0, 2**31), "zero_point"),
        (([1, 2], [0, 0, 0], 0), "zero_point must have one value or one per scale"),
    ],
)
def test_bad_input(fields, message):
    with pytest.raises(DwconvError, match=message):
        Quantization(*fields)
