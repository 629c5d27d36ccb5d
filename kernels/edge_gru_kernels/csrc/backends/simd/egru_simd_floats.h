/* The vector backends' conversions from and to a caller's floats. */
#include "egru_vector.h"

INLINE vec power_of_two(int32_t exponent)
{
    return all((int32_t)egru_power_of_two(exponent));
}

/* A row is whole vectors up to `last`, then one of 1 to EGRU_LANES numbers. */
typedef struct row_end {
    size_t last;
    uint32_t count;
    vec offsets;
    vec scales;
} row_end;

INLINE size_t last_vector(uint32_t width)
{
    return (width - 1) / EGRU_LANES * EGRU_LANES;
}

INLINE vec load_some(const uint32_t *from, uint32_t count)
{
    return count == EGRU_LANES ? load(from) : load_first(from, count);
}

INLINE row_end end_of(const uint32_t *offsets, const uint32_t *scales, uint32_t width, size_t last)
{
    uint32_t count = width - (uint32_t)last;
    return (row_end){last, count, load_some(offsets + last, count), load_some(scales + last, count)};
}

INLINE int32_t from_row(int32_t *out, const uint32_t *in, const uint32_t *offsets, const uint32_t *scales,
                        const row_end *end)
{
    size_t last = end->last;
    vec rest = multiply_floats(subtract_floats(load_some(in + last, end->count), end->offsets), end->scales);
    vec largest = add(rest, rest); /* doubling drops the sign */
    for (size_t i = 0; i < last; i += EGRU_LANES) {
        vec scaled = multiply_floats(subtract_floats(load(in + i), load(offsets + i)), load(scales + i));
        largest = max_unsigned(largest, add(scaled, scaled));
        store(out + i, scaled);
    }
    int32_t exponent = egru_input_exponent(largest_unsigned(largest) >> 1);
    if (exponent == EGRU_INFINITE)
        return exponent;
    for (size_t i = 0; i < last; i += EGRU_LANES)
        store(out + i, truncated(multiply_floats(load(out + i), power_of_two(-exponent))));
    store(out + last, truncated(multiply_floats(rest, power_of_two(-exponent))));
    return exponent;
}

EGRU_TARGET static int32_t from_floats(int32_t *out, const void *in, const uint32_t *offsets,
                                       const uint32_t *scales, uint32_t width)
{
    row_end end = end_of(offsets, scales, width, last_vector(width));
    return from_row(out, in, offsets, scales, &end);
}

INLINE void to_row(uint32_t *out, const int32_t *in, uint32_t width, size_t last, int32_t exponent)
{
    if (!LIKELY(egru_is_plain_exponent(exponent))) {
        egru_to_floats_scalar(out, in, width, exponent);
        return;
    }
    vec unit = power_of_two(exponent);
    for (size_t i = 0; i < last; i += EGRU_LANES)
        store(out + i, multiply_floats(nearest_floats(load(in + i)), unit));
    vec rest = multiply_floats(nearest_floats(load(in + last)), unit);
    if (width - last == EGRU_LANES)
        store(out + last, rest);
    else
        store_first(out + last, (uint32_t)(width - last), rest);
}

EGRU_TARGET static void to_floats(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    to_row(out, in, width, last_vector(width), exponent);
}

/* A lone sequence's steps are walked as the sequences of one step, which takes a single loop. */
INLINE egru_grid flattened(egru_grid grid)
{
    if (grid.count == 1)
        grid.count = grid.steps, grid.batch_stride = grid.step_stride, grid.steps = 1;
    return grid;
}

/* Moves `grid` from row to row, with `place` at the row's floats. */
#define EACH_PLACE(place, grid)                                                                              \
    for (uint32_t left_, *place; place = grid.floats, left_ = grid.count, grid.steps--;                      \
         grid.floats += grid.step_stride)                                                                    \
        for (; left_--; place += grid.batch_stride, grid.rows += grid.stride, grid.exponents++)

INLINE int from_rows(egru_grid grid, const uint32_t *offsets, const uint32_t *scales, size_t last)
{
    row_end end = end_of(offsets, scales, grid.width, last);
    EACH_PLACE(place, grid)
    {
        int32_t exponent = from_row(grid.rows, place, offsets, scales, &end);
        if (exponent == EGRU_INFINITE)
            return 0;
        *grid.exponents = (int16_t)exponent;
    }
    return 1;
}

EGRU_TARGET static int from_grid(const egru_grid *grid, const uint32_t *offsets, const uint32_t *scales)
{
    if (grid->width <= EGRU_LANES) /* a loop of their own, with nothing in it to count */
        return from_rows(flattened(*grid), offsets, scales, 0);
    return from_rows(flattened(*grid), offsets, scales, last_vector(grid->width));
}

EGRU_TARGET static void to_grid(const egru_grid *whole)
{
    egru_grid grid = flattened(*whole);
    EACH_PLACE(place, grid) to_row(place, grid.rows, grid.width, last_vector(grid.width), *grid.exponents);
}
