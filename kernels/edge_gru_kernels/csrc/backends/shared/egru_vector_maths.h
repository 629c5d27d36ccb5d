/* Functions of single numbers. Each number is first scaled to 30 bits on its own, so that a small one keeps
 * its precision beside a large one. The polynomials are Chebyshev interpolants in Q30, highest power first.
 */
#include "egru_vector.h"

#if EGRU_LEAN && defined(EGRU_THUMB2) && defined(__ARM_FEATURE_DSP)
#define DSP_SPECTRA 1
#include "egru_dsp_spectra.h"
#endif

#define EACH_PLACE_OF(i, width) for (size_t i = 0; i < (width); i += EGRU_LANES)
#define TERMS_OF(terms) terms, sizeof terms / sizeof *terms

/* Each step of these functions waits long for the one before, so a host takes a few vectors through them
 * together. `call` gets their place, and how many they are. */
enum { ABREAST = EGRU_LEAN || EGRU_LANES == 1 ? 1 : 4 };
#define EACH_OF(i, few) EACH(i, ABREAST) if (i < (few))
#define EACH_FEW(width, call, ...)                                                                           \
    do {                                                                                                     \
        size_t place = 0;                                                                                    \
        for (; ABREAST > 1 && place + (ABREAST - 1) * EGRU_LANES < (width); place += ABREAST * EGRU_LANES)   \
            call(place, ABREAST, __VA_ARGS__);                                                               \
        for (; place < (width); place += EGRU_LANES)                                                         \
            call(place, 1, __VA_ARGS__);                                                                     \
    } while (0)

/* This and the next work in place. */
INLINE void polynomial(const int32_t *terms, uint32_t count, vec *x, uint32_t few)
{
    vec sums[ABREAST];
    EACH_OF(i, few) sums[i] = all(terms[0]);
    EACH(term, count - 1) EACH_OF(i, few) sums[i] = add(mul_q30(sums[i], x[i]), all(terms[term + 1]));
    EACH_OF(i, few) x[i] = sums[i];
}

/* Of mantissas from a half to one in Q30, which are first taken from there to -1 and 1. */
INLINE void of_mantissa(const int32_t *terms, uint32_t count, vec *x, uint32_t few)
{
    EACH_OF(i, few) x[i] = shift_left(subtract(x[i], all(3 << 28)), 2);
#if defined(DSP_SPECTRA) && EGRU_LANES == 1 /* x and each sum have a bit to spare */
    int32_t sum = terms[0];
    EACH(i, count - 1) sum = add_high(terms[i + 1], egru_left(sum, 1), egru_left(*x, 1));
    *x = sum;
#else
    polynomial(terms, count, x, few);
#endif
}

INLINE vec size_of_each(vec value)
{
    return absolute(clamp(value, 1 - EGRU_ONE_Q30, EGRU_ONE_Q30 - 1));
}

INLINE vec unless_zero(vec size, vec result, vec at_zero)
{
    return select_negative(subtract(size, all(1)), at_zero, result);
}

INLINE vec normalized(vec size, vec length)
{
    return left_each(size, subtract(all(30), length));
}

INLINE const int32_t *mantissas_of(const egru_pattern *pattern)
{
    return (const int32_t *)(pattern + 1);
}

/* Patterns repeat after whole rows of words, so only an outer loop need follow them. */
INLINE size_t next_in(size_t place, size_t period)
{
    return place + EGRU_ROW_WORDS == period ? 0 : place + EGRU_ROW_WORDS;
}

#define EACH_ROW_OF(start, width) for (size_t start = 0; start < (width); start += EGRU_ROW_WORDS)
#define EACH_IN_ROW(i) UNROLLED for (size_t i = 0; i < EGRU_ROW_WORDS; i += EGRU_LANES)

