// The typed load that all operators share.
//
// INPUT, OUTPUT: the element types, each one of the names below.
// Tensors are addressed in bytes, and move in packets of up to 16 bytes that are aligned to their size.

#define FLOAT16 1
#define FLOAT32 2
#define FLOAT64 3
#define UINT8 4
#define INT8 5
#define INT32 6
#define BYTES_OF(type) (type == FLOAT64 ? 8 : type == FLOAT16 ? 2 : type == UINT8 || type == INT8 ? 1 : 4)
#define INPUT_BYTES BYTES_OF(INPUT)
#define OUTPUT_BYTES BYTES_OF(OUTPUT)
#define QUANTIZED (INPUT >= UINT8)

// `number` is the type of sums. For 8-bit input it holds an int32, unsigned so that it may wrap.
#if QUANTIZED
typedef uint number;
typedef uint4 number4;
typedef float real;
#elif INPUT == FLOAT64
typedef double number;
typedef double4 number4;
typedef double real;
#else
typedef float number;
typedef float4 number4;
typedef float real;
#endif

typedef struct {
    uint words[4];
} Packet;

INLINE Packet packet_of(uint word) {
    Packet packet;
    UNROLLED(i, 4) packet.words[i] = word;
    return packet;
}

INLINE Packet load_packet(const global uchar *restrict at, int bytes) {
    Packet packet = packet_of(0);
    if (bytes == 16) {
        uint4 words = *(const global uint4 *)at;
        packet.words[0] = words.x, packet.words[1] = words.y;
        packet.words[2] = words.z, packet.words[3] = words.w;
    } else if (bytes == 8) {
        uint2 words = *(const global uint2 *)at;
        packet.words[0] = words.x, packet.words[1] = words.y;
    } else {
        packet.words[0] = bytes == 4 ? *(const global uint *)at : bytes == 2 ? *(const global ushort *)at : *at;
    }
    return packet;
}

INLINE void store_packet(global uchar *at, int bytes, const Packet *packet) {
    const uint *words = packet->words;
    if (bytes == 16)
        *(global uint4 *)at = (uint4)(words[0], words[1], words[2], words[3]);
    else if (bytes == 8)
        *(global uint2 *)at = (uint2)(words[0], words[1]);
    else if (bytes == 4)
        *(global uint *)at = words[0];
    else if (bytes == 2)
        *(global ushort *)at = words[0];
    else
        *at = words[0];
}

// Element `index` of a packet of numbers.
INLINE number number_in(const Packet *packet, int index) {
#if QUANTIZED
    return packet->words[index];
#elif INPUT == FLOAT64
    return as_double(upsample(packet->words[2 * index + 1], packet->words[2 * index]));
#else
    return as_float(packet->words[index]);
#endif
}

// Element `index` of a packet of input.
INLINE number input_in(const Packet *packet, int index) {
#if INPUT == FLOAT16
    return widen_half(packet->words[index / 2], index % 2);
#elif INPUT == UINT8
    return packet->words[index / 4] >> 8 * (index % 4) & 255;
#elif INPUT == INT8
    return (int)(packet->words[index / 4] << (24 - 8 * (index % 4))) >> 24;
#else
    return number_in(packet, index);
#endif
}

INLINE number load_input(const global uchar *restrict at) {
    Packet packet = load_packet(at, INPUT_BYTES);
    return input_in(&packet, 0);
}

// `count` neighbouring numbers, a power of two, from an address that is a multiple of their size.
INLINE void load_numbers(number *into, const global number *restrict from, int count) {
    const int each = LEAST(count, 16 / (int)sizeof(number));
    UNROLLED(i, 8) if (i < count) {
        Packet packet = load_packet((const global uchar *)(from + i / each * each), each * sizeof(number));
        into[i] = number_in(&packet, i % each);
    }
}
