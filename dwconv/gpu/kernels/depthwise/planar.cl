// Depthwise convolution of dense NCHW planes, whose rows are too short or too odd for wide accesses.
//
// A work-group takes several small planes, or a band of rows of a large one: one run of bytes in each
// tensor. It moves both runs 16 bytes at a time, and its work-items slide over the copies in local memory.
// `whole.count` is the number of output planes.
//
// LARGE_PLANES: a plane may have several bands, and a band more tiles than the group has work-items.

typedef struct {
    uint per_group, tiles, x_row_bytes, y_row_bytes;
    Divisor bands;
    int band_inputs, band_outputs;  // in rows, with those of padding
    uint results;  // where they begin in local memory, in units of 16 bytes
} Planes;

// A run of bytes: a ragged head, whole aligned blocks, and a ragged tail that begins at `tail`.
typedef struct {
    uint bytes, head, blocks, tail;
} Run;

INLINE uint misalignment(const global uchar *at) {
    return (size_t)at % 16;
}

INLINE Run run_of(const global uchar *at, uint bytes) {
    Run run;
    run.bytes = bytes;
    run.head = min(-misalignment(at) % 16, bytes);
    run.blocks = (bytes - run.head) / 16;
    run.tail = run.head + 16 * run.blocks;
    return run;
}

#define SHARED_OUT(index, count) \
    _Pragma("unroll 1") for (uint index = get_local_id(0); index < (count); index += (uint)get_local_size(0))

INLINE void copy_ends_in(local uchar *to, const global uchar *from, Run run) {
    SHARED_OUT(i, run.head + run.bytes - run.tail) {
        uint at = i < run.head ? i : i - run.head + run.tail;
        to[at] = from[at];
    }
}

INLINE void copy_ends_out(global uchar *to, const local uchar *from, Run run) {
    SHARED_OUT(i, run.head + run.bytes - run.tail) {
        uint at = i < run.head ? i : i - run.head + run.tail;
        to[at] = from[at];
    }
}

// Takes a tile off an index, which leaves its plane among the group's.
INLINE Place take_place(uint *index, Tiling tiling) {
    Place place;
    place.columns = take_tile(index, tiling.columns);
    place.rows = take_tile(index, tiling.rows);
    return place;
}

kernel void planar(
    global uchar *restrict y, const global uchar *restrict x, const global number *restrict weights, Offsets offsets,
    ENDING, Tiling whole, Prefetch ahead, Planes planes, local uint4 *shared
) {
    const long y_offset = offsets.of[0], x_offset = offsets.of[1];
    fold_constants(&whole, &epilogue);
    prefetch_share(x + x_offset, ahead);
    uint group = get_group_id(0);
    int band = LARGE_PLANES ? take(&group, planes.bands) : 0;
    uint first = group * planes.per_group, count = min(planes.per_group, whole.count - first);
    uint first_input = quotient(first, whole.multiplier), last_input = quotient(first + count - 1, whole.multiplier);

    // The band is treated as an image of its own. That takes a copy: on PoCL, work-items share their arguments.
    int top_output = band * planes.band_outputs, top = top_output * whole.rows.stride - whole.rows.before;
    int top_input = LARGE_PLANES ? clamp(top, 0, whole.rows.size) : 0;
    Tiling tiling = whole;
    if (LARGE_PLANES) {
        tiling.rows.size = clamp(top + planes.band_inputs, 0, whole.rows.size) - top_input;
        tiling.rows.out = min(whole.rows.out - top_output, planes.band_outputs);
        tiling.rows.before = top_input - top;
    }
    x += x_offset + ((long)first_input * whole.rows.size + top_input) * planes.x_row_bytes;
    y += y_offset + ((long)first * whole.rows.out + top_output) * planes.y_row_bytes;
    uint x_bytes = tiling.rows.size * planes.x_row_bytes, y_bytes = tiling.rows.out * planes.y_row_bytes;

    local uchar *inputs = (local uchar *)shared + misalignment(x);
    local uchar *results = (local uchar *)(shared + planes.results) + misalignment(y);
    Run in = run_of(x, (last_input - first_input + 1) * x_bytes);
    SHARED_OUT(i, in.blocks) start_copy((local uint4 *)(inputs + in.head) + i, (const global uint4 *)(x + in.head) + i);
    uint item = get_local_id(0), plane = item;
    Place place = take_place(&plane, tiling);
    uint image = first + plane;
    Filter filter;
    load_filter(&filter, weights, numbers, take(&image, tiling.blocks), epilogue);
    copy_ends_in(inputs, x, in);
    finish_copies();

    // A work-item has several tiles only where the group has one plane, so its filter stays the same.
    _Pragma("unroll 1") while (plane < count) {
        uint input = quotient(first + plane, tiling.multiplier) - first_input;
        if (place.columns.count > 0)
            slide(inputs + input * x_bytes, results + plane * y_bytes, place, &filter, epilogue, tiling);
        plane = item += get_local_size(0);
        if (!LARGE_PLANES || item >= planes.tiles) break;
        place = take_place(&plane, tiling);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Run out = run_of(y, count * y_bytes);
    SHARED_OUT(i, out.blocks) ((global uint4 *)(y + out.head))[i] = ((const local uint4 *)(results + out.head))[i];
    copy_ends_out(y, results, out);
}
