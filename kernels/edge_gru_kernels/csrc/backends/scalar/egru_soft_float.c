/* float32 at the model's edges, in integer arithmetic: chips without an FPU get the same bits, and link no
 * soft-float library. */
#include <string.h>

#include "egru_backend.h"

#define SIGN UINT32_C(0x80000000)
#define INFINITE_BITS UINT32_C(0x7f800000)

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
static uint32_t float_sum(uint32_t a, uint32_t b)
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
    int32_t largest = 0;
    for (uint32_t i = 0; i < width; i++) {
        uint32_t bits;
        memcpy(&bits, (const uint32_t *)in + i, sizeof bits);
        if (offsets[i] && biased_exponent(bits) < 255)
            bits = float_sum(bits, offsets[i] ^ SIGN);
        int32_t biased = biased_exponent(bits), scaled = biased + biased_exponent(scales[i]) - 127;
        if (biased == 255 || scaled >= 255)
            return EGRU_INFINITE;
        scaled = biased ? egru_max(scaled, 0) : 0;
        out[i] = (int32_t)((bits & ~INFINITE_BITS) | (uint32_t)scaled << 23);
        largest = egru_max(largest, scaled);
    }
    int32_t exponent = egru_input_exponent((uint32_t)largest << 23);
    for (uint32_t i = 0; i < width; i++) {
        uint32_t bits = (uint32_t)out[i];
        int32_t size = mantissa_q29(bits & ~SIGN) >> egru_min(exponent + 156 - biased_exponent(bits), 31);
        out[i] = bits & SIGN ? -size : size;
    }
    return exponent;
}

void egru_to_floats_scalar(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    for (uint32_t i = 0; i < width; i++) {
        uint32_t bits = egru_float_bits(in[i], exponent);
        memcpy((uint32_t *)out + i, &bits, sizeof bits);
    }
}
