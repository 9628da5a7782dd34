// Depthwise convolution with the filter in registers.
//
// A work-item owns LANES channels of COLUMNS outputs, and slides down the rows of its tile. It reads each
// input row once and adds it to every output row that is still open; the oldest of those is then stored.
//
// LOAD_LANES: the neighbouring input channels in one load.
// LOAD_RUN: the neighbouring columns in one load, where LANES is 1.
// AHEAD: the steps by which loads run ahead of the arithmetic.
// UNROLLED_ROWS: if defined, the rows of a tile. Otherwise they are an argument, and the slide is a loop.
// CHANNELS, DEPTH_MULTIPLIER, X_COLUMN, Y_COLUMN, DILATION, SPACING: if defined, the arguments that do not depend
// on the image's size. As constants they turn most address arithmetic into the offsets of loads and stores.

#define OPEN_ROWS CEIL_DIV(KERNEL_ROWS, ROW_STEP)
#define FRESH_ROWS LEAST(ROW_STEP, KERNEL_ROWS)
#define LOADS CEIL_DIV(SPAN, LOAD_RUN)
#define LOAD_BYTES (LOAD_RUN * LOAD_LANES * INPUT_BYTES)

// The input rows that one step takes in. Rows from `needed` on are not read.
INLINE void fetch(
    Packet packets[FRESH_ROWS][LOADS], const global uchar *restrict x, Place place, int step, int needed,
    Tiling tiling
) {
    UNROLLED(fresh, FRESH_ROWS) {
        int index = step * ROW_STEP + fresh;
        int row = source(place.rows.input + index * tiling.rows.dilation, tiling.rows.size, PADDING);
        bool is_inside = (index < needed) & ((uint)row < (uint)tiling.rows.size);
        UNROLLED(load, LOADS) packets[fresh][load] = packet_of(QUANTIZED ? tiling.padding : 0);
#ifdef UNROLLED_ROWS
        if (!is_inside) continue;  // in a loop, this branch would make the arithmetic wait for the loads
#endif
        uint width = is_inside ? tiling.columns.size : 0;
        const global uchar *line = STEPPED(x, row, tiling.x.row);
        UNROLLED(load, LOADS) {
            int distance = load * LOAD_RUN * tiling.columns.dilation;
            int column = source(place.columns.input - SKIP + distance, tiling.columns.size, PADDING);
            const global uchar *at = PADDING == CONSTANT ? ALONG_ROW(line, distance, tiling.x.column)
                                                         : STEPPED(line, column, tiling.x.column);
            if ((uint)column < width) packets[fresh][load] = load_packet(at, LOAD_BYTES);
        }
    }
}

// One channel of a fetched row, in the form that add_taps takes.
INLINE void unpack(number *row, const Packet *packets, int lane) {
    const int channel = lane * LOAD_LANES / LANES;
#define WORD(load) packets[LEAST(load, LOADS - 1)].words[channel / 4]
    UNROLLED(i, ROW_NUMBERS) {
#if !QUANTIZED
        row[i] = input_in(packets + i / LOAD_RUN, i % LOAD_RUN + channel);
#elif LOAD_RUN >= 4
        row[i] = packets[4 * i / LOAD_RUN].words[i % (LOAD_RUN / 4)];
#elif LOAD_RUN == 2
        row[i] = permute_bytes(WORD(2 * i), WORD(2 * i + 1), 0x5410);
#else
        // A transposition of 4x4 bytes. Two channels share the first two permutations.
        const uint pairs = channel & 2 ? 0x7362 : 0x5140;
        uint first = permute_bytes(WORD(4 * i), WORD(4 * i + 1), pairs);
        uint second = 4 * i + 2 < LOADS ? permute_bytes(WORD(4 * i + 2), WORD(4 * i + 3), pairs) : first;
        row[i] = 4 * i + 2 >= LOADS && channel % 2 == 0 ? first
                                                        : permute_bytes(first, second, channel % 2 ? 0x7632 : 0x5410);
#endif
    }
}

