// Rows of up to five sources, side by side in the rows of the target.
//
// SOURCES: how many sources are read. LANES: the bytes of a packet.

typedef struct {
    long count, start, pitch, edges[SOURCES + 1];  // `edges` count packets, and the two before them bytes
    Radix packets;
} Geometry;

kernel void join(
    global uchar *restrict y, const global uchar *x0, const global uchar *x1, const global uchar *x2,
    const global uchar *x3, const global uchar *x4, Offsets offsets, ENDING, Geometry g
) {
    if (get_global_id(0) >= g.count) return;
    item row = get_global_id(0);
    const position column = take_digit(&row, g.packets);
    const global uchar *sources[] = {x0, x1, x2, x3, x4}, *from;
    UNROLLED(i, SOURCES) if (!i || column >= g.edges[i])
        from = sources[i] + offsets.of[1 + i] +
               (row * (g.edges[i + 1] - g.edges[i]) + column - g.edges[i]) * LANES;
    Packet packet = load_packet(from, LANES);
    store_packet(y + offsets.of[0] + g.start + row * g.pitch + (long)column * LANES, LANES, &packet);
}
