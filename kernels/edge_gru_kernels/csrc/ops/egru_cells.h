/* What the fused recurrent cells share. */
#ifndef EGRU_CELLS_H
#define EGRU_CELLS_H

#include <string.h>

#include "egru_products.h"

/* Cells that take a step together: a tile's sequences, some bands of one, or a block's rows. */
typedef struct cells {
    int32_t *gates, *out;
    int32_t *state, *memory; /* h, and an LSTM's c */
    size_t gate_stride, out_stride, state_stride;
    uint32_t count;
    uint32_t backwards;
} cells;

/* Going to and fro over the weights starts each step on those that are still in the cache. */
EGRU_MERGED static inline cells sequences_at(const egru_frame *frame, const egru_op *op,
                                             const egru_cursor *at)
{
    egru_rows in = egru_span_rows(frame, op->a), out = egru_span_rows(frame, op->out);
    cells found = {egru_row(&in, at->row),
                   egru_row(&out, at->row),
                   frame->state + op->as.gru.state,
                   NULL,
                   in.stride,
                   out.stride,
                   frame->model->summary->state_words,
                   at->count,
                   !EGRU_LEAN && at->step & 1};
    return found;
}

/* Across bands, each row is a sequence of its own, whose states lie after its result. They start at zero. */
static inline cells rows_across(const egru_frame *frame, const egru_op *op, uint32_t hidden, uint32_t states)
{
    egru_rows in = egru_span_rows(frame, op->a), out = egru_span_rows(frame, op->out);
    int32_t *state = out.data + out.width;
    cells found = {in.data,   out.data,   state,      state + hidden,
                   in.stride, out.stride, out.stride, egru_row_count(frame),
                   0};
    for (size_t row = 0; row < found.count; row++)
        memset(state + row * out.stride, 0, states * hidden * sizeof *state);
    return found;
}

/* The first of a cell's matrices that is no basis. */
static inline const egru_matrix *after_basis(const egru_matrix *first)
{
    return first + egru_is_basis(first);
}

/* Turns an operand into its product with a basis, by way of `out`. Its shifts take in the basis's exponent.
 */
static inline void change_basis(const egru_frame *frame, const egru_matrix *basis, const cells *at,
                                egru_operand *operand)
{
    int32_t earlier[EGRU_MANY(EGRU_BLOCK_ROWS)], *shifts = operand->shifts;
    egru_product product;
    prepare(&product, frame->model, basis, at->out_stride, 0, EGRU_FLOATING);
    product.out = at->out;
    product.gap = 0;
    for (size_t i = 0; i < EGRU_MANY(at->count); i++)
        earlier[i] = shifts[i] + basis->exponent + 16, shifts[i] = 0;
    multiply(frame, &product, operand);
    *operand = operand_for(frame, basis + 1, 0);
    operand->count = at->count;
    operand->shifts = shifts;
    narrow_for(frame, basis + 1, operand, at->out, at->out_stride);
    for (size_t i = 0; i < EGRU_MANY(at->count); i++)
        shifts[i] += earlier[i];
}

/* The operand of a cell's products, from its states at `in`. `matrix` is its first. */
EGRU_MERGED static inline egru_operand state_operand(const egru_frame *frame, const egru_matrix *matrix,
                                                     const cells *at, const int32_t *in, size_t stride,
                                                     uint32_t state_bits, int32_t *shifts)
{
    egru_operand operand = operand_for(frame, matrix, state_bits - 15);
    operand.count = at->count;
    operand.shifts = shifts;
    narrow_for(frame, matrix, &operand, in, stride);
    if (egru_is_basis(matrix))
        change_basis(frame, matrix, at, &operand);
    return operand;
}

static inline void set_exponents(const egru_frame *frame, const egru_op *op)
{
    int16_t *exponents = egru_span_rows(frame, op->out).exponents;
    for (uint32_t row = 0; row < egru_row_count(frame); row++)
        exponents[row] = -EGRU_STATE_BITS;
}

/* Cells other than the plain GRU keep each state as a delay of one step does. */
static inline void set_exponent(int32_t *state, uint32_t width, int32_t exponent)
{
    state[egru_padded(width)] = egru_exponent(exponent) + EGRU_MAX_EXPONENT;
}

static inline void move_to(const egru_backend *backend, int32_t *state, uint32_t width, int32_t exponent)
{
    egru_vector old = egru_delayed(state, width);
    if (exponent != old.exponent) {
        egru_align(backend, state, old, width, exponent);
        set_exponent(state, width, exponent);
    }
}

/* The one that gives a state 28 bits, or `least`. That form depends on its values alone, so a state that is
 * read out and put back gives the same bits. */
static inline int32_t settled_exponent(const egru_backend *backend, int32_t *state, uint32_t width,
                                       int32_t least)
{
    return egru_max(egru_top(backend, egru_delayed(state, width), width) - 28, least);
}

static inline int32_t settle(const egru_backend *backend, int32_t *state, uint32_t width, int32_t least)
{
    int32_t exponent = settled_exponent(backend, state, width, least);
    move_to(backend, state, width, exponent);
    return exponent;
}

#endif
