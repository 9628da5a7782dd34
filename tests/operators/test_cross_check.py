import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.operators.cases import TOUR
from tests.operators.oracle import check
from tests.operators.strategies import CASES


@pytest.mark.parametrize("operator", CASES)
@given(data=st.data())
def test_kernels_agree_with_the_reference(compiled_backend, operator, data):
    check(data.draw(CASES[operator]), compiled_backend)


@pytest.mark.parametrize("name", TOUR)
def test_each_way_through_the_kernels(compiled_backend, name):
    check(TOUR[name], compiled_backend)
