/* The loops over rows that egru_scalar_lanes.h defines, for vectors of several words. */
#include "egru_vector.h"

INLINE vec bits_or(vec a, vec b);
INLINE vec max_unsigned(vec a, vec b);
INLINE uint32_t largest_unsigned(vec value);

enum { ROW_VECTORS = EGRU_ROW_WORDS / EGRU_LANES };

/* Where the last EGRU_ROW_WORDS numbers of a row start. `inside` gets all ones for those within the width. */
INLINE size_t last_words(uint32_t width, vec *inside)
{
    static const int32_t edge[2 * EGRU_ROW_WORDS] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                     -1, -1, -1, -1, -1, -1, -1, -1};
    EACH(i, ROW_VECTORS) inside[i] = load(edge + (egru_padded(width) - width) + i * EGRU_LANES);
    return egru_padded(width) - EGRU_ROW_WORDS;
}

/* EGRU_ROW_WORDS numbers. `inside` is NULL, or clears those past the width. */
INLINE void load_words(vec *words, const int32_t *from, const vec *inside)
{
    EACH(i, ROW_VECTORS)
    words[i] = inside ? bits_and(load(from + i * EGRU_LANES), inside[i]) : load(from + i * EGRU_LANES);
}

#ifndef WITH_SIZE /* a backend may have one instruction for this */
#define WITH_SIZE(bits, value) bits_or(bits, absolute(value))
#endif

/* As long, in bits, as the size of any number in its lane. */
INLINE vec magnitude_bits(const int32_t *in, size_t last, const vec *inside)
{
    vec words[ROW_VECTORS], bits = all(0);
    load_words(words, in + last, inside);
    EACH(i, ROW_VECTORS) bits = WITH_SIZE(bits, words[i]);
    size_t start = 0;
    /* Or each vector would wait for the one before. */
    for (; !EGRU_LEAN && ROW_VECTORS < 4 && start + 4 * EGRU_LANES <= last; start += 4 * EGRU_LANES) {
        vec some = absolute(load(in + start));
        EACH(i, 3) some = WITH_SIZE(some, load(in + start + (i + 1) * EGRU_LANES));
        bits = bits_or(bits, some);
    }
    for (; start < last; start += EGRU_ROW_WORDS)
        EACH(i, ROW_VECTORS) bits = WITH_SIZE(bits, load(in + start + i * EGRU_LANES));
    return bits;
}

EGRU_TARGET static uint32_t egru_lanes_magnitude(const int32_t *in, uint32_t width)
{
    vec inside[ROW_VECTORS];
    size_t last = last_words(width, inside);
    return largest_unsigned(magnitude_bits(in, last, inside));
}

/* Adding 2^31 keeps the order as unsigned numbers, in which a cleared lane is the least. */
EGRU_TARGET static int32_t egru_lanes_largest(const int32_t *in, uint32_t width)
{
    vec inside[ROW_VECTORS], found = all(0), flip = all(INT32_MIN);
    size_t last = last_words(width, inside);
    for (size_t i = 0; i < last; i += EGRU_LANES)
        found = max_unsigned(found, add(load(in + i), flip));
    EACH(i, ROW_VECTORS)
    found = max_unsigned(found, bits_and(add(load(in + last + i * EGRU_LANES), flip), inside[i]));
    return egru_add((int32_t)largest_unsigned(found), INT32_MIN);
}

#define MAP(out, width, expression)                                                                          \
    for (size_t start = 0; start < (width); start += EGRU_ROW_WORDS)                                         \
        EACH(part, ROW_VECTORS)                                                                              \
        {                                                                                                    \
            size_t i = start + part * EGRU_LANES;                                                            \
            store((out) + i, expression);                                                                    \
        }

EGRU_TARGET static void egru_lanes_shift(int32_t *out, const int32_t *in, uint32_t width, int32_t addend,
                                         int32_t least, int32_t most, int32_t shift)
{
    egru_shifter by = egru_make_shifter(shift);
    if (addend || least != INT32_MIN || most != INT32_MAX) {
        MAP(out, width, shifted(clamp(add(load(in + i), all(addend)), least, most), by))
    } else {
        MAP(out, width, shifted(load(in + i), by))
    }
}

EGRU_TARGET static void egru_lanes_scale(int32_t *out, const int32_t *in, uint32_t width, int32_t factor_q30)
{
    MAP(out, width, mul_q30(load(in + i), all(factor_q30)));
}

EGRU_TARGET static void egru_lanes_combine(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b,
                                           int32_t b_shift, uint32_t width, egru_combination kind)
{
    egru_shifter a_by = egru_make_shifter(a_shift), b_by = egru_make_shifter(b_shift);
#define COMBINE(operation) MAP(out, width, operation(shifted(load(a + i), a_by), shifted(load(b + i), b_by)))
    if (kind == EGRU_ADD) {
        COMBINE(add)
    } else if (kind == EGRU_MULTIPLY) {
        COMBINE(mul_q30)
    } else if (kind == EGRU_SUBTRACT) {
        COMBINE(subtract)
    } else if (kind == EGRU_MAXIMUM) {
        COMBINE(larger)
    } else {
        COMBINE(smaller)
    }
}
