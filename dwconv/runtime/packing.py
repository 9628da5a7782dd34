"""The cache of packed weights."""

import hashlib
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from dwconv.ir.buffers import Buffer, Constants


class PackedWeights:
    """The constants in the host's memory, or in one device's. It keeps none of them alive."""

    def __init__(self, upload: Callable[[NDArray[Any]], Any]) -> None:
        self._upload = upload
        self._by_digest: WeakValueDictionary[bytes, Any] = WeakValueDictionary()
        self._tables: WeakKeyDictionary[Buffer, Any] = WeakKeyDictionary()

    def get(self, buffer: Buffer, constants: Constants) -> Any:
        if constants.shared:
            return constants.packed((self, buffer), lambda: self._shared(buffer.filled(constants)))
        if not buffer.is_fixed:
            return self._upload(buffer.filled(constants))
        if (table := self._tables.get(buffer)) is None:
            table = self._tables[buffer] = self._upload(buffer.filled(constants))
        return table

    def _shared(self, values: NDArray[Any]) -> Any:
        """A model reads its file anew for each size of input, so only the bytes tell that two are one."""
        digest = hashlib.sha256(values.reshape(-1).view(np.uint8).data).digest()
        if (found := self._by_digest.get(digest)) is None:
            found = self._by_digest[digest] = self._upload(values)
        return found
