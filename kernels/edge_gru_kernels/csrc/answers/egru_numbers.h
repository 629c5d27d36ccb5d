/* A buffer's numbers as the bits of float32, whichever way it holds them. No FPU is needed. */
#ifndef EGRU_NUMBERS_H
#define EGRU_NUMBERS_H

#include <string.h>

#include "egru_answers.h"
#include "egru_frame.h"

#define EGRU_SIGN_BIT UINT32_C(0x80000000)

static inline int32_t egru_float_exponent(uint32_t bits)
{
    return (int32_t)(bits >> 23 & 0xff) - 127;
}

/* From 1 to 2, in Q30. */
static inline int32_t egru_float_mantissa(uint32_t bits)
{
    return (int32_t)((bits & 0x7fffff) | 0x800000) << 7;
}

/* The float over 2^exponent, rounded and saturated. */
static inline int32_t egru_float_to_fixed(uint32_t bits, int32_t exponent)
{
    int32_t shift = 30 + exponent - egru_float_exponent(bits), size = 0;
    if (bits << 1 && shift < 32)
        size = shift < 0
                   ? INT32_MAX
                   : (int32_t)(((uint32_t)egru_float_mantissa(bits) + (UINT32_C(1) << shift >> 1)) >> shift);
    return bits & EGRU_SIGN_BIT ? -size : size;
}

/* For a buffer whose elements take 4 bytes. */
static inline uint32_t egru_word_at(const egru_buffer *buffer, size_t index)
{
    uint32_t word;
    memcpy(&word, (const uint32_t *)buffer->data + index, sizeof word);
    return word;
}

static inline uint32_t egru_float_at(const egru_buffer *buffer, size_t index)
{
    if (buffer->number == EGRU_FLOAT)
        return egru_word_at(buffer, index);
    int32_t value = buffer->number == EGRU_SHORT ? ((const int16_t *)buffer->data)[index]
                                                 : (int32_t)egru_word_at(buffer, index);
    return egru_float_bits(value, buffer->exponent);
}

static inline void egru_set_float_at(const egru_buffer *buffer, size_t index, uint32_t bits)
{
    uint32_t word =
        buffer->number == EGRU_FLOAT ? bits : (uint32_t)egru_float_to_fixed(bits, buffer->exponent);
    if (buffer->number == EGRU_SHORT)
        ((int16_t *)buffer->data)[index] = (int16_t)egru_clamp((int32_t)word, INT16_MIN, INT16_MAX);
    else
        memcpy((uint32_t *)buffer->data + index, &word, sizeof word);
}

#endif
