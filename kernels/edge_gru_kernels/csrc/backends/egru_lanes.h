/* What every backend's egru_lanes share. A backend defines EGRU_TARGET (its functions' attributes), gets the
 * other loops from egru_scalar_lanes.h or egru_simd.h, and puts EGRU_LANES_TABLE in its table. */
#include <string.h>

#include "egru_backend.h"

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

EGRU_TARGET static int64_t egru_lanes_sum(const int32_t *in, uint32_t width)
{
    int64_t sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += in[i];
    return sum;
}

EGRU_TARGET static void egru_lanes_widen(int32_t *restrict out, const int8_t *restrict weights,
                                         const int8_t *restrict residual, uint32_t width, int32_t factor)
{
    for (size_t i = 0; i < width; i++)
        out[i] = (int16_t)(weights[i] * 256) * (int16_t)factor;
    for (size_t i = 0; residual && i < width; i++)
        out[i] += residual[i] * (int16_t)factor;
}

/* Entries that no compiled operation calls are left empty, so that their code is dropped. */
#define EGRU_IF(ops, function) (EGRU_HAS_ANY(ops) ? function : 0)
#define EGRU_EXPONENTIAL_OPS (EGRU_BIT(EXP) | EGRU_BIT(SOFTMAX) | EGRU_BIT(LOG_SOFTMAX))
#define EGRU_ACTIVATING_OPS                                                                                  \
    (EGRU_EXPONENTIAL_OPS | EGRU_BIT(SIGMOID) | EGRU_BIT(TANH) | EGRU_BIT(RESET_BEFORE))
#define EGRU_PLAIN_OPS (EGRU_BIT(SCAN) | EGRU_BIT(INPUT) | EGRU_BIT(OUTPUT) | EGRU_BIT(DENSE) | EGRU_BIT(GRU))
#define EGRU_LANES_TABLE                                                                                     \
    {egru_lanes_magnitude,                                                                                   \
     EGRU_IF(EGRU_EXPONENTIAL_OPS | EGRU_BIT(CURVE), egru_lanes_largest),                                    \
     EGRU_IF(EGRU_EXPONENTIAL_OPS | EGRU_BIT(NORMALIZE), egru_lanes_sum),                                    \
     EGRU_IF(~(EGRU_PLAIN_OPS | (EGRU_LEAN ? EGRU_BIT(REDUCE) : 0)), egru_lanes_shift),                      \
     EGRU_IF(EGRU_ACTIVATING_OPS | EGRU_BIT(NORMALIZE), egru_lanes_scale),                                   \
     EGRU_IF(EGRU_BIT(COMBINE) | EGRU_BIT(POOLING) | EGRU_BIT(RESET_BEFORE), egru_lanes_combine),            \
     EGRU_IF(EGRU_BIT(EMBEDDING), egru_lanes_widen)}
