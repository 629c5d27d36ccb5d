/* The scalar backend's conversions, done in integers, against this CPU's floating point. */
#include <float.h>
#include <math.h>

#include "harness.h"

enum { TRIALS = 2000000, WIDTH = 3 };

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Runs of ones and zeros at the low end make ties and carries common. */
static uint32_t awkward_bits(uint32_t hash)
{
    uint32_t run = (UINT32_C(1) << mix(hash, 1) % 32) - 1;
    return mix(hash, 2) & 1 ? hash | run : hash & ~run;
}

static void check_output(uint32_t hash)
{
    int32_t value = (int32_t)awkward_bits(hash) >> mix(hash, 3) % 32;
    int32_t exponent = (int32_t)(mix(hash, 4) % 340) - 190;
    double exact = ldexp(value, exponent);
    uint32_t found;
    egru_to_floats_scalar(&found, &value, 1, exponent);
    CHECK(found == (fabs(exact) < FLT_MIN ? 0 : bits_of((float)exact)));
}

static void check_input(uint32_t hash)
{
    uint32_t in[WIDTH], offsets[WIDTH], scales[WIDTH], largest = 0;
    float scaled[WIDTH];
    int32_t found[WIDTH];
    for (uint32_t i = 0; i < WIDTH; i++) {
        uint32_t own = mix(hash, i), biased = (uint32_t)egru_clamp((int32_t)(hash % 270 - own % 16), 0, 255);
        uint32_t offset_biased = (uint32_t)egru_clamp((int32_t)(biased + mix(own, 1) % 61 - 30), 0, 254);
        in[i] = (awkward_bits(mix(own, 2)) & 0x807fffff) | biased << 23;
        offsets[i] = (awkward_bits(mix(own, 3)) & 0x807fffff) | offset_biased << 23;
        if (own % 5 < 2 && biased < 254)
            offsets[i] = own % 5 ? in[i] ^ mix(own, 4) >> (9 + mix(own, 5) % 23) : 0;
        offsets[i] *= is_plain_offset(offsets[i]);
        scales[i] = (127 - MOST_INPUT_SHIFT + mix(own, 6) % (2 * MOST_INPUT_SHIFT + 1)) << 23;
        volatile float centred = float_of(in[i]) - float_of(offsets[i]);
        scaled[i] = centred * float_of(scales[i]);
        largest = bits_of(fabsf(scaled[i])) > largest ? bits_of(fabsf(scaled[i])) : largest;
    }
    int32_t exponent = egru_from_floats_scalar(found, in, offsets, scales, WIDTH);
    CHECK(exponent == egru_input_exponent(largest));
    for (uint32_t i = 0; i < WIDTH && exponent != EGRU_INFINITE; i++)
        CHECK(found[i] == (int32_t)ldexp(scaled[i], -exponent));
}

int main(void)
{
    for (uint32_t trial = 0; trial < TRIALS; trial++) {
        check_output(mix(trial, 0));
        check_input(mix(trial, 1));
    }
    return 0;
}
