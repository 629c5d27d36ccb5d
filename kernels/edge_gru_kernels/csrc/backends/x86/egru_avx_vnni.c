/* AVX-VNNI, the 256-bit dot product of CPUs such as Intel's N100. */
#include "egru_backends.h"

#ifdef EGRU_AVX_VNNI
#include "egru_x86_intrinsics.h"

#ifdef EGRU_GNU
#define EGRU_TARGET __attribute__((target("avx2,avxvnni")))
#else
#define EGRU_TARGET
#endif

/* A tile's twelve sums leave four registers for its weights and numbers. */
enum { GROUP_PANELS = 2, TILE_VECTORS = 3, PLANES = 2 };
#define BYTE_VECTORS 3

typedef const int16_t *numbers; /* each stays in memory until its turn */

#include "egru_x86_vnni.h"

#include "egru_x86_256.h"

#include "egru_simd_tiles.h"

static int runs_here(void)
{
    uint32_t avx2 = 1u << 5, vnni = 1u << 4;
    return cpu_has(avx2, 0, vnni, 0x6);
}

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    store_split(to, saturated(row));
}

INLINE void store_bytes(uint8_t *to, const vec *row)
{
    vec shorts = saturated(row);
    __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128((__m128i *)to, _mm_xor_si128(bytes, _mm_set1_epi8(INT8_MIN)));
}

INLINE vec add_dots(vec sum, vec bytes, vec weights)
{
#if defined(EGRU_GNU) && !defined(__clang__) /* the intrinsic makes GCC copy each sum and spill some */
    __asm__("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(bytes), "x"(weights));
    return sum;
#else
    return _mm256_dpbusd_avx_epi32(sum, bytes, weights);
#endif
}

INLINE numbers load_numbers(const int16_t *x)
{
    return x;
}

INLINE void add_step(panel_sums *sums, const int8_t *weights, const numbers *x, uint32_t vectors)
{
    vec rows[QUADS];
    EACH(q, QUADS) rows[q] = load(weights + q * sizeof(vec));
    EACH_VECTOR(v, vectors) EACH(plane, PLANES)
    {
        vec bytes = repeat_word(x[v] + 2 * plane);
        EACH(q, QUADS) sums[v][q][plane] = add_dots(sums[v][q][plane], bytes, rows[q]);
    }
}

const egru_backend egru_avx_vnni_backend = SIMD_BACKEND("avx-vnni", runs_here);
#endif
