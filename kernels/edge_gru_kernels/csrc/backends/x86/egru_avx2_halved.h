/* AVX2's products with halved groups. Its multiply of bytes saturates on 8-bit weights, but on 4-bit ones it
 * can add up several steps in 16 bits. */

enum { SHORT_RUN = 8 /* steps: 2 * 15 * 127 times this is under 2^15 */, HALVED_TILE = 4, LINE_VECS = 4 };

typedef struct counts {
    int8_t bytes[HALVED_TILE][MOST_HALVED_COLUMNS];
    int32_t lowerings[HALVED_TILE]; /* which take out what the 128 in each weight adds */
} counts;

/* Divides a vector by its step. The reciprocal errs by under half a count. */
INLINE void count_steps(counts *to, size_t place, const egru_operand *operand, size_t vector)
{
    const int16_t *x = operand->data + vector * egru_padded(operand->width);
    int32_t step = egru_byte_steps(operand)[vector];
    vec reciprocal = _mm256_set1_epi16((int16_t)egru_min((32768 + step / 2) / step, INT16_MAX)),
        parts = all(0);
    for (size_t i = 0; i < operand->width; i += EGRU_ROW_WORDS) {
        vec found = _mm256_mulhrs_epi16(load(x + i), reciprocal);
        parts = add_products(parts, found, _mm256_set1_epi16(-128));
        _mm_storeu_si128((__m128i *)(to->bytes[place] + i),
                         _mm_packs_epi16(_mm256_castsi256_si128(found), _mm256_extracti128_si256(found, 1)));
    }
    to->lowerings[place] = _mm256_cvtsi256_si32(total(parts));
}

INLINE void add_shorts(vec *sum, vec weights, vec bytes)
{
#ifdef EGRU_GNU /* as in `accumulate` */
    __asm__ volatile("vpaddw {%1, %0, %0|%0, %0, %1}"
                     : "+x"(*sum)
                     : "x"(_mm256_maddubs_epi16(weights, bytes)));
#else
    *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(weights, bytes));
#endif
}

/* Adds `vecs` registers of each step's weights, from `first` on, times each vector. */
INLINE void halved_tile(vec sums[][2 * LINE_VECS], const uint8_t *next, const counts *x, size_t width,
                        uint32_t first, uint32_t vecs, uint32_t vectors)
{
    for (size_t column = 0; column < width;) {
        size_t end = width - column < SHORT_RUN * COLUMN_STEP ? width : column + SHORT_RUN * COLUMN_STEP;
        vec shorts[HALVED_TILE][LINE_VECS][2];
        EACH(v, vectors) EACH(i, vecs) EACH(half, 2)
        {
            shorts[v][i][half] = all(0);
            PIN(shorts[v][i][half]);
        }
        do {
            EACH(i, vecs)
            {
                vec both = load(next + (first + i) * sizeof(vec));
                PIN(both);
                vec halves[2] = {bits_and(both, all(0x0f0f0f0f)),
                                 bits_and(_mm256_srli_epi16(both, 4), all(0x0f0f0f0f))};
                EACH(v, vectors)
                {
                    vec bytes = repeat_word((const int16_t *)(x->bytes[v] + column));
                    EACH(half, 2) add_shorts(&shorts[v][i][half], halves[half], bytes);
                }
            }
            next += LINE_VECS * sizeof(vec);
        } while ((column += COLUMN_STEP) < end);
        EACH(v, vectors) EACH(i, vecs) EACH(half, 2)
        {
            vec *sum = sums[v] + half * LINE_VECS + first + i;
            *sum = add_products(*sum, shorts[v][i][half], _mm256_set1_epi16(16));
        }
    }
}

EGRU_TARGET NOINLINE static void halved_tile_of_one(vec sums[][2 * LINE_VECS], const uint8_t *weights,
                                                    const counts *x, size_t width)
{
    halved_tile(sums, weights, x, width, 0, LINE_VECS, 1);
}

EGRU_TARGET NOINLINE static void halved_tiles(vec sums[][2 * LINE_VECS], const uint8_t *weights,
                                              const counts *x, size_t width)
{
    for (uint32_t first = 0; first < LINE_VECS; first++)
        halved_tile(sums, weights, x, width, first, 1, HALVED_TILE);
}

INLINE void halved_groups(const egru_product *product, const egru_operand *operand, size_t first,
                          uint32_t vectors)
{
    counts x;
    EACH(v, vectors) count_steps(&x, v, operand, first + v);
    EACH_GROUP(g, product)
    {
        if (!g->is_halved)
            continue;
        const uint8_t *start = product->packed + g->main;
        vec sums[HALVED_TILE][2 * LINE_VECS];
        EACH(v, vectors) EACH(i, 2 * LINE_VECS) sums[v][i] = all(x.lowerings[v]);
        (vectors == 1 ? halved_tile_of_one : halved_tiles)(sums, term(start, GROUP_PANELS, TERMS), &x,
                                                           operand->width);
        finisher to = finisher_of(product, g, GROUP_PANELS, 0, first, 2 * LINE_VECS);
        for (size_t v = 0; v < vectors; v++) {
            vec scaled[2 * LINE_VECS];
            EACH(i, 2 * LINE_VECS)
            scaled[i] = multiply_low(sums[v][i], all(egru_byte_steps(operand)[first + v]));
            finish(product, &to, scaled, 2 * LINE_VECS, fall_of(product, operand, first + v));
        }
    }
}

/* The rows that the other products skip. */
EGRU_TARGET NOINLINE static void linear_halved(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    size_t first = 0;
    for (; first + HALVED_TILE <= o.count; first += HALVED_TILE)
        halved_groups(&p, &o, first, HALVED_TILE);
    for (; first < o.count; first++)
        halved_groups(&p, &o, first, 1);
}
