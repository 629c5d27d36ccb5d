/* NEON with SDOT, on 64-bit Arm. Each 16-bit number is split into two bytes, and each has sums of its own. */
#include "egru_backends.h"

#ifdef EGRU_NEON_DOT
#if defined(__ARM_FEATURE_DOTPROD) || !defined(EGRU_GNU)
#define EGRU_TARGET
#elif defined(__clang__)
#define EGRU_TARGET __attribute__((target("dotprod")))
#else /* GCC inlines only from a subset of these, so they include what builds commonly add */
#define EGRU_TARGET __attribute__((target("arch=armv8.2-a+dotprod+crypto+fp16")))
#endif

#if defined(__clang__) && !defined(__ARM_FEATURE_DOTPROD) /* which hides the intrinsic before release 16 */
#define ADD_DOTS(sum, weights, x, lane)                                                                      \
    __asm__("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(weights), "w"(x))
#else
#define ADD_DOTS(sum, weights, x, lane) sum = vdotq_lane_s32(sum, weights, x, lane)
#endif

enum { TILE_VECTORS = 3, ROW_RUN = 4, PLANES = 2 };
#define numbers int8x8_t
#define OPERAND_RAISE (-128)
#define BYTE_VECTORS 3
#define BYTE_RAISE 0

#include "egru_neon.h"

#if defined(__ARM_FEATURE_DOTPROD)
static int runs_here(void)
{
    return 1;
}
#elif defined(_WIN32)
/* As windows.h has it, without the thousands of other names. */
__declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long feature);

static int runs_here(void)
{
    return IsProcessorFeaturePresent(43); /* PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE */
}
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static int runs_here(void)
{
    int found = 0;
    size_t size = sizeof found;
    return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &found, &size, NULL, 0) && found;
}
#else
#include <sys/auxv.h>

static int runs_here(void)
{
    return (getauxval(AT_HWCAP) & 1 << 20) != 0; /* HWCAP_ASIMDDP */
}
#endif

/* Each four numbers become their low bytes, less 128, then their high bytes. */
INLINE void store_narrowed(int16_t *to, const vec *row)
{
    static const uint8_t order[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    EACH(half, 2)
    {
        int16x8_t lowered = veorq_s16(saturated(row + 2 * half), vdupq_n_s16(0x80));
        vst1q_u8((uint8_t *)(to + 8 * half), vqtbl1q_u8(vreinterpretq_u8_s16(lowered), vld1q_u8(order)));
    }
}

INLINE void store_bytes(uint8_t *to, const vec *row)
{
    vst1q_s8((int8_t *)to, vcombine_s8(vmovn_s16(saturated(row)), vmovn_s16(saturated(row + 2))));
}

INLINE vec add_dots(vec sum, vec bytes, vec weights)
{
#if defined(__clang__) && !defined(__ARM_FEATURE_DOTPROD)
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(bytes));
    return sum;
#else
    return vdotq_s32(sum, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(bytes));
#endif
}

INLINE numbers load_numbers(const int16_t *x)
{
    return vld1_s8((const int8_t *)x);
}

INLINE void add_step(panel_sums *sums, const int8_t *weights, const numbers *x, uint32_t vectors)
{
    int8x16x4_t rows = vld1q_s8_x4(weights);
    EACH(q, QUADS)
    {
        EACH_VECTOR(v, vectors)
        {
            ADD_DOTS(sums[v][q][0], rows.val[q], x[v], 0);
            ADD_DOTS(sums[v][q][1], rows.val[q], x[v], 1);
        }
    }
}

const egru_backend egru_neon_dot_backend = SIMD_BACKEND("neon-dot", runs_here);
#endif
