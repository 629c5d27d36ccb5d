/* float32 at the model's edges, in integer arithmetic: chips without an FPU get the same bits, and link no
 * soft-float library. */
#include <string.h>

#include "egru_backend.h"

#define SIGN UINT32_C(0x80000000)
#define INFINITE_BITS UINT32_C(0x7f800000)

#ifdef EGRU_GNU /* or a core that has no unaligned loads copies a byte at a time */
#define ALIGNED(address) __builtin_assume_aligned(address, sizeof(uint32_t))
#else
#define ALIGNED(address) (address)
#endif

static int32_t biased_exponent(uint32_t bits)
{
    return (int32_t)((bits & ~SIGN) >> 23);
}

/* The float is this times 2^(its biased exponent - 156). Denormals count as zero. */
static int32_t mantissa_q29(uint32_t bits)
{
    int32_t size = biased_exponent(bits) ? (int32_t)((bits & 0x7fffff) | 0x800000) << 6 : 0;
    return bits & SIGN ? -size : size;
}

uint32_t egru_float_bits(int32_t value, int32_t exponent)
{
    uint32_t size = egru_abs(value), sign = (uint32_t)value & SIGN;
    int32_t length = egru_bit_length(size), biased = exponent + length + 126;
    if (!size || biased <= 0)
        return 0;
    if (biased >= 255)
        return sign | INFINITE_BITS;
    size <<= 32 - length;
    /* To nearest, ties to even. The leading one, and any carry, add into the exponent's field. */
    size = (size >> 8) + (((size & 0xff) + 0x7f + (size >> 8 & 1)) >> 8);
    return sign | (((uint32_t)(biased - 1) << 23) + size);
}

/* The IEEE sum of two finite floats. Six guard bits and a sticky bit make its one rounding exact. */
EGRU_APART static uint32_t float_sum(uint32_t a, uint32_t b)
{
    uint32_t large = (a & ~SIGN) < (b & ~SIGN) ? b : a, small = a ^ b ^ large;
    int32_t distance = egru_min(biased_exponent(large) - biased_exponent(small), 31);
    int32_t whole = mantissa_q29(small), kept = whole >> distance;
    kept |= egru_left(kept, distance) != whole;
    return egru_float_bits(mantissa_q29(large) + kept, biased_exponent(large) - 156);
}

int32_t egru_from_floats_scalar(int32_t *out, const void *in, const uint32_t *offsets, const uint32_t *scales,
                                uint32_t width)
{
    uint32_t largest = 0;
    const uint32_t *next = in;
    int32_t *end = out + width;
    for (int32_t *to = out; to != end; to++, offsets++) {
        uint32_t bits;
        memcpy(&bits, ALIGNED(next++), sizeof bits);
        if (*offsets && biased_exponent(bits) < 255)
            bits = float_sum(bits, *offsets ^ SIGN);
        /* A scale is a power of two, so it adds to the exponent's field, which may run over into the sign's.
         */
        uint32_t field = bits & INFINITE_BITS, change = *scales++ - egru_power_of_two(0),
                 scaled = field + change;
        if (field == INFINITE_BITS)
            return EGRU_INFINITE;
        if (!field || scaled >= INFINITE_BITS) {
            if (field && change < SIGN)
                return EGRU_INFINITE;
            bits = change = scaled = 0;
        }
        *to = (int32_t)(bits + change);
        largest = scaled > largest ? scaled : largest;
    }
    int32_t exponent = egru_input_exponent(largest);
    for (; out != end; out++) {
        uint32_t bits = (uint32_t)*out, fall = (uint32_t)(exponent + 158 - biased_exponent(bits));
        int32_t size = fall < 32 ? (int32_t)((bits << 8 | SIGN) >> fall) : 0;
        *out = bits & SIGN ? -size : size;
    }
    return exponent;
}

/* For a size from 1 to 2^24 - 1, which needs no rounding. `bits` are those of 2^22 of its units, signed. */
static inline uint32_t exact_float_bits(uint32_t size, uint32_t bits)
{
#define RAISE(count) size <<= count, bits -= count << 23
    while (size < 1 << 16)
        RAISE(8);
    if (size < 1 << 20)
        RAISE(4);
    if (size < 1 << 22)
        RAISE(2);
    if (size < 1 << 23)
        RAISE(1);
    return bits + size;
}

void egru_to_floats_scalar(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    uint32_t exact_sizes = !EGRU_SHORT_OF_FLASH && egru_is_plain_exponent(exponent) ? (1 << 24) - 1 : 0;
    uint32_t *to = out, unit = egru_power_of_two(exponent + 22);
    for (const int32_t *end = in + width; in != end; in++, to++) {
        uint32_t value = (uint32_t)*in;
        uint32_t bits = value - 1 < exact_sizes ? exact_float_bits(value, unit)
                        : ~value < exact_sizes  ? exact_float_bits(0 - value, SIGN | unit)
                                                : egru_float_bits(*in, exponent);
        memcpy(ALIGNED(to), &bits, sizeof bits);
    }
}
