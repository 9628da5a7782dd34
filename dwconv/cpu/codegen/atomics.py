"""Sequentially consistent access to int64 words that threads share."""

from llvmlite import ir

from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.memory import pointer
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import BOOL, Operand, Value

_WORD = ir.IntType(64)


def read(address: Value) -> Value:
    return address.new(address.builder.load_atomic(pointer(address, _WORD).llvm, "seq_cst", 8))


def publish(address: Value, value: Operand) -> None:
    """Whoever reads this value also sees all that was stored before it."""
    address.builder.store_atomic(address.like(value).llvm, pointer(address, _WORD).llvm, "release", 8)


def add(address: Value, value: Operand) -> None:
    address.builder.atomic_rmw("add", pointer(address, _WORD).llvm, address.like(value).llvm, "seq_cst")


def replace(address: Value, expected: Operand, value: Operand) -> Value:
    """Whether the word held `expected`, and now holds `value`."""
    builder, old, new = address.builder, address.like(expected).llvm, address.like(value).llvm
    outcome = builder.cmpxchg(pointer(address, _WORD).llvm, old, new, "seq_cst")
    return address.new(builder.extract_value(outcome, 1), BOOL)


def pause(code: Code) -> None:
    """Tell the processor that this is a spin loop."""
    if TARGET.x86:
        signature = ir.FunctionType(ir.VoidType(), [])
        code.builder.call(code.function.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=signature), [])
