/* What every backend's egru_lanes share. A backend gets the loops over rows from egru_scalar_lanes.h or
 * egru_vector_rows.h, includes egru_vector_ops.h, and puts EGRU_LANES_TABLE in its table. */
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

static inline int32_t egru_shifted(int32_t value, egru_shifter shifter)
{
    return egru_add(egru_left(value, shifter.left), shifter.half) >> shifter.right;
}

EGRU_TARGET static int64_t egru_lanes_sum(const int32_t *in, uint32_t width)
{
    int64_t sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += in[i];
    return sum;
}

EGRU_TARGET static uint64_t egru_lanes_squares(const int32_t *in, uint32_t width)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (uint64_t)((int64_t)(in[i] >> 9) * (in[i] >> 9));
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
#define EGRU_ACTIVATING_OPS (EGRU_EXPONENTIAL_OPS | EGRU_BIT(SIGMOID) | EGRU_BIT(TANH))
#define EGRU_PLAIN_OPS (EGRU_BIT(SCAN) | EGRU_BIT(INPUT) | EGRU_BIT(OUTPUT) | EGRU_BIT(DENSE) | EGRU_BIT(GRU))
#define EGRU_PRODUCT_KINDS                                                                                   \
    (EGRU_BIT(UNPAIRED) | EGRU_BIT(ONE_COLUMN) | EGRU_BIT(SHORT_ROWS) | EGRU_BIT(BYTE_OPERANDS) |            \
     EGRU_BIT(LOW_BIT_WEIGHTS) | EGRU_BIT(BASES))
#define EGRU_LANE_OPS (~(EGRU_PLAIN_OPS | EGRU_PRODUCT_KINDS | (EGRU_LEAN ? EGRU_BIT(REDUCE) : 0)))
#define EGRU_LANE(name, ops) .name = EGRU_IF(ops, egru_lanes_##name)
#define EGRU_LANES_TABLE                                                                                     \
    {EGRU_LANE(magnitude, EGRU_LANE_OPS),                                                                    \
     EGRU_LANE(largest, EGRU_EXPONENTIAL_OPS | EGRU_BIT(CURVE) | EGRU_BIT(POWER)),                           \
     EGRU_LANE(sum, EGRU_EXPONENTIAL_OPS | EGRU_BIT(NORMALIZE)),                                             \
     EGRU_LANE(squares, EGRU_BIT(NORMALIZE)),                                                                \
     EGRU_LANE(shift, EGRU_LANE_OPS),                                                                        \
     EGRU_LANE(scale, EGRU_ACTIVATING_OPS | EGRU_BIT(NORMALIZE) | EGRU_BIT(INTERPOLATE)),                    \
     EGRU_LANE(combine, EGRU_BIT(COMBINE) | EGRU_BIT(POOLING) | EGRU_BIT(INTERPOLATE)),                      \
     EGRU_LANE(widen, EGRU_BIT(EMBEDDING)),                                                                  \
     EGRU_LANE(move, EGRU_BIT(GATHER) | EGRU_BIT(BAND_DENSE)),                                               \
     EGRU_LANE(transpose, EGRU_LEAN || EGRU_LANES == 1 ? 0 : EGRU_BIT(GATHER)),                              \
     EGRU_LANE(join, EGRU_LEAN || EGRU_LANES == 1 ? 0 : EGRU_BIT(WINDOW)),                                   \
     EGRU_LANE(depthwise, EGRU_BIT(DEPTHWISE)),                                                              \
     EGRU_LANE(matmul, EGRU_BIT(MATMUL)),                                                                    \
     EGRU_LANE(affine, EGRU_BIT(AFFINE)),                                                                    \
     EGRU_LANE(rectify, EGRU_BIT(RECTIFY)),                                                                  \
     EGRU_LANE(hypot, EGRU_BIT(HYPOT)),                                                                      \
     EGRU_LANE(divide, EGRU_BIT(DIVIDE)),                                                                    \
     EGRU_LANE(log2, EGRU_BIT(LOG) | EGRU_BIT(POWER)),                                                       \
     EGRU_LANE(exp2, EGRU_BIT(POWER)),                                                                       \
     EGRU_LANE(sine, EGRU_BIT(SINE)),                                                                        \
     EGRU_LANE(curve, EGRU_BIT(CURVE)),                                                                      \
     EGRU_LANE(unfloat, EGRU_BIT(FRAMES)),                                                                   \
     EGRU_LANE(unshort, EGRU_BIT(FRAMES)),                                                                   \
     EGRU_LANE(fourier, EGRU_BIT(FOURIER)),                                                                  \
     EGRU_LANE(inverse_fourier, EGRU_BIT(INVERSE_FOURIER)),                                                  \
     EGRU_LANE(filterbank, EGRU_BIT(FILTERBANK)),                                                            \
     EGRU_LANE(magnitudes, EGRU_BIT(MAGNITUDES)),                                                            \
     EGRU_LANE(reset, EGRU_BIT(RESET_BEFORE)),                                                               \
     EGRU_LANE(lstm, EGRU_BIT(LSTM)),                                                                        \
     EGRU_LANE(relu_gru, EGRU_BIT(RELU_GRU))}
