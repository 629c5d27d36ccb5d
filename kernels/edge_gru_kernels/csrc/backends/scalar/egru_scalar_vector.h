/* A vector of one word, which defines what the others do to each of theirs. */
#include "egru_backend.h"

#define EGRU_LANES 1
#define EGRU_TARGET

typedef int32_t vec;
typedef const int16_t *cubics;
typedef egru_tail tails; /* of the first of a pair: EACH_PAIR never gives such vectors a second */

#include "egru_vector.h"

INLINE vec load(const void *from)
{
    return *(const int32_t *)from;
}

INLINE void store(void *to, vec value)
{
    *(int32_t *)to = value;
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    (void)to, (void)count, (void)value;
}

INLINE vec load_shorts(const int16_t *from)
{
    return *from;
}

INLINE vec all(int32_t value)
{
    return value;
}

INLINE vec add(vec a, vec b)
{
    return egru_add(a, b);
}

INLINE vec subtract(vec a, vec b)
{
    return egru_subtract(a, b);
}

INLINE vec absolute(vec value)
{
    return (int32_t)egru_abs(value);
}

INLINE vec bits_and(vec a, vec b)
{
    return a & b;
}

INLINE vec shift_left(vec value, int32_t count)
{
    return egru_left(value, count);
}

INLINE vec shift_right(vec value, int32_t count)
{
    return value >> egru_min(count, 31);
}

INLINE vec half_rounded(vec value)
{
    return egru_add(value, 1) >> 1;
}

INLINE vec larger(vec a, vec b)
{
    return egru_max(a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return egru_min(a, b);
}

INLINE vec mul_q30(vec a, vec b)
{
    return egru_mul_q30(a, b);
}

INLINE vec mul_high_signed(vec value, vec factors)
{
    return egru_mul_high(value, (int16_t)factors);
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return test < 0 ? if_negative : otherwise;
}

INLINE vec bit_lengths(vec sizes)
{
    return egru_bit_length((uint32_t)sizes);
}

INLINE vec left_each(vec sizes, vec counts)
{
    return egru_left(sizes, counts);
}

INLINE vec right_each(vec sizes, vec counts)
{
    return egru_right_rounded(sizes, counts);
}

INLINE cubics cubics_of(const int16_t *table)
{
    return table;
}

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    return egru_table_tail(*table, p[0], is_decay);
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    (void)half;
    return (int32_t)(tail->mantissa << left >> tail->shift);
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    (void)half;
    return egru_left(egru_mul_high(value, (int16_t)(tail->mantissa >> 1)), left) >> tail->shift;
}
