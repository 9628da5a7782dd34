// Operations that some hardware has one instruction for. Each has a portable form with the same result.
//
// PTX: NVIDIA's compute capability times ten, or 0 for the portable forms.
// SLOW_FMA: if defined, the device does not claim a fused multiply-add.

#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// Register arrays need constant indices, so every helper is inlined and every tile loop unrolled.
// Helpers take no `restrict` pointers: Oclgrind cannot run what inlining makes of them.
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

// A term of a sum of floats, which need not be fused. Rusticl 22.3 works fma() out in integers, slowly.
#ifdef SLOW_FMA
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#else
#define MULTIPLY_ADD fma
#endif

// a * b + c. Left to itself, the compiler makes five instructions of it.
INLINE long wide_multiply_add(int a, int b, long c) {
#if PTX
    long result;
    __asm__("{ .reg .b32 l, h; mov.b64 {l, h}, %3; mad.lo.cc.s32 l, %1, %2, l; madc.hi.s32 h, %1, %2, h;"
            "mov.b64 %0, {l, h}; }" : "=l"(result) : "r"(a), "r"(b), "l"(c));
    return result;
#else
    return (long)a * b + c;
#endif
}

// The upper half of a * b + c, which may wrap.
INLINE uint high_multiply_add(uint a, uint b, ulong c) {
#if PTX
    uint result;
    __asm__("{ .reg .b32 l, h; mov.b64 {l, h}, %3; mad.lo.cc.u32 l, %1, %2, l; madc.hi.u32 %0, %1, %2, h; }"
        : "=r"(result) : "r"(a), "r"(b), "l"(c));
    return result;
#else
    return ((ulong)a * b + c) >> 32;
#endif
}

// The value, with its origin hidden so that the compiler does not work it out again at each use.
INLINE uint opaque(uint value) {
#if PTX
    __asm__("" : "+r"(value));
#endif
    return value;
}

// The same for an address in local memory.
INLINE local uchar *opaque_address(local uchar *address) {
#if PTX
    uint bits = (size_t)address;
    __asm__ volatile("" : "+r"(bits));
    return (local uchar *)(size_t)bits;
#else
    return address;
#endif
}

// Copies 16 aligned bytes. They have arrived after finish_copies().
INLINE void start_copy(local uint4 *to, const global uint4 *from) {
#if PTX >= 80
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"((uint)(size_t)to), "l"((long)from) : "memory");
#else
    *to = *from;
#endif
}

// The same, or 16 zeros if the bytes are not wanted. Then `from` is not read.
INLINE void start_copy_or_clear(local uint4 *to, const global uchar *from, bool is_wanted) {
#if PTX >= 80
    __asm__ volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
                     : : "r"((uint)(size_t)to), "l"((long)from), "r"((uint)is_wanted) : "memory");
#else
    *to = is_wanted ? *(const global uint4 *)from : (uint4)0;
#endif
}

// Copies can also be awaited in batches: all but the latest `pending`, which must be a constant.
#if PTX >= 80
#define END_BATCH_OF_COPIES __asm__ volatile("cp.async.commit_group;" : : : "memory")
#define AWAIT_COPIES_BUT(pending) __asm__ volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory")
#else
#define END_BATCH_OF_COPIES
#define AWAIT_COPIES_BUT(pending)
#endif

