/* The definitions of low-bit weights and of byte operands, which every backend shares. */
#ifndef EGRU_CHEAP_PRODUCTS_H
#define EGRU_CHEAP_PRODUCTS_H

#include "egru_backend.h"

/* ---- Low-bit weights: each column of a block of eight rows fills as many bytes as a weight has bits. ----
 */

enum { EGRU_LOW_BIT_ROWS = 8, EGRU_LOW_BIT_SLACK = 3 /* bytes that may be read past the last column */ };

static inline int egru_is_low_bit(const egru_matrix *matrix)
{
    return EGRU_HAS(LOW_BIT_WEIGHTS) && egru_encoding_of(matrix) >= EGRU_TWO_BITS;
}

/* The first byte of the block that holds `row`. */
static inline const uint8_t *egru_low_bit_block(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    return data + matrix->weights +
           (size_t)(row / EGRU_LOW_BIT_ROWS) * matrix->columns * egru_encoding_of(matrix);
}

static inline int8_t egru_low_bit_weight(const egru_matrix *matrix, const uint8_t *data, uint32_t row,
                                         size_t column)
{
    uint32_t bits = egru_encoding_of(matrix), place = row % EGRU_LOW_BIT_ROWS * bits;
    const uint8_t *bytes = egru_low_bit_block(matrix, data, row) + column * bits + place / 8;
    return (int8_t)(egru_left(bytes[0] | bytes[1] << 8, (int32_t)(32 - bits - place % 8)) >> (32 - bits));
}

/* Its bits must be zeros, or the same. */
static inline void egru_put_low_bit_weight(const egru_matrix *matrix, uint8_t *data, uint32_t row,
                                           size_t column, uint8_t weight)
{
    uint32_t bits = egru_encoding_of(matrix), place = row % EGRU_LOW_BIT_ROWS * bits;
    uint8_t *bytes = (uint8_t *)egru_low_bit_block(matrix, data, row) + column * bits + place / 8;
    uint32_t placed = (weight & ((1u << bits) - 1)) << place % 8;
    bytes[0] |= (uint8_t)placed;
    bytes[1] |= (uint8_t)(placed >> 8);
}

/* `linear`, for a backend that reads weights in place. One that packs them widens them to bytes then. */
void egru_linear_low_bit(const egru_product *product, const egru_operand *operand);

/* ---- Byte operands: narrowed as ever, but to whole multiples of a step, from -127 to 127 of them. A backend
 * may multiply by those counts and then by the step, which gives the same sums. ---- */

enum { EGRU_RECIPROCAL_BITS = 22, EGRU_MOST_BYTE_STEP = INT16_MAX / 127 };

typedef struct egru_byte_scale {
    int32_t shift, step, reciprocal;
} egru_byte_scale;

static inline int egru_takes_bytes(const egru_matrix *matrix)
{
    return EGRU_HAS(BYTE_OPERANDS) && matrix->layout & EGRU_TAKES_BYTES;
}

/* Each vector's step. A build that is not lean has room for them before the operand. */
static inline int16_t *egru_byte_steps(const egru_operand *operand)
{
    return operand->data - EGRU_BLOCK_ROWS;
}

/* For a vector whose largest size is `largest`. */
static inline egru_byte_scale egru_byte_scale_of(const egru_operand *operand, uint32_t largest)
{
    int32_t shift = egru_narrowing_shift(operand, largest);
    uint32_t step = (uint32_t)egru_min((int32_t)((largest >> shift) / 127 + 1), EGRU_MOST_BYTE_STEP);
    egru_byte_scale scale = {shift, (int32_t)step, (int32_t)((UINT32_C(1) << EGRU_RECIPROCAL_BITS) / step)};
    return scale;
}

static inline int32_t egru_byte_of(int32_t value, egru_byte_scale scale)
{
    return egru_right_rounded(egru_right_rounded(value, scale.shift) * scale.reciprocal,
                              EGRU_RECIPROCAL_BITS);
}

void egru_narrow_bytes_scalar(const egru_operand *operand, const int32_t *in, size_t stride);

#endif