EGRU_TARGET static void egru_lanes_affine(int32_t *out, const int32_t *in, int32_t in_shift, uint32_t width,
                                          const egru_pattern *scales, const egru_pattern *addends,
                                          int32_t addend_shift)
{
    egru_shifter in_by = egru_make_shifter(in_shift), addend_by = egru_make_shifter(addend_shift);
    size_t scale = 0, addend = 0, scale_period = scales->period, addend_period = addends->period;
    vec sums[EGRU_ROW_WORDS / EGRU_LANES] = {all(0)};
    if (EGRU_LANES == 1 && in_shift == -1 && scale_period >= width && addend_period == EGRU_ROW_WORDS &&
        !egru_lanes_magnitude(mantissas_of(addends), EGRU_ROW_WORDS)) { /* as a frame's window is */
        const int32_t *factors = mantissas_of(scales);
        EACH_ROW_OF(start, width)
        EACH_IN_ROW(i)
        store(out + start + i, mul_q30(half_rounded(load(in + start + i)), load(factors + start + i)));
        return;
    }
    EACH_ROW_OF(start, width)
    {
        if (!start || addend_period != EGRU_ROW_WORDS)
            EACH_IN_ROW(i)
        sums[i / EGRU_LANES] = shifted(load(mantissas_of(addends) + addend + i), addend_by);
        const int32_t *factors = mantissas_of(scales) + scale;
        EACH_IN_ROW(i)
        store(out + start + i,
              add(mul_q30(shifted(load(in + start + i), in_by), load(factors + i)), sums[i / EGRU_LANES]));
        scale = next_in(scale, scale_period), addend = next_in(addend, addend_period);
    }
}

EGRU_TARGET static void egru_lanes_rectify(int32_t *out, const int32_t *in, uint32_t width,
                                           const egru_pattern *slopes)
{
    int32_t right = slopes->exponent + 30;
    size_t slope = 0, period = slopes->period;
    EACH_ROW_OF(start, width)
    {
        const int32_t *factors = mantissas_of(slopes) + slope;
        EACH_IN_ROW(i)
        {
            vec x = load(in + start + i);
            store(out + start + i, select_negative(x, mul_q30(x, load(factors + i)), shift_right(x, right)));
        }
        slope = next_in(slope, period);
    }
}

static const int32_t root_terms[] = {115862, -491084, 2148204, -12898741, 154981523, 929886784};

/* In place, of numbers from 1/32 to under 1, in Q30. A result may just pass 1. */
INLINE void square_root(vec *x, uint32_t few)
{
    vec spare[ABREAST];
    EACH_OF(i, few) spare[i] = subtract(all(30), bit_lengths(x[i]));
    EACH_OF(i, few) x[i] = left_each(x[i], spare[i]);
    of_mantissa(TERMS_OF(root_terms), x, few);
    EACH_OF(i, few) /* over sqrt(2) */
    x[i] = select_negative(shift_left(spare[i], 31), mul_q30(x[i], all(759250125)), x[i]);
    EACH_OF(i, few) x[i] = right_each(x[i], shift_right(spare[i], 1));
}

INLINE void norms(size_t place, uint32_t few, int32_t *out, const int32_t *first, egru_shifter first_by,
                  const int32_t *second, egru_shifter second_by, int is_fourth)
{
    vec a[ABREAST], b[ABREAST], largest[ABREAST], spare[ABREAST];
    EACH_OF(i, few)
    {
        a[i] = size_of_each(shifted(load(first + place + i * EGRU_LANES), first_by));
        b[i] = size_of_each(shifted(load(second + place + i * EGRU_LANES), second_by));
        largest[i] = larger(a[i], b[i]), spare[i] = subtract(all(30), bit_lengths(largest[i]));
    }
    EACH_OF(i, few) a[i] = left_each(a[i], spare[i]), b[i] = left_each(b[i], spare[i]);
    EACH_OF(i, few) a[i] = mul_q30(a[i], a[i]), b[i] = mul_q30(b[i], b[i]);
    if (is_fourth)
        EACH_OF(i, few) a[i] = mul_q30(a[i], a[i]), b[i] = mul_q30(b[i], b[i]);
    EACH_OF(i, few) a[i] = shift_right(add(a[i], b[i]), 1);
    square_root(a, few);
    if (is_fourth) {
        EACH_OF(i, few) a[i] = smaller(a[i], all(EGRU_ONE_Q30 - 1));
        square_root(a, few);
    }
    /* The factors undo the halving of the sum, and halve the result. */
    EACH_OF(i, few) a[i] = mul_q30(a[i], all(is_fourth ? 638450708 : 759250125));
    EACH_OF(i, few)
    store(out + place + i * EGRU_LANES, unless_zero(largest[i], right_each(a[i], spare[i]), all(0)));
}

