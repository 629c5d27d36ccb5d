/* All that the NEON backends share, on 32-bit and 64-bit Arm. */
#include <arm_neon.h>

#define EGRU_LANES 4

typedef int32x4_t vec;
typedef vec multiplier;

/* A doubling multiply keeps the top 32 bits, so this is egru_mul_high in one instruction. */
enum { FACTOR_SHIFT = 15, GROUP_PANELS = 2, COLUMN_STEP = 4, TERMS = 1 + PLANES };

typedef struct cubics {
#ifdef EGRU_ARM64
    uint8x16x2_t powers[4];
#else
    uint8x8x4_t powers[4];
#endif
} cubics;

typedef struct tails {
    uint16x8_t mantissas;
    int16x8_t left_shifts; /* never positive */
} tails;

#include "egru_simd_tiles.h"

#define AS_UNSIGNED vreinterpretq_u32_s32
#define AS_FLOATS vreinterpretq_f32_s32

INLINE vec load(const void *from)
{
    return vld1q_s32((const int32_t *)from);
}

INLINE void store(void *to, vec value)
{
    vst1q_s32((int32_t *)to, value);
}

INLINE vec load_first(const void *from, uint32_t count)
{
    const int32_t *words = from;
    vec value = vld1q_lane_s32(words, all(0), 0);
    if (count > 1)
        value = vld1q_lane_s32(words + 1, value, 1);
    return count > 2 ? vld1q_lane_s32(words + 2, value, 2) : value;
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    int32_t *words = to;
    vst1q_lane_s32(words, value, 0);
    if (count > 1)
        vst1q_lane_s32(words + 1, value, 1);
    if (count > 2)
        vst1q_lane_s32(words + 2, value, 2);
}

INLINE vec all(int32_t value)
{
    return vdupq_n_s32(value);
}

