/* All that the packing vector backends share.
 *
 * Besides what egru_vector.h asks for, a backend defines `multiplier`, FACTOR_SHIFT, GROUP_PANELS,
 * COLUMN_STEP, ROW_RUN and TERMS before including this, and `linear` afterwards. */
#ifndef EGRU_SIMD_H
#define EGRU_SIMD_H

#include "egru_vector_rows.h"

#ifndef PIN /* which holds a vector in its register */
#define PIN(vector) (void)0
#endif

INLINE vec load_first(const void *from, uint32_t count); /* fewer than EGRU_LANES words, then zeros */
INLINE vec subtract_floats(vec a, vec b);
INLINE vec multiply_floats(vec a, vec b);
INLINE vec truncated(vec floats);
INLINE vec nearest_floats(vec value);

INLINE multiplier multiplier_of(vec factors);            /* which come shifted left by FACTOR_SHIFT */
INLINE vec mul_high(vec value, multiplier by);           /* egru_mul_high */
INLINE void store_narrowed(int16_t *to, const vec *row); /* EGRU_ROW_WORDS numbers, saturated */

INLINE uint32_t any_high_bits(vec value, uint32_t bits); /* which run down from the top one */

#include "egru_simd_floats.h"
#include "egru_simd_gates.h"

#include "egru_simd_panels.h"
#include "egru_vector_ops.h"

#include "egru_simd_bytes.h"

INLINE void narrow_words(int16_t *to, const int32_t *from, const vec *inside, int32_t shift)
{
    vec row[ROW_VECTORS], half = all((int32_t)((UINT32_C(1) << shift) >> 1));
    load_words(row, from, inside);
    EACH(i, ROW_VECTORS) row[i] = shift_right(add(row[i], half), shift);
    store_narrowed(to, row);
}

INLINE int32_t narrow_row(int16_t *to, const int32_t *from, size_t last, const vec *inside, int32_t shift)
{
    for (size_t i = 0; i < last; i += EGRU_ROW_WORDS)
        narrow_words(to + i, from + i, NULL, shift);
    narrow_words(to + last, from + last, inside, shift);
    return shift;
}

/* Leaves zeros past the width, so that products need no tail. */
INLINE void narrow_rows(const egru_operand *operand, const int32_t *in, size_t stride, size_t padded)
{
    const egru_operand o = *operand;
    uint32_t too_large = UINT32_MAX << egru_min(o.bits + o.least_shift, 31);
    vec inside[ROW_VECTORS];
    size_t last = padded - EGRU_ROW_WORDS;
    last_words(o.width, inside);
    int16_t *out = o.data;
    for (size_t vector = 0; vector < o.count; vector++, in += stride, out += padded) {
        vec bits = magnitude_bits(in, last, inside);
        /* As a branch, this lets the product start before the search has ended. */
        if (LIKELY(!any_high_bits(bits, too_large)))
            o.shifts[vector] = narrow_row(out, in, last, inside, o.least_shift);
        else
            o.shifts[vector] =
                narrow_row(out, in, last, inside, egru_narrowing_shift(operand, largest_unsigned(bits)));
    }
}

/* Short rows get loops of their own, with nothing in them to count. */
EGRU_TARGET static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    if (operand->width <= EGRU_ROW_WORDS)
        narrow_rows(operand, in, stride, EGRU_ROW_WORDS);
    else if (operand->width <= 2 * EGRU_ROW_WORDS)
        narrow_rows(operand, in, stride, 2 * EGRU_ROW_WORDS);
    else
        narrow_rows(operand, in, stride, egru_padded(operand->width));
}

#define SIMD_BACKEND(backend_name, cpu_test) SIMD_BACKEND_WITH(backend_name, cpu_test, narrow, linear)
#define SIMD_BACKEND_WITH(backend_name, cpu_test, narrowing, product)                                        \
    {.name = backend_name,                                                                                   \
     .runs_here = cpu_test,                                                                                  \
     .packed_size = packed_size,                                                                             \
     .pack = pack,                                                                                           \
     .narrow = narrowing,                                                                                    \
     .linear = product,                                                                                      \
     .update = update,                                                                                       \
     .activate = activate,                                                                                   \
     .from_floats = from_floats,                                                                             \
     .to_floats = to_floats,                                                                                 \
     .lanes = EGRU_LANES_TABLE,                                                                              \
     .narrow_bytes = EGRU_IF(EGRU_BIT(BYTE_OPERANDS), narrow_bytes),                                         \
     .linear_bytes = LINEAR_BYTES,                                                                           \
     .from_grid = from_grid,                                                                                 \
     .to_grid = to_grid,                                                                                     \
     .unpack = unpack,                                                                                       \
     .unpack_bias = unpack_bias}

#endif
