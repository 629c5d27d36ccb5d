/* The products of the backends whose vectors hold four words.
 *
 * Besides what egru_simd.h asks for, a backend defines TILE_VECTORS, PLANES and the type `numbers`. With two
 * planes, it adds OPERAND_RAISE to each number and splits it into two bytes, with a sum each. */
#include "egru_simd.h"

enum { QUADS = PANEL / EGRU_LANES, CORRECTIONS = 2 };

/* Clang keeps sums in registers only where it can unroll their loops before it inlines them. */
#define EACH_PANEL(p, count) EACH(p, GROUP_PANELS) if (p < (count))
#define EACH_VECTOR(v, count) EACH(v, TILE_VECTORS) if (v < (count))

typedef vec panel_sums[QUADS][PLANES];

INLINE numbers load_numbers(const int16_t *x); /* COLUMN_STEP of them */
/* Adds one step of a panel, times each vector's numbers, to that vector's sums. */
INLINE void add_step(panel_sums *sums, const int8_t *weights, const numbers *x, uint32_t vectors);

/* Some of a group's panels and some of the vectors, whose sums all fit in registers. */
typedef struct tile {
    uint32_t first_panel;
    uint32_t panels;
    size_t first_vector;
    uint32_t vectors;
} tile;

#define EACH_SUM(at) EACH_PANEL(p, (at).panels) EACH_VECTOR(v, (at).vectors) EACH(q, QUADS)

/* Adds the products to each sum's first plane. */
INLINE void multiply(panel_sums sums[][TILE_VECTORS], const uint8_t *start, uint32_t group_panels, tile at,
                     const egru_operand *operand)
{
    size_t stride = egru_padded(operand->width);
    const int16_t *x = operand->data + at.first_vector * stride, *end = x + operand->width;
    const int8_t *weights = (const int8_t *)term(start, group_panels, TERMS) + at.first_panel * LINE;
    const int32_t *corrections =
        (const int32_t *)term(start, group_panels, CORRECTIONS) + at.first_panel * PANEL;
    if (PLANES == 2) {
        EACH_SUM(at)
        {
            sums[p][v][q][0] = add(sums[p][v][q][0], load(corrections + p * PANEL + q * EGRU_LANES));
            sums[p][v][q][PLANES - 1] = all(0);
        }
    }
    do {
        numbers step[TILE_VECTORS];
        EACH_VECTOR(v, at.vectors) step[v] = load_numbers(x + v * stride);
        EACH_PANEL(p, at.panels) add_step(sums[p], weights + p * LINE, step, at.vectors);
        weights += group_panels * LINE;
        x += COLUMN_STEP;
    } while (x < end);
    if (PLANES == 2)
        EACH_SUM(at) sums[p][v][q][0] = add(sums[p][v][q][0], shift_left(sums[p][v][q][PLANES - 1], 8));
}

INLINE void run_tile(const egru_product *product, const egru_operand *operand, const group *g, tile at)
{
    panel_sums sums[GROUP_PANELS][TILE_VECTORS];
    EACH_SUM(at) sums[p][v][q][0] = all(0);
    if (g->residual) {
        multiply(sums, product->packed + g->residual, g->panels, at, operand);
        EACH_SUM(at) sums[p][v][q][0] = shift_right(sums[p][v][q][0], 8);
    }
    multiply(sums, product->packed + g->main, g->panels, at, operand);
    finisher to =
        finisher_of(product, g, g->panels, at.first_panel * PANEL, at.first_vector, at.panels * QUADS);
    EACH_VECTOR(v, at.vectors)
    {
        vec results[GROUP_PANELS * QUADS];
        EACH_PANEL(p, at.panels) EACH(q, QUADS) results[p * QUADS + q] = sums[p][v][q][0];
        finish(product, &to, results, at.panels * QUADS, fall_of(product, operand, at.first_vector + v));
    }
}

/* A lone vector takes a whole group at once, to have enough sums in flight. */
INLINE void run_alone(const egru_product *product, const egru_operand *operand, const group *g, size_t vector)
{
    if (g->panels == GROUP_PANELS)
        run_tile(product, operand, g, (tile){0, GROUP_PANELS, vector, 1});
    else
        run_tile(product, operand, g, (tile){0, 1, vector, 1});
}

EGRU_TARGET NOINLINE static void linear_for_many(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    EACH_GROUP(g, &p)
    {
        size_t first = 0;
        for (uint32_t panel = 0; panel < g->panels; panel++) {
            for (first = 0; first + TILE_VECTORS <= o.count; first += TILE_VECTORS)
                run_tile(&p, &o, g, (tile){panel, 1, first, TILE_VECTORS});
            for (; TILE_VECTORS > 2 && first + 2 <= o.count; first += 2)
                run_tile(&p, &o, g, (tile){panel, 1, first, 2});
        }
        if (first < o.count)
            run_alone(&p, &o, g, first);
    }
}

EGRU_TARGET static void linear(const egru_product *product, const egru_operand *operand)
{
    if (operand->count != 1) {
        linear_for_many(product, operand);
        return;
    }
    const egru_product p = *product;
    const egru_operand o = *operand;
    EACH_GROUP(g, &p) run_alone(&p, &o, g, 0);
}
