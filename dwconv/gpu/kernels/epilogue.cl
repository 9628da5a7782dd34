// The epilogue that all operators share: bias, activation, requantization and the typed store.
//
// ACTIVATION: one of the names below. 8-bit results take IDENTITY, CLAMP or TABLE.
// ROUNDING: for 8-bit results, one of the rules below.
// ALL_QUICK: every channel can be requantized the quick way, so the other is left out.
// UNIFORM: if defined, `numbers` has one channel, which stands for all.
// LANES, COLUMNS: the neighbouring channels, and the columns, that a work-item finishes at once.
// STORE_RUN: the neighbouring columns that are stored together, where LANES are all of a pixel.

#define IDENTITY 0
#define CLAMP 1
#define TABLE 2
#define LEAKY_RELU 3
#define ABS 4
#define SQUARE 5
#define SQRT 6
#define LINEAR 7
#define LOGISTIC 8
#define TANH 9
#define SOFT_RELU 10
#define ELU 11
#define HARD_SWISH 12
#define SWISH 13
#define GELU 14
#define EXP 15
#define LOG 16
#define ERF 17
#define GELU_TANH 30

#define DOUBLE 1
#define SINGLE 2
#define FLOAT_EVEN 3
#define FLOAT_AWAY 4
#define FLOAT64_AWAY 5

typedef struct {
    real a, b;  // a clamp runs from b to a
    int zero_point, low, high;
    int channels;
} Epilogue;

// Every kernel takes its buffers, their offsets in bytes, the ENDING, and then its geometry.
typedef struct {
    long of[6];
} Offsets;
#define ENDING const global number *restrict numbers, Epilogue epilogue

// The rows of `numbers`, each with one value per channel. Floats have only the first.
// An activation's table follows the last.
enum { START, MULTIPLIER, NUDGE, QUICK_SHIFT, BIAS, LEFT_SHIFT, RIGHT_SHIFT, NUMBER_ROWS };

// What a work-item holds for its channels. Sums begin at `start`, which includes the bias.
typedef struct {
    number start[LANES], multiplier[LANES], nudge[LANES], shift[LANES];
    bool is_quick;
    const global number *numbers;
    const global uchar *table;
} Finish;

#ifdef UNIFORM
#define OWN(lane) 0
#define LOAD_ROW(into, from) UNROLLED(lane, LANES) into[lane] = *(from)
#else
#define OWN(lane) (lane)
#define LOAD_ROW(into, from) load_numbers(into, from, LANES)
#endif

INLINE Finish load_finish(const global number *numbers, int channel, Epilogue epilogue) {
    Finish finish;
    finish.numbers = numbers + channel;
    LOAD_ROW(finish.start, finish.numbers);
#if QUANTIZED && OUTPUT_BYTES == 1
    LOAD_ROW(finish.multiplier, finish.numbers + MULTIPLIER * (long)epilogue.channels);
    LOAD_ROW(finish.nudge, finish.numbers + NUDGE * (long)epilogue.channels);
    LOAD_ROW(finish.shift, finish.numbers + QUICK_SHIFT * (long)epilogue.channels);
    finish.table = (const global uchar *)(numbers + NUMBER_ROWS * (long)epilogue.channels);
    finish.is_quick = true;
    UNROLLED(lane, LANES) finish.is_quick &= finish.shift[lane] != 0;
#endif
    return finish;
}

#if QUANTIZED

// Sums for a fixed-point rule are raised by 2**31, and its multipliers are doubled. Both are then unsigned.
#define RAISED (ROUNDING == DOUBLE || ROUNDING == SINGLE ? 1u << 31 : 0u)

// The bias went into the sum with wrapping. This takes it out again and adds it with saturation.
INLINE int saturated(number sum, const global number *numbers, long channels) {
    uint bias = numbers[BIAS * channels];
    return add_sat((int)(sum - RAISED - bias), (int)bias);
}

