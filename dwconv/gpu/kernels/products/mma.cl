// Convolution on NVIDIA's tensor cores, in float16 or 8 bits. Warps meet only to join a team's sums.
//
// A warp owns 8 * COLUMNS pixels by RUNS runs of 4 * LANES channels. Its 32 work-items stand in 8 rows of 4. The
// four of a row each load a piece of 16 bytes from the same pixels, and later store LANES channels of them. The
// instruction wants other terms and channels in each work-item, but a sum does not depend on their order. So the
// weights are packed to match: (block of channels, chunk of four pieces, 8 channels, work-item, piece).
//
// WHOLE_PIECES: a piece is one load.

#define PIECE_QUADS (QUANTIZED ? 4 : 2)
#define TILES (RUNS * LANES / 2)
// A work-item's pixels are a patch, or else lie between those of the other rows.
#define APART (INNER_ROWS ? 1 : 8)

INLINE uint multiply_halves(uint a, uint b) {
#if PTX >= 80
    __asm__("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return narrow_to_halves(widen_half(a, 0) * widen_half(b, 0), widen_half(a, 1) * widen_half(b, 1));
#endif
}

INLINE void load_pieces(Packet *pieces, Source source, const Pixel *pixels, position first_quad, Geometry g) {
#if WHOLE_PIECES && INNER_ROWS
    number results[COLUMNS * 8];
    filter_patch(results, source, pixels[0], find_quad(first_quad, g), g);
    UNROLLED(i, COLUMNS * 4) pieces[i / 4].words[i % 4] = narrow_to_halves(results[2 * i], results[2 * i + 1]);
#elif WHOLE_PIECES
    const Quad site = find_quad(first_quad, g);
    UNROLLED(column, COLUMNS) {
        const Pixel pixel = pixels[column];
        pieces[column] = packet_of(site.channels ? PADDING_WORD(g.input_zero) : 0);
        if (site.channels && lies_inside(pixel, site.row, site.column, g))
            pieces[column] = load_packet(source.x + (pixel.corner + site.offset) * INPUT_BYTES, 16);
        if (GATED_INPUT) {
            Packet factors = packet_of(0);
            if (site.channels) factors = load_packet(source.gate + (pixel.gate + site.channel) * INPUT_BYTES, 16);
            UNROLLED(i, 4) pieces[column].words[i] = multiply_halves(pieces[column].words[i], factors.words[i]);
        } else {
            // The instruction wants them in other registers. Without a product by 1, each use gets a copy of its own.
            // This kernel takes only one group, but the compiler does not know that.
            UNROLLED(i, 4) pieces[column].words[i] *= (uint)g.groups;
        }
    }
#else
    UNROLLED(part, PIECE_QUADS) {
        number values[COLUMNS * QUAD_STEPS];
        load_terms(values, source, pixels, find_quad(first_quad + part, g), g);
#if QUANTIZED
        UNROLLED(column, COLUMNS) pieces[column].words[part] = values[column];
#else
        UNROLLED(i, COLUMNS * 2) pieces[i / 2].words[2 * part + i % 2] = narrow_to_halves(values[2 * i], values[2 * i + 1]);
#endif
    }
#endif
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void mma(PRODUCT_ARGUMENTS) {
    local number shared[TEAM_SPACE];
    local uint exchange[EXCHANGE_WORDS];
    const int id = get_local_id(0), across = id % 4, warps = GROUP / 32 / TEAM, member = id / 32 / warps;
    const long tile = (long)get_group_id(0) * warps + id / 32 % warps;
    item index = min(tile, g.count - 1);
    const position block = take_digit(&index, g.channel_blocks), chunks = g.steps / (4 * PIECE_QUADS * QUAD_STEPS);
    const long first = (long)index * 8 * COLUMNS + id % 32 / 4 * (INNER_ROWS ? COLUMNS : 1);
    const Source source = SOURCE;
    const global uint4 *fragments = (const global uint4 *)weights + (long)block * chunks * TILES * 32 + id % 32;

    Pixel pixels[COLUMNS];
    number sums[RUNS][LANES][COLUMNS], input_sums[2][COLUMNS];
    UNROLLED(column, COLUMNS) {
        pixels[column] = find_pixel(first + APART * column, 0, g);
        input_sums[0][column] = input_sums[1][column] = 0;
        UNROLLED(run, RUNS) UNROLLED(lane, LANES) sums[run][lane][column] = 0;
    }
#define MULTIPLY(into, right)                                                                                   \
    UNROLLED(part, 2) UNROLLED(pair, COLUMNS / 2) {                                                             \
        const uint *upper = pieces[2 * pair].words + 2 * part, *lower = pieces[2 * pair + 1].words + 2 * part;  \
        multiply_tile(                                                                                          \
            &(into)[0][2 * pair], &(into)[1][2 * pair], &(into)[0][2 * pair + 1], &(into)[1][2 * pair + 1],     \
            (uint4)(upper[0], lower[0], upper[1], lower[1]), part ? (right).zw : (right).xy, exchange           \
        );                                                                                                      \
    }
    OVERLAPPED for (position turn = 0; turn < chunks; turn += TEAM) {
        const position chunk = turn + member;
        uint4 factors[TILES];
        UNROLLED(i, TILES) factors[i] = fragments[((long)chunk * TILES + i) * 32];
        Packet pieces[COLUMNS];
        load_pieces(pieces, source, pixels, (4 * chunk + across) * PIECE_QUADS, g);
        UNROLLED(i, TILES) MULTIPLY(sums[i / (LANES / 2)] + i % (LANES / 2) * 2, factors[i])
        if (HAS_WEIGHTS_ZERO) MULTIPLY(input_sums, (uint4)ONES)
    }
    if (HAS_WEIGHTS_ZERO) join_team(input_sums, 1, shared);
    UNROLLED(run, RUNS) join_team(sums[run], LANES, shared);
    if (member || tile >= g.count) return;
    UNROLLED(run, RUNS) {
        const position channel = ((block * RUNS + run) * 4 + across) * LANES;
        const Target target = {y + offsets.of[0], RESIDUAL, first, APART, 0, channel};
        finish_sums(target, sums[run], input_sums[0], weights, numbers, epilogue, g);
    }
}
