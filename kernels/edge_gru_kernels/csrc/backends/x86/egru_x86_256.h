/* The vector of eight words, in AVX2's instructions. */
#define EGRU_LANES 8

typedef __m256i vec;
#define V(name) _mm256_##name
#define VI(name) _mm256_##name##_si256
#define AS_FLOATS _mm256_castsi256_ps
#define AS_WORDS _mm256_castps_si256

enum { TABLE_PARTS = 2 };
typedef const int32_t *curve_table;

#include "egru_x86.h"

INLINE vec first_lanes(uint32_t count)
{
    return _mm256_cmpgt_epi32(all((int32_t)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_first(const void *from, uint32_t count)
{
    return _mm256_maskload_epi32(from, first_lanes(count));
}

INLINE vec load_shorts(const int16_t *from)
{
    return _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)from));
}

/* Masked stores are slow on AMD's cores. */
INLINE void store_first(void *to, uint32_t count, vec value)
{
    int32_t *next = to;
    __m128i part = _mm256_castsi256_si128(value);
    if (count & 4) {
        _mm_storeu_si128((__m128i *)next, part);
        part = _mm256_extracti128_si256(value, 1);
        next += 4;
    }
    if (count & 2) {
        memcpy(next, &part, 2 * sizeof *next);
        part = _mm_unpackhi_epi64(part, part);
        next += 2;
    }
    if (count & 1)
        memcpy(next, &part, sizeof *next);
}

INLINE uint32_t any_high_bits(vec value, uint32_t bits)
{
    return !_mm256_testz_si256(value, all((int32_t)bits));
}

INLINE uint32_t largest_unsigned(vec value)
{
    __m128i four = _mm_max_epu32(_mm256_castsi256_si128(value), _mm256_extracti128_si256(value, 1));
    __m128i two = _mm_max_epu32(four, _mm_unpackhi_epi64(four, four));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_epi64(two, 32)));
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return AS_WORDS(_mm256_blendv_ps(AS_FLOATS(otherwise), AS_FLOATS(if_negative), AS_FLOATS(test)));
}

INLINE vec add_products(vec sum, vec a, vec b)
{
    return _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
}

INLINE vec join_halves(vec low_of, vec high_of)
{
    return _mm256_blend_epi16(low_of, high_of, 0xaa);
}

INLINE vec join_words(vec even_of, vec odd_of)
{
    return _mm256_blend_epi32(even_of, odd_of, 0xaa);
}

INLINE vec table_part(const int16_t *table, uint32_t part)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + part));
}

/* A shuffle reaches eight coefficients, and gives zero where its index has the top bit set. */
INLINE vec coefficients(const vec *parts, vec segments)
{
    vec spread = _mm256_set1_epi16(0x0202);
    PIN(spread); /* or GCC makes three instructions of the multiply */
    vec doubled = _mm256_mullo_epi16(segments, spread);
    vec early = _mm256_add_epi8(doubled, _mm256_set1_epi16(0x7170));
    vec late = _mm256_sub_epi8(doubled, _mm256_set1_epi16(0x0f10));
    return _mm256_or_si256(_mm256_shuffle_epi8(parts[0], early), _mm256_shuffle_epi8(parts[1], late));
}

INLINE __m256i saturated(const vec *row)
{
    return _mm256_permute4x64_epi64(_mm256_packs_epi32(row[0], row[1]), 0xd8);
}

INLINE curve_table curve_table_of(const int32_t *terms)
{
    return terms;
}

/* Loading each segment's terms together and transposing them is quicker than four gathers. */
INLINE void look_up_terms(vec *terms, const curve_table *table, vec segments)
{
    int32_t starts[EGRU_LANES];
    store(starts, _mm256_slli_epi32(segments, 2));
#ifdef EGRU_GNU
    __asm__("" : "+m"(starts)); /* or each is extracted from the register, which is slower */
#endif
    vec rows[4];
    EACH(i, 4)
    rows[i] = _mm256_inserti128_si256(
        _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)(*table + starts[i]))),
        _mm_loadu_si128((const __m128i *)(*table + starts[4 + i])), 1);
    vec low[2] = {_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])};
    vec high[2] = {_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])};
    terms[0] = _mm256_unpacklo_epi64(low[0], low[1]), terms[1] = _mm256_unpackhi_epi64(low[0], low[1]);
    terms[2] = _mm256_unpacklo_epi64(high[0], high[1]), terms[3] = _mm256_unpackhi_epi64(high[0], high[1]);
}
