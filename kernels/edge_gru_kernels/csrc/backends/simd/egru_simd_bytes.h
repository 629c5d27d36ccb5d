/* Byte operands on the packing backends.
 *
 * One with a dot product of bytes defines BYTE_VECTORS (how many go in a tile) and BYTE_RAISE (what it adds
 * to each byte), and packs each row's four columns in a word. The others multiply as ever. */
#include "egru_cheap_products.h"

INLINE vec multiply_low(vec a, vec b); /* the low 32 bits */

#ifdef BYTE_VECTORS
INLINE void store_bytes(uint8_t *to, const vec *row); /* EGRU_ROW_WORDS numbers, raised */
INLINE vec add_dots(vec sum, vec bytes, vec weights);
#endif

/* Bytes fill half of a vector's room. */
INLINE void store_counts(int16_t *to, size_t place, const int32_t *from, const vec *inside,
                         egru_byte_scale scale)
{
    vec row[ROW_VECTORS], half = all((int32_t)((UINT32_C(1) << scale.shift) >> 1));
    load_words(row, from + place, inside);
    EACH(i, ROW_VECTORS)
    {
        vec scaled = multiply_low(shift_right(add(row[i], half), scale.shift), all(scale.reciprocal));
        row[i] = shift_right(add(scaled, all(1 << (EGRU_RECIPROCAL_BITS - 1))), EGRU_RECIPROCAL_BITS);
    }
#ifdef BYTE_VECTORS
    store_bytes((uint8_t *)to + place, row);
#else
    EACH(i, ROW_VECTORS) row[i] = multiply_low(row[i], all(scale.step));
    store_narrowed(to + place, row);
#endif
}

EGRU_TARGET static void narrow_bytes(const egru_operand *operand, const int32_t *in, size_t stride)
{
    const egru_operand o = *operand;
    vec inside[ROW_VECTORS], words[ROW_VECTORS];
    size_t last = last_words(o.width, inside);
    int16_t *out = o.data;
    for (size_t vector = 0; vector < o.count; vector++, in += stride, out += last + EGRU_ROW_WORDS) {
        vec largest = all(0);
        load_words(words, in + last, inside);
        EACH(i, ROW_VECTORS) largest = max_unsigned(largest, absolute(words[i]));
        for (size_t i = 0; i < last; i += EGRU_LANES)
            largest = max_unsigned(largest, absolute(load(in + i)));
        egru_byte_scale scale = egru_byte_scale_of(&o, largest_unsigned(largest));
        for (size_t i = 0; i < last; i += EGRU_ROW_WORDS)
            store_counts(out, i, in, NULL, scale);
        store_counts(out, last, in, inside, scale);
        o.shifts[vector] = scale.shift;
        egru_byte_steps(&o)[vector] = (int16_t)scale.step;
    }
}

#ifndef BYTE_VECTORS
#define LINEAR_BYTES NULL
#else
#define LINEAR_BYTES EGRU_IF(EGRU_BIT(BYTE_OPERANDS), linear_bytes)

enum { PANEL_SUMS = PANEL / EGRU_LANES, GROUP_SUMS = GROUP / EGRU_LANES };

/* Clang keeps sums in registers only where it can unroll their loops before it inlines them. */
#define EACH_BYTE_VECTOR(v) EACH(v, BYTE_VECTORS) if (v < vectors)
#define EACH_BYTE_SUM(i) EACH(i, GROUP_SUMS) if (i < panels * PANEL_SUMS)

enum { HALF_SUMS = GROUP_SUMS / 2 };
typedef vec byte_sums[GROUP_SUMS];

/* Adds the next step of the weights, times each vector's next four bytes, to that vector's sums. */
INLINE void byte_step(byte_sums *sums, const uint8_t **next, const int16_t **x, size_t stride,
                      uint32_t panels, int is_halved, uint32_t vectors)
{
    vec bytes[BYTE_VECTORS];
    EACH_BYTE_VECTOR(v)
    {
        int32_t word;
        memcpy(&word, *x + v * stride, sizeof word);
        bytes[v] = all(word);
    }
    EACH_BYTE_SUM(i) if (!is_halved || i >= HALF_SUMS)
    {
        vec weights = load(*next + (i - is_halved * HALF_SUMS) * sizeof(vec));
        PIN(weights);
        EACH_BYTE_VECTOR(v) sums[v][i] = add_dots(sums[v][i], bytes[v], weights);
        weights = bits_and(weights, all(0x0f0f0f0f));
        EACH_BYTE_VECTOR(v)
        if (is_halved)
            sums[v][i % HALF_SUMS] = add_dots(sums[v][i % HALF_SUMS], bytes[v], weights);
    }
    *next += panels * LINE >> is_halved;
    *x += COLUMN_STEP / 2;
}

