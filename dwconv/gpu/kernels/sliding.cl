// Depthwise convolution in which each work-item slides straight over the tensors.

kernel void sliding(
    const global uchar *restrict x, global uchar *restrict y, long x_offset, long y_offset,
    const global number *restrict weights, const global number *restrict numbers, Epilogue epilogue, Tiling tiling,
    Prefetch ahead
) {
    fold_constants(&tiling, &epilogue);
    prefetch_share(x + x_offset, ahead);
    uint item = get_global_id(0);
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
