"""An operator's options given as a dict, as layers and `validate` take them."""

from collections.abc import Callable
from typing import Any

from dwconv.core.arguments import choice
from dwconv.core.depthwise import DepthwiseOptions, parse_options
from dwconv.core.errors import ArgumentTypeError
from dwconv.ops.backends import BACKENDS
from dwconv.ops.depthwise import depthwise_conv1d, depthwise_conv2d

RANKS: dict[Callable[..., Any], int] = {depthwise_conv2d: 2, depthwise_conv1d: 1}


def read_options(operator: Callable[..., Any], given: dict[str, Any]) -> tuple[DepthwiseOptions, str]:
    """The checked options and the backend. The operator's own signature supplies the defaults."""
    options = dict(operator.__kwdefaults__ or {})
    del options["out"]
    if unknown := given.keys() - options.keys():
        raise ArgumentTypeError(
            f"options must be among {', '.join(options)}; got {', '.join(sorted(unknown))}"
        )
    options |= given
    backend = choice("backend", options.pop("backend"), BACKENDS)
    return parse_options(RANKS[operator], **options), backend
