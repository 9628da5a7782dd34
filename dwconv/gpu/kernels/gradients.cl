// What the two gradients of a depthwise convolution know of it.
//
// COPIES: its multiplier. STRIDE, DILATION: along a row.

typedef struct {
    long size, kernel_size, stride, dilation, before, after, out;
} Window;

// LANES channels that lie `pitch` elements apart.
INLINE void load_lanes(real *into, const global uchar *from, long index, int pitch) {
    if (pitch == 1) {
        load_reals(into, from, index, INPUT, false);
    } else {
        UNROLLED(lane, LANES) into[lane] = load_input(from + (index + lane * pitch) * INPUT_BYTES);
    }
}
