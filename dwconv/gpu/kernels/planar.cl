// Depthwise convolution of dense NCHW planes, whose rows are too short or too odd for wide accesses.
//
// A work-group takes several small planes, or a band of rows of a large one: one run of bytes in each
// tensor. It moves both runs 16 bytes at a time, and its work-items slide over the copies in local memory.
// `tiling.count` is the number of output planes.

typedef struct {
    uint per_group, x_row_bytes, y_row_bytes;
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

kernel void planar(
    const global uchar *restrict x, global uchar *restrict y, long x_offset, long y_offset,
    const global number *restrict weights, const global number *restrict numbers, Epilogue epilogue, Tiling tiling,
    Prefetch ahead, Planes planes, local uint4 *shared
) {
    fold_constants(&tiling, &epilogue);
    prefetch_share(x + x_offset, ahead);
    uint group = get_group_id(0);
    int band = take(&group, planes.bands);
    uint first = group * planes.per_group, count = min(planes.per_group, tiling.count - first);
    uint first_input = quotient(first, tiling.multiplier), last_input = quotient(first + count - 1, tiling.multiplier);
    x += x_offset + (long)first_input * tiling.rows.size * planes.x_row_bytes;
    y += y_offset + (long)first * tiling.rows.out * planes.y_row_bytes;

    // From here on the band is treated as a whole image.
    int top_output = band * planes.band_outputs, top = top_output * tiling.rows.stride - tiling.rows.before;
    int top_input = clamp(top, 0, tiling.rows.size);
    tiling.rows.size = clamp(top + planes.band_inputs, 0, tiling.rows.size) - top_input;
    tiling.rows.out = min(tiling.rows.out - top_output, planes.band_outputs);
    tiling.rows.before = top_input - top;
    x += (long)top_input * planes.x_row_bytes;
    y += (long)top_output * planes.y_row_bytes;
    uint x_bytes = tiling.rows.size * planes.x_row_bytes, y_bytes = tiling.rows.out * planes.y_row_bytes;

    local uchar *inputs = (local uchar *)shared + misalignment(x);
    local uchar *results = (local uchar *)(shared + planes.results) + misalignment(y);
    Run in = run_of(x, (last_input - first_input + 1) * x_bytes);
    SHARED_OUT(i, in.blocks) start_copy((local uint4 *)(inputs + in.head) + i, (const global uint4 *)(x + in.head) + i);
    uint plane = get_local_id(0);
    Place place;
    place.columns = take_tile(&plane, tiling.columns);
    place.rows = take_tile(&plane, tiling.rows);
    uint image = first + plane;
    Filter filter;
    load_filter(&filter, weights, numbers, take(&image, tiling.blocks), epilogue);
    copy_ends_in(inputs, x, in);
    finish_copies();

    if (plane < count && place.columns.count > 0) {
        uint input = quotient(first + plane, tiling.multiplier) - first_input;
        slide(inputs + input * x_bytes, results + plane * y_bytes, place, &filter, epilogue, tiling);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Run out = run_of(y, count * y_bytes);
    SHARED_OUT(i, out.blocks) ((global uint4 *)(y + out.head))[i] = ((const local uint4 *)(results + out.head))[i];
    copy_ends_out(y, results, out);
}
