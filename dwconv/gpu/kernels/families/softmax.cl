// Softmax of each line. It reads a line three times, the last two from the cache.
//
// IN_INTEGERS: LiteRT's method, with `powers` as its table of exponentials.

DEFINE_FOLD(fold_largest, real, fmax)

#if IN_INTEGERS

typedef int total;
// From a sum of 2**28 on, every result is 0.
#define ADD(a, b) min((a) + (b), 1 << 28)

INLINE int times(int a, int b) {
    return ((long)a * b + (1 << 30)) >> 31;
}

// gemmlowp's three steps of Newton's method, in Q31.
INLINE int reciprocal(int sum) {
    int normalized = sum << (clz(sum) - 1);
    int inverse = times(normalized, -1010580540) + 1515870810;  // 12/17 - 8/17 x
    UNROLLED(step, 3) inverse += 4 * times(inverse, (1 << 29) - times(normalized, inverse));
    return add_sat(inverse, inverse);
}

#else
typedef real total;
#define ADD SUM
#endif
DEFINE_FOLD(fold_sum, total, ADD)

kernel void softmax(
    global uchar *restrict y, const global uchar *restrict x, const global int *restrict powers, Offsets offsets,
    ENDING, Geometry g
) {
    local real shared_largest[FOLD_SPACE];
    local total shared_sums[FOLD_SPACE];
    Line line = find_line(g);
    x += offsets.of[1], y += offsets.of[0];
    real largest[LANES], values[LANES];
    total sums[LANES], lost[LANES];
    UNROLLED(lane, LANES) largest[lane] = -INFINITY, sums[lane] = lost[lane] = 0;

    EACH_PACKET(line, at) {
        load_reals(values, x, at, INPUT, false);
        UNROLLED(lane, LANES) largest[lane] = fmax(largest[lane], values[lane]);
    }
    fold_largest(largest, shared_largest, line.member);

    EACH_PACKET(line, at) {
        load_reals(values, x, at, INPUT, false);
        UNROLLED(lane, LANES) {
#if IN_INTEGERS
            sums[lane] = ADD(sums[lane], ((powers[(int)(largest[lane] - values[lane])] >> 11) + 1) >> 1);
#else
            // Kahan's sum, since a line may be long.
            real term = exp((values[lane] - largest[lane]) * g.sharpness) - lost[lane], sum = sums[lane] + term;
            lost[lane] = sum - sums[lane] - term, sums[lane] = sum;
#endif
        }
    }
    fold_sum(sums, shared_sums, line.member);

#if IN_INTEGERS
    int shifts[LANES];
    number results[LANES];
    UNROLLED(lane, LANES) shifts[lane] = 34 - clz(max(sums[lane], 1)), sums[lane] = reciprocal(max(sums[lane], 1));
    EACH_PACKET(line, at) {
        load_reals(values, x, at, INPUT, false);
        UNROLLED(lane, LANES) {
            int product = times(sums[lane], powers[(int)(largest[lane] - values[lane])]);
            results[lane] = (((product >> shifts[lane]) + 1) >> 1) - (OUTPUT == INT8 ? 128 : 0);
        }
        store_results(y, at, results);
    }
#else
    Finish finish = load_finish(numbers, 0, epilogue);
    UNROLLED(lane, LANES) sums[lane] = g.scale / sums[lane];
    EACH_PACKET(line, at) {
        load_reals(values, x, at, INPUT, false);
        UNROLLED(lane, LANES) values[lane] = exp((values[lane] - largest[lane]) * g.sharpness) * sums[lane];
        finish_reals(y, at, values, &finish, epilogue);
    }
#endif
}
