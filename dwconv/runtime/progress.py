"""How a long compile shows its progress. The library shows nothing, and the command line a bar."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

while_compiling: Callable[[Sequence[Any]], Iterable[Any]] = iter
"""It is given the kernels that are missing, and yields them."""
