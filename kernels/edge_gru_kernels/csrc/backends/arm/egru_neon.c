/* NEON on any Arm application core. Weights are widened to 16 bits, a column of a panel at a time. */
#include "egru_backends.h"

#ifdef EGRU_NEON
#if defined(EGRU_ARM64) || defined(__ARM_NEON)
#define EGRU_TARGET
#define CPU_TEST NULL
#else
#include <sys/auxv.h>

#define EGRU_TARGET __attribute__((target("fpu=neon")))
#define CPU_TEST runs_here

static int runs_here(void)
{
    return (getauxval(AT_HWCAP) & 1 << 12) != 0; /* HWCAP_NEON */
}
#endif

#ifdef EGRU_ARM64
enum { TILE_VECTORS = 4, ROW_RUN = 1, PLANES = 1 };
#define ADD_HIGH_PRODUCTS vmlal_high_lane_s16
#else
enum { TILE_VECTORS = 2, ROW_RUN = 1, PLANES = 1 };
#define ADD_HIGH_PRODUCTS(sum, wide, x, lane) vmlal_lane_s16(sum, vget_high_s16(wide), x, lane)
#endif
#define numbers int16x4_t

#include "egru_neon.h"

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    EACH(half, 2) vst1q_s16(to + 8 * half, saturated(row + 2 * half));
}

INLINE numbers load_numbers(const int16_t *x)
{
    return vld1_s16(x);
}

/* A macro, since the lane has to be a literal. */
#define ADD_COLUMN(lane)                                                                                     \
    do {                                                                                                     \
        int8x16_t bytes = vld1q_s8(weights + (lane) * PANEL);                                                \
        EACH(half, 2)                                                                                        \
        {                                                                                                    \
            int16x8_t wide = vmovl_s8(half ? vget_high_s8(bytes) : vget_low_s8(bytes));                      \
            EACH_VECTOR(v, vectors)                                                                          \
            {                                                                                                \
                vec *first = sums[v][2 * half], *second = sums[v][2 * half + 1];                             \
                *first = vmlal_lane_s16(*first, vget_low_s16(wide), x[v], lane);                             \
                *second = ADD_HIGH_PRODUCTS(*second, wide, x[v], lane);                                      \
            }                                                                                                \
        }                                                                                                    \
    } while (0)

INLINE void add_step(panel_sums *sums, const int8_t *weights, const numbers *x, uint32_t vectors)
{
    ADD_COLUMN(0);
    ADD_COLUMN(1);
    ADD_COLUMN(2);
    ADD_COLUMN(3);
}

const egru_backend egru_neon_backend = SIMD_BACKEND("neon", CPU_TEST);
#endif
