/* Helium's vector of four words. */
#include <arm_mve.h>

#include "egru_backend.h"

#define EGRU_LANES 4
#define EGRU_TARGET

typedef int32x4_t vec;
typedef const int16_t *cubics;

/* Of the first of a pair: with eight registers, EACH_PAIR never gives a second. */
typedef struct tails {
    uint32x4_t mantissa;
    vec right; /* the shift, negated as the instructions want it */
} tails;

#include "egru_vector.h"

#define AS_UNSIGNED vreinterpretq_u32_s32
#define AS_SIGNED vreinterpretq_s32_u32
#define WITH_SIZE(bits, value) AS_SIGNED(vmaxaq_s32(AS_UNSIGNED(bits), value))
#define AS_HALVES vreinterpretq_s16_u32

INLINE vec load(const void *from)
{
    return vldrwq_s32((const int32_t *)from);
}

INLINE void store(void *to, vec value)
{
    vstrwq_s32((int32_t *)to, value);
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    vstrwq_p_s32((int32_t *)to, value, vctp32q(count));
}

INLINE vec load_shorts(const int16_t *from)
{
    return vldrhq_s32(from);
}

INLINE vec all(int32_t value)
{
    return vdupq_n_s32(value);
}

INLINE vec add(vec a, vec b)
{
    return AS_SIGNED(vaddq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE vec subtract(vec a, vec b)
{
    return AS_SIGNED(vsubq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE vec absolute(vec value)
{
    return vabsq_s32(value);
}

INLINE vec bits_and(vec a, vec b)
{
    return vandq_s32(a, b);
}

INLINE vec bits_or(vec a, vec b)
{
    return vorrq_s32(a, b);
}

INLINE vec shift_left(vec value, int32_t count)
{
    return vshlq_r_s32(value, count);
}

INLINE vec shift_right(vec value, int32_t count)
{
    return vshlq_r_s32(value, -egru_min(count, 31));
}

INLINE vec half_rounded(vec value)
{
    return vrshrq_n_s32(value, 1);
}

INLINE vec larger(vec a, vec b)
{
    return vmaxq_s32(a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return vminq_s32(a, b);
}

INLINE vec max_unsigned(vec a, vec b)
{
    return AS_SIGNED(vmaxq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE uint32_t largest_unsigned(vec value)
{
    return vmaxvq_u32(0, AS_UNSIGNED(value));
}

INLINE vec mul_q30(vec a, vec b)
{
    vec low = AS_SIGNED(vrshrq_n_u32(vmulq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)), 30));
    return add(vshlq_n_s32(vmulhq_s32(a, b), 2), low);
}

#define TWIDDLED(value, twiddle) vrmulhq_s32(value, vshlq_n_s32(twiddle, 2))

INLINE vec mul_high_signed(vec value, vec factors)
{
    return vmulhq_s32(value, vshlq_n_s32(factors, 16));
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return vpselq_s32(if_negative, otherwise, vcmpltq_n_s32(test, 0));
}

INLINE vec bit_lengths(vec sizes)
{
    return subtract(all(32), vclzq_s32(sizes));
}

INLINE vec left_each(vec sizes, vec counts)
{
    return vshlq_s32(sizes, counts);
}

INLINE vec right_each(vec sizes, vec counts)
{
    return vrshlq_s32(sizes, vnegq_s32(counts));
}

INLINE cubics cubics_of(const int16_t *table)
{
    return table;
}

/* The high halves of the terms are zero, and so stay those of the mantissa. */
INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
#define TERM(power)                                                                                          \
    AS_HALVES(vldrhq_gather_shifted_offset_u32((const uint16_t *)*table + power * EGRU_SEGMENTS, segment))
    uint32x4_t distance = AS_UNSIGNED(absolute(*p)), last = vdupq_n_u32(EGRU_SEGMENTS - 1);
    uint32x4_t shift = vminq_u32(vshrq_n_u32(distance, EGRU_GATE_BITS), vdupq_n_u32(31));
    uint32x4_t segment = is_decay ? last : vminq_u32(shift, last);
    int16x8_t t = vaddq_n_s16(AS_HALVES(distance), INT16_MIN);
    int16x8_t sum = vaddq_s16(vqrdmulhq_s16(t, TERM(3)), TERM(2));
    sum = vaddq_s16(vqrdmulhq_s16(t, sum), TERM(1));
    tails found = {vreinterpretq_u32_s16(vaddq_s16(vqrdmulhq_s16(t, sum), TERM(0))),
                   vnegq_s32(AS_SIGNED(shift))};
    return found;
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    (void)half;
    uint32x4_t raised = left == 9 ? vshlq_n_u32(tail->mantissa, 9) : vshlq_n_u32(tail->mantissa, 14);
    return AS_SIGNED(vshlq_u32(raised, tail->right));
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    (void)half;
    vec scaled = mul_high_signed(value, AS_SIGNED(vshrq_n_u32(tail->mantissa, 1)));
    return vshlq_s32(left == 1 ? vshlq_n_s32(scaled, 1) : vshlq_n_s32(scaled, 2), tail->right);
}
