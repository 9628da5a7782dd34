"""The least time that a layer could take: a copy of its bytes, or its multiply-adds at the core's peak."""

import ctypes
import functools

import llvmlite.binding as llvm
import numpy as np

from benchmarks.case import Case
from benchmarks.paths import aligned
from benchmarks.timing import in_turn

# Enough independent sums to fill two pipelined units, and few enough for 16 registers.
_CHAINS = 12
_STEPS = 50_000


def floor(case: Case, threads: int) -> float:
    """In µs, with an equal share for each thread. A dot product fits four 8-bit terms in a float's lane."""
    source = aligned(np.ones(case.bytes_moved // (2 * threads), np.uint8))
    copy = in_turn({"copy": functools.partial(np.copyto, aligned(source), source)}, seconds=0.002)["copy"]
    terms_per_lane = 1 if case.out_quant is None else 4
    return max(copy, case.multiply_adds / (peak() * terms_per_lane * threads))


@functools.cache
def peak() -> float:
    """The float32 multiply-adds that one core does in a µs, with the instructions our kernels may use."""
    from numba.core.registry import cpu_target

    from dwconv.cpu.kernels.target import TARGET

    lanes = TARGET.vector_bits // 32
    codegen = cpu_target.target_context.codegen()
    library = codegen.create_library("peak")
    library.add_llvm_module(llvm.parse_assembly(_multiply_add_loop(lanes)))
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    loop, sums = prototype(library.get_pointer_to_function("loop")), np.zeros((_CHAINS, lanes), np.float32)
    return _STEPS * sums.size / in_turn({"loop": lambda: loop(sums.ctypes.data)}, rounds=20)["loop"]


def _multiply_add_loop(lanes: int) -> str:
    """In LLVM's language, since a plain loop would measure the vectorizer and not the core."""
    vector, chains = f"<{lanes} x float>", f"<{lanes * _CHAINS} x float>"
    fused = f"@llvm.fmuladd.v{lanes * _CHAINS}f32"
    return f"""
        declare {chains} {fused}({chains}, {chains}, {chains})
        define void @loop(ptr %memory) "min-legal-vector-width"="{lanes * 32}" {{
        entry:
          %start = load {chains}, ptr %memory, align 4
          %first = load {vector}, ptr %memory, align 4
          %factor = shufflevector {vector} %first, {vector} poison, <{lanes * _CHAINS} x i32> zeroinitializer
          br label %body
        body:
          %step = phi i64 [0, %entry], [%next, %body]
          %sums = phi {chains} [%start, %entry], [%more, %body]
          %more = call {chains} {fused}({chains} %factor, {chains} %factor, {chains} %sums)
          %next = add i64 %step, 1
          %done = icmp eq i64 %next, {_STEPS}
          br i1 %done, label %exit, label %body
        exit:
          store {chains} %more, ptr %memory, align 4
          ret void
        }}
    """
