/* AVX2. Each 16-bit word holds two rows' weights, as 256 * high + (low + 128). One sum takes the word as it
 * is and another its high byte; the low row is recovered from the two at the end, modulo 2^32. */
#include "egru_backends.h"

#ifdef EGRU_X86
#include "egru_x86_intrinsics.h"

#ifdef EGRU_GNU
#define EGRU_TARGET __attribute__((target("avx2")))
#else
#define EGRU_TARGET
#endif

enum { GROUP_PANELS = 4, COLUMN_STEP = 4, CROSSINGS = 2, TERMS = 3, TILE_VECTORS = 5 };
#define OWN_LINES

#include "egru_x86_256.h"

static int runs_here(void)
{
    return cpu_has(1u << 5, 0, 0, 0x6);
}

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    store(to, saturated(row));
}

/* A line has a register for each pair of columns. A panel's first eight rows are the low ones. */
static inline size_t place_in_line(uint32_t row, uint32_t column)
{
    return column / 2 * sizeof(vec) + row % EGRU_LANES * 4 + column % 2 * 2 + row % PANEL / EGRU_LANES;
}

static inline uint8_t inverted_bits(uint32_t row)
{
    return row % PANEL < EGRU_LANES ? 128 : 0;
}

/* The CROSSINGS. */
static inline int32_t third_term(const egru_matrix *matrix, uint32_t row, const int8_t *weights)
{
    int32_t crossing = 0;
    for (size_t first = 0; first < matrix->columns; first += COLUMN_STEP) {
        int32_t w[COLUMN_STEP];
        EACH(i, COLUMN_STEP)
        {
            w[i] = (weights && first + i < matrix->columns ? weights[first + i] : 0) + inverted_bits(row);
        }
        crossing = egru_subtract(crossing, w[0] * w[2] + w[1] * w[3]);
    }
    return crossing;
}

/* GCC copies each sum to another register and back around the intrinsic, which halves the speed. */
INLINE void accumulate(vec *sum, vec a, vec b)
{
#ifdef EGRU_GNU
    __asm__ volatile("vpaddd {%1, %0, %0|%0, %0, %1}" : "+x"(*sum) : "x"(_mm256_madd_epi16(a, b)));
#else
    *sum = add_products(*sum, a, b);
#endif
}

/* Turns the sums of whole words and of their high bytes into those of the low and high rows. */
INLINE void recover_low(vec *sums)
{
    EACH(i, 2) PIN(sums[i]);
    sums[0] = _mm256_sub_epi32(sums[0], _mm256_slli_epi32(sums[1], 8));
}

/* The sum of all lanes, in each. */
INLINE vec total(vec parts)
{
    parts = _mm256_add_epi32(parts, _mm256_permute2x128_si256(parts, parts, 1));
    parts = _mm256_add_epi32(parts, _mm256_shuffle_epi32(parts, 0x4e));
    return _mm256_add_epi32(parts, _mm256_shuffle_epi32(parts, 0xb1));
}

/* Takes out what the low rows' 128 adds to their sums. */
INLINE vec lowering(const int16_t *x, size_t width)
{
    vec parts = _mm256_madd_epi16(load(x), _mm256_set1_epi16(-128));
    for (size_t i = EGRU_ROW_WORDS; i < width; i += EGRU_ROW_WORDS)
        parts = add_products(parts, load(x + i), _mm256_set1_epi16(-128));
    return total(parts);
}

/* ---- One vector ---- */

enum { PREFETCH_BYTES = 1536 };

INLINE void prefetch(const uint8_t *from, uintptr_t distance)
{
    _mm_prefetch((const char *)((uintptr_t)from + distance), _MM_HINT_T0);
}

/* A vector without its leading and trailing steps of zeros: of a one-hot input or a fresh state, one step. */
typedef struct span {
    const int16_t *first;
    const int16_t *last;
    size_t skipped; /* columns before the first step */
} span;

static inline int is_zero_step(const int16_t *x)
{
    uint64_t step;
    memcpy(&step, x, sizeof step);
    return !step;
}

static inline span span_of(const egru_operand *operand, size_t vector)
{
    const int16_t *x = operand->data + vector * egru_padded(operand->width);
    span found = {x, x + (operand->width - 1) / COLUMN_STEP * COLUMN_STEP, 0};
    while (is_zero_step(found.last) && found.last > x)
        found.last -= COLUMN_STEP;
    while (is_zero_step(found.first) && found.first < found.last)
        found.first += COLUMN_STEP;
    found.skipped = (size_t)(found.first - x);
    return found;
}

