/* The egru_lanes loops. A backend defines EGRU_LANES (a divisor of EGRU_ROW_WORDS) and EGRU_TARGET (its
 * functions' attributes), includes this file, and puts EGRU_LANES_TABLE in its table.
 *
 * Each loop fills a small array before it stores, so that compilers vectorise it though `out` may alias. */
#include <string.h>

#include "egru_backend.h"

#define EGRU_EACH_LANE(lane) for (uint32_t lane = 0; lane < EGRU_LANES; lane++)

#define EGRU_MAP(out, width, expression)                                                                     \
    for (size_t start = 0; start < (width); start += EGRU_LANES) {                                           \
        int32_t results[EGRU_LANES];                                                                         \
        EGRU_EACH_LANE(lane)                                                                                 \
        {                                                                                                    \
            size_t i = start + lane;                                                                         \
            results[lane] = (expression);                                                                    \
        }                                                                                                    \
        memcpy((out) + start, results, sizeof results);                                                      \
    }

/* All ones for a lane that lies within the width. */
#define EGRU_INSIDE(start, lane, width)                                                                      \
    (-(int32_t)(EGRU_LANES == 1 || (int32_t)(lane) < (int32_t)((width) - (start))))

/* A shift of either direction, without a branch for each number. */
typedef struct egru_shifter {
    int32_t left, right, half;
} egru_shifter;

static inline egru_shifter egru_make_shifter(int32_t shift)
{
    egru_shifter shifter;
    shifter.left = egru_clamp(shift, 0, 31);
    shifter.right = egru_clamp(-shift, 0, 31);
    /* Past 30, half a unit could overflow; 2^30 - 1 sends every valid value but -2^30 to zero. */
    shifter.half = egru_min((int32_t)((UINT32_C(1) << shifter.right) >> 1), EGRU_ONE_Q30 - 1);
    return shifter;
}

static inline int32_t egru_shifted(int32_t value, egru_shifter shifter)
{
    return egru_add(egru_left(value, shifter.left), shifter.half) >> shifter.right;
}

#ifndef EGRU_OWN_LANES
EGRU_TARGET static uint32_t egru_lanes_magnitude(const int32_t *in, uint32_t width)
{
    uint32_t bits = 0;
    for (uint32_t i = 0, end = egru_round_up(width, EGRU_LANES); i < end; i++)
        bits |= egru_abs(in[i]) & (uint32_t)EGRU_INSIDE(0, i, width);
    return bits;
}

EGRU_TARGET static int32_t egru_lanes_largest(const int32_t *in, uint32_t width)
{
    int32_t largest = INT32_MIN;
    for (uint32_t i = 0, end = egru_round_up(width, EGRU_LANES); i < end; i++)
        largest =
            egru_max(largest, (in[i] & EGRU_INSIDE(0, i, width)) | (INT32_MIN & ~EGRU_INSIDE(0, i, width)));
    return largest;
}

#endif
EGRU_TARGET static int64_t egru_lanes_sum(const int32_t *in, uint32_t width)
{
    int64_t sum = 0;
    for (uint32_t i = 0, end = egru_round_up(width, EGRU_LANES); i < end; i++)
        sum += in[i] & EGRU_INSIDE(0, i, width);
    return sum;
}

#ifndef EGRU_OWN_LANES
EGRU_TARGET static void egru_lanes_shift(int32_t *out, const int32_t *in, uint32_t width, int32_t addend,
                                         int32_t least, int32_t most, int32_t shift)
{
    egru_shifter by = egru_make_shifter(shift);
    EGRU_MAP(out, width, egru_shifted(egru_clamp(egru_add(in[i], addend), least, most), by))
}

EGRU_TARGET static void egru_lanes_scale(int32_t *out, const int32_t *in, uint32_t width, int32_t factor_q30){
    EGRU_MAP(out, width, egru_mul_q30(in[i], factor_q30))}

EGRU_TARGET static void egru_lanes_combine(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b,
                                           int32_t b_shift, uint32_t width, egru_combination kind)
{
    egru_shifter a_by = egru_make_shifter(a_shift), b_by = egru_make_shifter(b_shift);
#define EGRU_COMBINE(operation)                                                                              \
    EGRU_MAP(out, width, operation(egru_shifted(a[i], a_by), egru_shifted(b[i], b_by)))
    if (kind == EGRU_ADD) {
        EGRU_COMBINE(egru_add)
    } else if (kind == EGRU_MULTIPLY) {
        EGRU_COMBINE(egru_mul_q30)
    } else if (kind == EGRU_SUBTRACT) {
        EGRU_COMBINE(egru_subtract)
    } else if (kind == EGRU_MAXIMUM) {
        EGRU_COMBINE(egru_max)
    } else {
        EGRU_COMBINE(egru_min)
    }
}

#endif
EGRU_TARGET static void egru_lanes_widen(int32_t *restrict out, const int8_t *restrict weights,
                                         const int8_t *restrict residual, uint32_t width, int32_t factor)
{
    for (size_t i = 0; i < width; i++)
        out[i] = (int16_t)(weights[i] * 256) * (int16_t)factor;
    for (size_t i = 0; residual && i < width; i++)
        out[i] += residual[i] * (int16_t)factor;
}

/* Entries that no compiled operation calls are left empty, so that their code is dropped. */
#define EGRU_IF(ops, function) ((EGRU_OPS & (ops)) ? function : 0)
#define EGRU_EXPONENTIAL_OPS (EGRU_BIT(EXP) | EGRU_BIT(SOFTMAX) | EGRU_BIT(LOG_SOFTMAX))
#define EGRU_ACTIVATING_OPS                                                                                  \
    (EGRU_EXPONENTIAL_OPS | EGRU_BIT(SIGMOID) | EGRU_BIT(TANH) | EGRU_BIT(RESET_BEFORE))
#define EGRU_PLAIN_OPS (EGRU_BIT(SCAN) | EGRU_BIT(INPUT) | EGRU_BIT(OUTPUT) | EGRU_BIT(DENSE) | EGRU_BIT(GRU))
#define EGRU_LANES_TABLE                                                                                     \
    {egru_lanes_magnitude,                                                                                   \
     EGRU_IF(EGRU_EXPONENTIAL_OPS | EGRU_BIT(CURVE), egru_lanes_largest),                                    \
     EGRU_IF(EGRU_EXPONENTIAL_OPS | EGRU_BIT(NORMALIZE), egru_lanes_sum),                                    \
     EGRU_IF(~(EGRU_PLAIN_OPS | EGRU_BIT(REDUCE)), egru_lanes_shift),                                        \
     EGRU_IF(EGRU_ACTIVATING_OPS | EGRU_BIT(NORMALIZE), egru_lanes_scale),                                   \
     EGRU_IF(EGRU_BIT(COMBINE) | EGRU_BIT(POOLING) | EGRU_BIT(RESET_BEFORE), egru_lanes_combine),            \
     EGRU_IF(EGRU_BIT(EMBEDDING), egru_lanes_widen)}
