// A layer norm of each line, which lies along the last axis. `scale` is one over its size, and `eps` is added.
//
// CENTRED: the line's mean is taken off.

DEFINE_FOLD(fold_sum, real, SUM)

kernel void layer_norm(
    global uchar *y, const global uchar *x, const global uchar *restrict gain, const global uchar *restrict offset,
    Offsets offsets, ENDING, Geometry g
) {
    local real shared_sums[FOLD_SPACE], shared_squares[FOLD_SPACE];
    Line line = find_line(g);
    x += offsets.of[1];
    real values[HELD + 1][LANES], means[LANES], squares[LANES];
    UNROLLED(lane, LANES) means[lane] = squares[lane] = 0;
    HOLD_LINE(values, x, line)

    if (CENTRED) {
        EACH_PART {
            if (!HELD) load_reals(values[0], x, PART_AT, INPUT, false);
            UNROLLED(lane, LANES) means[lane] += values[OWN_PART][lane];
        }
        fold_sum(means, shared_sums, line.member);
    }
    const real mean = means[0] * g.scale;
    EACH_PART {
        if (!HELD) load_reals(values[0], x, PART_AT, INPUT, false);
        UNROLLED(lane, LANES) {
            real centred = values[OWN_PART][lane] - mean;
            squares[lane] = MULTIPLY_ADD(centred, centred, squares[lane]);
        }
    }
    fold_sum(squares, shared_squares, line.member);

    const real factor = rsqrt(squares[0] * g.scale + g.eps);
    const long start = line.first - line.member * LANES;
    Finish finish = load_finish(numbers, 0, epilogue);
    EACH_PART {
        real gains[LANES], results[LANES];
        if (!HELD) load_reals(values[0], x, PART_AT, INPUT, false);
        load_reals(gains, gain + offsets.of[2], PART_AT - start, INPUT, false);
        load_reals(results, offset + offsets.of[3], PART_AT - start, INPUT, false);
        UNROLLED(lane, LANES) {
            results[lane] = MULTIPLY_ADD((values[OWN_PART][lane] - mean) * factor, gains[lane], results[lane]);
        }
        finish_reals(y + offsets.of[0], PART_AT, results, &finish, epilogue);
    }
}
