// From (outer, size, inner) to (outer, indices, inner), whatever the type. A work-item stores one whole packet,
// which it puts together from units that each lie within one slice of the input.
//
// UNIT: the bytes of a unit.
// SOURCES: the input is the concatenation of so many tensors along `size`, which is never made.
// AXES, INDEX: if defined, the indices are those of a `Pick` stage, into so many axes and of this type. Otherwise
// they are constant, and take the place of the epilogue's numbers.

#define UNITS (16 / UNIT)

typedef struct {
    long count, edges[SOURCES + 1];  // `count` is the units of the result, and `edges` are places along `size`
    Radix inner, indices;
#ifdef AXES
    Radix outer;
    long plane, sizes[AXES];
#endif
} Geometry;

INLINE Packet load_unit(const global uchar **sources, const global uchar *indices, item unit, Geometry g) {
    const position within = take_digit(&unit, g.inner), column = take_digit(&unit, g.indices);
#ifdef AXES
    item batch = unit;
    take_digit(&batch, g.outer);
    int index = 0;
    UNROLLED(axis, AXES) {
        const long given = ((const global INDEX *)indices)[axis * g.plane + batch * g.indices.value + column];
        const int size = g.sizes[axis], place = clamp(given, -g.sizes[axis], g.sizes[axis] - 1);
        index = index * size + (place < 0 ? place + size : place);
    }
#else
    const position index = ((const global position *)indices)[column];
#endif
    const global uchar *x;
    item slice;
    UNROLLED(i, SOURCES) if (!i || index >= (position)g.edges[i]) {
        x = sources[i];
        slice = unit * (item)(g.edges[i + 1] - g.edges[i]) + index - (item)g.edges[i];
    }
    return load_packet(x + (slice * (item)g.inner.value + within) * UNIT, UNIT);
}

kernel void gather(
    global uchar *restrict y, const global uchar *x0,
#ifdef AXES
    const global uchar *computed,
#elif SOURCES > 1
    const global uchar *x1, const global uchar *x2, const global uchar *x3, const global uchar *x4,
#endif
    Offsets offsets, ENDING, Geometry g
) {
#ifdef AXES
    const global uchar *indices = computed + offsets.of[2];
#else
    const global uchar *indices = (const global uchar *)numbers;
#endif
#if SOURCES > 1
    const global uchar *sources[] = {x0, x1, x2, x3, x4};
#else
    const global uchar *sources[] = {x0};
#endif
    const item first = get_global_id(0) * UNITS;
    UNROLLED(i, SOURCES) sources[i] += offsets.of[1 + i];
    y += offsets.of[0];
    if (first + UNITS > g.count) {
        for (item unit = first; unit < g.count; unit++) {
            Packet part = load_unit(sources, indices, unit, g);
            store_packet(y + unit * UNIT, UNIT, &part);
        }
        return;
    }
    Packet packet = packet_of(0);
    UNROLLED(i, UNITS) {
        Packet part = load_unit(sources, indices, first + i, g);
        UNROLLED(word, (UNIT + 3) / 4) packet.words[i * UNIT / 4 + word] |= part.words[word] << 8 * (i * UNIT % 4);
    }
    store_packet(y + first * UNIT, 16, &packet);
}
