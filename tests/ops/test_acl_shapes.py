import math
from pathlib import Path

import numpy as np
import pytest

from tests.data import operands
from tests.oracle import check

SHAPES = np.loadtxt(Path(__file__).with_name("acl_shapes.txt"), int).tolist()
FORMS = [("float32", "NHWC"), ("uint8", "NHWC"), ("float32", "NCHW"), ("int8", "NCHW")]


def cases():
    """Every shape in every form. A default run takes the forms in turn and skips the largest shapes."""
    for index, row in enumerate(SHAPES):
        for turn, form in enumerate(FORMS):
            is_quick = index % len(FORMS) == turn and math.prod(row[:4]) < 2**21
            marks = () if is_quick else pytest.mark.slow
            yield pytest.param(row, *form, marks=marks, id="-".join(map(str, [*row, *form])))


@pytest.mark.parametrize(("row", "dtype", "layout"), list(cases()))
@pytest.mark.slow_on_gpu
def test_shape(compiled_backend, row, dtype, layout):
    window = {"stride": row[6:8], "dilation": row[8:10], "padding": (row[10:12], row[12:14])}
    check(compiled_backend, **operands(row[:4], row[4:6], dtype, layout=layout, ceil_mode=row[14], **window))
