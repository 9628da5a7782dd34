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
    # Imported late, since the peers' processes import this module too.
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target

    from dwconv.cpu.codegen.target import TARGET

    lanes = TARGET.vector_bits // 32
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library("peak")
        library.add_llvm_module(llvm.parse_assembly(_multiply_add_loop(lanes)))
        loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.get_pointer_to_function("loop"))
    sums = np.zeros((_CHAINS, lanes), np.float32)
    return _STEPS * sums.size / in_turn({"loop": lambda: loop(sums.ctypes.data)}, rounds=20)["loop"]


def _multiply_add_loop(lanes: int) -> str:
    """In LLVM's language, since a plain loop would measure the vectorizer and not the core."""
    vector, fused = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def each(line: str) -> str:
        return "\n".join(line.replace("$", str(chain)) for chain in range(_CHAINS))

    return f"""
        declare {vector} {fused}({vector}, {vector}, {vector})
        define void @loop(ptr %memory) "min-legal-vector-width"="{lanes * 32}" {{
        entry:
          {each(f"%place$ = getelementptr {vector}, ptr %memory, i64 $")}
          {each(f"%start$ = load {vector}, ptr %place$, align 4")}
          br label %body
        body:
          %step = phi i64 [0, %entry], [%next, %body]
          {each(f"%sum$ = phi {vector} [%start$, %entry], [%more$, %body]")}
          {each(f"%more$ = call {vector} {fused}({vector} %sum$, {vector} %start0, {vector} %start1)")}
          %next = add i64 %step, 1
          %done = icmp eq i64 %next, {_STEPS}
          br i1 %done, label %exit, label %body
        exit:
          {each(f"store {vector} %more$, ptr %place$, align 4")}
          ret void
        }}
    """
