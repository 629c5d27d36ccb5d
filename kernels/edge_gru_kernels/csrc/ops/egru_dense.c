/* A matrix times each step's vector, or times each of its bands. */
#include <string.h>

#include "egru_products.h"

EGRU_INLINABLE void egru_op_dense(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    const egru_matrix *matrix = frame->model->matrices + op->as.dense.matrix;
    egru_operand operand = operand_for(frame, matrix, op->as.dense.least_shift);
    narrow_for(frame, matrix, &operand, in.data, in.stride);
    egru_product product;
    prepare(&product, frame->model, matrix, out.stride, 0,
            op->as.dense.is_fixed ? EGRU_SATURATING : EGRU_FLOATING);
    product.out = out.data;
    int32_t *shifts = operand.shifts, gap = product.gap, least = matrix->bias_exponent;
    int is_floating = product.mode == EGRU_FLOATING;
    for (size_t row = 0, rows = egru_row_count(frame); row < rows; row++) {
        shifts[row] += in.exponents[row];
        out.exponents[row] = egru_exponent(least + (is_floating ? egru_max(gap + shifts[row], 0) : 0));
    }
    multiply(frame, &product, &operand);
}

/* Writes the bias, lowered by `rise`, for each of `bands` bands. */
static void spread_bias(const egru_frame *frame, const egru_matrix *matrix, int32_t *out, uint32_t bands,
                        int32_t rise)
{
    if (matrix->bias == EGRU_ABSENT) {
        memset(out, 0, (size_t)bands * matrix->rows * sizeof *out);
        return;
    }
    copy_bias(frame->model, matrix, out);
    frame->backend->lanes.shift(out, out, matrix->rows, 0, INT32_MIN, INT32_MAX, -rise);
    egru_move copies = {0, 0, matrix->rows, matrix->rows, bands - 1, 0, matrix->rows};
    frame->backend->lanes.move(out, out, &copies, 0);
}

enum { MOST_STORED_ROWS = 256 };

/* Whether each band's result can be stored with a bias that they share. A backend's padding rows must then
 * fall only where a later band's results will. */
static int stores_bands(const egru_frame *frame, const egru_matrix *matrix)
{
    return !EGRU_LEAN && frame->model->packed && matrix->rows <= MOST_STORED_ROWS &&
           (matrix->rows < EGRU_ROW_WORDS || matrix->rows % EGRU_ROW_WORDS == 0);
}

/* Puts back what the last band's padding rows overwrite. */
static void multiply_stored(const egru_frame *frame, const egru_product *product, const egru_operand *operand)
{
    int32_t after[EGRU_ROW_WORDS], *end = product->out + operand->count * product->out_stride;
    memcpy(after, end, sizeof after);
    multiply(frame, product, operand);
    memcpy(end, after, sizeof after);
}

/* Each band is narrowed by its own shift, so a quiet one keeps its bits beside a loud one. Products that are
 * not stored are added onto the biases: padding rows then add nothing to the next band. */
EGRU_INLINABLE void egru_op_band_dense(const egru_frame *frame, const egru_op *op)
{
    const egru_backend *backend = frame->backend;
    const egru_matrix *matrix = frame->model->matrices + op->as.band_dense.matrix;
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    int32_t shifts[EGRU_MANY(EGRU_BLOCK_ROWS)], bias[EGRU_MANY(MOST_STORED_ROWS)];
    egru_operand operand = operand_for(frame, matrix, op->as.band_dense.least_shift);
    operand.shifts = shifts;
    size_t stride = op->as.band_dense.stride;
    uint32_t bands = out.width / matrix->rows;
    int is_stored = stores_bands(frame, matrix);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        egru_product product;
        prepare(&product, frame->model, matrix, matrix->rows, in.exponents[row],
                is_stored ? EGRU_SATURATING : EGRU_ADDING);
        const int32_t *x = egru_row(&in, row);
        int32_t rise = 0;
        if (!op->as.band_dense.is_fixed)
            rise = egru_max(
                product.gap + egru_narrowing_shift(&operand, backend->lanes.magnitude(x, in.width)), 0);
        product.gap -= rise;
        if (is_stored)
            product.bias = bias;
        spread_bias(frame, matrix, is_stored ? bias : egru_row(&out, row), is_stored ? 1 : bands, rise);
        for (uint32_t first = 0; first < bands; first += operand.count) {
            operand.count = bands_at_once(frame, matrix->columns, bands - first);
            product.out = egru_row(&out, row) + first * matrix->rows;
            narrow_for(frame, matrix, &operand, x + first * stride, stride);
            if (is_stored)
                multiply_stored(frame, &product, &operand);
            else
                multiply(frame, &product, &operand);
        }
        out.exponents[row] = egru_exponent(matrix->bias_exponent + rise);
    }
}
