// From (outer, size, inner) to (outer, indices, inner), whatever the type. A work-item stores one whole packet,
// which it puts together from units that each lie within one slice of the input.
//
// UNIT: the bytes of a unit.

#define UNITS (16 / UNIT)

typedef struct {
    long count, size;  // `count` is the units of the result
    Radix inner, indices;
} Geometry;

INLINE Packet load_unit(const global uchar *x, const global position *indices, item unit, Geometry g) {
    const position within = take_digit(&unit, g.inner), index = indices[take_digit(&unit, g.indices)];
    return load_packet(x + ((unit * (item)g.size + index) * (item)g.inner.value + within) * UNIT, UNIT);
}

kernel void gather(
    global uchar *restrict y, const global uchar *restrict x, const global position *restrict indices,
    Offsets offsets, ENDING, Geometry g
) {
    const item first = get_global_id(0) * UNITS;
    x += offsets.of[1], y += offsets.of[0];
    if (first + UNITS > g.count) {
        for (item unit = first; unit < g.count; unit++) {
            Packet part = load_unit(x, indices, unit, g);
            store_packet(y + unit * UNIT, UNIT, &part);
        }
        return;
    }
    Packet packet = packet_of(0);
    UNROLLED(i, UNITS) {
        Packet part = load_unit(x, indices, first + i, g);
        UNROLLED(word, (UNIT + 3) / 4) packet.words[i * UNIT / 4 + word] |= part.words[word] << 8 * (i * UNIT % 4);
    }
    store_packet(y + first * UNIT, 16, &packet);
}