/* GCC takes signed vectors never to wrap. */
INLINE vec add(vec a, vec b)
{
    return vreinterpretq_s32_u32(vaddq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE vec subtract(vec a, vec b)
{
    return vreinterpretq_s32_u32(vsubq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE vec multiply_low(vec a, vec b)
{
    return vreinterpretq_s32_u32(vmulq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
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
    return vshlq_s32(value, all(count));
}

INLINE vec shift_right(vec value, int32_t count)
{
    return vshlq_s32(value, all(-egru_min(count, 31)));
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

INLINE vec mul_q30(vec a, vec b)
{
    return vcombine_s32(vrshrn_n_s64(vmull_s32(vget_low_s32(a), vget_low_s32(b)), 30),
                        vrshrn_n_s64(vmull_s32(vget_high_s32(a), vget_high_s32(b)), 30));
}

INLINE vec max_unsigned(vec a, vec b)
{
    return vreinterpretq_s32_u32(vmaxq_u32(AS_UNSIGNED(a), AS_UNSIGNED(b)));
}

INLINE uint32_t largest_unsigned(vec value)
{
#ifdef EGRU_ARM64
    return vmaxvq_u32(AS_UNSIGNED(value));
#else
    uint32x2_t two = vmax_u32(vget_low_u32(AS_UNSIGNED(value)), vget_high_u32(AS_UNSIGNED(value)));
    return vget_lane_u32(vpmax_u32(two, two), 0);
#endif
}

INLINE uint32_t any_high_bits(vec value, uint32_t bits)
{
    return largest_unsigned(value) & bits;
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return vbslq_s32(vcltq_s32(test, all(0)), if_negative, otherwise);
}

INLINE multiplier multiplier_of(vec factors)
{
    return factors;
}

INLINE vec mul_high(vec value, multiplier by)
{
    return vqdmulhq_s32(value, by);
}

INLINE vec load_shorts(const int16_t *from)
{
    return vmovl_s16(vld1_s16(from));
}

INLINE vec mul_high_signed(vec value, vec factors)
{
    return mul_high(value, vshlq_n_s32(factors, FACTOR_SHIFT));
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

INLINE vec subtract_floats(vec a, vec b)
{
    return vreinterpretq_s32_f32(vsubq_f32(AS_FLOATS(a), AS_FLOATS(b)));
}

INLINE vec multiply_floats(vec a, vec b)
{
    return vreinterpretq_s32_f32(vmulq_f32(AS_FLOATS(a), AS_FLOATS(b)));
}

INLINE vec truncated(vec floats)
{
    return vcvtq_s32_f32(AS_FLOATS(floats));
}

INLINE vec nearest_floats(vec value)
{
    return vreinterpretq_s32_f32(vcvtq_f32_s32(value));
}

INLINE int16x8_t saturated(const vec *pair)
{
    return vcombine_s16(vqmovn_s32(pair[0]), vqmovn_s32(pair[1]));
}

/* ---- Gates ---- */

#ifdef EGRU_ARM64
INLINE cubics cubics_of(const int16_t *table)
{
    cubics found;
    EACH(power, 4) found.powers[power] = vld1q_u8_x2((const uint8_t *)table + 32 * power);
    return found;
}

INLINE int16x8_t coefficients(const cubics *table, uint32_t power, uint8x16_t places)
{
    return vreinterpretq_s16_u8(vqtbl2q_u8(table->powers[power], places));
}
#else
INLINE cubics cubics_of(const int16_t *table)
{
    cubics found;
    EACH(power, 4)
    EACH(i, 4) found.powers[power].val[i] = vld1_u8((const uint8_t *)table + 32 * power + 8 * i);
    return found;
}

INLINE int16x8_t coefficients(const cubics *table, uint32_t power, uint8x16_t places)
{
    uint8x8x4_t bytes = table->powers[power];
    return vreinterpretq_s16_u8(
        vcombine_u8(vtbl4_u8(bytes, vget_low_u8(places)), vtbl4_u8(bytes, vget_high_u8(places))));
}
#endif

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    uint16x8x2_t distance =
        vuzpq_u16(vreinterpretq_u16_s32(absolute(p[0])), vreinterpretq_u16_s32(absolute(p[1])));
    uint16x8_t last = vdupq_n_u16(EGRU_SEGMENTS - 1),
               segments = is_decay ? last : vminq_u16(distance.val[1], last);
    uint8x16_t places = vreinterpretq_u8_u16(vmlaq_u16(vdupq_n_u16(0x0100), segments, vdupq_n_u16(0x0202)));
    int16x8_t t = vreinterpretq_s16_u16(veorq_u16(distance.val[0], vdupq_n_u16(0x8000)));
    int16x8_t sum = coefficients(table, 3, places);
    EACH(done, 3)
    {
        sum = vreinterpretq_s16_u16(vaddq_u16(vreinterpretq_u16_s16(coefficients(table, 2 - done, places)),
                                              vreinterpretq_u16_s16(vqrdmulhq_s16(t, sum))));
    }
    return (tails){vreinterpretq_u16_s16(sum),
                   vnegq_s16(vreinterpretq_s16_u16(vminq_u16(distance.val[1], vdupq_n_u16(31))))};
}

INLINE vec widened(uint16x8_t both, int half, int left)
{
    uint16x4_t own = half ? vget_high_u16(both) : vget_low_u16(both);
    /* The count has to be a literal. */
    return vreinterpretq_s32_u32(left == 9    ? vshll_n_u16(own, 9)
                                 : left == 14 ? vshll_n_u16(own, 14)
                                              : vshll_n_u16(own, FACTOR_SHIFT));
}

INLINE vec shifted_down(vec value, const tails *tail, int half)
{
    return vshlq_s32(value,
                     vmovl_s16(half ? vget_high_s16(tail->left_shifts) : vget_low_s16(tail->left_shifts)));
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    vec scaled = mul_high(value, widened(vshrq_n_u16(tail->mantissas, 1), half, FACTOR_SHIFT));
    return shifted_down(left == 1 ? vshlq_n_s32(scaled, 1) : vshlq_n_s32(scaled, 2), tail, half);
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    return shifted_down(widened(tail->mantissas, half, left), tail, half);
}
