/* AVX-512 with VNNI. Each 16-bit activation is split into two bytes, and each byte has sums of its own. */
#include "egru_backends.h"

#ifdef EGRU_X86
#include "egru_x86_intrinsics.h"

#define EGRU_LANES 16
#if defined(__clang__)
#define EGRU_TARGET                                                                                          \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi2"), min_vector_width(512)))
#elif defined(__GNUC__)
#define EGRU_TARGET                                                                                          \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi2,prefer-vector-width=512")))
#else
#define EGRU_TARGET
#endif

typedef __m512i vec;
#define V(name) _mm512_##name
#define VI(name) _mm512_##name##_si512
#define AS_FLOATS _mm512_castsi512_ps
#define AS_WORDS _mm512_castps_si512

enum { GROUP_PANELS = 4, CORRECTIONS = 2, TABLE_PARTS = 1, TILE_VECTORS = 3 };
#define BYTE_VECTORS 4

typedef struct curve_table {
    vec powers[4][EGRU_CURVE_SEGMENTS / EGRU_LANES]; /* in registers */
} curve_table;

#include "egru_x86_vnni.h"

#include "egru_x86.h"

static int runs_here(void)
{
    uint32_t bmi2 = 1u << 8, f = 1u << 16, dq = 1u << 17, bw = 1u << 30, vl = 1u << 31, vnni = 1u << 11;
    return cpu_has(bmi2 | f | dq | bw | vl, vnni, 0, 0xe6);
}

INLINE __mmask16 first_lanes(uint32_t count)
{
    return (__mmask16)_bzhi_u32(0xffff, count);
}

INLINE vec load_first(const void *from, uint32_t count)
{
    return _mm512_maskz_loadu_epi32(first_lanes(count), from);
}

INLINE vec load_shorts(const int16_t *from)
{
    return _mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)from));
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    _mm512_mask_storeu_epi32(to, first_lanes(count), value);
}

INLINE uint32_t any_high_bits(vec value, uint32_t bits)
{
    return _mm512_test_epi32_mask(value, all((int32_t)bits));
}

INLINE uint32_t largest_unsigned(vec value)
{
    return _mm512_reduce_max_epu32(value);
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return _mm512_mask_mov_epi32(otherwise, _mm512_movepi32_mask(test), if_negative);
}

INLINE vec add_products(vec sum, vec a, vec b)
{
    return _mm512_dpwssd_epi32(sum, a, b);
}

INLINE vec join_halves(vec low_of, vec high_of)
{
    return _mm512_ternarylogic_epi32(low_of, high_of, all(0xffff), 0xe4);
}

INLINE vec join_words(vec even_of, vec odd_of)
{
    return _mm512_mask_mov_epi32(even_of, 0xaaaa, odd_of);
}

INLINE vec table_part(const int16_t *table, uint32_t part)
{
    return _mm512_zextsi256_si512(_mm256_loadu_si256((const __m256i *)table + part));
}

INLINE vec coefficients(const vec *parts, vec segments)
{
    return _mm512_permutexvar_epi16(segments, parts[0]);
}

INLINE curve_table curve_table_of(const int32_t *terms)
{
    curve_table table;
    vec fourths = _mm512_set_epi32(28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0);
    EACH(part, 4) EACH(power, 4)
    {
        const int32_t *own = terms + part * 4 * EGRU_LANES;
        vec places = add(fourths, all((int32_t)power)), halves[2];
        EACH(i, 2) halves[i] = _mm512_permutex2var_epi32(load(own + 32 * i), places, load(own + 32 * i + 16));
        table.powers[power][part] = _mm512_mask_mov_epi32(halves[0], 0xff00, halves[1]);
    }
    return table;
}

INLINE void look_up_terms(vec *terms, const curve_table *table, vec segments)
{
    __mmask16 is_upper = _mm512_test_epi32_mask(segments, all(32));
    EACH(power, 4)
    {
        const vec *parts = table->powers[power];
        terms[power] =
            _mm512_mask_mov_epi32(_mm512_permutex2var_epi32(parts[0], segments, parts[1]), is_upper,
                                  _mm512_permutex2var_epi32(parts[2], segments, parts[3]));
    }
}

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    store_split(to, _mm512_cvtsepi32_epi16(row[0]));
}

INLINE void store_bytes(uint8_t *to, const vec *row)
{
    _mm_storeu_si128((__m128i *)to, _mm_xor_si128(_mm512_cvtepi32_epi8(row[0]), _mm_set1_epi8(INT8_MIN)));
}

