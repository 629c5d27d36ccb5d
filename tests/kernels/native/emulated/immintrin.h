/* Stands in for the compiler's header: SIMDe, and lane by lane the intrinsics that its release 0.7 lacks. */
#ifndef EMULATED_IMMINTRIN_H
#define EMULATED_IMMINTRIN_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <string.h>

typedef union lanes {
    __m512i whole;
    __m512 whole_floats;
    int32_t words[16];
    uint32_t unsigned_words[16];
    uint16_t halves[32];
    float floats[16];
} lanes;

#define LANES_OF(value) ((lanes){value})
#define FOR_LANES(count) for (int i = 0; i < (count); i++)
#define LANEWISE(type, name, parameters, field, count, expression, member)                                   \
    static inline type name parameters                                                                       \
    {                                                                                                        \
        lanes result;                                                                                        \
        FOR_LANES(count) result.field[i] = (expression);                                                     \
        return result.member;                                                                                \
    }
#define WORDS(name, parameters, expression) LANEWISE(__m512i, name, parameters, words, 16, expression, whole)

typedef uint16_t __mmask16;
#define _bzhi_u32(value, count) ((value) & ((1u << (count)) - 1))

#ifndef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32
#endif
#ifndef _mm512_srav_epi32
WORDS(_mm512_srav_epi32, (__m512i a, __m512i by),
      LANES_OF(a).words[i] >> (LANES_OF(by).unsigned_words[i] < 31 ? LANES_OF(by).words[i] : 31))
#endif
#ifndef _mm512_srai_epi32
#define _mm512_srai_epi32(a, by) _mm512_srav_epi32(a, _mm512_set1_epi32(by))
#endif
#ifndef _mm512_cvttps_epi32
WORDS(_mm512_cvttps_epi32, (__m512 a), (int32_t)((lanes){.whole_floats = a}).floats[i])
#endif
#ifndef _mm512_cvtepi16_epi32
WORDS(_mm512_cvtepi16_epi32, (__m256i a),
      (int16_t)LANES_OF(_mm512_inserti64x4(_mm512_setzero_si512(), a, 0)).halves[i])
#endif
#ifndef _mm512_maskz_loadu_epi32
WORDS(_mm512_maskz_loadu_epi32, (__mmask16 mask, const void *from),
      mask >> i & 1 ? ((const int32_t *)from)[i] : 0)
#endif
#ifndef _mm512_zextsi256_si512
#define _mm512_zextsi256_si512(a) _mm512_inserti64x4(_mm512_setzero_si512(), a, 0)
#endif
#ifndef _mm512_cvtepi32_ps
LANEWISE(__m512, _mm512_cvtepi32_ps, (__m512i a), floats, 16, (float)LANES_OF(a).words[i], whole_floats)
#endif
#ifndef _mm512_mulhi_epu16
LANEWISE(__m512i, _mm512_mulhi_epu16, (__m512i a, __m512i b), halves, 32,
         (uint16_t)((uint32_t)LANES_OF(a).halves[i] * LANES_OF(b).halves[i] >> 16), whole)
#endif

/* SIMDe 0.7 is content with one half of a 128-bit lane being zero. */
#undef _mm256_testz_si256
static inline int _mm256_testz_si256(__m256i a, __m256i b)
{
    __m256i both = _mm256_and_si256(a, b), zeros = _mm256_setzero_si256();
    return !memcmp(&both, &zeros, sizeof both);
}

#ifndef _mm512_mask_storeu_epi32
static inline void _mm512_mask_storeu_epi32(void *to, __mmask16 mask, __m512i a)
{
    FOR_LANES(16) if (mask >> i & 1)((int32_t *)to)[i] = LANES_OF(a).words[i];
}
#endif

#ifndef _mm512_cvtepi32_epi8
static inline __m128i _mm512_cvtepi32_epi8(__m512i a)
{
    uint8_t bytes[16];
    FOR_LANES(16) bytes[i] = (uint8_t)LANES_OF(a).unsigned_words[i];
    return _mm_loadu_si128((const __m128i *)bytes);
}
#endif

#ifndef _mm512_reduce_max_epu32
static inline uint32_t _mm512_reduce_max_epu32(__m512i a)
{
    uint32_t most = 0;
    FOR_LANES(16) most = LANES_OF(a).unsigned_words[i] > most ? LANES_OF(a).unsigned_words[i] : most;
    return most;
}
#endif

#endif
