/* Products of many vectors for AMD's cores, which can add on twice as many ports as they multiply.
 *
 * Winograd's identity, as in egru_avx2.c, trades half of a panel's multiplies for additions. One panel of
 * each group is multiplied plainly, which evens the load: together that is a third faster than bytes are. */

enum {
    CROSSED_VECTORS = 4,
    CROSSED_LEAST_VECTORS = 8,
    CROSSED_LEAST_COLUMNS = 48,
    CROSSED_BLOCK = 256 /* columns, whose widened weights stay in the first cache */
};

/* The 16-bit sums need one bit of headroom. */
static int is_crossed(const egru_operand *operand)
{
    return operand->count >= CROSSED_LEAST_VECTORS && operand->bits < 15 &&
           operand->width >= CROSSED_LEAST_COLUMNS;
}

/* A crossed operand has plain signed words. */
INLINE void store_plain(int16_t *to, const vec *row)
{
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtsepi32_epi16(row[0]));
}

EGRU_TARGET NOINLINE static void narrow_for_many(const egru_operand *operand, const int32_t *in,
                                                 size_t stride)
{
    narrow_rows(store_plain, operand, in, stride, egru_padded(operand->width), searches_together(operand));
}

static void narrow_crossed(const egru_operand *operand, const int32_t *in, size_t stride)
{
    if (LIKELY(!is_crossed(operand)))
        narrow(operand, in, stride);
    else
        narrow_for_many(operand, in, stride);
}

/* Two of each row's four weights, from `first` on, as words. */
INLINE vec widened(vec weights, int32_t first)
{
    vec places =
        add(_mm512_set4_epi32(0x0d800c80, 0x09800880, 0x05800480, 0x01800080), all(first * 0x01000100));
    return _mm512_srai_epi16(_mm512_shuffle_epi8(weights, places), 8);
}

typedef struct crossing {
    vec wide[CROSSED_BLOCK / COLUMN_STEP * GROUP_PANELS * 2]; /* each panel's w0 w1, then its w2 w3 */
    vec sums[EGRU_BLOCK_ROWS][GROUP_PANELS];
    vec weights_own[GROUP_PANELS]; /* the sum of w0 w2 + w1 w3 */
    int32_t own[EGRU_BLOCK_ROWS];  /* minus each vector's x0 x2 + x1 x3 */
    const egru_operand *operand;
} crossing;

