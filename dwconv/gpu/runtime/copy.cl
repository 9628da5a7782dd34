// Copies between arrays of any strides.
//
// UNIT: the widest type to which every element of both arrays is aligned.
// AXES: a tensor's, and one for the units of an element.

typedef struct {
    long count, from_offset, to_offset, shape[AXES], from_strides[AXES], to_strides[AXES];
} Copy;

kernel void copy(const global uchar *from, global uchar *to, Copy c) {
    for (long item = get_global_id(0); item < c.count; item += get_global_size(0)) {
        long rest = item, from_offset = c.from_offset, to_offset = c.to_offset;
#pragma unroll
        for (int axis = AXES - 1; axis >= 0; axis--) {
            long index = rest % c.shape[axis];
            rest /= c.shape[axis];
            from_offset += index * c.from_strides[axis];
            to_offset += index * c.to_strides[axis];
        }
        *(global UNIT *)(to + to_offset) = *(const global UNIT *)(from + from_offset);
    }
}
