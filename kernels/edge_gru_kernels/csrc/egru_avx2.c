/* AVX2. Each 16-bit word holds two rows' weights, as 256 * high + (low + 128). One sum takes the word as it
 * is and another its high byte; the low row is recovered from the two at the end, modulo 2^32. */
#include "egru_backends.h"

#ifdef EGRU_X86
#include <immintrin.h>

#define EGRU_LANES 8
#ifdef __GNUC__
#define EGRU_TARGET __attribute__((target("avx2")))
#else
#define EGRU_TARGET
#endif

typedef __m256i vec;
#define V(name) _mm256_##name
#define VI(name) _mm256_##name##_si256
#define AS_FLOATS _mm256_castsi256_ps
#define AS_WORDS _mm256_castps_si256

enum { GROUP_PANELS = 2, COLUMN_STEP = 2, TERMS = 2, TILE_VECTORS = 5 };

#include "egru_x86.h"

static int runs_here(void)
{
    return cpu_has(1u << 5, 0, 0x6);
}

INLINE vec first_lanes(uint32_t count)
{
    return _mm256_cmpgt_epi32(all((int32_t)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_first(const void *from, uint32_t count)
{
    return count >= EGRU_LANES ? load(from) : _mm256_maskload_epi32(from, first_lanes(count));
}

/* Masked stores are slow on AMD's cores. */
INLINE void store_first(void *to, uint32_t count, vec value)
{
    int32_t *next = to;
    __m128i part = _mm256_castsi256_si128(value);
    if (count >= EGRU_LANES) {
        store(to, value);
        return;
    }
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

INLINE uint32_t any_bits(vec value, uint32_t bits)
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

/* A shuffle reaches eight coefficients, and gives zero where its index has the top bit set. */
INLINE vec coefficients(const int16_t *table, int power, vec segments)
{
    const __m128i *halves = (const __m128i *)(table + power * EGRU_SEGMENTS);
    vec doubled = _mm256_mullo_epi16(segments, _mm256_set1_epi16(0x0202));
    vec early = _mm256_add_epi8(doubled, _mm256_set1_epi16(0x7170));
    vec late = _mm256_sub_epi8(doubled, _mm256_set1_epi16(0x0f10));
    return _mm256_or_si256(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(halves)), early),
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(halves + 1)), late));
}

INLINE void store_narrowed(int16_t *to, const int32_t *from, vec half, vec shift)
{
    vec first = _mm256_srav_epi32(_mm256_add_epi32(load(from), half), shift);
    vec second = _mm256_srav_epi32(_mm256_add_epi32(load(from + EGRU_LANES), half), shift);
    store(to, _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xd8));
}

/* A missing column is left as a zero word; `column_sum` leaves it out too. */
static void pack_row(uint8_t *start, uint32_t panels, uint32_t lane, const int8_t *weights, uint32_t columns)
{
    uint32_t is_high = lane % PANEL / EGRU_LANES, flip = is_high ? 0 : 0x80;
    uint8_t *next =
        start + (TERMS * panels * PANEL + lane / PANEL * EGRU_LANES + lane % EGRU_LANES) * 4 + is_high;
    for (size_t column = 0; column < columns; column++)
        next[column / 2 * panels * sizeof(vec) + column % 2 * 2] =
            (uint8_t)((weights ? (uint8_t)weights[column] : 0) ^ flip);
}

INLINE int32_t column_sum(const int16_t *x, uint32_t columns)
{
    vec sums = all(0), places = _mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (; columns > 16; columns -= 16, x += 16)
        sums = add_products(sums, load(x), _mm256_set1_epi16(-1));
    sums = add_products(sums, load(x), _mm256_cmpgt_epi16(_mm256_set1_epi16((int16_t)columns), places));
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return egru_subtract(0, _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64(two, 32))));
}

/* Some of a group's panels, for some of the vectors. */
typedef struct part {
    uint32_t first_panel;
    uint32_t panels;
    size_t first_vector;
    uint32_t vectors;
} part;