INLINE void finish_copies(void) {
#if PTX >= 80
    __asm__ volatile("cp.async.wait_all;" : : : "memory");
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

// A hint to bring memory into the last-level cache. The address and the size are multiples of 16.
INLINE void prefetch_bytes(const global uchar *at, uint bytes) {
#if PTX >= 90
    __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"((long)at), "r"(bytes));
#else
    prefetch(at, (size_t)bytes); // NVIDIA overloads it for int too, so a uint is ambiguous
#endif
}

// Four of the eight bytes of (low, high), each named by one hexadecimal digit of `selector`.
INLINE uint permute_bytes(uint low, uint high, uint selector) {
    uint result = 0;
#if PTX
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
#else
    UNROLLED(i, 4) {
        uint digit = selector >> 4 * i;
        result |= ((digit & 4 ? high : low) >> 8 * (digit & 3) & 255) << 8 * i;
    }
#endif
    return result;
}

// One byte of a word, less `zero`. NVIDIA converts integers slowly, so there it goes into the bits of 2**23.
INLINE float byte_less(uint word, int index, bool is_signed, float zero) {
#if PTX
    float raised = as_float(permute_bytes(is_signed ? word ^ 0x80808080u : word, 0x4B000000u, 0x7440 + index));
    return raised - (zero + (is_signed ? 0x1p23f + 128 : 0x1p23f));
#else
    return (is_signed ? (int)(word << (24 - 8 * index)) >> 24 : (int)(word >> 8 * index & 255)) - zero;
#endif
}

// sum + the dot product of four bytes with four signed bytes. It wraps, so partial sums may pass int32.
INLINE uint dot_bytes(uint bytes, bool is_signed, uint signed_bytes, uint sum) {
#if PTX >= 61
    uint result;
    if (is_signed)
        __asm__("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(bytes), "r"(signed_bytes), "r"(sum));
    else
        __asm__("dp4a.u32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(bytes), "r"(signed_bytes), "r"(sum));
    return result;
#else
    UNROLLED(i, 4) {
        int value = is_signed ? (int)(bytes << (24 - 8 * i)) >> 24 : (int)(bytes >> 8 * i & 255);
        sum += value * ((int)(signed_bytes << (24 - 8 * i)) >> 24);
    }
    return sum;
#endif
}

// Two integers, each saturated to a byte, the first in the lowest. The lower half of `above` goes above them.
INLINE uint saturate_to_bytes(int a, int b, uint above, bool is_signed) {
#if PTX >= 75
    uint result;
    if (is_signed)
        __asm__("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(above));
    else
        __asm__("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(above));
    return result;
#else
    int low = is_signed ? -128 : 0, high = low + 255;
    return (uint)(clamp(a, low, high) & 255) | (uint)(clamp(b, low, high) & 255) << 8 | above << 16;
#endif
}

// The lower (0) or upper (1) float16 of a word.
INLINE float widen_half(uint pair, int which) {
#if PTX
    float result;
    if (which)
        __asm__("{ .reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h; }" : "=f"(result) : "r"(pair));
    else
        __asm__("{ .reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l; }" : "=f"(result) : "r"(pair));
    return result;
#else
    ushort bits = pair >> 16 * which;
    return vload_half(0, (const private half *)&bits);
#endif
}

INLINE uint narrow_to_halves(float lower, float upper) {
#if PTX >= 80
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
    return pair;
#else
    ushort low, high;
    vstore_half_rte(lower, 0, (private half *)&low);
    vstore_half_rte(upper, 0, (private half *)&high);
    return low | (uint)high << 16;
#endif
}

// To the nearest bfloat16, with ties to even.
INLINE uint narrow_to_bfloat(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Unlike clamp(), it lets NaN through.
INLINE float clamp_float(float value, float low, float high) {
#if PTX >= 80
    float result;
    __asm__("{ .reg .f32 t; max.NaN.f32 t, %1, %2; min.NaN.f32 %0, t, %3; }"
        : "=f"(result) : "f"(value), "f"(low), "f"(high));
    return result;
#else
    return value < low ? low : value > high ? high : value;
#endif
}

// The larger or the smaller of each of two pairs of float16. NaN in either passes.
INLINE uint extreme_halves(uint a, uint b, bool is_larger) {
#if PTX >= 80
    if (is_larger)
        __asm__("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else
        __asm__("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    uint result = 0;
    UNROLLED(which, 2) {
        float first = widen_half(a, which), second = widen_half(b, which);
        bool keeps_first = isnan(first) || (is_larger ? first > second : first < second);
        result |= (keeps_first ? a : b) & 0xFFFFu << 16 * which;
    }
    return result;
#endif
}
