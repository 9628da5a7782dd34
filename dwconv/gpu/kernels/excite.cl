// The gate of a squeeze-and-excite block: the mean of an image, and two small fully connected layers.
//
// A work-group takes one image. Each of the three steps adds up the rows of a matrix, with a factor for each row,
// and leaves a vector in local memory.
//
// GROUP: the work-items of a work-group. LONGEST: no vector is longer. INNER_ACTIVATION: that of the first layer.
// LANES: the input's channels in one load. WEIGHTS: the type of the weights.

#define MOST_MEMBERS 64

// One work-group draws on memory only as fast as it has loads on their way.
#define LOADS (PTX ? 16 : 4)

#define WEIGHTS_LANES (16 / BYTES_OF(WEIGHTS))
#define PITCH_OF(width) (CEIL_DIV(width, WEIGHTS_LANES) * WEIGHTS_LANES)

// A layer's weights are (depth, pitch), and its bias follows in float32.
#define BIAS_OF(weights, depth, width) ((weights) + (depth) * PITCH_OF(width) * BYTES_OF(WEIGHTS) / 4)

typedef struct {
    int pixels, channels, squeezed, zero;
    Epilogue inner;
} Geometry;

// Leaves sums over shares of the rows in `parts`, as (share, column), and gives the number of shares. An image
// has no factors.
INLINE int add_rows(
    local float *parts, const global uchar *matrix, const local float *factors, int rows, int width, bool is_image, uint zero
) {
    const int id = get_local_id(0), type = is_image ? INPUT : WEIGHTS, lanes = is_image ? LANES : WEIGHTS_LANES;
    const int packets = width / lanes;
    const int members = clamp(GROUP / packets, 1, MOST_MEMBERS), member = id / packets;
    if (member < members) for (int column = id % packets * lanes; column < width; column += GROUP * lanes) {
        float sums[8];
        UNROLLED(lane, lanes) sums[lane] = 0;
        for (int first = member; first < rows; first += LOADS * members) {
            Packet loaded[LOADS];
            UNROLLED(i, LOADS) {
                const int row = first + i * members;
                loaded[i] = packet_of(0);
                if (row < rows) loaded[i] = load_packet(matrix + (row * width + column) * BYTES_OF(type), lanes * BYTES_OF(type));
            }
#if PTX // To save registers, NVIDIA's compiler would put each load just before its use. So every sum waits for all.
            uint nothing = zero;
            UNROLLED(i, LOADS) nothing &= loaded[i].words[0];
            UNROLLED(lane, lanes) sums[lane] = as_float(as_uint(sums[lane]) | nothing);
#endif
            UNROLLED(i, LOADS) {
                const float factor = is_image ? 1 : first + i * members < rows ? factors[first + i * members] : 0;
                UNROLLED(lane, lanes) sums[lane] = MULTIPLY_ADD(real_in(loaded + i, lane, type), factor, sums[lane]);
            }
        }
        UNROLLED(lane, lanes) parts[member * width + column + lane] = sums[lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return members;
}

INLINE float total_of(const local float *parts, int shares, int width, int column) {
    float total = 0;
    for (int share = 0; share < shares; share++) total += parts[share * width + column];
    return total;
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void excite(
    global uchar *restrict y, const global uchar *restrict x, const global float *restrict first, Offsets offsets,
    ENDING, Geometry g
) {
    local float parts[LONGEST > 8 * GROUP ? LONGEST : 8 * GROUP], vector[LONGEST];
    const int id = get_local_id(0), pitch = PITCH_OF(g.squeezed);
    const long first_channel = (long)get_group_id(0) * g.channels;

    x += offsets.of[1] + first_channel * g.pixels * INPUT_BYTES;
    int shares = add_rows(parts, x, vector, g.pixels, g.channels, true, g.zero);
    for (int i = id; i < g.channels; i += GROUP) vector[i] = as_input(total_of(parts, shares, g.channels, i) / g.pixels);
    barrier(CLK_LOCAL_MEM_FENCE);

    shares = add_rows(parts, (const global uchar *)first, vector, g.channels, pitch, false, g.zero);
    for (int i = id; i < g.squeezed; i += GROUP) {
        const float sum = total_of(parts, shares, pitch, i) + BIAS_OF(first, g.channels, g.squeezed)[i];
        vector[i] = as_input(activate_as(INNER_ACTIVATION, sum, g.inner.a, g.inner.b));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // The second layer's weights take the place of the epilogue's numbers.
    shares = add_rows(parts, (const global uchar *)numbers, vector, g.squeezed, PITCH_OF(g.channels), false, g.zero);
    for (int i = id; i < g.channels; i += GROUP) {
        const float sum = total_of(parts, shares, PITCH_OF(g.channels), i) + BIAS_OF(numbers, g.squeezed, g.channels)[i];
        const float gate = activate_as(ACTIVATION, sum, epilogue.a, epilogue.b);
        Packet packet = packet_of(OUTPUT == FLOAT16 ? narrow_to_halves(gate, 0) : as_uint(gate));
        store_packet(y + offsets.of[0] + (first_channel + i) * OUTPUT_BYTES, OUTPUT_BYTES, &packet);
    }
}
