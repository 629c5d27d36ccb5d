/* All that the x86 backends share.
 *
 * Before including this, a backend defines V, VI, AS_FLOATS and AS_WORDS for its intrinsics, TABLE_PARTS,
 * `curve_table`, and what else egru_simd.h asks for. Afterwards it defines the functions that are left. */
#ifdef EGRU_GNU
#define PIN(vector) __asm__("" : "+v"(vector)) /* or GCC regroups the sums, and spills them */
#endif

#define FLOATS(operation, a, b) AS_WORDS(V(operation)(AS_FLOATS(a), AS_FLOATS(b)))

#define CUBIC_AT

enum { FACTOR_SHIFT = 16 };

typedef struct multiplier {
    vec low, high; /* the factors in that half of each word */
} multiplier;

typedef struct cubics {
    vec parts[4][TABLE_PARTS];
} cubics;

typedef struct tails {
    vec mantissas; /* the first vector's in the low halves, and the second's in the high */
    vec shift[2];
} tails;

#include "egru_simd.h"

INLINE vec add_products(vec sum, vec a, vec b);  /* of 16-bit pairs */
INLINE vec join_halves(vec low_of, vec high_of); /* the low 16 bits of one, and the high of the other */
INLINE vec join_words(vec even_of, vec odd_of);
INLINE vec table_part(const int16_t *table, uint32_t part); /* one of 4 * TABLE_PARTS */
INLINE vec coefficients(const vec *parts, vec segments);    /* from one power's TABLE_PARTS */
INLINE void look_up_terms(vec *terms, const curve_table *table, vec segments); /* each one's four */

/* Whether CPUID's leaf 7 has these bits (`eax_bits` in its subleaf 1), and the system saves these registers.
 */
static int cpu_has(uint32_t ebx_bits, uint32_t ecx_bits, uint32_t eax_bits, uint32_t saved_bits)
{
    uint32_t basic[4] = {0}, extended[4] = {0}, later[4] = {0}, saved = 0, has_xgetbv = UINT32_C(1) << 27;
#ifndef EGRU_GNU
    __cpuid((int *)basic, 1);
    __cpuidex((int *)extended, 7, 0);
    if (eax_bits && extended[0])
        __cpuidex((int *)later, 7, 1);
    if (basic[2] & has_xgetbv)
        saved = (uint32_t)_xgetbv(0);
#else
    __get_cpuid(1, basic, basic + 1, basic + 2, basic + 3);
    __get_cpuid_count(7, 0, extended, extended + 1, extended + 2, extended + 3);
    if (eax_bits && extended[0])
        __cpuid_count(7, 1, later[0], later[1], later[2], later[3]);
    if (basic[2] & has_xgetbv)
        __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#endif
    return (extended[1] & ebx_bits) == ebx_bits && (extended[2] & ecx_bits) == ecx_bits &&
           (later[0] & eax_bits) == eax_bits && (saved & saved_bits) == saved_bits;
}

INLINE vec load(const void *from)
{
    return VI(loadu)((const vec *)from);
}

INLINE void store(void *to, vec value)
{
    VI(storeu)((vec *)to, value);
}

INLINE vec all(int32_t value)
{
    return V(set1_epi32)(value);
}

INLINE vec repeat_word(const int16_t *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return all(word);
}

