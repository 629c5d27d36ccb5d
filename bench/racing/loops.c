/* Loops that the speed benchmark compiles for the CPU that it runs on. */
#include <stdint.h>

/* The widest instruction that multiplies 8-bit weights by 16-bit activations exactly. Where it takes bytes,
 * an activation costs two of its products. The additions that follow vpmaddwd are left out, since the
 * order that runs them fastest differs from core to core: so this is a true upper bound. */
#if defined(__AVX2__)
#include <immintrin.h>
#define IN_REGISTER "+v"
#elif defined(__aarch64__)
#include <arm_neon.h>
#define IN_REGISTER "+w"
#else
#error "The multiply-add ceiling is measured on AVX2 and AArch64 only."
#endif

#if defined(__AVX512VNNI__)
#define NAME "AVX-512 vpdpwssd"
#define PRODUCTS 32
#define MULTIPLY_ADD(sum, x) _mm512_dpwssd_epi32(sum, x, x)
typedef __m512i vector;
#elif defined(__AVX512BW__)
#define NAME "AVX-512 vpmaddwd"
#define PRODUCTS 32
#define MULTIPLY_ADD(sum, x) _mm512_madd_epi16(x, x)
typedef __m512i vector;
#elif defined(__AVXVNNI__)
#define NAME "AVX-VNNI vpdpwssd"
#define PRODUCTS 16
#define MULTIPLY_ADD(sum, x) _mm256_dpwssd_avx_epi32(sum, x, x)
typedef __m256i vector;
#elif defined(__AVX2__)
#define NAME "AVX2 vpmaddwd"
#define PRODUCTS 16
#define MULTIPLY_ADD(sum, x) _mm256_madd_epi16(x, x)
typedef __m256i vector;
#elif defined(__ARM_FEATURE_DOTPROD)
#define NAME "NEON sdot"
#define PRODUCTS 8
#define MULTIPLY_ADD(sum, x) vdotq_s32(sum, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(x))
typedef int32x4_t vector;
#else
#define NAME "NEON smlal"
#define PRODUCTS 4
#define MULTIPLY_ADD(sum, x) vmlal_high_s16(sum, vreinterpretq_s16_s32(x), vreinterpretq_s16_s32(x))
typedef int32x4_t vector;
#endif

#define SUMS 12 /* independent, to hide the instruction's latency */

const char *instruction(void)
{
    return NAME;
}

/* Returns the number of multiply-adds done. The empty statements stop the compiler from sharing any. */
int64_t multiply_add(int64_t rounds)
{
    vector x = {1}, sums[SUMS] = {{0}};
    for (int64_t round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) {
            __asm__ volatile("" : IN_REGISTER(x));
            sums[i] = MULTIPLY_ADD(sums[i], x);
            __asm__ volatile("" : IN_REGISTER(sums[i]));
        }
    }
    return rounds * SUMS * PRODUCTS;
}

/* Calls the runtime with no Python in between. Returns the first status that is not 0. */
int repeat_call(int (*run)(const void *), const void *call, int count)
{
    int status = 0;
    while (count-- && !status)
        status = run(call);
    return status;
}
