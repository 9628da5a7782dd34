// Where windows fall on a tensor.

enum { CONSTANT, REFLECT, SYMMETRIC, EDGE, WRAP };

// In bytes.
typedef struct {
    long image, row, column, channel;
} Strides;

// The index that a position reads under a padding mode. Constant padding leaves it out of range.
#define DEFINE_SOURCE(name, type)                                         \
    INLINE type name(type position, type size, int mode) {                \
        if (mode == CONSTANT || (position >= 0 && position < size))       \
            return position;                                              \
        if (mode == EDGE || size == 1)                                    \
            return position < 0 ? 0 : size - 1;                           \
        type repeats_edge = mode == SYMMETRIC;                            \
        type period = mode == WRAP ? size : 2 * (size - 1 + repeats_edge); \
        type phase = position % period;                                   \
        phase += phase < 0 ? period : 0;                                  \
        return phase < size ? phase : period - repeats_edge - phase;      \
    }
DEFINE_SOURCE(source, int)
DEFINE_SOURCE(long_source, long)

// Division of numbers below 2**31 by a multiplication.
typedef struct {
    uint value, multiplier, shift;
} Divisor;

// Field by field: after an assignment of the whole, NVIDIA's compiler keeps the arguments on the stack.
#define SET_TO_ONE(divisor) (divisor.value = 1, divisor.multiplier = 0, divisor.shift = 0)

INLINE uint quotient(uint index, Divisor divisor) {
    return (mul_hi(index, divisor.multiplier) + index) >> divisor.shift;
}

// Takes the fastest coordinate off a flat index.
INLINE int take(uint *index, Divisor divisor) {
    uint whole = *index;
    *index = quotient(whole, divisor);
    return whole - *index * divisor.value;
}

// One axis, cut into tiles. A tile's outputs lie `spacing` apart, so that they share inputs that lie
// `dilation` apart: within a tile no window is dilated. Tiles that interleave differ in their phase.
typedef struct {
    int size, out, before, stride, dilation, spacing, tile;
    Divisor phases, tiles, by_spacing;
} Axis;

typedef struct {
    int output, input, count;  // the first output, the first input it reads, and the number of outputs
} Reach;

INLINE Reach take_tile(uint *index, Axis axis) {
    int phase = take(index, axis.phases);
    Reach reach;
    reach.output = phase + take(index, axis.tiles) * axis.tile * axis.spacing;
    reach.input = reach.output * axis.stride - axis.before;
    int left = quotient(max(axis.out - reach.output + axis.spacing - 1, 0), axis.by_spacing);
    reach.count = min(left, axis.tile);
    return reach;
}
