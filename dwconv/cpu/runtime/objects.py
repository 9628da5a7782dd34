"""Python's objects as native code sees them, and native code as a function that Python can call."""

import ctypes
from collections.abc import Callable
from typing import Any

from dwconv.cpu.codegen.jit import Emitter, native

# Byte offsets in PyObject, PyArrayObject and PyArray_Descr, which are part of NumPy's stable C interface.
TYPE = object.__basicsize__ - 8
DATA, NDIM, SHAPE, STRIDES, _, DTYPE, FLAGS = range(TYPE + 8, TYPE + 64, 8)
SCALAR_TYPE, BYTE_ORDER = TYPE + 8, TYPE + 18
LIST_SIZE, LIST_ITEMS = TYPE + 8, TYPE + 16
WRITEABLE = 0x400
_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_definitions: dict[Emitter, _MethodDefinition] = {}
"""A built-in function does not own its definition."""


def builtin(emit: Emitter, bound: object) -> Callable[..., Any]:
    """Python calls this ten times as fast as a function from ctypes.

    The code gets the address of `bound`, that of a list of the arguments' addresses, and their number.
    """
    definition = _definitions.get(emit) or _definitions.setdefault(
        emit, _MethodDefinition(b"launch", native(emit).address, _FASTCALL, None)
    )
    function: Callable[..., Any] = _new_builtin(ctypes.addressof(definition), bound, None)
    return function
