/* The fused GRUs, with their loops over time or over bands. */
#include "egru_cells.h"

/* Leaves r * h in `out`. */
static void reset_state(const egru_frame *frame, const egru_op *op, const cells *at)
{
    uint32_t width = frame->model->matrices[op->as.gru.matrix].columns;
    for (size_t i = 0; i < EGRU_MANY(at->count); i++)
        frame->backend->lanes.reset(at->out + i * at->out_stride, at->gates + i * at->gate_stride,
                                    at->state + i * at->state_stride, width, egru_sigmoid_table(frame));
}

static inline int resets_before(const egru_op *op)
{
    return EGRU_HAS(RESET_BEFORE) && op->as.gru.reset == EGRU_RESET_BEFORE;
}

EGRU_MERGED static inline void prepare_recall(egru_product *product, const egru_frame *frame,
                                              const egru_matrix *matrix, const cells *at,
                                              uint32_t is_candidate)
{
    prepare(product, frame->model, after_basis(matrix) + is_candidate,
            is_candidate ? at->out_stride : at->gate_stride, -EGRU_STATE_BITS,
            is_candidate ? EGRU_SATURATING : EGRU_ADDING);
}

/* Adds the state's share to the gates, and leaves the candidate's in `out`. Both products may be `prepared`.
 */
EGRU_MERGED static inline void recall(const egru_frame *frame, const egru_op *op, const egru_matrix *matrix,
                                      const cells *at, int32_t *shifts, egru_product *prepared)
{
    egru_operand operand =
        state_operand(frame, matrix, at, at->state, at->state_stride, EGRU_STATE_BITS, shifts);
#ifdef EGRU_INLINING /* so that each matrix is a constant */
#pragma GCC unroll 2
#endif
    for (uint32_t turn = 0; turn < 2; turn++) {
        uint32_t is_candidate = at->backwards && !resets_before(op) ? !turn : turn;
        if (is_candidate && resets_before(op)) {
            reset_state(frame, op, at);
            operand = state_operand(frame, matrix, at, at->out, at->out_stride, EGRU_STATE_BITS, shifts);
        }
        egru_product own, *product = prepared ? prepared + is_candidate : &own;
        if (!prepared)
            prepare_recall(product, frame, matrix, at, is_candidate);
        product->out = is_candidate ? at->out : at->gates;
        if (!EGRU_LEAN)
            product->backwards = at->backwards;
        multiply(frame, product, &operand);
    }
}

EGRU_MERGED static inline void update_state(const egru_frame *frame, const egru_op *op,
                                            const egru_matrix *matrix, const cells *at)
{
    uint32_t width = matrix->columns, reset = op->as.gru.reset;
    const int32_t *update = reset == EGRU_RESET_NONE ? at->gates : at->gates + width;
    egru_cell cell = {egru_sigmoid_table(frame),
                      reset == EGRU_RESET_AFTER ? at->gates : NULL,
                      update,
                      update + width,
                      at->gate_stride,
                      at->out,
                      at->out_stride,
                      at->state,
                      at->state_stride,
                      width,
                      op->as.gru.least_update,
                      op->as.gru.most_update};
    frame->backend->update(&cell, at->count);
}

EGRU_MERGED static inline void step(const egru_frame *frame, const egru_op *op, const cells *at,
                                    int32_t *shifts)
{
    const egru_matrix *matrix = frame->model->matrices + op->as.gru.matrix;
    recall(frame, op, matrix, at, shifts, NULL);
    update_state(frame, op, matrix, at);
}

/* One step of a projection and its GRU, from the last weight to the first, which gives the same sums. Taken
 * at every other call, it starts each on the weights that are still in the cache. Returns 0 where it cannot.
 */