#ifdef DSP_SPECTRA
static inline int32_t size_of_word(int32_t value)
{
    return egru_abs(value) < EGRU_ONE_Q30 ? (int32_t)egru_abs(value) : EGRU_ONE_Q30 - 1;
}
#endif

EGRU_TARGET static void egru_lanes_hypot(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b,
                                         int32_t b_shift, uint32_t width, uint32_t is_fourth)
{
    egru_shifter a_by = egru_make_shifter(a_shift), b_by = egru_make_shifter(b_shift);
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1 && !is_fourth && (a_shift | b_shift) >= 0) {
        for (const int32_t *end = out + width; out != end;)
            *out++ = dsp_norm(size_of_word(egru_left(*a++, a_by.left)),
                              size_of_word(egru_left(*b++, b_by.left)), root_terms);
        return;
    }
#endif
    EACH_FEW(width, norms, out, a, a_by, b, b_by, is_fourth != 0);
}

EGRU_TARGET static int32_t egru_lanes_divide(int32_t *out, const int32_t *a, const int32_t *b, uint32_t width)
{
    static const int32_t half_reciprocal[] = {141657,    -424970,  956184,     -2868551, 8844698,
                                              -26534093, 79535878, -238607634, 715827883};
    enum { NONE = -64 }; /* below any quotient's length */
    EACH_PLACE_OF(i, width)
    {
        vec x = size_of_each(load(a + i)), y = size_of_each(load(b + i));
        store(out + i, unless_zero(smaller(x, y), subtract(bit_lengths(x), bit_lengths(y)), all(NONE)));
    }
    int32_t longest = egru_lanes_largest(out, width);
    EACH_PLACE_OF(i, width)
    {
        vec x = size_of_each(load(a + i)), y = size_of_each(load(b + i));
        vec inverse = normalized(y, bit_lengths(y));
        of_mantissa(TERMS_OF(half_reciprocal), &inverse, 1);
        vec size = shift_right(mul_q30(normalized(x, bit_lengths(x)), inverse), 1);
        size = right_each(size, clamp(subtract(all(longest), load(out + i)), 0, 30));
        size = unless_zero(smaller(x, y), size, all(0));
        size = select_negative(load(a + i), subtract(all(0), size), size);
        store(out + i, select_negative(load(b + i), subtract(all(0), size), size));
    }
    return longest - 28;
}

INLINE void logarithms(size_t place, uint32_t few, int32_t *out, const int32_t *in, int32_t exponent,
                       int32_t factor_q30, int32_t at_zero)
{
    static const int32_t terms[] = {121134,   -421278,   1261998,   -4737520,
                                    19127103, -86068965, 516360586, -445642844};
    vec sizes[ABREAST], wholes[ABREAST], parts[ABREAST];
    EACH_OF(i, few)
    {
        sizes[i] = clamp(load(in + place + i * EGRU_LANES), 0, EGRU_ONE_Q30 - 1);
        vec length = bit_lengths(sizes[i]);
        wholes[i] = shift_left(clamp(add(length, all(exponent)), -250, 250), EGRU_LOG_BITS);
        parts[i] = normalized(sizes[i], length);
    }
    of_mantissa(TERMS_OF(terms), parts, few);
    EACH_OF(i, few)
    {
        vec part = shift_right(add(parts[i], all(1 << (29 - EGRU_LOG_BITS))), 30 - EGRU_LOG_BITS);
        vec result = mul_q30(add(wholes[i], part), all(factor_q30));
        store(out + place + i * EGRU_LANES, unless_zero(sizes[i], result, all(at_zero)));
    }
}

