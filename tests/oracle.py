"""The oracle of `dwconv.testing`."""

from dwconv.testing.oracle import activated, assert_correct, assert_identical, assert_within, check, convolve

__all__ = ["activated", "assert_correct", "assert_identical", "assert_within", "check", "convolve"]