INLINE int rescale_float(int sum, uint multiplier) {
    float scaled = clamp(convert_float_rte(sum) * as_float(multiplier), -512.0f, 512.0f);
#if ROUNDING == FLOAT_AWAY
    return (int)round(scaled);
#else
    return as_int(scaled + 0x1.8p23f) - as_int(0x1.8p23f);
#endif
}

// away(sum * multiplier) as float64 has it, where multiplier = mantissa * 2**(exponent - 64).
// Rounding the product matters only where it lifts it onto a tie, so half of its last place is added.
INLINE int rescale_as_float64(int sum, ulong mantissa, int exponent) {
    ulong size = abs(sum);
    int zeros = clz(size), shift = zeros - exponent - 2;
    if (!size || !mantissa || shift > 63) return 0;
    ulong product = mul_hi(size << zeros, mantissa) >> 1;
    product += (ulong)1 << (10 - clz(product));
    int steps = min(((product >> shift) + 1) >> 1, (ulong)512);
    return sum < 0 ? -steps : steps;
}

// Right for every sum, bias and multiplier.
INLINE int requantize(number wrapped, const Finish *finish, int lane, Epilogue epilogue) {
    const global number *numbers = finish->numbers + OWN(lane);
    long channels = epilogue.channels;
    int sum = saturated(wrapped, numbers, channels);
#if ROUNDING == FLOAT64_AWAY
    ulong mantissa = upsample(finish->multiplier[lane], finish->nudge[lane]);
    return rescale_as_float64(sum, mantissa, numbers[LEFT_SHIFT * channels]) + epilogue.zero_point;
#elif ROUNDING >= FLOAT_EVEN
    return rescale_float(sum, finish->multiplier[lane]) + epilogue.zero_point;
#else
    int left = numbers[LEFT_SHIFT * channels], right = numbers[RIGHT_SHIFT * channels];
    // A multiplier with a left shift is at least 1, so larger sums saturate the result anyway.
    if (left) sum = clamp(sum, -512, 512) * (1 << left);
    long product = wide_multiply_add(sum, finish->multiplier[lane] / 2, 0);
    int high = (product + (ROUNDING == DOUBLE || !right ? 1 << 30 : 0)) >> 31;
    int halves = right ? (high - (ROUNDING == DOUBLE && high < 0)) >> (right - 1) : 0;
    return clamp(right ? (halves >> 1) + (halves & 1) : high, -512, 512) + epilogue.zero_point;
#endif
}

// For channels where the host has shown that nothing overflows. `nudge` holds the second rounding's
// half and the zero point, and lowers the sum again, so both roundings take one multiply-add and one shift.
INLINE int requantize_quickly(number sum, const Finish *finish, int lane, Epilogue epilogue) {
#if ROUNDING >= FLOAT_EVEN
    return rescale_float(sum, finish->multiplier[lane]) + epilogue.zero_point;
#else
    ulong nudge = upsample(finish->nudge[lane], ROUNDING == DOUBLE ? 1u << 31 : 0u);
    uint high = high_multiply_add(sum, finish->multiplier[lane], nudge);
    // Ties go away from zero: `nudge` is one short for all but negative sums.
    return (int)(high + (ROUNDING == DOUBLE ? sum >> 31 : 0)) >> finish->shift[lane];
#endif
}

INLINE number activate(number result, const Finish *finish, Epilogue epilogue) {
#if ACTIVATION == IDENTITY
    return result;  // the store saturates
#else
    int clamped = min(max((int)result, epilogue.low), epilogue.high);
    if (ACTIVATION == CLAMP) return clamped;
    uchar entry = finish->table[clamped & 255];
    return OUTPUT == INT8 ? (int)(char)entry : (int)entry;
#endif
}

#else

INLINE real clamp_real(real value, real low, real high) {
#if SUMS == FLOAT64
    return value < low ? low : value > high ? high : value;
#else
    return clamp_float(value, low, high);
#endif
}

// A fused kernel has a second activation, INNER_ACTIVATION. Only the functions that are in use are compiled.
#define USES(function) (ACTIVATION == function || INNER_ACTIVATION == function)