INLINE void multiply_one(vec *sums, const uint8_t *start, uint32_t panels, const span *over, vec lowered)
{
    const uint8_t *next = term(start, panels, TERMS) + over->skipped * panels * PANEL;
    const int16_t *x = over->first;
    EACH(i, 2 * panels)
    {
        sums[i] = i % 2 ? all(0) : lowered;
        PIN(sums[i]);
    }
    do {
        vec numbers[2] = {repeat_word(x), repeat_word(x + 2)};
        EACH(p, panels)
        {
            prefetch(next, PREFETCH_BYTES);
            EACH(pair, 2)
            {
                vec both = load(next + pair * sizeof(vec));
                PIN(both);
                accumulate(sums + 2 * p + 1, _mm256_srai_epi16(both, 8), numbers[pair]);
                accumulate(sums + 2 * p, both, numbers[pair]);
            }
            next += LINE;
        }
        x += COLUMN_STEP;
    } while (x <= over->last);
    EACH(p, panels) recover_low(sums + 2 * p);
}

INLINE void add_residual(vec *sums, const vec *fine, uint32_t count)
{
    EACH(i, count) sums[i] = _mm256_add_epi32(sums[i], _mm256_srai_epi32(fine[i], 8));
}

INLINE void group_for_one(const egru_product *product, const span *x, const group *g, uint32_t panels,
                          vec lowered, size_t vector, int32_t fall)
{
    vec sums[2 * GROUP_PANELS], fine[2 * GROUP_PANELS];
    const uint8_t *start = product->packed + g->main;
    multiply_one(sums, start, panels, x, lowered);
    if (g->residual) {
        multiply_one(fine, product->packed + g->residual, panels, x, lowered);
        add_residual(sums, fine, 2 * panels);
    }
    finisher to = finisher_of(product, g, panels, 0, vector, 2 * panels);
    finish(product, &to, sums, 2 * panels, fall);
}

EGRU_TARGET NOINLINE static void linear_for_one(const egru_product *product, const egru_operand *operand,
                                                size_t vector)
{
    const span x = span_of(operand, vector);
    vec lowered = lowering(x.first - x.skipped, operand->width);
    int32_t fall = fall_of(product, operand, vector);
    EACH_GROUP(g, product)
    {
        if (g->is_halved)
            continue;
        if (g->panels == 4)
            group_for_one(product, &x, g, 4, lowered, vector, fall);
        else if (g->panels == 3)
            group_for_one(product, &x, g, 3, lowered, vector, fall);
        else if (g->panels == 2)
            group_for_one(product, &x, g, 2, lowered, vector, fall);
        else
            group_for_one(product, &x, g, 1, lowered, vector, fall);
    }
}

/* ---- Several vectors ----
 * They go a panel at a time, in tiles of a few vectors. Each kind of tile has a function to itself: in a
 * larger one, GCC runs out of registers. */

typedef struct batch {
    vec sums[EGRU_BLOCK_ROWS][2];        /* each vector's, for the low and high rows of the panel at hand */
    int32_t lowered[EGRU_BLOCK_ROWS];    /* where its first sum starts, in a plain tile */
    int32_t crossed[2][EGRU_BLOCK_ROWS]; /* and both, in a crossed one */
    const int16_t *x;
    size_t stride;
    size_t width;
    const uint8_t *weights;   /* the panel's */
    const uint8_t *crossings; /* NULL to go on from the sums so far */
    size_t pitch;             /* from one step's line to the next */
} batch;

INLINE void plain_tile(batch *b, size_t first, uint32_t vectors)
{
    const uint8_t *next = b->weights;
    size_t stride = b->stride, pitch = b->pitch;
    const int16_t *x = b->x + first * stride, *end = x + b->width;
    vec sums[TILE_VECTORS][2];
    EACH(v, vectors) EACH(i, 2)
    {
        sums[v][i] = all(i ? 0 : b->lowered[first + v]);
        PIN(sums[v][i]);
    }
    do {
        EACH(pair, 2)
        {
            vec both = load(next + pair * sizeof(vec));
            PIN(both);
            vec high = _mm256_srai_epi16(both, 8);
            EACH(v, vectors)
            {
                vec numbers = repeat_word(x + v * stride + 2 * pair);
                accumulate(sums[v] + 1, high, numbers);
                accumulate(sums[v], both, numbers);
            }
        }
        next += pitch;
        x += COLUMN_STEP;
    } while (x < end);
    EACH(v, vectors)
    {
        recover_low(sums[v]);
        EACH(i, 2) b->sums[first + v][i] = sums[v][i];
    }
}

#define PLAIN_TILES(vectors)                                                                                 \
    EGRU_TARGET NOINLINE static void plain_tiles_##vectors(batch *b, size_t first, size_t end)               \
    {                                                                                                        \
        for (; first < end; first += vectors)                                                                \
            plain_tile(b, first, vectors);                                                                   \
    }