/* Writes each vector's sums, two registers a panel. `raises` holds what the low rows' 128 adds. */
INLINE void multiply(vec sums[][2 * GROUP_PANELS], const uint8_t *start, uint32_t group_panels, part at,
                     const egru_operand *operand, const int32_t *raises)
{
    size_t stride = egru_padded(operand->width);
    const int16_t *x = operand->data + at.first_vector * stride, *end = x + operand->width;
    const uint8_t *next = term(start, group_panels, TERMS) + at.first_panel * sizeof(vec);
    EACH(v, at.vectors) EACH(p, at.panels)
    {
        sums[v][2 * p] = all(egru_subtract(0, raises[at.first_vector + v]));
        sums[v][2 * p + 1] = all(0);
    }
    do {
        EACH(p, at.panels)
        {
            vec both = load(next + p * sizeof(vec));
            PIN(both);
            vec high = _mm256_srai_epi16(both, 8);
            EACH(v, at.vectors)
            {
                vec pair = repeat_word(x + v * stride);
                sums[v][2 * p] = add_products(sums[v][2 * p], both, pair);
                sums[v][2 * p + 1] = add_products(sums[v][2 * p + 1], high, pair);
                PIN(sums[v][2 * p]);
                PIN(sums[v][2 * p + 1]);
            }
        }
        next += group_panels * sizeof(vec);
        x += COLUMN_STEP;
    } while (x < end);
    EACH(v, at.vectors)
    EACH(p, at.panels) sums[v][2 * p] =
        _mm256_sub_epi32(sums[v][2 * p], _mm256_slli_epi32(sums[v][2 * p + 1], 8));
}

INLINE void tile(const egru_product *product, const egru_operand *operand, const group *g,
                 const int32_t *raises, part at)
{
    vec sums[TILE_VECTORS][2 * GROUP_PANELS], fine[TILE_VECTORS][2 * GROUP_PANELS];
    multiply(sums, g->main, g->panels, at, operand, raises);
    if (g->residual) {
        multiply(fine, g->residual, g->panels, at, operand, raises);
        EACH(v, at.vectors)
        EACH(i, 2 * at.panels) sums[v][i] = _mm256_add_epi32(sums[v][i], _mm256_srai_epi32(fine[v][i], 8));
    }
    size_t row = at.first_panel * PANEL;
    EACH(v, at.vectors)
    finish(product, sums[v], 2 * at.panels, term(g->main, g->panels, FACTORS) + row * sizeof(int32_t),
           term(g->main, g->panels, BIASES) + row * sizeof(int32_t),
           product->out + (at.first_vector + v) * product->out_stride + g->row + row,
           product->gap + operand->shifts[at.first_vector + v]);
}

#define TILE(first_panel, panels, vectors)                                                                   \
    tile(&p, &o, &g, raises, (part){first_panel, panels, first, vectors})

EGRU_TARGET static void linear(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    int32_t raises[EGRU_BLOCK_ROWS];
    for (size_t vector = 0; vector < o.count; vector++)
        raises[vector] = egru_left(column_sum(o.data + vector * egru_padded(o.width), o.width), 7);
    for (uint32_t done = 0, count = group_count(p.matrix); done < count; done++) {
        group g = group_at(p.matrix, p.packed, p.backwards ? count - 1 - done : done);
        size_t first = 0;
        if (o.count == 1 && g.panels == GROUP_PANELS) {
            TILE(0, GROUP_PANELS, 1);
            continue;
        }
        for (size_t left; (left = o.count - first) > 0; first += left < TILE_VECTORS ? left : TILE_VECTORS) {
            for (uint32_t panel = 0; panel < g.panels; panel++) {
                if (left >= TILE_VECTORS)
                    TILE(panel, 1, TILE_VECTORS);
                else if (left == 4)
                    TILE(panel, 1, 4);
                else if (left == 3)
                    TILE(panel, 1, 3);
                else if (left == 2)
                    TILE(panel, 1, 2);
                else
                    TILE(panel, 1, 1);
            }
        }
    }
}

const egru_backend egru_avx2_backend = X86_BACKEND("avx2");
#endif