// NVIDIA's quick exponential and reciprocal have far more digits than float16.
#if PTX && SUMS != FLOAT64 && OUTPUT == FLOAT16
#define LOGISTIC_OF(x) native_recip(1 + native_exp(-(x)))
#define GATED(x, by) ((x) * LOGISTIC_OF(by))
#else
#define LOGISTIC_OF(x) (1 / (1 + exp(-(x))))
#define GATED(x, by) ((x) / (1 + exp(-(by))))
#endif

#if USES(GELU) && SUMS != FLOAT64
// The CPU's polynomial, whose fourth power is within 5e-8 of the normal distribution's upper tail. erfc() would take
// longer than the sums of a thin layer.
INLINE float gelu(float x) {
    const float terms[] = {
        -3.44465542e-06f, 5.9025412e-05f, -0.00031073946f, -2.60581128e-05f, 0.00378189258f,
        0.00466085689f, -0.0502022955f, -0.167733249f, 0.840896397f,
    };
    const float size = fmin(fabs(x), 5.61f);
    float root = terms[0];
    UNROLLED(i, 8) root = MULTIPLY_ADD(root, size, terms[i + 1]);
    return MULTIPLY_ADD(-size, (root * root) * (root * root), x < 0 ? 0 : x);
}
#endif

INLINE real activate_as(int kind, real x, real a, real b) {
#if USES(CLAMP)
    if (kind == CLAMP) return clamp_real(x, b, a);
#endif
#if USES(LEAKY_RELU)
    if (kind == LEAKY_RELU) return x > 0 ? x : a * x;
#endif
#if USES(ABS)
    if (kind == ABS) return fabs(x);
#endif
#if USES(SQUARE)
    if (kind == SQUARE) return x * x;
#endif
#if USES(SQRT)
    // OpenCL's root may be off in its last places, which a later quantization would show. One step corrects it.
    if (kind == SQRT) {
        const real rough = sqrt(x), exact = fma(fma(-rough, rough, x), 0.5f / rough, rough);
        return x > 0x1p-100f && isfinite(exact) ? exact : rough;
    }
#endif
#if USES(LINEAR)
    if (kind == LINEAR) return fma(a, x, b);
#endif
#if USES(LOGISTIC)
    if (kind == LOGISTIC) return LOGISTIC_OF(x);
#endif
#if USES(TANH)
    if (kind == TANH) return a * tanh(b * x);
#endif
#if USES(SOFT_RELU)
    if (kind == SOFT_RELU) return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
#endif
#if USES(ELU)
    if (kind == ELU) return x > 0 ? x : a * expm1(x);
#endif
#if USES(HARD_SWISH)
    if (kind == HARD_SWISH) return x * (clamp_real(x + 3, 0, 6) * ((real)1 / 6));
#endif
#if USES(SWISH)
    if (kind == SWISH) return GATED(x, a * x);
#endif
#if USES(GELU) && SUMS == FLOAT64
    if (kind == GELU) return x * (erfc(-x * M_SQRT1_2) / 2);
#elif USES(GELU)
    if (kind == GELU) return gelu(x);
#endif
#if USES(GELU_TANH) && SUMS == FLOAT64
    if (kind == GELU_TANH) return GATED(x, x * (1.5957691216057308 + 0.07135481627260025 * x * x));
#elif USES(GELU_TANH)
    if (kind == GELU_TANH) return GATED(x, x * (1.59576912f + 0.0713548163f * x * x));
#endif
#if USES(EXP)
    if (kind == EXP) return exp(x);
#endif
#if USES(LOG)
    if (kind == LOG) return log(x);
#endif
#if USES(ERF)
    if (kind == ERF) return erf(x);
#endif
    return x;
}

INLINE number activate(number x, const Finish *finish, Epilogue epilogue) {
    return activate_as(ACTIVATION, x, epilogue.a, epilogue.b);
}

#endif

