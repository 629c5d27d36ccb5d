/* The vector of EGRU_LANES words that the shared vector code is written over.
 *
 * Before including this, a backend defines EGRU_TARGET and the types `vec`, `multiplier`, `cubics` and
 * `tails`. Afterwards it defines the functions that are declared here. */
#ifndef EGRU_SIMD_VECTOR_H
#define EGRU_SIMD_VECTOR_H

#include <stddef.h>

#include "egru_lanes.h"

#ifdef EGRU_GNU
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

#endif
