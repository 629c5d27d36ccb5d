/* Fixed-point arithmetic on single numbers: the definitions that every backend reproduces bit for bit.
 * Sums and left shifts go through uint32_t, so that no file, however made, can cause undefined behaviour. */
#ifndef EGRU_FIXED_H
#define EGRU_FIXED_H

#include <limits.h>
#include <stdint.h>

/* Such CPUs would compile this code, and get wrong results from it. */
#if INT_MAX < INT32_MAX || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
#error "edge-gru needs a little-endian CPU whose int has at least 32 bits"
#endif

#include <string.h>

#include "egru_format.h"

/* clang-cl takes GCC's attributes, and needs them, without claiming to be GCC. */
#if defined(__GNUC__) || defined(__clang__)
#define EGRU_GNU 1
#endif

#if defined(__GNUC__) && defined(__thumb2__)
#define EGRU_THUMB2 1
#endif

#define EGRU_SATURATION (INT32_C(1) << 29) /* leaves room to add a product, a bias and another product */
#define EGRU_ONE_Q30 (INT32_C(1) << 30)
#define EGRU_ONE_Q24 (INT32_C(1) << EGRU_STATE_BITS)

static inline int32_t egru_min(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

static inline int32_t egru_max(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

static inline int32_t egru_clamp(int32_t value, int32_t least, int32_t most)
{
    return egru_min(egru_max(value, least), most);
}

static inline uint32_t egru_round_up(uint32_t count, uint32_t multiple)
{
    return (count + multiple - 1) / multiple * multiple;
}

static inline uint32_t egru_padded(uint32_t width)
{
    return egru_round_up(width, EGRU_ROW_WORDS);
}

/* At any address. */
static inline int32_t egru_load_word(const void *address)
{
    int32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}

static inline int32_t egru_add(int32_t a, int32_t b)
{
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

static inline int32_t egru_subtract(int32_t a, int32_t b)
{
    return (int32_t)((uint32_t)a - (uint32_t)b);
}

static inline uint32_t egru_abs(int32_t value)
{
    return value < 0 ? 0 - (uint32_t)value : (uint32_t)value;
}

static inline int32_t egru_bit_length(uint32_t value)
{
#ifdef EGRU_THUMB2 /* whose count is right for zero too */
    int32_t zeros;
    __asm__("clz %0, %1" : "=r"(zeros) : "r"(value));
    return 32 - zeros;
#elif defined(EGRU_GNU)
    return value ? (int32_t)sizeof(long) * 8 - __builtin_clzl(value) : 0;
#else
    int32_t length = 0;
    for (; value; value >>= 1)
        length++;
    return length;
#endif
}

static inline int32_t egru_left(int32_t value, int32_t shift)
{
    return (int32_t)((uint32_t)value << shift);
}

/* Rounds half up. `shift` is 0 to 31. */
static inline int32_t egru_right_rounded(int32_t value, int32_t shift)
{
    return egru_add(value, (int32_t)((UINT32_C(1) << shift) >> 1)) >> shift;
}

/* `shift` is 0 to 29. */
static inline int32_t egru_left_saturated(int32_t value, int32_t shift)
{
    return egru_left(egru_clamp(value, -(EGRU_SATURATION >> shift), EGRU_SATURATION >> shift), shift);
}

/* The top 32 bits of a 32 x 16-bit product, rounded down: one instruction on Arm and two on x86. */
static inline int32_t egru_mul_high(int32_t value, int16_t factor)
{
#if defined(EGRU_THUMB2) && defined(__ARM_FEATURE_DSP)
    int32_t high;
    __asm__("smulwb %0, %1, %2" : "=r"(high) : "r"(value), "r"((int32_t)factor));
    return high;
#elif defined(__thumb__) && !defined(__thumb2__) /* Cortex-M0 has no long multiply */
    return (value >> 16) * factor + ((value & 0xffff) * factor >> 16);
#else
    return (int32_t)((int64_t)value * (factor * 65536) >> 32);
#endif
}

static inline int32_t egru_mul_q30(int32_t value, int32_t factor_q30)
{
#ifdef EGRU_THUMB2 /* the last bit that a shift drops is the carry that rounds */
    int32_t low, high;
    __asm__("smull %0, %1, %2, %3\n\tlsrs %0, %0, #30\n\tadc %0, %0, %1, lsl #2"
            : "=r"(low), "=r"(high)
            : "r"(value), "r"(factor_q30)
            : "cc");
    return low;
#else
    return (int32_t)(uint32_t)((uint64_t)((int64_t)value * factor_q30 + (1 << 29)) >> 30);
#endif
}

/* Rounds half up, as the vector backends' rounding multiplies do. */
static inline int32_t egru_mul_q15(int16_t value, int16_t factor_q15)
{
    return ((int32_t)value * factor_q15 + (1 << 14)) >> 15;
}

/* The table's cubic number `segment`, at the fraction in the low 16 bits of `distance`, in Q16. */
static inline uint32_t egru_cubic(const int16_t *table, uint32_t segment, uint32_t distance)
{
    const int16_t *terms = table + segment;
#if defined(EGRU_THUMB2) &&                                                                                  \
    defined(__ARM_FEATURE_DSP) /* whose products ignore what lies in the high halves */
    uint32_t total = (uint16_t)terms[3 * EGRU_SEGMENTS];
#define EGRU_HORNER(power)                                                                                   \
    __asm__("smlabb %0, %1, %0, %2\n\tadd %0, %3, %0, asr #15"                                               \
            : "+&r"(total)                                                                                   \
            : "r"(distance ^ 0x8000), "r"(1 << 14), "r"((int32_t)terms[power * EGRU_SEGMENTS]))
    EGRU_HORNER(2);
    EGRU_HORNER(1);
    EGRU_HORNER(0);
    return (uint16_t)total;
#else
    int16_t t = (int16_t)((int32_t)(distance & 0xffff) - 0x8000);
    int16_t sum = (int16_t)(terms[2 * EGRU_SEGMENTS] + egru_mul_q15(t, terms[3 * EGRU_SEGMENTS]));
    sum = (int16_t)(terms[EGRU_SEGMENTS] + egru_mul_q15(t, sum));
    return (uint16_t)(terms[0] + egru_mul_q15(t, sum));
#endif
}

/* The smaller of sigmoid(p) and 1 - sigmoid(p), as mantissa * 2^-(16 + shift). It has 16 good bits however
 * small it is, which long memory needs of 1 - z. */
typedef struct egru_tail {
    uint32_t mantissa;
    int32_t shift;
} egru_tail;

/* With `is_decay` it is 2^-|p|, which the sigmoid's last segment is already. */
static inline egru_tail egru_table_tail(const int16_t *table, int32_t p, int is_decay)
{
    uint32_t distance = egru_abs(p);
    egru_tail tail;
    int32_t whole = (int32_t)(distance >> EGRU_GATE_BITS), segment;
#ifdef EGRU_THUMB2
    __asm__("usat %0, #5, %2\n\tusat %1, #4, %0" : "=r"(tail.shift), "=r"(segment) : "r"(whole));
#else
    tail.shift = egru_min(whole, 31);
    segment = egru_min(whole, EGRU_SEGMENTS - 1);
#endif
    tail.mantissa = egru_cubic(table, (uint32_t)(is_decay ? EGRU_SEGMENTS - 1 : segment), distance);
    return tail;
}

static inline egru_tail egru_sigmoid_tail(const int16_t *table, int32_t p)
{
    return egru_table_tail(table, p, 0);
}

/* 2 * sigmoid(p) - 1 */
static inline int32_t egru_tanh_q24(const int16_t *table, int32_t p)
{
    egru_tail tail = egru_sigmoid_tail(table, p);
    int32_t size = EGRU_ONE_Q24 - (int32_t)(tail.mantissa << 9 >> tail.shift);
    return p < 0 ? -size : size;
}

/* sigmoid(p) * value */
static inline int32_t egru_reset_gate(const int16_t *table, int32_t p, int32_t value)
{
    egru_tail tail = egru_sigmoid_tail(table, p);
    int32_t small = egru_left(egru_mul_high(value, (int16_t)(tail.mantissa >> 1)), 1) >> tail.shift;
    return p < 0 ? small : egru_subtract(value, small);
}

/* sigmoid(p) * state + (1 - sigmoid(p)) * fresh, as a small step from the nearer end. The step is rounded to
 * nearest, or a closed gate would leak one unit each time. */
static inline int32_t egru_update_gate(const int16_t *table, int32_t p, int32_t state, int32_t fresh)
{
    egru_tail tail = egru_sigmoid_tail(table, p);
    int32_t twice = egru_left(egru_mul_high(egru_subtract(fresh, state), (int16_t)(tail.mantissa >> 1)), 2);
    int32_t step = egru_add(twice >> tail.shift, 1) >> 1;
    return p < 0 ? egru_subtract(fresh, step) : egru_add(state, step);
}

#endif
