/* The fused LSTM, with its loop over time or over bands. */
#include "egru_cells.h"

/* For each cell, how far the exponents of h and c lie above Q24. Only a start state's h does. */
typedef struct excesses {
    int32_t state[EGRU_MANY(EGRU_BLOCK_ROWS)], memory[EGRU_MANY(EGRU_BLOCK_ROWS)];
} excesses;

static void step(const egru_frame *frame, const egru_op *op, const cells *at, const excesses *excess)
{
    int32_t shifts[EGRU_MANY(EGRU_BLOCK_ROWS)];
    egru_product product;
    const egru_matrix *matrix = frame->model->matrices + op->as.lstm.matrix;
    prepare(&product, frame->model, after_basis(matrix), at->gate_stride, -EGRU_STATE_BITS, EGRU_ADDING);
    product.out = at->gates;
    product.backwards = at->backwards;
    egru_operand operand =
        state_operand(frame, matrix, at, at->state, at->state_stride, EGRU_STATE_BITS, shifts);
    for (size_t i = 0; i < EGRU_MANY(at->count); i++)
        shifts[i] += excess->state[i];
    multiply(frame, &product, &operand);
    egru_lstm_cell cell = {egru_sigmoid_table(frame),
                           at->gates,
                           at->gate_stride,
                           at->out,
                           at->out_stride,
                           at->state,
                           at->memory,
                           at->state_stride,
                           excess->memory,
                           matrix->columns};
    frame->backend->lanes.lstm(&cell, at->count);
}

/* Readies one sequence's states for a step, after which h is in Q24. */
static inline void settle_both(const egru_backend *backend, int32_t *state, int32_t *memory, uint32_t width,
                               excesses *excess, size_t i)
{
    excess->state[i] = 0;
    if (egru_delayed(state, width).exponent != -EGRU_STATE_BITS) {
        excess->state[i] = settle(backend, state, width, -EGRU_STATE_BITS) + EGRU_STATE_BITS;
        set_exponent(state, width, -EGRU_STATE_BITS);
    }
    excess->memory[i] = settle(backend, memory, width, -EGRU_STATE_BITS) + EGRU_STATE_BITS;
}

/* c grows by at most 1 at each band, so their count bounds it. */
static void run_across(const egru_frame *frame, const egru_op *op, uint32_t hidden, uint32_t bands)
{
    cells rows = rows_across(frame, op, hidden, 2);
    excesses excess;
    for (size_t i = 0; i < rows.count; i++)
        excess.state[i] = 0, excess.memory[i] = egru_max(egru_bit_length(bands) - 4, 0);
    for (uint32_t band = 0; band < bands; band++, rows.gates += 4 * hidden, rows.out += hidden)
        step(frame, op, &rows, &excess);
}

/* One sequence's bands, whose states share their exponents. */
static void step_bands(const egru_frame *frame, const egru_op *op, cells some, uint32_t hidden,
                       uint32_t bands)
{
    excesses excess;
    settle_both(frame->backend, some.state, some.memory, bands * hidden, &excess, 0);
    for (size_t i = 1; i < bands_at_once(frame, hidden, bands); i++)
        excess.state[i] = excess.state[0], excess.memory[i] = excess.memory[0];
    some.gate_stride = 4 * hidden, some.out_stride = some.state_stride = hidden;
    for (; bands; bands -= some.count) {
        some.count = bands_at_once(frame, hidden, bands);
        step(frame, op, &some, &excess);
        size_t done = (size_t)some.count * hidden;
        some.gates += 4 * done, some.out += done, some.state += done, some.memory += done;
    }
}

void egru_op_lstm(const egru_frame *frame, const egru_op *op)
{
    uint32_t width = frame->model->values[op->out].width,
             hidden = frame->model->matrices[op->as.lstm.matrix].columns;
    set_exponents(frame, op);
    if (op->as.lstm.state == EGRU_ABSENT) {
        run_across(frame, op, hidden, width / hidden);
        return;
    }
    EGRU_EACH_STEP(frame, at)
    {
        cells all = sequences_at(frame, op, &at);
        all.memory = frame->state + op->as.lstm.cell_state;
        if (width == hidden) {
            excesses excess;
            for (size_t i = 0; i < EGRU_MANY(all.count); i++)
                settle_both(frame->backend, all.state + i * all.state_stride,
                            all.memory + i * all.state_stride, width, &excess, i);
            step(frame, op, &all, &excess);
            continue;
        }
        for (uint32_t left = all.count; left--;) {
            step_bands(frame, op, all, hidden, width / hidden);
            all.gates += all.gate_stride, all.out += all.out_stride;
            all.state += all.state_stride, all.memory += all.state_stride;
        }
    }
}