INLINE vec add_dots(vec sum, vec activations, vec weights)
{
#ifdef EGRU_GNU /* the intrinsic makes GCC copy each sum to another register and back */
    __asm__("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(activations), "v"(weights));
    return sum;
#else
    return _mm512_dpbusd_epi32(sum, activations, weights);
#endif
}

typedef vec group_sums[GROUP_PANELS];

INLINE void add_step(group_sums *low, group_sums *high, const uint8_t **next, const int16_t **x,
                     size_t stride, uint32_t panels, uint32_t vectors)
{
    vec weights[GROUP_PANELS];
    EACH(p, panels)
    {
        weights[p] = load(*next + p * sizeof(vec));
        PIN(weights[p]);
    }
    EACH(v, vectors)
    {
        vec low_bytes = repeat_word(*x + v * stride), high_bytes = repeat_word(*x + v * stride + 2);
        EACH(p, panels) low[v][p] = add_dots(low[v][p], low_bytes, weights[p]);
        EACH(p, panels) high[v][p] = add_dots(high[v][p], high_bytes, weights[p]);
    }
    *next += panels * LINE;
    *x += COLUMN_STEP;
}

/* Adds one group's products with `vectors` vectors to `sums`. */
INLINE void accumulate(group_sums *sums, const uint8_t *start, uint32_t panels, const int16_t *x,
                       uint32_t vectors, uint32_t columns)
{
    uint32_t sets = vectors > 1 || panels > 2 ? 1 : 4 / panels;
    group_sums low[4], high[4];
    EACH(v, vectors * sets) EACH(p, panels)
    {
        low[v][p] = high[v][p] = all(0);
        if (v < vectors)
            low[v][p] = add(sums[v][p], load(term(start, panels, CORRECTIONS) + p * sizeof(vec)));
    }
    const uint8_t *next = term(start, panels, TERMS);
    EACH_STEP((columns + COLUMN_STEP - 1) / COLUMN_STEP, set, sets,
              add_step(low + set, high + set, &next, &x, egru_padded(columns), panels, vectors));
    EACH(v, vectors) EACH(p, panels)
    {
        sums[v][p] = all(0);
        EACH(set, sets)
        sums[v][p] = add(add(sums[v][p], low[v + set][p]), _mm512_slli_epi32(high[v + set][p], 8));
    }
}

INLINE void tile(const egru_product *product, const egru_operand *operand, const group *g, uint32_t panels,
                 size_t first, uint32_t vectors)
{
    const int16_t *x = operand->data + first * egru_padded(operand->width);
    group_sums sums[TILE_VECTORS];
    EACH(v, vectors) EACH(p, panels) sums[v][p] = all(0);
    if (g->residual) {
        accumulate(sums, product->packed + g->residual, panels, x, vectors, operand->width);
        EACH(v, vectors) EACH(p, panels) sums[v][p] = _mm512_srai_epi32(sums[v][p], 8);
    }
    accumulate(sums, product->packed + g->main, panels, x, vectors, operand->width);
    finisher to = finisher_of(product, g, panels, 0, first, panels);
    EACH(v, vectors) finish(product, &to, sums[v], panels, fall_of(product, operand, first + v));
}

INLINE void tiles(const egru_product *product, const egru_operand *operand, const group *g, uint32_t panels)
{
    size_t first = 0;
    for (; first + TILE_VECTORS <= operand->count; first += TILE_VECTORS)
        tile(product, operand, g, panels, first, TILE_VECTORS);
    if (operand->count - first == 2)
        tile(product, operand, g, panels, first, 2);
    else if (operand->count - first == 1)
        tile(product, operand, g, panels, first, 1);
}

EGRU_TARGET static void linear(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    EACH_GROUP(g, &p)
    {
        if (g->panels == 4)
            tiles(&p, &o, g, 4);
        else if (g->panels == 3)
            tiles(&p, &o, g, 3);
        else if (g->panels == 2)
            tiles(&p, &o, g, 2);
        else
            tiles(&p, &o, g, 1);
    }
}

#ifdef EGRU_CROSSED
#include "egru_avx512_crossed.h"

static int runs_on_amd(void)
{
    uint32_t maker[4] = {0};
    __get_cpuid(0, maker, maker + 1, maker + 2, maker + 3);
    return maker[1] == signature_AMD_ebx && runs_here();
}

static int runs_on_others(void)
{
    return !runs_on_amd() && runs_here();
}

/* Callers see one backend, since a CPU runs only one of the two. */
const egru_backend egru_avx512_crossed_backend =
    SIMD_BACKEND_WITH("avx512-vnni", runs_on_amd, narrow_crossed, linear_crossed);
const egru_backend egru_avx512_backend = SIMD_BACKEND("avx512-vnni", runs_on_others);
#else
const egru_backend egru_avx512_backend = SIMD_BACKEND("avx512-vnni", runs_here);
#endif
#endif