EGRU_INLINABLE int egru_run_gru_backwards(const egru_frame *frame, const egru_op *projection)
{
    enum { LEAST_ROWS = 192, MOST_COLUMNS = 2048 };
    const egru_op *op = projection + 1;
    const egru_matrix *matrix = frame->model->matrices + projection->as.dense.matrix;
    if (EGRU_LEAN || op->code != EGRU_OP_GRU || op->a != projection->out || !projection->as.dense.is_fixed ||
        resets_before(op) || frame->count != 1 || matrix->rows < LEAST_ROWS ||
        matrix->columns > MOST_COLUMNS || matrix->bias == EGRU_ABSENT)
        return 0;
    int32_t narrowed[(EGRU_BLOCK_ROWS + MOST_COLUMNS) / 2],
        shift; /* the GRU's result may take the input's place */
    egru_rows in = egru_span_rows(frame, projection->a);
    egru_operand operand = operand_for(frame, matrix, projection->as.dense.least_shift);
    operand.data = (int16_t *)narrowed + EGRU_BLOCK_ROWS, operand.shifts = &shift;
    narrow_for(frame, matrix, &operand, in.data, in.stride);
    shift += *in.exponents;

    const egru_cursor odd_step = {1, 0, 1, 0};
    const egru_matrix *own = frame->model->matrices + op->as.gru.matrix;
    cells at = sequences_at(frame, op, &odd_step);
    copy_bias(frame->model, matrix, at.gates);
    recall(frame, op, own, &at, frame->operand_shifts, NULL);
    egru_product product;
    prepare(&product, frame->model, matrix, at.gate_stride, 0, EGRU_ADDING);
    product.out = at.gates, product.backwards = 1;
    multiply(frame, &product, &operand);
    set_exponents(frame, op);
    update_state(frame, op, own, &at);
    return 1;
}

/* Works out once what every step has in common, in copies that no backend's call can change. */
EGRU_FLATTENED static void run_steps(const egru_frame *shared, const egru_op *given)
{
    const egru_frame frame = *shared;
    const egru_op op = *given;
    const egru_matrix *matrix = frame.model->matrices + op.as.gru.matrix;
    const egru_cursor start = {0, 0, 0, 0};
    const cells first = sequences_at(&frame, &op, &start);
    egru_product products[2];
    for (uint32_t is_candidate = 0; is_candidate < 2; is_candidate++)
        prepare_recall(products + is_candidate, &frame, matrix, &first, is_candidate);
    EGRU_EACH_STEP(&frame, step)
    {
        cells at = first;
        at.gates += step.row * at.gate_stride, at.out += step.row * at.out_stride;
        at.count = step.count, at.backwards = step.step & 1;
        recall(&frame, &op, matrix, &at, frame.operand_shifts, products);
        update_state(&frame, &op, matrix, &at);
    }
}

EGRU_INLINABLE void egru_op_gru(const egru_frame *frame, const egru_op *op)
{
    set_exponents(frame, op);
    if (!EGRU_LEAN && frame->span.steps > 1) {
        run_steps(frame, op);
        return;
    }
    EGRU_EACH_STEP(frame, at)
    {
        cells sequences = sequences_at(frame, op, &at);
        step(frame, op, &sequences, frame->operand_shifts);
    }
}

static void seed(const egru_backend *backend, int32_t *state, egru_vector in, uint32_t width)
{
    int32_t shift = egru_min(in.exponent + EGRU_STATE_BITS, 29);
    int32_t limit = shift < 0 ? EGRU_ONE_Q30 : EGRU_STATE_LIMIT * EGRU_ONE_Q24 >> shift;
    backend->lanes.shift(state, in.data, width, 0, -limit, limit, shift);
}

EGRU_INLINABLE void egru_op_seed_gru(const egru_frame *frame, const egru_op *op)
{
    egru_rows in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_sequences(frame); row++)
        seed(frame->backend, egru_state_of(frame, row) + op->as.seed_gru.state, egru_vector_at(&in, row),
             in.width);
}

static void step_apart(const egru_frame *frame, const egru_op *op, const cells *at)
{
    int32_t shifts[EGRU_MANY(EGRU_BLOCK_ROWS)];
    step(frame, op, at, shifts);
}