kernel void sliding(
    const global uchar *restrict x, global uchar *restrict y, long x_offset, long y_offset,
    const global number *restrict weights, const global number *restrict numbers, Epilogue epilogue, Tiling tiling
) {
#ifdef CHANNELS
    epilogue.channels = CHANNELS;
    tiling.x.column = X_COLUMN, tiling.y.column = Y_COLUMN;
    tiling.columns.dilation = DILATION, tiling.columns.spacing = SPACING;
    if (SPACING == 1) SET_TO_ONE(tiling.columns.phases), SET_TO_ONE(tiling.columns.by_spacing);
    if (DEPTH_MULTIPLIER == 1) SET_TO_ONE(tiling.multiplier);
#endif
    if (LOAD_RUN > 1) tiling.x.column = INPUT_BYTES, tiling.columns.dilation = 1;
    // Registers cannot hold enough loads in flight to keep memory busy, so each group asks for a later one's input.
    if (get_local_id(0) == 0 && get_group_id(0) < tiling.leaders)
        prefetch_bytes(x + x_offset + (get_group_id(0) + tiling.lead) * tiling.share, tiling.share);

    if (get_global_id(0) >= tiling.count) return;
    Place place = place_of(get_global_id(0), tiling);
    if (place.columns.count == 0) return;
    uint channel = place.block * LANES;
    x += x_offset + place.image * tiling.x.image + quotient(channel, tiling.multiplier) * tiling.x.channel;
    if (PADDING == CONSTANT) x = STEPPED(x, place.columns.input - SKIP, tiling.x.column);
    y += y_offset + place.image * tiling.y.image + channel * tiling.y.channel;
    y = STEPPED(STEPPED(y, place.rows.output, tiling.y.row), place.columns.output, tiling.y.column);
    int rows = place.rows.count, needed = (rows - 1) * ROW_STEP + KERNEL_ROWS;

    Packet fetched[AHEAD][FRESH_ROWS][LOADS];
    UNROLLED(turn, AHEAD) fetch(fetched[turn], x, place, turn, needed, tiling);

    number filter[KERNEL_ROWS + HAS_WEIGHTS_ZERO][LANES][TAP_NUMBERS];
    UNROLLED(row, KERNEL_ROWS + HAS_WEIGHTS_ZERO) UNROLLED(tap, TAP_NUMBERS) {
        number lanes[LANES];
        const global uchar *at = ALONG_ROW(weights + channel, epilogue.channels, (row * TAP_NUMBERS + tap) * sizeof(number));
        load_numbers(lanes, (const global number *)at, LANES);
        UNROLLED(lane, LANES) filter[row][lane][tap] = lanes[lane];
    }
    Finish finish = load_finish(numbers, channel, epilogue);

    // sums[age] is the output row that was opened `age` steps ago. `totals` runs over all rows so far:
    // its growth while an output is open is what the weights' zero point adds to that output.
    number sums[OPEN_ROWS][LANES][COLUMNS], totals[LANES][COLUMNS];
#define EACH_SUM UNROLLED(lane, LANES) UNROLLED(column, COLUMNS)
    EACH_SUM totals[lane][column] = 0;
    UNROLLED(age, OPEN_ROWS) EACH_SUM sums[age][lane][column] = 0;

#ifdef UNROLLED_ROWS
    _Pragma("unroll") for (int first_step = 0; first_step < UNROLLED_ROWS + OPEN_ROWS - 1; first_step += AHEAD) {
#else
    _Pragma("unroll 1") for (int first_step = 0; first_step < rows + OPEN_ROWS - 1; first_step += AHEAD) {
#endif
        UNROLLED(turn, AHEAD) {
            int step = first_step + turn;
            number fresh[FRESH_ROWS][LANES][ROW_NUMBERS];
            UNROLLED(row, FRESH_ROWS) UNROLLED(lane, LANES) unpack(fresh[row][lane], fetched[turn][row], lane);
#ifdef UNROLLED_ROWS
            if (step + AHEAD < UNROLLED_ROWS + OPEN_ROWS - 1)
#endif
            fetch(fetched[turn], x, place, step + AHEAD, needed, tiling);

            number opening[LANES][COLUMNS], closing[LANES][COLUMNS];
            EACH_SUM opening[lane][column] = finish.start[lane];
#if HAS_WEIGHTS_ZERO
            EACH_SUM opening[lane][column] += totals[lane][column];
            UNROLLED(row, FRESH_ROWS) {
                UNROLLED(lane, LANES) add_taps(totals[lane], fresh[row][lane], filter[KERNEL_ROWS][lane]);
                if (row == (KERNEL_ROWS - 1) % ROW_STEP) EACH_SUM closing[lane][column] = totals[lane][column];
            }
#endif
            UNROLLED(younger, OPEN_ROWS) {
                const int age = OPEN_ROWS - 1 - younger;
#ifdef UNROLLED_ROWS
                if ((uint)(step - age) >= UNROLLED_ROWS) continue;
#else
                if ((uint)(step - age) >= (uint)rows) continue;
#endif
                EACH_SUM sums[age][lane][column] = age ? sums[age ? age - 1 : 0][lane][column] : opening[lane][column];
                UNROLLED(row, FRESH_ROWS) if (age * ROW_STEP + row < KERNEL_ROWS) {
                    UNROLLED(lane, LANES) add_taps(sums[age][lane], fresh[row][lane], filter[age * ROW_STEP + row][lane]);
                }
#ifdef UNROLLED_ROWS
                if (step - age >= rows) continue;
#endif
                if (younger == 0) {
                    if (HAS_WEIGHTS_ZERO) EACH_SUM sums[age][lane][column] -= closing[lane][column];
                    int pitch = (int)tiling.y.column * tiling.columns.spacing;
                    finish_row(y, pitch, place.columns.count, sums[age], &finish, epilogue);
                    y = STEPPED(y, tiling.rows.spacing, tiling.y.row);
                }
            }
        }
    }
}
