"""Intel's AMX: eight registers that each hold a matrix of up to 16 rows of 64 bytes."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import binding, ir

from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.values import DType, Value

MOST_ROWS, ROW_BYTES = 16, 64


def configuration(shapes: Sequence[tuple[int, int]]) -> bytes:
    """For registers of these (rows, bytes in a row)."""
    rows, sizes = zip(*shapes, *[(0, 0)] * (16 - len(shapes)), strict=True)
    return struct.pack("<B15x16H16B", 1, *sizes, *rows)


class Matrices:
    """Writes the instructions. LLVM does not see these registers, so their order is as it is written."""

    def __init__(self, code: Code) -> None:
        binding.initialize_native_asmparser()
        self._code = code

    @contextmanager
    def configured(self, address: Value) -> Iterator[None]:
        """They are released afterwards, or else each switch between threads would have to save them."""
        self._write("ldtilecfg ($0)", address)
        yield
        self._write("tilerelease")

    def load(self, register: int, address: Value, pitch: Value | int) -> None:
        self._write(f"tileloadd ($0,$1,1), %tmm{register}", address, address.like(pitch))

    def store(self, register: int, address: Value, pitch: Value | int) -> None:
        self._write(f"tilestored %tmm{register}, ($0,$1,1)", address, address.like(pitch))

    def clear(self, register: int) -> None:
        self._write(f"tilezero %tmm{register}")

    def add_product(self, sums: int, left: int, right: int, left_dtype: DType) -> None:
        """`right` has signed bytes, with four neighbours along the depth in each lane."""
        sign = "u" if left_dtype.kind == "u" else "s"
        self._write(f"tdpb{sign}sd %tmm{right}, %tmm{left}, %tmm{sums}")

    def _write(self, text: str, *values: Value) -> None:
        signature = ir.FunctionType(ir.VoidType(), [value.llvm.type for value in values])
        constraints = ",".join([*"r" * len(values), "~{memory}"])
        self._code.builder.asm(signature, text, constraints, [value.llvm for value in values], True)
