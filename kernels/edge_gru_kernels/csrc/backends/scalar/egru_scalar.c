/* The portable backend, which defines every result. */
#include "egru_backend.h"

#include "egru_in_place.h"
#include "egru_plain_groups.h"
#include "egru_scalar_lanes.h"

#if defined(__riscv) && !defined(__riscv_32e) && defined(__GNUC__)
#define HAS_WIDE_GROUPS 1
#include "egru_wide_groups.h"
#if __riscv_xlen == 32 && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && __GNUC__ >= 8
#define TRADES_FLASH_FOR_TIME 1
#include "egru_tall_groups.h"
#include "egru_word_gates.h"
#endif
#endif

#ifdef TRADES_FLASH_FOR_TIME
#define UPDATE_CELLS update
#else
#define UPDATE_CELLS egru_update_scalar
#endif

/* Returns 0 if the vector may need more than the least shift, or a clamp. */
static inline int narrow_at_least_shift(int16_t *out, const int32_t *in, const egru_operand *operand)
{
    const int32_t *end = in + operand->width, shift = operand->least_shift;
    uint32_t most = (UINT32_C(1) << operand->bits) - 1;
#ifdef TRADES_FLASH_FOR_TIME
#pragma GCC unroll 4
#endif
    for (; in != end; in++) {
        int32_t narrowed = egru_right_rounded(*in, shift);
        if ((uint32_t)narrowed + most > 2 * most)
            return 0;
        *out++ = (int16_t)narrowed;
    }
    return 1;
}

void egru_narrow_scalar(const egru_operand *operand, const int32_t *in, size_t stride)
{
    uint32_t width = operand->width;
    int16_t *out = operand->data;
    for (uint32_t vector = 0; vector < EGRU_MANY(operand->count);
         vector++, in += stride, out += egru_padded(width)) {
        operand->shifts[vector] = operand->least_shift;
        if (EGRU_LEAN && narrow_at_least_shift(out, in, operand))
            continue;
        int32_t shift = egru_narrowing_shift(operand, egru_lanes_magnitude(in, width));
        for (uint32_t i = 0; i < width; i++)
            out[i] = (int16_t)egru_clamp(egru_right_rounded(in[i], shift), INT16_MIN, INT16_MAX);
        operand->shifts[vector] = shift;
    }
}

static inline void add_dots(int32_t sums[GROUP], const int8_t *weights, size_t stride, const int16_t *x,
                            size_t columns)
{
    const int8_t *w0 = weights, *w1 = w0 + stride, *w2 = w1 + stride, *w3 = w2 + stride;
    int32_t s0 = sums[0], s1 = sums[1], s2 = sums[2], s3 = sums[3];
    const int16_t *end = x + columns;
#if defined(__riscv) || defined(__XTENSA__) /* which have no load that moves its pointer */
#pragma GCC unroll 4
#endif
    for (; x != end; x++) {
        s0 = egru_add(s0, (int16_t)*w0++ * *x);
        s1 = egru_add(s1, (int16_t)*w1++ * *x);
        s2 = egru_add(s2, (int16_t)*w2++ * *x);
        s3 = egru_add(s3, (int16_t)*w3++ * *x);
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

static inline void take_groups(row_run *run, const egru_matrix *matrix, size_t first)
{
    (void)matrix, (void)first;
#ifdef TRADES_FLASH_FOR_TIME
    take_tall_groups(run);
    if (run->out > run->last)
        return;
#endif
#ifdef HAS_WIDE_GROUPS
    take_wide_groups(run);
    if (run->out > run->last)
        return;
#endif
    take_plain_groups(run);
}

void egru_update_scalar(const egru_cell *cell, uint32_t count)
{
    const egru_cell c = *cell;
    for (size_t row = 0; row < EGRU_MANY(count); row++)
        update_units(&c, row);
}

const egru_backend egru_scalar_backend = IN_PLACE_BACKEND("scalar", egru_narrow_scalar, linear, UPDATE_CELLS,
                                                          egru_from_floats_scalar, egru_to_floats_scalar);