INLINE void byte_tile(const egru_product *product, const egru_operand *operand, const group *g,
                      uint32_t panels, int is_halved, const int32_t *lowerings, size_t first,
                      uint32_t vectors)
{
    size_t stride = egru_padded(operand->width);
    const int16_t *x = operand->data + first * stride, *steps = egru_byte_steps(operand) + first;
    const uint8_t *start = product->packed + g->main, *next = term(start, panels, TERMS);
    uint32_t sets = vectors > 1 || BYTE_VECTORS < 4 ? 1 : panels > 2 ? 2 : 4;
    byte_sums sums[BYTE_VECTORS], corrections;
    EACH_BYTE_SUM(i)
    {
        corrections[i] = BYTE_RAISE ? load(term(start, panels, TERMS - 1) + i * sizeof(vec)) : all(0);
        EACH(v, BYTE_VECTORS)
        sums[v][i] = v >= vectors || (is_halved && i < HALF_SUMS) ? all(0) : corrections[i];
    }
    EACH_STEP((operand->width + COLUMN_STEP - 1) / COLUMN_STEP, set, sets,
              byte_step(sums + set, &next, &x, stride, panels, is_halved, vectors));
    EACH(set, BYTE_VECTORS)
    if (set && set < sets)
        EACH_BYTE_SUM(i) sums[0][i] = add(sums[0][i], sums[set][i]);
    EACH_BYTE_VECTOR(v) EACH_BYTE_SUM(i) PIN(sums[v][i]);
    finisher to = finisher_of(product, g, panels, 0, first, panels * PANEL_SUMS);
    EACH_BYTE_VECTOR(v)
    {
        EACH(i, HALF_SUMS) if (is_halved)
        {
            sums[v][HALF_SUMS + i] = subtract(sums[v][HALF_SUMS + i], sums[v][i]);
            sums[v][i] = add(shift_left(sums[v][i], 4), add(corrections[i], all(lowerings[first + v])));
        }
        EACH_BYTE_SUM(i) sums[v][i] = multiply_low(sums[v][i], all(steps[v]));
        finish(product, &to, sums[v], panels * PANEL_SUMS, fall_of(product, operand, first + v));
    }
}

INLINE void byte_tiles(const egru_product *product, const egru_operand *operand, const group *g,
                       uint32_t panels, int is_halved, const int32_t *lowerings)
{
    size_t first = 0;
    for (; first + BYTE_VECTORS <= operand->count; first += BYTE_VECTORS)
        byte_tile(product, operand, g, panels, is_halved, lowerings, first, BYTE_VECTORS);
    for (; BYTE_VECTORS > 2 && first + 2 <= operand->count; first += 2)
        byte_tile(product, operand, g, panels, is_halved, lowerings, first, 2);
    if (first < operand->count)
        byte_tile(product, operand, g, panels, is_halved, lowerings, first, 1);
}

/* Takes out what a halved group's first half gains from the 128 in its weights. */
INLINE int32_t lowering(const int16_t *x, uint32_t width)
{
    enum { WORD_BYTES = 4, VECTOR_BYTES = EGRU_LANES * WORD_BYTES };
    const uint8_t *next = (const uint8_t *)x;
    size_t left = egru_round_up(width, COLUMN_STEP);
    vec parts = all(0);
    for (; left >= VECTOR_BYTES; left -= VECTOR_BYTES, next += VECTOR_BYTES)
        parts = add_dots(parts, load(next), all((int32_t)0x80808080));
    if (left)
        parts = add_dots(parts, load_first(next, (uint32_t)left / WORD_BYTES), all((int32_t)0x80808080));
    uint32_t words[EGRU_LANES], total = 0;
    store(words, parts);
    for (size_t i = 0; i < EGRU_LANES; i++)
        total += words[i];
    return (int32_t)total;
}

EGRU_TARGET static void linear_bytes(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    int32_t lowerings[EGRU_BLOCK_ROWS];
    size_t lowered = 0;
    EACH_GROUP(g, &p)
    {
        for (; g->is_halved && lowered < o.count; lowered++)
            lowerings[lowered] = lowering(o.data + lowered * egru_padded(o.width), o.width);
        if (g->is_halved)
            byte_tiles(&p, &o, g, GROUP_PANELS, 1, lowerings);
        else if (g->panels == GROUP_PANELS)
            byte_tiles(&p, &o, g, GROUP_PANELS, 0, NULL);
        else if (GROUP_PANELS > 3 && g->panels == 3)
            byte_tiles(&p, &o, g, 3, 0, NULL);
        else if (GROUP_PANELS > 2 && g->panels == 2)
            byte_tiles(&p, &o, g, 2, 0, NULL);
        else
            byte_tiles(&p, &o, g, 1, 0, NULL);
    }
}
#endif
