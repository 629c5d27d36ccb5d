/* The vector backends' narrowing of operands to 16 bits. */
#include "egru_vector.h"

typedef void word_storer(int16_t *to, const vec *row); /* such as store_narrowed */

INLINE void narrow_words(word_storer *put, int16_t *to, const int32_t *from, const vec *inside, int32_t shift)
{
    vec row[ROW_VECTORS], half = all((int32_t)((UINT32_C(1) << shift) >> 1));
    load_words(row, from, inside);
    EACH(i, ROW_VECTORS) row[i] = shift_right(add(row[i], half), shift);
    put(to, row);
}

/* Leaves zeros past the width, so that products need no tail. */
INLINE int32_t narrow_row(word_storer *put, int16_t *to, const int32_t *from, size_t last, const vec *inside,
                          int32_t shift)
{
    for (size_t i = 0; i < last; i += EGRU_ROW_WORDS)
        narrow_words(put, to + i, from + i, NULL, shift);
    narrow_words(put, to + last, from + last, inside, shift);
    return shift;
}

/* Compilers make vector shuffles of this. */
INLINE void join_neighbours(uint32_t *restrict to, const uint32_t *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[2 * i] | from[2 * i + 1];
}

/* Of EGRU_LANES vectors. Joining their lanes together takes a fraction of the work of doing so for each. */
INLINE void find_shifts(const egru_operand *operand, int32_t *shifts, const int32_t *in, size_t stride,
                        size_t last, const vec *inside)
{
    uint32_t bits[2 * EGRU_LANES * EGRU_LANES], *level = bits;
    for (size_t vector = 0; vector < EGRU_LANES; vector++)
        store(bits + vector * EGRU_LANES, magnitude_bits(in + vector * stride, last, inside));
    UNROLLED for (size_t count = EGRU_LANES * EGRU_LANES; count > EGRU_LANES; level += count, count /= 2)
        join_neighbours(level + count, level, count / 2);
    /* bit_lengths takes 30 bits, and the lowest two never call for a shift. */
    vec lengths = add(bit_lengths(bits_and(shift_right(load(level), 2), all(EGRU_ONE_Q30 - 1))), all(2));
    store(shifts, larger(subtract(lengths, all(operand->bits)), all(operand->least_shift)));
}

/* Where no shift is usual, each vector needs its search. */
INLINE int searches_together(const egru_operand *operand)
{
    return operand->count >= EGRU_LANES && operand->bits + operand->least_shift == 15;
}

INLINE void narrow_rows(word_storer *put, const egru_operand *operand, const int32_t *in, size_t stride,
                        size_t padded, int is_together)
{
    const egru_operand o = *operand;
    uint32_t too_large = UINT32_MAX << egru_min(o.bits + o.least_shift, 31);
    vec inside[ROW_VECTORS];
    size_t last = padded - EGRU_ROW_WORDS, vector = 0;
    last_words(o.width, inside);
    while (is_together && o.count - vector >= EGRU_LANES) {
        find_shifts(&o, o.shifts + vector, in + vector * stride, stride, last, inside);
        for (size_t end = vector + EGRU_LANES; vector < end; vector++)
            narrow_row(put, o.data + vector * padded, in + vector * stride, last, inside, o.shifts[vector]);
    }
    int16_t *out = o.data + vector * padded;
    for (in += vector * stride; vector < o.count; vector++, in += stride, out += padded) {
        vec bits = magnitude_bits(in, last, inside);
        /* As a branch, this lets the product start before the search has ended. */
        if (LIKELY(!any_high_bits(bits, too_large)))
            o.shifts[vector] = narrow_row(put, out, in, last, inside, o.least_shift);
        else
            o.shifts[vector] =
                narrow_row(put, out, in, last, inside, egru_narrowing_shift(operand, largest_unsigned(bits)));
    }
}

/* Short rows get loops of their own, with nothing in them to count. */
INLINE void narrow_by_width(const egru_operand *operand, const int32_t *in, size_t stride, int is_together)
{
    if (operand->width <= EGRU_ROW_WORDS)
        narrow_rows(store_narrowed, operand, in, stride, EGRU_ROW_WORDS, is_together);
    else if (operand->width <= 2 * EGRU_ROW_WORDS)
        narrow_rows(store_narrowed, operand, in, stride, 2 * EGRU_ROW_WORDS, is_together);
    else
        narrow_rows(store_narrowed, operand, in, stride, egru_padded(operand->width), is_together);
}

/* Apart, so that a lone vector does not pay for its stack. */
EGRU_TARGET NOINLINE static void narrow_together(const egru_operand *operand, const int32_t *in,
                                                 size_t stride)
{
    narrow_by_width(operand, in, stride, 1);
}

EGRU_TARGET static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    if (LIKELY(!searches_together(operand)))
        narrow_by_width(operand, in, stride, 0);
    else
        narrow_together(operand, in, stride);
}