EGRU_INLINABLE void egru_op_band_gru(const egru_frame *frame, const egru_op *op)
{
    const egru_value *values = frame->model->values;
    uint32_t width = values[op->out].width, hidden = frame->model->matrices[op->as.gru.matrix].columns;
    uint32_t bands = width / hidden, gates = values[op->a].width / bands;
    set_exponents(frame, op);
    if (op->as.gru.state == EGRU_ABSENT) {
        cells rows = rows_across(frame, op, hidden, 1);
        for (uint32_t band = 0; band < bands; band++, rows.gates += gates, rows.out += hidden)
            step_apart(frame, op, &rows);
        return;
    }
    EGRU_EACH_STEP(frame, at)
    {
        cells all = sequences_at(frame, op, &at);
        for (; all.count--;
             all.gates += all.gate_stride, all.out += all.out_stride, all.state += all.state_stride) {
            seed(frame->backend, all.state, egru_delayed(all.state, width), width);
            set_exponent(all.state, width, -EGRU_STATE_BITS);
            for (uint32_t first = 0, count; first < bands; first += count) {
                count = bands_at_once(frame, hidden, bands - first);
                cells some = {all.gates + first * gates,
                              all.out + first * hidden,
                              all.state + first * hidden,
                              NULL,
                              gates,
                              hidden,
                              hidden,
                              count,
                              0};
                step_apart(frame, op, &some);
            }
        }
    }
}

/* Its state has no bound, so it and both shares of the candidate have exponents. */
static void step_with_relu(const egru_frame *frame, const egru_op *op, const cells *at, uint32_t row)
{
    const egru_backend *backend = frame->backend;
    egru_rows out = egru_span_rows(frame, op->out), given = egru_span_rows(frame, op->b);
    uint32_t width = out.width, reset = op->as.gru.reset;
    const egru_matrix *matrix = frame->model->matrices + op->as.gru.matrix;
    egru_operand operand = {0};
    for (size_t i = 0; i < EGRU_MANY(at->count); i++)
        settle(backend, at->state + i * at->state_stride, width, -EGRU_MAX_EXPONENT);
    egru_product product;
    for (uint32_t is_candidate = 0; is_candidate < 2; is_candidate++) {
        if (!is_candidate || resets_before(op)) {
            if (is_candidate)
                reset_state(frame, op, at);
            operand =
                state_operand(frame, matrix, at, is_candidate ? at->out : at->state,
                              is_candidate ? at->out_stride : at->state_stride, 28, frame->operand_shifts);
            for (size_t i = 0; i < EGRU_MANY(at->count); i++)
                operand.shifts[i] += egru_delayed(at->state + i * at->state_stride, width).exponent;
        }
        prepare(&product, frame->model, after_basis(matrix) + is_candidate,
                is_candidate ? at->out_stride : at->gate_stride, 0,
                is_candidate ? EGRU_FLOATING : EGRU_ADDING);
        product.out = is_candidate ? at->out : at->gates;
        multiply(frame, &product, &operand);
    }
    for (size_t i = 0; i < EGRU_MANY(at->count); i++) {
        int32_t *gates = at->gates + i * at->gate_stride, *state = at->state + i * at->state_stride;
        egru_vector old = egru_delayed(state, width), candidate = egru_vector_at(&given, row + i);
        egru_vector memory = {egru_row(&out, row + i),
                              product.matrix->bias_exponent + egru_max(product.gap + operand.shifts[i], 0)};
        int32_t top = egru_max(egru_top(backend, candidate, width), egru_top(backend, memory, width));
        int32_t exponent = egru_max(top - 27, old.exponent);
        egru_relu_cell cell = {egru_sigmoid_table(frame),
                               reset == EGRU_RESET_AFTER ? gates : NULL,
                               reset == EGRU_RESET_NONE ? gates : gates + width,
                               candidate.data,
                               candidate.exponent - exponent,
                               egru_row(&out, row + i),
                               memory.exponent - exponent,
                               state,
                               old.exponent - exponent,
                               width,
                               op->as.gru.least_update,
                               op->as.gru.most_update};
        backend->lanes.relu_gru(&cell);
        set_exponent(state, width, exponent);
        out.exponents[row + i] = egru_exponent(exponent);
    }
}

EGRU_INLINABLE void egru_op_relu_gru(const egru_frame *frame, const egru_op *op)
{
    EGRU_EACH_STEP(frame, at)
    {
        cells sequences = sequences_at(frame, op, &at);
        step_with_relu(frame, op, &sequences, at.row);
    }
}