PLAIN_TILES(1)
PLAIN_TILES(2)
PLAIN_TILES(3)
PLAIN_TILES(4)
PLAIN_TILES(5)

INLINE void multiply_plain(batch *b, size_t first, size_t end)
{
    size_t rest = (end - first) % TILE_VECTORS;
    if (rest == 1 && end - first > 1) /* six vectors go as three and three, since a lone one is slow */
        rest = 6;
    if (end - rest > first)
        plain_tiles_5(b, first, end - rest);
    if (rest == 4)
        plain_tiles_4(b, end - rest, end);
    else if (rest >= 3)
        plain_tiles_3(b, end - rest, end);
    else if (rest)
        (rest == 2 ? plain_tiles_2 : plain_tiles_1)(b, end - rest, end);
}

/* Winograd's identity: x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1. It trades half the multiplies for
 * additions, which AMD's cores have more ports for. The 16-bit sums need one bit of headroom. */
enum {
    CROSSED_VECTORS = 4,
    CROSSED_LEAST_VECTORS = 8,
    CROSSED_LEAST_COLUMNS = 32,
    CROSSED_BLOCK = 512 /* columns, whose widened weights fill half the first cache */
};

/* A panel's first tile leaves its weights in `wide` as 16-bit numbers, for the others. */
INLINE void crossed_tile(batch *b, size_t first, vec *wide, int is_first)
{
    const uint8_t *next = b->weights;
    size_t stride = b->stride, pitch = b->pitch;
    const int16_t *x = b->x + first * stride, *end = x + b->width;
    vec sums[CROSSED_VECTORS][2], w[2][2];
    EACH(v, CROSSED_VECTORS) EACH(i, 2)
    {
        sums[v][i] = LIKELY(b->crossings != NULL)
                         ? add(all(b->crossed[i][first + v]), load(b->crossings + i * sizeof(vec)))
                         : b->sums[first + v][i];
        PIN(sums[v][i]);
    }
    do {
        EACH(pair, 2)
        {
            if (is_first) {
                vec both = load(next + pair * sizeof(vec));
                PIN(both);
                wide[2 * pair + 1] = w[pair][1] = _mm256_srai_epi16(both, 8);
                wide[2 * pair] = w[pair][0] = bits_and(both, all(0x00ff00ff));
            } else {
                EACH(i, 2) w[pair][i] = wide[2 * pair + i];
            }
            EACH(i, 2) PIN(w[pair][i]);
        }
        EACH(v, CROSSED_VECTORS)
        {
            vec x0 = repeat_word(x + v * stride), x1 = repeat_word(x + v * stride + 2);
            EACH(i, 2) accumulate(sums[v] + i, _mm256_add_epi16(x0, w[1][i]), _mm256_add_epi16(x1, w[0][i]));
        }
        next += pitch;
        wide += 4;
        x += COLUMN_STEP;
    } while (x < end);
    EACH(v, CROSSED_VECTORS) EACH(i, 2)
    {
        PIN(sums[v][i]);
        b->sums[first + v][i] = sums[v][i];
    }
}

EGRU_TARGET NOINLINE static void first_crossed_tile(batch *b, vec *wide)
{
    crossed_tile(b, 0, wide, 1);
}

EGRU_TARGET NOINLINE static void later_crossed_tiles(batch *b, size_t end, vec *wide)
{
    for (size_t first = CROSSED_VECTORS; first < end; first += CROSSED_VECTORS)
        crossed_tile(b, first, wide, 0);
}

EGRU_TARGET NOINLINE static void multiply_crossed(batch *b, size_t end)
{
    vec wide[CROSSED_BLOCK];
    const int16_t *x = b->x;
    size_t width = b->width;
    for (size_t column = 0; column < width; column += CROSSED_BLOCK) {
        b->x = x + column;
        b->width = width - column < CROSSED_BLOCK ? width - column : CROSSED_BLOCK;
        first_crossed_tile(b, wide);
        later_crossed_tiles(b, end, wide);
        b->weights += b->width / COLUMN_STEP * b->pitch;
        b->crossings = NULL;
    }
    b->x = x;
    b->width = width;
}

/* Fills in the sums for one panel of the group at `start`. The first `crossed` vectors go in such tiles. */
INLINE void multiply(batch *b, size_t crossed, size_t count, const uint8_t *start, uint32_t panels,
                     uint32_t index)
{
    b->weights = term(start + index * LINE, panels, TERMS);
    b->crossings = term(start + index * LINE, panels, CROSSINGS);
    b->pitch = panels * LINE;
    if (crossed < count)
        multiply_plain(b, crossed, count);
    if (crossed)
        multiply_crossed(b, crossed);
}