/* As assembly, these stay in their order. GCC would start on later ones, and run out of registers. */
INLINE void add_pairs(vec *sum, vec a, vec b)
{
    __asm__ volatile("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(*sum) : "v"(a), "v"(b));
}

INLINE vec add_shorts(vec a, vec b)
{
    vec sum;
    __asm__ volatile("vpaddw {%2, %1, %0|%0, %1, %2}" : "=v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE vec repeated(const int16_t *from)
{
    vec numbers = repeat_word(from);
    __asm__ volatile("" : "+v"(numbers));
    return numbers;
}

INLINE int is_plain_panel(uint32_t panel, uint32_t panels)
{
    return panel == 0 && panels > 1;
}

/* The first tile widens the weights at `next` for the others. */
INLINE void crossed_tile(crossing *c, size_t first, uint32_t vectors, const uint8_t *next, uint32_t panels,
                         size_t column, size_t end, int has_sums, int widens)
{
    size_t stride = egru_padded(c->operand->width), count = c->operand->count;
    const int16_t *x[CROSSED_VECTORS];
    vec sums[CROSSED_VECTORS][GROUP_PANELS], own[GROUP_PANELS], *wide = c->wide;
    EACH(p, panels) own[p] = all(0);
    EACH(v, vectors)
    {
        size_t vector = first + v < count ? first + v : first;
        x[v] = c->operand->data + vector * stride;
        EACH(p, panels)
        {
            sums[v][p] = has_sums ? c->sums[vector][p] : all(0);
            PIN(sums[v][p]);
        }
    }
    for (; column < end; column += COLUMN_STEP, wide += 2 * panels) {
        vec w[GROUP_PANELS][2];
        EACH(p, panels)
        {
            if (widens) {
                vec both = load(next);
                PIN(both);
                _mm_prefetch((const char *)((uintptr_t)next + 1024), _MM_HINT_T0);
                EACH(i, 2) wide[2 * p + i] = w[p][i] = widened(both, 2 * (int32_t)i);
                next += sizeof(vec);
                if (!is_plain_panel(p, panels))
                    add_pairs(own + p, w[p][0], w[p][1]);
            } else {
                EACH(i, 2) w[p][i] = wide[2 * p + i];
            }
            EACH(i, 2) PIN(w[p][i]);
        }
        EACH(v, vectors)
        {
            vec early = repeated(x[v] + column), late = repeated(x[v] + column + 2);
            EACH(p, panels)
            {
                if (is_plain_panel(p, panels))
                    add_pairs(sums[v] + p, early, w[p][0]);
                else
                    add_pairs(sums[v] + p, add_shorts(early, w[p][1]), add_shorts(late, w[p][0]));
            }
            if (is_plain_panel(0, panels))
                add_pairs(sums[v], late, w[0][1]);
        }
    }
    EACH(v, vectors) EACH(p, panels)
    {
        PIN(sums[v][p]);
        c->sums[first + v][p] = sums[v][p];
    }
    if (widens)
        EACH(p, panels) c->weights_own[p] = add(c->weights_own[p], own[p]);
}

#define CROSSED_TILES(panels)                                                                                \
    EGRU_TARGET NOINLINE static void crossed_tiles_##panels(crossing *c, const uint8_t *next, size_t column, \
                                                            size_t end, int has_sums)                        \
    {                                                                                                        \
        crossed_tile(c, 0, CROSSED_VECTORS, next, panels, column, end, has_sums, 1);                         \
        for (size_t first = CROSSED_VECTORS; first < c->operand->count; first += CROSSED_VECTORS)            \
            crossed_tile(c, first, CROSSED_VECTORS, next, panels, column, end, has_sums, 0);                 \
    }
CROSSED_TILES(1)
CROSSED_TILES(2)
CROSSED_TILES(3)
CROSSED_TILES(4)

INLINE void multiply_crossed(crossing *c, const uint8_t *start, uint32_t panels, int has_sums)
{
    size_t width = c->operand->width;
    EACH(p, panels) c->weights_own[p] = all(0);
    for (size_t column = 0; column < width; column += CROSSED_BLOCK, has_sums = 1) {
        size_t end = width - column < CROSSED_BLOCK ? width : column + CROSSED_BLOCK;
        (panels == 4   ? crossed_tiles_4
         : panels == 3 ? crossed_tiles_3
         : panels == 2 ? crossed_tiles_2
                       : crossed_tiles_1)(c, term(start, panels, TERMS) + column * panels * PANEL, column,
                                          end, has_sums);
    }
}

INLINE void uncross(vec *sums, const crossing *c, size_t vector, uint32_t panels)
{
    EACH(p, panels)
    sums[p] = is_plain_panel(p, panels)
                  ? c->sums[vector][p]
                  : add(subtract(c->sums[vector][p], c->weights_own[p]), all(c->own[vector]));
}

INLINE void crossed_group(crossing *c, const egru_product *product, const group *g, uint32_t panels)
{
    size_t count = c->operand->count;
    vec sums[GROUP_PANELS];
    if (g->residual) {
        multiply_crossed(c, product->packed + g->residual, panels, 0);
        for (size_t v = 0; v < count; v++) {
            uncross(sums, c, v, panels);
            EACH(p, panels) c->sums[v][p] = _mm512_srai_epi32(sums[p], 8);
        }
    }
    multiply_crossed(c, product->packed + g->main, panels, g->residual != 0);
    finisher to = finisher_of(product, g, panels, 0, 0, panels);
    for (size_t v = 0; v < count; v++) {
        uncross(sums, c, v, panels);
        finish(product, &to, sums, panels, fall_of(product, c->operand, v));
    }
}

EGRU_TARGET NOINLINE static void linear_for_many(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    crossing c;
    c.operand = operand;
    for (size_t v = 0, words = egru_padded(operand->width) / 2; v < operand->count; v++) {
        const int32_t *x = (const int32_t *)operand->data + v * words;
        vec own = all(0);
        for (size_t i = 0; i < words; i += EGRU_LANES) {
            vec numbers = i + EGRU_LANES <= words ? load(x + i) : load_first(x + i, EGRU_LANES / 2);
            own = subtract(own, _mm512_madd_epi16(numbers, _mm512_srli_epi64(numbers, 32)));
        }
        own = add(own, _mm512_shuffle_i32x4(own, own, 0x4e));
        own = add(own, _mm512_shuffle_i32x4(own, own, 0xb1));
        own = add(own, _mm512_srli_epi64(own, 32));
        __m128i four = _mm512_castsi512_si128(own);
        c.own[v] = _mm_cvtsi128_si32(_mm_add_epi32(four, _mm_unpackhi_epi64(four, four)));
    }
    EACH_GROUP(g, &p)
    {
        if (g->panels == 4)
            crossed_group(&c, &p, g, 4);
        else if (g->panels == 3)
            crossed_group(&c, &p, g, 3);
        else if (g->panels == 2)
            crossed_group(&c, &p, g, 2);
        else
            crossed_group(&c, &p, g, 1);
    }
}

static void linear_crossed(const egru_product *product, const egru_operand *operand)
{
    if (LIKELY(!is_crossed(operand)))
        linear(product, operand);
    else
        linear_for_many(product, operand);
}
