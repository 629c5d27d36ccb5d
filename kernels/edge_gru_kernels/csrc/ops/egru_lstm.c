/* The fused LSTM, with its loop over time or over bands. */
#include "egru_cells.h"
#include "egru_float_memory.h"

enum { AS_FLOATS = -1 /* an excess of c */, LARGEST_SHARED = EGRU_FLOAT_MEMORY - 28 /* an exponent */ };

/* For each cell, how far the exponents of h and c lie above Q24. Only a start state's h does. */
typedef struct excesses {
    int32_t state[EGRU_MANY(EGRU_BLOCK_ROWS)], memory[EGRU_MANY(EGRU_BLOCK_ROWS)];
} excesses;

/* One row whose c is floats, a unit at a time. */
EGRU_SMALL static void update_floats(const egru_backend *backend, const egru_lstm_cell *row)
{
    int32_t gates[3 + EGRU_ROW_WORDS] = {0}, out[EGRU_ROW_WORDS], memory[EGRU_ROW_WORDS] = {0}, excess;
    const egru_lstm_cell unit = {row->table, gates, 0, out, 0, out, memory, 0, &excess, 1};
    for (size_t i = 0; i < row->width; i++) {
        for (size_t gate = 0; gate < 4; gate++)
            gates[gate] = row->gates[gate * row->width + i];
        int32_t exponent = egru_memory_exponent(row->memory[i]);
        memory[0] = egru_memory_at(row->memory[i], exponent);
        excess = exponent + EGRU_STATE_BITS;
        backend->lanes.lstm(&unit, 1);
        row->memory[i] = (int32_t)egru_float_bits(memory[0], exponent);
        row->out[i] = row->state[i] = out[0];
    }
}

EGRU_INLINED static void update(const egru_backend *backend, egru_lstm_cell *cell, uint32_t count)
{
    int32_t any = 0;
    for (size_t i = 0; i < EGRU_MANY(count); i++)
        any |= cell->excess[i];
    if (any != AS_FLOATS) {
        backend->lanes.lstm(cell, count);
        return;
    }
    for (; count--; cell->excess++) {
        if (*cell->excess == AS_FLOATS)
            update_floats(backend, cell);
        else
            backend->lanes.lstm(cell, 1);
        cell->gates += cell->gate_stride, cell->out += cell->out_stride;
        cell->state += cell->state_stride, cell->memory += cell->state_stride;
    }
}

EGRU_INLINED static void step_cells(const egru_frame *frame, const egru_op *op, const cells *at,
                                    const excesses *excess)
{
    const egru_backend *backend = EGRU_BACKEND_OF(frame);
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
    update(backend, &cell, at->count);
    for (size_t i = 0; !op->as.lstm.takes_floats && i < EGRU_MANY(at->count); i++) {
        int32_t *memory = at->memory + i * at->state_stride, most = (1 << 28) - 1;
        if (excess->memory[i] == LARGEST_SHARED + EGRU_STATE_BITS)
            backend->lanes.shift(memory, memory, matrix->columns, 0, -most, most, 0);
    }
}

/* Readies one sequence's states for a step, after which h is in Q24. */
EGRU_INLINED static inline void settle_both(const egru_backend *backend, const egru_op *op, int32_t *state,
                                            int32_t *memory, uint32_t width, excesses *excess, size_t i)
{
    excess->state[i] = 0;
    if (egru_delayed(state, width).exponent != -EGRU_STATE_BITS) {
        excess->state[i] = settle(backend, state, width, -EGRU_STATE_BITS) + EGRU_STATE_BITS;
        set_exponent(state, width, -EGRU_STATE_BITS);
    }
    excess->memory[i] = AS_FLOATS;
    if (egru_holds_floats(memory, width))
        return;
    egru_vector old = egru_delayed(memory, width);
    int32_t exponent = settled_exponent(backend, memory, width, -EGRU_STATE_BITS);
    if (exponent > LARGEST_SHARED && op->as.lstm.takes_floats) {
        for (size_t unit = 0; unit < width; unit++)
            memory[unit] = (int32_t)egru_float_bits(memory[unit], old.exponent);
        memory[egru_padded(width) + 1] = 1;
        return;
    }
    move_to(backend, memory, width, exponent);
    excess->memory[i] = exponent + EGRU_STATE_BITS;
}

/* After a step, so that a state's form depends on its values alone. */
static inline void leave_floats(int32_t *memory, uint32_t width)
{
    if (egru_holds_floats(memory, width) && egru_shared_exponent(memory, width) <= LARGEST_SHARED) {
        set_exponent(memory, width, egru_unfloat_memory(memory, memory, width).exponent);
        memory[egru_padded(width) + 1] = 0;
    }
}

/* c grows by at most 1 at each band, so their count bounds it. */
static void run_across(const egru_frame *frame, const egru_op *op, uint32_t hidden, uint32_t bands)
{
    cells rows = rows_across(frame, op, hidden, 2);
    excesses excess;
    for (size_t i = 0; i < rows.count; i++)
        excess.state[i] = 0, excess.memory[i] = egru_max(egru_bit_length(bands) - 4, 0);
    for (uint32_t band = 0; band < bands; band++, rows.gates += 4 * hidden, rows.out += hidden)
        step_cells(frame, op, &rows, &excess);
}

/* One sequence's bands, whose states share their exponents. */
static void step_bands(const egru_frame *frame, const egru_op *op, cells some, uint32_t hidden,
                       uint32_t bands)
{
    excesses excess;
    settle_both(frame->backend, op, some.state, some.memory, bands * hidden, &excess, 0);
    for (size_t i = 1; i < bands_at_once(frame, hidden, bands); i++)
        excess.state[i] = excess.state[0], excess.memory[i] = excess.memory[0];
    some.gate_stride = 4 * hidden, some.out_stride = some.state_stride = hidden;
    for (; bands; bands -= some.count) {
        some.count = bands_at_once(frame, hidden, bands);
        step_cells(frame, op, &some, &excess);
        size_t done = (size_t)some.count * hidden;
        some.gates += 4 * done, some.out += done, some.state += done, some.memory += done;
    }
}

EGRU_INLINABLE void egru_op_lstm(const egru_frame *frame, const egru_op *op)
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
                settle_both(EGRU_BACKEND_OF(frame), op, all.state + i * all.state_stride,
                            all.memory + i * all.state_stride, width, &excess, i);
            step_cells(frame, op, &all, &excess);
            for (size_t i = 0; i < EGRU_MANY(all.count); i++)
                leave_floats(all.memory + i * all.state_stride, width);
            continue;
        }
        for (uint32_t left = all.count; left--;) {
            step_bands(frame, op, all, hidden, width / hidden);
            leave_floats(all.memory, width);
            all.gates += all.gate_stride, all.out += all.out_stride;
            all.state += all.state_stride, all.memory += all.state_stride;
        }
    }
}
