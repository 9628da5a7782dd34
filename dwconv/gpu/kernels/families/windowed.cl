// Pooling, resizing and local response normalization. Windows that overlap share their inputs in the cache.
//
// FUNCTION: one of the names below, which stages.py describes.
// PLANES: how many images or maps a work-item takes, where a pixel is too small to fill it.
// QUARTERS: the power of NORMALIZE times 4 if that is 2 or 3, or else 0.

#define WINDOW_MAX 1
#define WINDOW_WEIGHTED 2
#define WINDOW_MEAN 3
#define WINDOW_EXACT_MEAN 4
#define WINDOW_ROOT_MEAN 5
#define WINDOW_NORMALIZE 6

typedef struct {
    long count, outer, height, width, inner, row_weights, column_weights;  // the last two for each output
    Radix packets, columns, rows;
    real zero, scale, offset, coefficient, power, unused;
} Geometry;

INLINE real to_the_minus(real base, real power) {
    if (QUARTERS == 0) return power == 0 ? 1 : exp2(-power * log2(base));
    real inverse_root = rsqrt(base);
    return QUARTERS == 2 ? inverse_root : inverse_root * sqrt(inverse_root);
}

// `taps` has the first input and the count for each output row, then for each output column. So have `weights`.
kernel void windowed(
    global uchar *restrict y, const global uchar *restrict x, const global position *restrict taps,
    const global real *restrict weights, Offsets offsets, ENDING, Geometry g
) {
    if (get_global_id(0) >= g.count) return;
    item index = get_global_id(0);
    position channel = take_digit(&index, g.packets) * LANES;
    position column = take_digit(&index, g.columns), row = take_digit(&index, g.rows);
    const global position *own_rows = taps + 2 * (long)row, *own_columns = taps + 2 * ((long)g.rows.value + column);
    const global real *row_weights = weights + row * g.row_weights;
    const global real *column_weights = weights + (long)g.rows.value * g.row_weights + column * g.column_weights;
    x += offsets.of[1];

    long planes[PLANES];
    real totals[PLANES][LANES], values[LANES];
    UNROLLED(plane, PLANES) {
        planes[plane] = min((long)index * PLANES + plane, g.outer - 1);
        UNROLLED(lane, LANES) totals[plane][lane] = FUNCTION == WINDOW_MAX ? -INFINITY : 0;
    }
    const long plane_size = g.height * g.width * g.inner, corner = (own_rows[0] * g.width + own_columns[0]) * g.inner;
    const position tap_rows = own_rows[1], tap_columns = own_columns[1];
    for (position i = 0; i < tap_rows; i++) {
        // Each row has a sum of its own, since one over a large window would lose its last terms.
        real sums[PLANES][LANES];
        UNROLLED(plane, PLANES) UNROLLED(lane, LANES) sums[plane][lane] = FUNCTION == WINDOW_MAX ? totals[plane][lane] : 0;
        for (position j = 0; j < tap_columns; j++) {
            real weight = FUNCTION == WINDOW_WEIGHTED ? column_weights[j] : 1;
            long at = corner + (i * g.width + j) * g.inner + channel;
            UNROLLED(plane, PLANES) {
                load_reals(values, x, planes[plane] * plane_size + at, INPUT, false);
                UNROLLED(lane, LANES) {
                    real value = QUANTIZED ? values[lane] - g.zero : values[lane], sum = sums[plane][lane];
                    sums[plane][lane] = FUNCTION == WINDOW_MAX ? LARGER(sum, value)
                                      : fma(value, FUNCTION >= WINDOW_ROOT_MEAN ? value : weight, sum);
                }
            }
        }
        real weight = FUNCTION == WINDOW_WEIGHTED ? row_weights[i] : 1;
        UNROLLED(plane, PLANES) UNROLLED(lane, LANES) {
            real sum = sums[plane][lane];
            totals[plane][lane] = FUNCTION == WINDOW_MAX ? sum : fma(sum, weight, totals[plane][lane]);
        }
    }

    Finish finish = load_finish(numbers, 0, epilogue);
    const real factor = row_weights[0] * column_weights[0];
    UNROLLED(plane, PLANES) {
        long at = ((planes[plane] * (long)g.rows.value + row) * (long)g.columns.value + column) * g.inner + channel;
        if (FUNCTION == WINDOW_NORMALIZE) load_reals(values, x, at, INPUT, false);
        UNROLLED(lane, LANES) {
            real total = totals[plane][lane];
            if (FUNCTION == WINDOW_MEAN) total *= factor;
            if (FUNCTION == WINDOW_ROOT_MEAN) total = sqrt(total * factor);
            if (FUNCTION == WINDOW_EXACT_MEAN) total = exact_mean(total + factor * g.offset, factor);
            if (FUNCTION == WINDOW_NORMALIZE)
                total = (values[lane] - g.zero) * to_the_minus(fma(total, g.coefficient, g.offset), g.power);
            values[lane] = QUANTIZED && FUNCTION != WINDOW_EXACT_MEAN ? total * g.scale : total;
        }
        if ((long)index * PLANES + plane < g.outer) finish_reals(y + offsets.of[0], at, values, &finish, epilogue);
    }
}
