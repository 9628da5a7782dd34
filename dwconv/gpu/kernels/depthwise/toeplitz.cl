// Depthwise convolution of float16 in NHWC on tensor cores, for filters that are bound by arithmetic.
//
// A row of the filter is a Toeplitz matrix from neighbouring input columns to four output columns. A word holds
// two channels of a pixel, so the matrix has both, with zeros between them. One instruction applies it in 16
// places, which makes 64 output columns. Products are exact and sums are float32, as in the other kernels.
//
// Images are cut into bands of rows, and all bands stand side by side in one long line, with their padding
// between them. A work-group takes 64 columns of that line and slides down them. Each warp has LANES channels.
//
// KERNEL_ROWS, KERNEL_COLUMNS: the filter's size. CHANNELS: as a constant, it spares the weights' addresses.
// AHEAD: the input rows that are on their way to local memory. It is odd.

#define WIDTH 64
#define QUARTETS CEIL_DIV(KERNEL_COLUMNS + 3, 4)
#define IN_WIDTH (WIDTH + 4 * (QUARTETS - 1))
#define PAIRS (LANES / 2)
// A piece is 8 channels of a pixel.
#define PIECES (GROUP / 32 * LANES / 8)
// Where the rows in local memory start: AHEAD + 1 of inputs, and then two of results.
#define INPUTS(slot) ((slot) * CEIL_DIV(IN_WIDTH, 8) * 8 * PIECES)
#define RESULTS(slot) (INPUTS(AHEAD + 1) + (slot) * WIDTH * PIECES)
#define LOADS CEIL_DIV(IN_WIDTH * PIECES, GROUP)
#define STORES CEIL_DIV(WIDTH * PIECES, GROUP)

typedef struct {
    long x_image, y_image;
    int x_row, x_column, y_row, y_column;
    int rows, columns, out_rows, out_columns, top, left, band_rows, images;
    Divisor blocks, band_pitch, bands;
    uint first_step, ones[2];
} Line;

typedef struct {
    int image, row, column, channel;
    bool exists;
} Spot;

// Where one of a group's pieces lies in the first row of its band, before any padding is taken off.
INLINE Spot find_spot(uint piece, uint width, uint first_column, int first_channel, Line line, int channels) {
    uint index = first_column + piece / PIECES;
    Spot spot;
    spot.column = take(&index, line.band_pitch);
    spot.row = take(&index, line.bands) * line.band_rows;
    spot.image = index;
    spot.channel = first_channel + piece % PIECES * 8;
    spot.exists = piece < width * PIECES && spot.image < line.images && spot.channel < channels;
    return spot;
}

// Where a piece of a row lies in local memory. Eight neighbouring work-items access eight
// neighbouring pieces, or the same piece of columns 0 to 3 and 8 to 11. Either way they meet in no bank.
INLINE uint place_in_row(uint column, uint piece) {
    const uint low = column & 3, high = column >> 3 & 1;
    const uint twist = PIECES == 1 ? high << 2 : PIECES == 2 ? high : PIECES == 4 ? low >> 1 | high << 1 : low | high << 2;
    return (column * PIECES + piece) ^ twist;
}

// Rounding keeps the order of values, so a clamp may follow it, and then takes two at once.
INLINE uint finish_pair(float lower, float upper, Epilogue epilogue) {
#if ACTIVATION == CLAMP
    uint raised = extreme_halves(narrow_to_halves(lower, upper), narrow_to_halves(epilogue.b, epilogue.b), true);
    return extreme_halves(raised, narrow_to_halves(epilogue.a, epilogue.a), false);
#else
    return narrow_to_halves(activate(lower, 0, epilogue), activate(upper, 0, epilogue));
#endif
}

INLINE long offset_in_y(Spot spot, Line line) {
    return spot.image * line.y_image + (long)spot.row * line.y_row + (long)spot.column * line.y_column + 2 * spot.channel;
}

// An input that is not finite makes NaN of the matrix's zeros, in results whose windows do not hold it. So a
// work-item that has stored a NaN sums its pieces again, term by term.
INLINE void sum_again(
    global uchar *y, const global uchar *x, const global float *weights, const global float *bias, Spot spot,
    Line line, Epilogue epilogue
) {
    const int rows = spot.exists && spot.column < line.out_columns ? min(line.band_rows, line.out_rows - spot.row) : 0;
    _Pragma("unroll 1") for (int i = 0; i < 8 * rows; i++) {
        const int channel = spot.channel + i % 8, top = spot.row + i / 8 - line.top, left = spot.column - line.left;
        float sum = bias[channel];
        _Pragma("unroll 1") for (int tap = 0; tap < KERNEL_ROWS * KERNEL_COLUMNS; tap++) {
            const int row = top + tap / KERNEL_COLUMNS, column = left + tap % KERNEL_COLUMNS;
            if ((uint)row >= (uint)line.rows || (uint)column >= (uint)line.columns) continue;
            const long offset = spot.image * line.x_image + (long)row * line.x_row + (long)column * line.x_column;
            sum = MULTIPLY_ADD(load_input(x + offset + 2 * channel), weights[tap * epilogue.channels + channel], sum);
        }
        ((global ushort *)(y + offset_in_y(spot, line) + (long)(i / 8) * line.y_row))[i % 8] = finish_pair(sum, 0, epilogue);
    }
}

