"""The message of a failure: what went wrong, the call, and a script that makes it again."""

import sys
import textwrap
from typing import Any

import numpy as np

from dwconv.core.tensor import QTensor
from dwconv.testing.case import Case, Failure, Kernel
from dwconv.testing.source import NoSourceError, Source

SCRIPT_HEADING = "This script reproduces it:"
_MAX_SHOWN = 50


def report(fn: Kernel, failure: Failure) -> str:
    lines = [f"  {name} = {_shown(value)}" for name, value in failure.case.arguments().items()]
    call = "\n".join(["The smallest failing call found has", *lines])
    return f"The kernel failed: {failure.message}\n\n{call}\n\n{SCRIPT_HEADING}\n\n{script(fn, failure.case)}"


def script(fn: Kernel, case: Case) -> str:
    """It declares one value of each feature, so it needs only public names."""
    source, missing = Source(), ""
    try:
        kernel = source.expression(fn)
    except NoSourceError:
        source, kernel, missing = Source(), "fn", "# Define fn here: the kernel has no name or text to copy."
    pins = [f"{name}={source.expression(value)}," for name, value in case.pinned().items()]
    # Lines break only between arguments.
    words = " ".join(word.replace(" ", "\0") for word in [f"{kernel},", "examples=1,", *pins])
    arguments = textwrap.fill(words, 90, break_long_words=False, break_on_hyphens=False).replace("\0", " ")
    call = f"check_depthwise(\n{textwrap.indent(arguments, '    ')}\n)\n"
    return "\n\n".join(
        filter(None, ["from dwconv.testing import check_depthwise", str(source), missing, call])
    )


def _shown(value: Any) -> str:
    if isinstance(value, QTensor):
        return f"{_shown(value.values)}, {value.quant}"
    if not isinstance(value, np.ndarray):
        return repr(value)
    text = f"{value.dtype} {value.shape}" + ("" if value.flags.c_contiguous else f", strides {value.strides}")
    if value.size > _MAX_SHOWN:
        return text
    return f"{text} {' '.join(np.array2string(value, sys.maxsize, separator=', ').split())}"
