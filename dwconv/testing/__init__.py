"""Hold any depthwise kernel against dwconv's reference."""

from dwconv.testing.check import check_depthwise
from dwconv.testing.strategies import depthwise_cases

__all__ = ["check_depthwise", "depthwise_cases"]
