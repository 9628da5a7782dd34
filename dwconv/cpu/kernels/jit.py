"""The one place that compiles: an emitter becomes a cached native function of integers."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from numba import cfunc, types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic

from dwconv.cpu.kernels.target import TARGET
from dwconv.cpu.kernels.vector.code import Code

ARGUMENTS = 6
Emitter = Callable[..., None]
"""Called with a `Code`, its key, and the function's six int64 arguments."""

_SIGNATURE = types.int64(*[types.int64] * ARGUMENTS)
_compiled: dict[tuple[Emitter, Hashable], "Native"] = {}
_emitters: dict[str, tuple[Emitter, Hashable]] = {}

# Held across fork: a child forked in the middle of a compile would hang in its own next one.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Native(NamedTuple):
    address: int
    owner: Any
    """Numba's object, which keeps the machine code alive."""


class _QuickCache(FunctionCache):
    """Numba's own first imports all that it can compile, which is slow and serves no cached kernel."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)  # type: ignore[no-untyped-call]


def c_function(name: str) -> int:
    """The address of a function that this process has loaded, from Python's C interface or the C library."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def native(emit: Emitter, key: Hashable = None) -> Native:
    """The function that `emit` writes for `key`, whose repr must tell it from every other key."""
    found = _compiled.get((emit, key))
    if found is None:
        with _lock:
            found = _compiled.get((emit, key)) or _compiled.setdefault((emit, key), _compile(emit, key))
    return found


def _compile(emit: Emitter, key: Hashable) -> Native:
    # A name of its own gives each kernel its own cache index and symbol. Under a shared name,
    # processes race on the index, and code from an edited emitter would pass for fresh.
    identity = f"{emit.__module__}.{emit.__name__} {key!r} {TARGET!r} {_source_digest()}"
    name = "dw_" + hashlib.sha256(identity.encode()).hexdigest()[:24]
    _emitters[name] = (emit, key)

    # It closes over a string alone: a closure that holds an intrinsic never hits Numba's cache.
    def entry(a: int, b: int, c: int, d: int, e: int, f: int) -> Any:
        return _emitted(name, (a, b, c, d, e, f))

    entry.__qualname__ = name
    try:
        function: Any = CFunc(entry, (_SIGNATURE.args, _SIGNATURE.return_type), {}, {})
        function._cache = _QuickCache(entry)  # type: ignore[no-untyped-call]
        function.compile()
    except Exception:  # no writable cache folder, a full disk or a truncated entry
        function = cfunc(_SIGNATURE)(entry)
        with suppress(Exception):  # lets the next process replace a truncated entry
            FunctionCache(entry).flush()  # type: ignore[no-untyped-call]
    return Native(function.address or 0, function)


def _type_emitted(typing: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit, key = _emitters[name.literal_value]
        code = Code(builder.module, name.literal_value, ARGUMENTS)
        emit(code, key, *code.arguments)
        code.finish(0)
        return builder.call(code.function, [builder.extract_value(values[1], i) for i in range(ARGUMENTS)])

    return types.int64(name, arguments), generate


_emitted: Any = intrinsic(prefer_literal=True)(_type_emitted)


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