INLINE vec larger(vec a, vec b)
{
    return V(max_epi32)(a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return V(min_epi32)(a, b);
}

INLINE vec mul_q30(vec a, vec b)
{
    vec half = V(srli_epi64)(all(1 << 29), 32);
    vec even = V(add_epi64)(V(mul_epi32)(a, b), half);
    vec odd = V(add_epi64)(V(mul_epi32)(V(srli_epi64)(a, 32), V(srli_epi64)(b, 32)), half);
    return join_words(V(srli_epi64)(even, 30), V(slli_epi64)(odd, 2));
}

INLINE vec add(vec a, vec b)
{
    return V(add_epi32)(a, b);
}

INLINE vec subtract(vec a, vec b)
{
    return V(sub_epi32)(a, b);
}

INLINE vec multiply_low(vec a, vec b)
{
    return V(mullo_epi32)(a, b);
}

INLINE vec absolute(vec value)
{
    return V(abs_epi32)(value);
}

INLINE vec bits_and(vec a, vec b)
{
    return VI (and)(a, b);
}

INLINE vec bits_or(vec a, vec b)
{
    return VI(or)(a, b);
}

INLINE vec shift_left(vec value, int32_t count)
{
    return V(sllv_epi32)(value, all(count));
}

INLINE vec shift_right(vec value, int32_t count)
{
    return V(srav_epi32)(value, all(count));
}

INLINE vec half_rounded(vec value)
{
    return V(srai_epi32)(add(value, all(1)), 1);
}

INLINE vec max_unsigned(vec a, vec b)
{
    return V(max_epu32)(a, b);
}

INLINE vec subtract_floats(vec a, vec b)
{
    return FLOATS(sub_ps, a, b);
}

INLINE vec multiply_floats(vec a, vec b)
{
    return FLOATS(mul_ps, a, b);
}

INLINE vec truncated(vec floats)
{
    return V(cvttps_epi32)(AS_FLOATS(floats));
}

INLINE vec nearest_floats(vec value)
{
    return AS_WORDS(V(cvtepi32_ps)(value));
}

INLINE multiplier multiplier_of(vec factors)
{
    return (multiplier){V(srli_epi32)(factors, 16), factors};
}

INLINE vec mul_high(vec value, multiplier by)
{
    return add_products(V(mulhi_epu16)(value, by.low), value, by.high);
}

INLINE vec mul_high_signed(vec value, vec factors)
{
    vec unsigned_part =
        mul_high(value, (multiplier){join_halves(factors, all(0)), V(slli_epi32)(factors, 16)});
    return subtract(unsigned_part, bits_and(value, V(srli_epi32)(factors, 16)));
}

INLINE vec bit_lengths(vec sizes)
{
    /* Without the bits that might round up, a float's exponent gives it. */
    vec floats = nearest_floats(VI(andnot)(V(srli_epi32)(sizes, 8), sizes));
    return larger(subtract(V(srli_epi32)(floats, 23), all(126)), all(0));
}

INLINE vec left_each(vec sizes, vec counts)
{
    return V(sllv_epi32)(sizes, counts);
}

INLINE vec right_each(vec sizes, vec counts)
{
    return V(srav_epi32)(add(sizes, V(srli_epi32)(left_each(all(1), counts), 1)), counts);
}

INLINE vec cubic_at(const curve_table *table, vec places)
{
    enum { BITS = EGRU_CURVE_SEGMENT_BITS };
    vec terms[4];
    look_up_terms(terms, table, V(srli_epi32)(places, BITS));
    vec sum = terms[3], t = bits_and(places, all((1 << BITS) - 1));
    EACH(done, 3)
    {
        vec even = V(mul_epi32)(sum, t), odd = V(mul_epi32)(V(srli_epi64)(sum, 32), V(srli_epi64)(t, 32));
        sum = add(terms[2 - done], join_words(V(srli_epi64)(even, BITS), V(slli_epi64)(odd, 32 - BITS)));
    }
    return sum;
}

/* ---- Gates ---- */

INLINE cubics cubics_of(const int16_t *table)
{
    cubics found;
    EACH(i, 4 * TABLE_PARTS) found.parts[i / TABLE_PARTS][i % TABLE_PARTS] = table_part(table, i);
    return found;
}

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    vec distance[2] = {V(abs_epi32)(p[0]), V(abs_epi32)(p[1])};
    tails found;
    found.shift[0] = V(srli_epi32)(distance[0], EGRU_GATE_BITS);
    found.shift[1] = V(srli_epi32)(distance[1], EGRU_GATE_BITS);
    vec segments = V(min_epu16)(join_halves(found.shift[0], distance[1]), V(set1_epi16)(EGRU_SEGMENTS - 1));
    vec t = VI(xor)(join_halves(distance[0], V(slli_epi32)(distance[1], 16)), V(set1_epi16)(INT16_MIN));
    if (is_decay)
        segments = V(set1_epi16)(EGRU_SEGMENTS - 1);
    found.mantissas = coefficients(table->parts[3], segments);
    EACH(done, 3)
    {
        found.mantissas =
            V(add_epi16)(coefficients(table->parts[2 - done], segments), V(mulhrs_epi16)(t, found.mantissas));
    }
    return found;
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    vec factors = V(srli_epi16)(tail->mantissas, 1);
    vec scaled =
        half ? mul_high(value, (multiplier){V(srli_epi32)(factors, 16), join_halves(all(0), factors)})
             : mul_high(value, (multiplier){join_halves(factors, all(0)), V(slli_epi32)(factors, 16)});
    return V(srav_epi32)(left == 1 ? V(add_epi32)(scaled, scaled) : V(slli_epi32)(scaled, 2),
                         tail->shift[half]);
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    vec raised = half ? V(srli_epi32)(join_halves(all(0), tail->mantissas), 16 - left)
                      : V(slli_epi32)(join_halves(tail->mantissas, all(0)), left);
    return V(srlv_epi32)(raised, tail->shift[half]);
}
