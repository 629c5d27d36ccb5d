/* The portable backend, which defines every result. */
#include "egru_backend.h"

#define EGRU_LANES 1
#define EGRU_TARGET
#include "egru_lanes.h"

enum { ROWS_AT_ONCE = 4 }; /* each activation is loaded once for this many rows */

void egru_narrow_scalar(const egru_operand *operand, const int32_t *in, size_t stride)
{
    uint32_t width = operand->width;
    int16_t *out = operand->data;
    for (uint32_t vector = 0; vector < operand->count; vector++, in += stride, out += egru_padded(width)) {
        int32_t shift = egru_narrowing_shift(operand, egru_lanes_magnitude(in, width));
        for (uint32_t i = 0; i < width; i++)
            out[i] = (int16_t)egru_clamp(egru_right_rounded(in[i], shift), INT16_MIN, INT16_MAX);
        operand->shifts[vector] = shift;
    }
}

/* Adds to `sums` the products of up to ROWS_AT_ONCE rows. With fewer, the last is computed again. */
static void add_dots(uint32_t *sums, const int8_t *weights, uint32_t rows, const int16_t *x, size_t columns)
{
    const int8_t *w0 = weights, *w1 = w0 + (rows > 1) * columns, *w2 = w1 + (rows > 2) * columns,
                 *w3 = w2 + (rows > 3) * columns;
    uint32_t s0 = sums[0], s1 = sums[1], s2 = sums[2], s3 = sums[3];
    for (size_t i = 0; i < columns; i++) {
        s0 += (uint32_t)((int16_t)w0[i] * x[i]);
        s1 += (uint32_t)((int16_t)w1[i] * x[i]);
        s2 += (uint32_t)((int16_t)w2[i] * x[i]);
        s3 += (uint32_t)((int16_t)w3[i] * x[i]);
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

static void linear(const egru_product *product, const egru_operand *operand)
{
    const egru_matrix matrix = *product->matrix;
    const uint8_t *data = product->data;
    uint32_t edges[] = {matrix.residual_start, matrix.residual_start + matrix.residual_rows, matrix.rows};
    for (uint32_t row = 0, rows; row < matrix.rows; row += rows) {
        uint32_t edge = edges[(row >= edges[0]) + (row >= edges[1])];
        rows = (uint32_t)egru_min((int32_t)(edge - row), ROWS_AT_ONCE);
        for (uint32_t vector = 0; vector < operand->count; vector++) {
            const int16_t *x = operand->data + (size_t)vector * egru_padded(matrix.columns);
            int32_t *out = product->out + vector * product->out_stride + row;
            int32_t rise = product->gap + operand->shifts[vector];
            uint32_t sums[ROWS_AT_ONCE] = {0};
            if (egru_has_residual(&matrix, row)) {
                add_dots(sums, egru_residual_row(&matrix, data, row), rows, x, matrix.columns);
                for (uint32_t i = 0; i < ROWS_AT_ONCE; i++)
                    sums[i] = (uint32_t)((int32_t)sums[i] >> 8);
            }
            add_dots(sums, egru_weight_row(&matrix, data, row), rows, x, matrix.columns);
            for (uint32_t i = 0; i < rows; i++) {
                int32_t addend = product->mode == EGRU_ADDING ? out[i] : egru_bias(&matrix, data, row + i);
                out[i] = egru_finish((int32_t)sums[i], egru_factor(&matrix, data, row + i), addend, rise,
                                     product->mode);
            }
        }
    }
}

void egru_update_scalar(const egru_cell *cell, uint32_t count)
{
    const egru_cell c = *cell;
    for (size_t row = 0; row < count; row++) {
        int32_t *out = c.out + row * c.out_stride, *state = c.state + row * c.state_stride;
        for (size_t i = 0, gate = row * c.gate_stride; i < c.width; i++, gate++) {
            int32_t memory = c.reset ? egru_reset_gate(c.table, c.reset[gate], out[i]) : out[i];
            int32_t fresh = egru_tanh_q24(c.table, egru_add(c.candidate[gate], memory));
            int32_t update = egru_clamp(c.update[gate], c.least_update, c.most_update);
            out[i] = state[i] = egru_update_gate(c.table, update, state[i], fresh);
        }
    }
}

void egru_activate_scalar(int32_t *values, uint32_t width, const int16_t *table, egru_function function)
{
    for (uint32_t i = 0; i < width; i++)
        values[i] = function == EGRU_SIGMOID_Q30 ? egru_sigmoid_q30(table, values[i])
                    : function == EGRU_TANH_Q24  ? egru_tanh_q24(table, values[i])
                                                 : egru_decay_q30(table, values[i]);
}

const egru_backend egru_scalar_backend = {
    .name = "scalar",
    .narrow = egru_narrow_scalar,
    .linear = linear,
    .update = egru_update_scalar,
    .activate = egru_activate_scalar,
    .from_floats = egru_from_floats_scalar,
    .to_floats = egru_to_floats_scalar,
    .lanes = EGRU_LANES_TABLE,
};
