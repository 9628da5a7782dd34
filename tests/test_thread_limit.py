import pytest

import dwconv


def test_the_count_is_kept_and_checked(monkeypatch):
    monkeypatch.setattr("dwconv.runtime.threads._chosen", None)
    dwconv.set_num_threads(3)
    for bad in (0, -1, 2.0, 10**6):
        with pytest.raises(dwconv.DwconvError, match="n must be"):
            dwconv.set_num_threads(bad)
    assert dwconv.get_num_threads() == 3
