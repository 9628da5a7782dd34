// Depthwise convolution in which each work-item slides straight over the tensors.

// The first `leaders` groups each prefetch a share of x, `lead` shares on.
typedef struct {
    uint share, lead, leaders;
} Prefetch;

kernel void sliding(
    const global uchar *restrict x, global uchar *restrict y, long x_offset, long y_offset,
    const global number *restrict weights, const global number *restrict numbers, Epilogue epilogue, Tiling tiling,
    Prefetch ahead
) {
    fold_constants(&tiling, &epilogue);
    uint group = get_group_id(0), item = get_global_id(0);
    // Registers cannot hold enough loads in flight to keep memory busy, so each group asks for a later one's input.
    if (get_local_id(0) == 0 && group < ahead.leaders)
        prefetch_bytes(x + x_offset + (long)(group + ahead.lead) * ahead.share, ahead.share);

    if (item >= tiling.count) return;
    Place place = place_of(item, tiling);
    if (place.columns.count == 0) return;
    uint channel = place.block * LANES;
    Filter filter;
    load_filter(&filter, weights, numbers, channel, epilogue);
    x += x_offset + place.image * tiling.x.image + quotient(channel, tiling.multiplier) * tiling.x.channel;
    y += y_offset + place.image * tiling.y.image + channel * tiling.y.channel;
    slide(x, y, place, &filter, epilogue, tiling);
}
