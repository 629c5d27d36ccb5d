/* All that the packing vector backends share, written over a vector of EGRU_LANES words.
 *
 * Before including this, a backend defines EGRU_TARGET, the types `vec`, `multiplier`, `cubics` and `tails`,
 * and FACTOR_SHIFT, GROUP_PANELS, COLUMN_STEP and TERMS. Afterwards it defines `linear` and the functions
 * that are declared here. */
#include <stddef.h>

#include "egru_lanes.h"

#ifdef __GNUC__
#ifdef __OPTIMIZE__
#define INLINE EGRU_TARGET static inline __attribute__((always_inline))
#else /* where each inlined copy would keep its own variables, and overrun WebAssembly's 64 KiB stack */
#define INLINE EGRU_TARGET static inline
#endif
#define NOINLINE __attribute__((noinline, aligned(64))) /* or its speed varies with what is linked before */
#define LIKELY(test) __builtin_expect(test, 1)
#else
#define INLINE static __forceinline
#define NOINLINE __declspec(noinline)
#define LIKELY(test) (test)
#endif

#if defined(__clang__) /* which, given a count, leaves loops rolled and their sums in memory */
#define UNROLLED _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__)
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define UNROLLED
#endif

#define EACH(index, count) UNROLLED for (uint32_t index = 0; index < (count); index++)

INLINE vec load(const void *from);
INLINE void store(void *to, vec value);
INLINE vec load_first(const void *from, uint32_t count); /* fewer than EGRU_LANES words, then zeros */
INLINE void store_first(void *to, uint32_t count, vec value);
INLINE vec all(int32_t value);
INLINE vec add(vec a, vec b);
INLINE vec subtract(vec a, vec b);
INLINE vec absolute(vec value);
INLINE vec bits_and(vec a, vec b);
INLINE vec bits_or(vec a, vec b);
INLINE vec shift_left(vec value, int32_t count);
INLINE vec shift_right(vec value, int32_t count); /* keeps the sign; the count may pass 31 */
INLINE vec half_rounded(vec value);
INLINE vec larger(vec a, vec b);
INLINE vec smaller(vec a, vec b);
INLINE vec mul_q30(vec a, vec b); /* egru_mul_q30 */
INLINE vec max_unsigned(vec a, vec b);
INLINE uint32_t largest_unsigned(vec value);
INLINE uint32_t any_high_bits(vec value, uint32_t bits); /* which run down from the top one */
INLINE vec select_negative(vec test, vec if_negative, vec otherwise);

INLINE vec subtract_floats(vec a, vec b);
INLINE vec multiply_floats(vec a, vec b);
INLINE vec truncated(vec floats);
INLINE vec nearest_floats(vec value);

INLINE multiplier multiplier_of(vec factors);            /* which come shifted left by FACTOR_SHIFT */
INLINE vec mul_high(vec value, multiplier by);           /* egru_mul_high */
INLINE void store_narrowed(int16_t *to, const vec *row); /* EGRU_ROW_WORDS numbers, saturated */
static void pack_row(uint8_t *start, uint32_t panels, uint32_t lane, const int8_t *weights, uint32_t columns);

/* egru_sigmoid_tail for a pair of vectors, of which `half` then picks one. */
INLINE cubics cubics_of(const int16_t *table);
INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay);
INLINE vec tail_shifted(const tails *tail, int half, int left); /* mantissa << left >> shift */
/* egru_mul_high(value, mantissa / 2) << left >> shift */
INLINE vec times_tail(vec value, const tails *tail, int half, int left);

INLINE vec clamp(vec value, int32_t least, int32_t most)
{
    return smaller(larger(value, all(least)), all(most));
}

#include "egru_floats.h"
#include "egru_gates.h"
#include "egru_panels.h"
#include "egru_rows.h"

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

#define SIMD_BACKEND(backend_name, cpu_test)                                                                 \
    {.name = backend_name,                                                                                   \
     .runs_here = cpu_test,                                                                                  \
     .packed_size = packed_size,                                                                             \
     .pack = pack,                                                                                           \
     .narrow = narrow,                                                                                       \
     .linear = linear,                                                                                       \
     .update = update,                                                                                       \
     .activate = activate,                                                                                   \
     .from_floats = from_floats,                                                                             \
     .to_floats = to_floats,                                                                                 \
     .lanes = EGRU_LANES_TABLE,                                                                              \
     .from_grid = from_grid,                                                                                 \
     .to_grid = to_grid}