/* Each of four vectors' sum of lanes. */
INLINE __m128i totals(const vec *parts)
{
    vec sums =
        _mm256_hadd_epi32(_mm256_hadd_epi32(parts[0], parts[1]), _mm256_hadd_epi32(parts[2], parts[3]));
    return _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
}

/* Works out where four vectors' sums start: at their lowerings and, in crossed tiles, less their x0 x1. */
INLINE void find_starts(batch *b, size_t first, int is_crossed)
{
    const int16_t *x = b->x + first * b->stride;
    vec lowered[4], crossed[4];
    EACH(v, 4) lowered[v] = crossed[v] = all(0);
    size_t i = 0;
    do {
        EACH(v, 4)
        {
            vec numbers = load(x + v * b->stride + i);
            accumulate(lowered + v, numbers, _mm256_set1_epi16(-128));
            if (is_crossed)
                accumulate(crossed + v, numbers, _mm256_srli_epi64(numbers, 32));
        }
    } while ((i += EGRU_ROW_WORDS) < b->stride);
    if (is_crossed) {
        _mm_storeu_si128((__m128i *)(b->crossed[0] + first), _mm_sub_epi32(totals(lowered), totals(crossed)));
        _mm_storeu_si128((__m128i *)(b->crossed[1] + first),
                         _mm_sub_epi32(_mm_setzero_si128(), totals(crossed)));
    } else {
        _mm_storeu_si128((__m128i *)(b->lowered + first), totals(lowered));
    }
}

EGRU_TARGET NOINLINE static void linear_for_many(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    size_t count = operand->count, fours = count / 4 * 4;
    int gains =
        operand->bits < 15 && count >= CROSSED_LEAST_VECTORS && operand->width >= CROSSED_LEAST_COLUMNS;
    size_t crossed = gains ? fours : 0;
    batch b;
    b.x = operand->data;
    b.stride = egru_padded(operand->width);
    b.width = operand->width;
    for (size_t first = 0; first < crossed; first += 4)
        find_starts(&b, first, 1);
    for (size_t first = crossed; first < fours; first += 4)
        find_starts(&b, first, 0);
    for (size_t v = fours; v < count; v++)
        b.lowered[v] = _mm256_cvtsi256_si32(lowering(b.x + v * b.stride, b.width));
    int32_t falls[EGRU_BLOCK_ROWS], signs = 0;
    for (size_t v = 0; v < count; v++)
        signs |= falls[v] = fall_of(&p, operand, v);

    vec fine[EGRU_BLOCK_ROWS][2];
    EACH_GROUP(g, &p)
    {
        for (uint32_t index = 0; !g->is_halved && index < g->panels; index++) {
            if (g->residual) {
                multiply(&b, crossed, count, p.packed + g->residual, g->panels, index);
                memcpy(fine, b.sums, count * sizeof *fine);
            }
            multiply(&b, crossed, count, p.packed + g->main, g->panels, index);
            for (size_t v = 0; g->residual && v < count; v++)
                add_residual(b.sums[v], fine[v], 2);
            finisher to = finisher_of(&p, g, g->panels, index * PANEL, 0, 2);
            for (size_t v = 0; signs >= 0 && v < count; v++)
                finish_falling(&p, &to, b.sums[v], 2, falls[v]);
            for (size_t v = 0; signs < 0 && v < count; v++)
                finish(&p, &to, b.sums[v], 2, falls[v]);
        }
    }
}

/* Whether the vectors' spans are so short that they are quicker one by one. */
static int is_sparse(const egru_operand *operand)
{
    for (size_t vector = 0; vector < operand->count; vector++) {
        span x = span_of(operand, vector);
        if ((size_t)(x.last - x.first + COLUMN_STEP) > operand->width / 4)
            return 0;
    }
    return 1;
}

#include "egru_avx2_halved.h"

static void linear(const egru_product *product, const egru_operand *operand)
{
    if (egru_takes_bytes(product->matrix)) {
        uint32_t halved = 0;
        EACH_GROUP(g, product) halved += g->is_halved;
        if (halved)
            linear_halved(product, operand);
        if (halved == group_count(product->matrix))
            return;
    }
    if (operand->count == 1)
        linear_for_one(product, operand, 0);
    else if (is_sparse(operand))
        for (size_t vector = 0; vector < operand->count; vector++)
            linear_for_one(product, operand, vector);
    else
        linear_for_many(product, operand);
}

const egru_backend egru_avx2_backend = SIMD_BACKEND("avx2", runs_here);
#endif
