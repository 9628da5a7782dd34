// The tuner's check of a result, made where the data is. INPUT is the type of both arrays.

// Sets `differs` if any element is further from the expected one than absolute + relative * |expected|.
kernel void compare(
    const global uchar *result, const global uchar *expected, long count, float absolute, float relative,
    global int *differs
) {
    bool agrees = true;
    for (long i = get_global_id(0); i < count; i += get_global_size(0)) {
        number got = load_input(result + i * INPUT_BYTES), wanted = load_input(expected + i * INPUT_BYTES);
#if QUANTIZED
        agrees &= got == wanted;
#else
        agrees &= fabs(got - wanted) <= absolute + relative * fabs(wanted);
#endif
    }
    if (!agrees) atomic_or(differs, 1);
}