EGRU_TARGET static void egru_lanes_log2(int32_t *out, const int32_t *in, uint32_t width, int32_t exponent,
                                        int32_t factor_q30, int32_t at_zero)
{
    EACH_FEW(width, logarithms, out, in, exponent, factor_q30, at_zero);
}

/* 2^(value + addend) in Q29, from a sum in Q18 that is under 1. */
EGRU_TARGET static void egru_lanes_exp2(int32_t *values, uint32_t width, int32_t addend)
{
    static const int32_t terms[] = {1016701, 4804775, 29989790, 128925157, 372134483, 536870857};
    enum { BITS = EGRU_LOG_BITS + EGRU_POWER_BITS - 30 };
    EACH_PLACE_OF(i, width)
    {
        vec sum = add(load(values + i), all(addend)), fall = subtract(all(0), shift_right(sum, BITS));
        vec size = shift_left(bits_and(sum, all((1 << BITS) - 1)), 30 - BITS);
        polynomial(TERMS_OF(terms), &size, 1);
        store(values + i,
              select_negative(subtract(all(30), fall), all(0), right_each(size, clamp(fall, 0, 30))));
    }
}

/* In Q29. An angle in 2^-32 of a turn wraps by itself. */
EGRU_TARGET static void egru_lanes_sine(int32_t *values, uint32_t width, int32_t shift, uint32_t phase)
{
    static const int32_t terms[] = {81428, -2509412, 42783199, -346799153, 843314853};
    egru_shifter by = egru_make_shifter(shift);
    EACH_PLACE_OF(i, width)
    {
        vec angle =
            add(shifted(mul_q30(load(values + i), all(683565276)), by), all((int32_t)phase)); /* 2 / pi */
        vec folded = subtract(absolute(add(angle, all(EGRU_ONE_Q30))), all(EGRU_ONE_Q30));
        vec ratio = mul_q30(folded, folded);
        polynomial(TERMS_OF(terms), &ratio, 1);
        store(values + i, mul_q30(folded, ratio));
    }
}

/* The cubic of each place's segment. A backend with a quicker way defines CUBIC_AT, and these three. */
#ifndef CUBIC_AT
typedef const int32_t *curve_table;

INLINE curve_table curve_table_of(const int32_t *terms)
{
    return terms;
}

INLINE vec cubic_at(const curve_table *table, vec places)
{
    int32_t each[EGRU_LANES];
    store(each, places);
    for (size_t i = 0; i < EGRU_LANES; i++) {
        const int32_t *terms = *table + 4 * (each[i] >> EGRU_CURVE_SEGMENT_BITS);
        int32_t t = each[i] & ((1 << EGRU_CURVE_SEGMENT_BITS) - 1), sum = terms[3];
        EACH(done, 3) sum = egru_add(terms[2 - done], (int32_t)((int64_t)sum * t >> EGRU_CURVE_SEGMENT_BITS));
        each[i] = sum;
    }
    return load(each);
}
#else
INLINE curve_table curve_table_of(const int32_t *terms);
INLINE vec cubic_at(const curve_table *table, vec places);
#endif

EGRU_TARGET static void egru_lanes_curve(int32_t *values, const int32_t *in, uint32_t width,
                                         const int32_t *terms, int32_t left, int32_t right,
                                         int32_t table_shift)
{
    const curve_table table = curve_table_of(terms);
    EACH_PLACE_OF(i, width)
    {
        vec places =
            add(clamp(load(values + i), -EGRU_CURVE_REACH, EGRU_CURVE_REACH - 1), all(EGRU_CURVE_REACH));
        vec relu = shift_right(shift_left(larger(load(in + i), all(0)), left), right);
        store(values + i, add(relu, shift_right(cubic_at(&table, places), table_shift)));
    }
}
