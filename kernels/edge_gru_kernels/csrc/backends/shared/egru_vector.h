/* The vector of EGRU_LANES words that shared code is written over. A scalar backend's has one.
 *
 * Before including this, a backend defines EGRU_TARGET and the types `vec`, `cubics` and
 * `tails`. Afterwards it defines the functions that are declared here. */
#ifndef EGRU_VECTOR_H
#define EGRU_VECTOR_H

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
INLINE void store_first(void *to, uint32_t count, vec value); /* fewer than EGRU_LANES words */
INLINE vec all(int32_t value);
INLINE vec add(vec a, vec b);
INLINE vec subtract(vec a, vec b);
INLINE vec absolute(vec value);
INLINE vec bits_and(vec a, vec b);
INLINE vec shift_left(vec value, int32_t count);
INLINE vec shift_right(vec value, int32_t count); /* keeps the sign; the count may pass 31 */
INLINE vec half_rounded(vec value);
INLINE vec larger(vec a, vec b);
INLINE vec smaller(vec a, vec b);
INLINE vec mul_q30(vec a, vec b); /* egru_mul_q30 */
INLINE vec select_negative(vec test, vec if_negative, vec otherwise);

INLINE vec load_shorts(const int16_t *from);
INLINE vec mul_high_signed(vec value, vec factors); /* egru_mul_high, by what load_shorts gives */
INLINE vec bit_lengths(vec sizes);                  /* of numbers from 0 to 2^30 - 1 */
INLINE vec left_each(vec sizes, vec counts);        /* by 0 to 30 */
INLINE vec right_each(vec sizes, vec counts);       /* likewise, and rounded half up */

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

INLINE vec shifted(vec value, egru_shifter by)
{
    return shift_right(add(shift_left(value, by.left), all(by.half)), by.right);
}

/* The same, where the shift's sign is known to the compiler. */
INLINE vec shifted_towards(vec value, egru_shifter by, int direction)
{
    return !direction      ? value
           : direction > 0 ? shift_left(value, by.left)
                           : shift_right(add(value, all(by.half)), by.right);
}

enum { TURN = EGRU_LANES == 1 ? 4 : 2 * EGRU_LANES }; /* words in a turn of a microcontroller's loop */

/* Whole turns, and at least one. */
INLINE void move_turns(int32_t *out, const int32_t *in, size_t width, egru_shifter by, int direction)
{
    const int32_t *end = in + width;
    do {
#if EGRU_LANES == 1 && defined(EGRU_THUMB2) /* whose compilers load and store a word at a time */
        register int32_t a __asm__("r2"), b __asm__("r3"), c __asm__("r4"), d __asm__("r5");
        __asm__ volatile("ldm %4!, {r2-r5}" : "=&r"(a), "=&r"(b), "=&r"(c), "=&r"(d), "+r"(in) : : "memory");
        const vec words[] = {a, b, c, d};
        vec moved[TURN];
        EACH(i, TURN) moved[i] = shifted_towards(words[i], by, direction);
        a = moved[0], b = moved[1], c = moved[2], d = moved[3];
        __asm__ volatile("stm %0!, {r2-r5}" : "+&r"(out) : "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
#else
        EACH(i, TURN / EGRU_LANES)
        store(out + i * EGRU_LANES, shifted_towards(load(in + i * EGRU_LANES), by, direction));
        in += TURN, out += TURN;
#if EGRU_LEAN && defined(__GNUC__)
        __asm__("" : "+r"(in)); /* runs are too short to repay setting up a hardware loop */
#endif
#endif
    } while (in < end);
}

/* Cubics take two vectors at once where a core has the registers: `call` gets the place, and how many. */
#define EACH_PAIR(width, call, ...)                                                                          \
    do {                                                                                                     \
        size_t place = 0;                                                                                    \
        for (; !EGRU_LEAN && EGRU_LANES > 1 && place + EGRU_LANES < (width); place += 2 * EGRU_LANES)        \
            call(place, 2, __VA_ARGS__);                                                                     \
        for (; place < (width); place += EGRU_LANES)                                                         \
            call(place, 1, __VA_ARGS__);                                                                     \
    } while (0)

INLINE vec tanh_q24(vec p, const tails *tail, int half)
{
    vec small = tail_shifted(tail, half, 9);
    return select_negative(p, subtract(small, all(EGRU_ONE_Q24)), subtract(all(EGRU_ONE_Q24), small));
}

#endif