// Three channels fill no packet, so their run of columns takes three.
#define PARTS (LANES == 3 ? 3 : 1)
#define STORE_COUNT (LANES * STORE_RUN / PARTS)

INLINE Packet pack_results(const number *results) {
    Packet packet = packet_of(0);
#define SUM(index) results[LEAST(index, STORE_COUNT - 1)]
#if QUANTIZED || OUTPUT == FLOAT64
#define RESULT SUM
#elif OUTPUT < UINT8
#define RESULT(index) (float)SUM(index)
#else
    // The stores saturate further. NaN gives the least integer.
#define RESULT(index) convert_int_rte(fmin(fmax(SUM(index), (real)-32768), (real)65535))
#endif
    UNROLLED(i, CEIL_DIV(STORE_COUNT * OUTPUT_BYTES, 4)) {
#if OUTPUT == FLOAT64
        packet.words[i] = as_ulong(RESULT(i / 2)) >> 32 * (i % 2);
#elif OUTPUT == FLOAT16
        packet.words[i] = narrow_to_halves(RESULT(2 * i), RESULT(2 * i + 1));
#elif OUTPUT == BFLOAT16
        packet.words[i] = narrow_to_bfloat(RESULT(2 * i)) | narrow_to_bfloat(RESULT(2 * i + 1)) << 16;
#elif OUTPUT == INT16
        uint lower = (ushort)convert_short_sat((int)RESULT(2 * i));
        packet.words[i] = lower | (uint)(ushort)convert_short_sat((int)RESULT(2 * i + 1)) << 16;
#elif OUTPUT == UINT16
        packet.words[i] = max((int)RESULT(2 * i), 0) | (uint)max((int)RESULT(2 * i + 1), 0) << 16;
#elif OUTPUT_BYTES == 1
        uint above = STORE_COUNT > 2 ? saturate_to_bytes(RESULT(4 * i + 2), RESULT(4 * i + 3), 0, OUTPUT == INT8) : 0;
        packet.words[i] = saturate_to_bytes(RESULT(4 * i), RESULT(4 * i + 1), above, OUTPUT == INT8);
#else
        packet.words[i] = as_uint(RESULT(i));
#endif
    }
    return packet;
}

// `results` are (column, lane).
INLINE void finish_all(number *results, number sums[LANES][COLUMNS], const Finish *finish, Epilogue epilogue) {
#define EACH_RESULT UNROLLED(column, COLUMNS) UNROLLED(lane, LANES) results[column * LANES + lane]
#if OUTPUT == INT32
    EACH_RESULT = saturated(sums[lane][column], finish->numbers + OWN(lane), epilogue.channels);
#elif QUANTIZED
    if (ALL_QUICK || finish->is_quick) {
        EACH_RESULT = requantize_quickly(sums[lane][column], finish, lane, epilogue);
    } else {
        EACH_RESULT = requantize(sums[lane][column], finish, lane, epilogue);
    }
#else
    EACH_RESULT = sums[lane][column];
#endif
    EACH_RESULT = activate(results[column * LANES + lane], finish, epilogue);
}

// Finishes one row of a tile, and stores its first `count` columns, `pitch` bytes apart.
INLINE void finish_row(
    TENSOR uchar *at, int pitch, int count, number sums[LANES][COLUMNS], const Finish *finish, Epilogue epilogue
) {
    number results[COLUMNS * LANES];
    finish_all(results, sums, finish, epilogue);
    UNROLLED(run, COLUMNS / STORE_RUN) UNROLLED(part, PARTS) {
        Packet packet = pack_results(results + (run * PARTS + part) * STORE_COUNT);
        const int column = run * STORE_RUN, bytes = STORE_COUNT * OUTPUT_BYTES;
        TENSOR uchar *to = STORE_RUN > 1 || column == 0 ? at + column * LANES * OUTPUT_BYTES
                                                        : ALONG_ROW(at, column, pitch);
        if (column == 0 || column < count) store_packet(to + part * bytes, bytes, &packet);
    }
}