#if LANES == 8
typedef uint4 Words;
#elif LANES == 4
typedef uint2 Words;
#else
typedef uint Words;
#endif
typedef union {
    Words all;
    uint of[PAIRS];
} Pairs;

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void toeplitz(
    global uchar *restrict y, const global uchar *restrict x, const global float *restrict weights, Offsets offsets,
    ENDING, Line line
) {
    local uint4 held[RESULTS(2)];
    local uint exchange[EXCHANGE_WORDS];
    const uint id = get_local_id(0), lane = id % 32, steps = line.band_rows + KERNEL_ROWS - 1;
    uint group = get_group_id(0);
    const int first_channel = take(&group, line.blocks) * 8 * PIECES;
    x += offsets.of[1], y += offsets.of[0];
    epilogue.channels = CHANNELS;
#define SPOT(i, width) find_spot(id + (i) * GROUP, width, group * WIDTH, first_channel, line, epilogue.channels)

    // Four work-items take two neighbouring quartets of results, so that most of their inputs serve both.
    local uchar *own_piece = opaque_address((local uchar *)(held + place_in_row(id / PIECES, id % PIECES)));
    local uchar *own_words[QUARTETS + 1];
    UNROLLED(quartet, QUARTETS + 1) {
        const uint place = place_in_row(lane / 4 * 8 + 4 * quartet + lane % 4, id / 32 * LANES / 8);
        if (quartet % 2 && PIECES > 1) // The twist stays the same, so a constant offset spares a register.
            own_words[quartet] = own_words[quartet & ~1] + 4 * PIECES * 16;
        else
            own_words[quartet] = opaque_address((local uchar *)(held + place) + id / 32 * LANES % 8 * 2);
    }
#define OWN_PIECE(row, i) ((local uint4 *)own_piece + (row) + (i) * GROUP)
#define OWN_WORDS(row, quartet) *(local Words *)(own_words[quartet] + 16 * (row))

    // Each piece is read for so many rows from the image's first on, and stored for so many from its band's first.
    const global uchar *sources[LOADS];
    global uchar *targets[STORES];
    uint first_rows[LOADS], rows_read[LOADS], rows_stored[STORES];
    UNROLLED(i, LOADS) {
        const Spot spot = SPOT(i, IN_WIDTH);
        const int row = spot.row - line.top, column = spot.column - line.left;
        sources[i] = x + spot.image * line.x_image + (long)row * line.x_row + (long)column * line.x_column + 2 * spot.channel;
        first_rows[i] = row;
        rows_read[i] = spot.exists && (uint)column < (uint)line.columns ? clamp(row + (int)steps, 0, line.rows) : 0;
    }
#define FETCH(step, slot)                                                                                   \
    UNROLLED(i, LOADS) if ((i + 1) * GROUP <= IN_WIDTH * PIECES || id + i * GROUP < IN_WIDTH * PIECES) {    \
        const bool is_wanted = first_rows[i] + (step) < rows_read[i];                                       \
        start_copy_or_clear(OWN_PIECE(INPUTS(slot), i), STEPPED(sources[i], step, line.x_row), is_wanted);  \
    }                                                                                                       \
    END_BATCH_OF_COPIES;
    UNROLLED(slot, AHEAD + 1) { FETCH(line.first_step + slot, slot) }
    UNROLLED(i, STORES) {
        const Spot spot = SPOT(i, WIDTH);
        targets[i] = y + offset_in_y(spot, line);
        rows_stored[i] = spot.exists && spot.column < line.out_columns ? min(line.band_rows, line.out_rows - spot.row) : 0;
    }

    // This work-item's part of each matrix: input column lane % 4 of a quartet, for one output column and channel.
    const int channel = min(first_channel + (int)id / 32 * LANES, epilogue.channels - LANES);
    uint matrices[KERNEL_ROWS][QUARTETS][PAIRS];
    float bias[LANES], sums[KERNEL_ROWS][PAIRS][4];
    load_numbers(bias, numbers + channel, LANES);
    UNROLLED(quartet, QUARTETS) {
        const uint column = 4 * quartet + lane % 4 - lane / 8;
        const uint mask = column >= KERNEL_COLUMNS ? 0 : 0xFFFFu << lane / 4 % 2 * 16;
        const global float *own = weights + (mask ? column : 0) * epilogue.channels + channel;
        UNROLLED(row, KERNEL_ROWS) {
            float taps[LANES];
            load_numbers(taps, own + row * KERNEL_COLUMNS * epilogue.channels, LANES);
            UNROLLED(pair, PAIRS) matrices[row][quartet][pair] = narrow_to_halves(taps[2 * pair], taps[2 * pair + 1]) & mask;
        }
    }
    UNROLLED(age, KERNEL_ROWS) UNROLLED(pair, PAIRS) UNROLLED(i, 4) sums[age][pair][i] = bias[2 * pair + i % 2];

    // sums[age] is the output row that was opened `age` steps ago. A step stores the result of the one before,
    // and loads the inputs of the next. The steps before `first_step` would add only padding.
    uint largest = 0;
    Pairs loaded[QUARTETS + 1];
    AWAIT_COPIES_BUT(AHEAD);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(quartet, QUARTETS + 1) loaded[quartet].all = OWN_WORDS(INPUTS(0), quartet);
    _Pragma("unroll 1") for (uint turn = line.first_step; turn <= steps; turn += AHEAD + 1) UNROLLED(slot, AHEAD + 1) {
        const uint step = turn + slot;
#if PTX // For other compilers, a few steps too many cost less than barriers behind a condition.
        if (step > steps) continue;
#endif
        AWAIT_COPIES_BUT(AHEAD - 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        Pairs values[QUARTETS][2];
        // The instruction wants them in other registers. Without a product by 1, each use gets a copy of its own.
        UNROLLED(quartet, QUARTETS) UNROLLED(side, 2) UNROLLED(pair, PAIRS) {
            values[quartet][side].of[pair] = loaded[quartet + side].of[pair] * line.ones[side];
        }
        UNROLLED(quartet, QUARTETS + 1) loaded[quartet].all = OWN_WORDS(INPUTS((slot + 1) % (AHEAD + 1)), quartet);
        FETCH(step + AHEAD + 1, slot)
        UNROLLED(i, STORES) if (step - KERNEL_ROWS < rows_stored[i]) {
            const uint4 piece = *OWN_PIECE(RESULTS((slot + 1) % 2), i);
            *(global uint4 *)STEPPED(targets[i], step - KERNEL_ROWS, line.y_row) = piece;
            largest = extreme_halves(extreme_halves(piece.x, piece.y, true), largest, true);
            largest = extreme_halves(extreme_halves(piece.z, piece.w, true), largest, true);
        }
        UNROLLED(younger, KERNEL_ROWS) UNROLLED(pair, PAIRS) {
            const int age = KERNEL_ROWS - 1 - younger;
            float *sum = sums[age][pair];
            UNROLLED(i, 4) sum[i] = age ? sums[age ? age - 1 : 0][pair][i] : bias[2 * pair + i % 2];
#define VALUES(quartet) values[quartet][0].of[pair], values[quartet][1].of[pair]
#define MATRIX(quartet) matrices[age][quartet][pair]
            UNROLLED(i, QUARTETS / 2) {
                const uint4 eight = (uint4)(VALUES(2 * i), VALUES(2 * i + 1));
                multiply_tile(sum, sum + 1, sum + 2, sum + 3, eight, (uint2)(MATRIX(2 * i), MATRIX(2 * i + 1)), exchange);
            }
            if (QUARTETS % 2) {
                const uint2 four = (uint2)(VALUES(QUARTETS - 1));
                multiply_short_tile(sum, sum + 1, sum + 2, sum + 3, four, MATRIX(QUARTETS - 1), exchange);
            }
        }
        UNROLLED(side, 2) {
            Pairs finished;
            UNROLLED(pair, PAIRS) {
                const float *sum = sums[KERNEL_ROWS - 1][pair] + 2 * side;
                finished.of[pair] = finish_pair(sum[0], sum[1], epilogue);
            }
            OWN_WORDS(RESULTS(slot % 2), side) = finished.all;
        }
    }
    AWAIT_COPIES_BUT(0);
    if (isnan(widen_half(largest, 0)) || isnan(widen_half(largest, 1))) {
        _Pragma("unroll 1") for (int i = 0; i < STORES; i++) sum_again(y, x, weights, numbers, SPOT(i, WIDTH), line, epilogue);
    }
}
