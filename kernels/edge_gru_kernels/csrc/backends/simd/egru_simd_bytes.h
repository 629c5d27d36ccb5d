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

/* Bytes fill half of a vector's room, and their step follows them. */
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
    if (inside)
        to[(place + EGRU_ROW_WORDS) / 2] = (int16_t)scale.step;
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

INLINE void byte_tile(const egru_product *product, const egru_operand *operand, const group *g,
                      uint32_t panels, size_t first, uint32_t vectors)
{
    size_t stride = egru_padded(operand->width);
    const int16_t *x = operand->data + first * stride, *steps = x + stride / 2;
    const uint8_t *start = product->packed + g->main, *next = term(start, panels, TERMS);
    vec sums[BYTE_VECTORS][GROUP_SUMS], bytes[BYTE_VECTORS];
    EACH_BYTE_VECTOR(v) EACH_BYTE_SUM(i)
    {
        sums[v][i] = BYTE_RAISE ? load(term(start, panels, TERMS - 1) + i * sizeof(vec)) : all(0);
    }
    const int16_t *end = x + (operand->width + 1) / 2;
    do {
        EACH_BYTE_VECTOR(v)
        {
            int32_t word;
            memcpy(&word, x + v * stride, sizeof word);
            bytes[v] = all(word);
        }
        EACH_BYTE_SUM(i)
        {
            vec weights = load(next + i * sizeof(vec));
            EACH_BYTE_VECTOR(v) sums[v][i] = add_dots(sums[v][i], bytes[v], weights);
        }
        next += panels * PANEL * COLUMN_STEP;
        x += COLUMN_STEP / 2;
    } while (x < end);
    EACH_BYTE_VECTOR(v) EACH_BYTE_SUM(i) PIN(sums[v][i]);
    finisher to = finisher_of(product, start, panels, product->out + first * product->out_stride + g->row,
                              panels * PANEL_SUMS);
    EACH_BYTE_VECTOR(v)
    {
        EACH_BYTE_SUM(i) sums[v][i] = multiply_low(sums[v][i], all(steps[v * stride]));
        finish(product, &to, sums[v], panels * PANEL_SUMS, fall_of(product, operand, first + v));
    }
}

INLINE void byte_tiles(const egru_product *product, const egru_operand *operand, const group *g,
                       uint32_t panels)
{
    size_t first = 0;
    for (; first + BYTE_VECTORS <= operand->count; first += BYTE_VECTORS)
        byte_tile(product, operand, g, panels, first, BYTE_VECTORS);
    for (; BYTE_VECTORS > 2 && first + 2 <= operand->count; first += 2)
        byte_tile(product, operand, g, panels, first, 2);
    if (first < operand->count)
        byte_tile(product, operand, g, panels, first, 1);
}

EGRU_TARGET static void linear_bytes(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    EACH_GROUP(g, &p)
    {
        if (g->panels == GROUP_PANELS)
            byte_tiles(&p, &o, g, GROUP_PANELS);
        else if (GROUP_PANELS > 3 && g->panels == 3)
            byte_tiles(&p, &o, g, 3);
        else if (GROUP_PANELS > 2 && g->panels == 2)
            byte_tiles(&p, &o, g, 2);
        else
            byte_tiles(&p, &o, g, 1);
    }
}
#endif
