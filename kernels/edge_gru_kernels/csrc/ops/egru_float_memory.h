/* An LSTM's c shares one exponent, so a cell that counted for long would take the bits of all the others.
 * While one is large, its delay holds float32s, which a 1 for the oldest row's place marks. */
#ifndef EGRU_FLOAT_MEMORY_H
#define EGRU_FLOAT_MEMORY_H

#include "egru_ops.h"

static inline int egru_holds_floats(const int32_t *memory, uint32_t width)
{
    return EGRU_HAS(LSTM) && memory[egru_padded(width) + 1] == 1;
}

/* The exponent that gives a float 28 bits, or that of Q24. */
static inline int32_t egru_memory_exponent(int32_t bits)
{
    return egru_max((bits >> 23 & 255) - 154, -EGRU_STATE_BITS);
}

/* Rounded towards zero, at its own exponent or a larger one. */
static inline int32_t egru_memory_at(int32_t bits, int32_t exponent)
{
    int32_t size = ((bits & 0x7fffff) | 0x800000) << 4 >> egru_min(exponent + 154 - (bits >> 23 & 255), 31);
    return bits < 0 ? -size : size;
}

static inline int32_t egru_shared_exponent(const int32_t *floats, uint32_t width)
{
    int32_t exponent = -EGRU_STATE_BITS;
    for (size_t i = 0; i < width; i++)
        exponent = egru_max(exponent, egru_memory_exponent(floats[i]));
    return exponent;
}

static inline egru_vector egru_unfloat_memory(int32_t *out, const int32_t *floats, uint32_t width)
{
    egru_vector found = {out, egru_shared_exponent(floats, width)};
    for (size_t i = 0; i < width; i++)
        out[i] = egru_memory_at(floats[i], found.exponent);
    return found;
}

#endif
