from dwconv.core.cache import BoundedCache


def test_the_oldest_entry_leaves_first():
    cache = BoundedCache(2)
    assert [cache.add(key, key.upper()) for key in "abc"] == ["A", "B", "C"]
    assert cache == {"b": "B", "c": "C"}
