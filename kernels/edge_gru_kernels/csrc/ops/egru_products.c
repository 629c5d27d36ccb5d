/* The operations that multiply by weights: a dense layer, and the GRU cell with its loop over time. */
#include "egru_ops.h"

static egru_operand operand_for(const egru_frame *frame, const egru_matrix *matrix, uint32_t least_shift)
{
    egru_operand operand;
    operand.data = frame->operand;
    operand.shifts = frame->operand_shifts;
    operand.count = egru_row_count(frame);
    operand.width = matrix->columns;
    operand.least_shift = (int32_t)(least_shift + matrix->headroom);
    operand.bits = 15 - (int32_t)matrix->headroom;
    return operand;
}

static inline void prepare(egru_product *product, const egru_model *model, uint32_t number, size_t out_stride,
                           int32_t in_exponent, egru_mode mode)
{
    product->matrix = model->matrices + number;
    product->data = model->data;
    product->packed = model->packed ? model->packed + ((const uint32_t *)model->packed)[number] : NULL;
    product->out_stride = out_stride;
    product->gap = in_exponent + product->matrix->exponent + 16 - product->matrix->bias_exponent;
    product->mode = mode;
    product->backwards = 0;
}

void egru_op_dense(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    egru_product product;
    prepare(&product, frame->model, op->as.dense.matrix, out.stride, 0,
            op->as.dense.is_fixed ? EGRU_SATURATING : EGRU_FLOATING);
    product.out = out.data;
    egru_operand operand = operand_for(frame, product.matrix, op->as.dense.least_shift);
    frame->backend->narrow(&operand, in.data, in.stride);
    int32_t *shifts = operand.shifts, gap = product.gap, least = product.matrix->bias_exponent;
    int32_t most_rise = op->as.dense.is_fixed ? 0 : INT32_MAX;
    for (size_t row = 0, rows = egru_row_count(frame); row < rows; row++) {
        shifts[row] += in.exponents[row];
        out.exponents[row] = egru_exponent(least + egru_clamp(gap + shifts[row], 0, most_rise));
    }
    frame->backend->linear(&product, &operand);
}

/* Narrows r * h in place of h. The r gate's pre-activations are spent. */
static void reset_state(const egru_frame *frame, const egru_op *op, const int32_t *gates, int32_t *out,
                        const egru_operand *operand)
{
    const egru_backend *backend = frame->backend;
    size_t gate_stride = frame->model->values[op->a].stride,
           out_stride = frame->model->values[op->out].stride;
    for (size_t row = 0; row < EGRU_MANY(operand->count); row++) {
        int32_t *kept = out + row * out_stride;
        backend->lanes.shift(kept, gates + row * gate_stride, operand->width, 0, INT32_MIN, INT32_MAX, 0);
        backend->activate(kept, operand->width, egru_sigmoid_table(frame), EGRU_SIGMOID_Q30);
        backend->lanes.combine(kept, kept, 0, egru_state_of(frame, row) + op->as.gru.state, 0, operand->width,
                               EGRU_MULTIPLY);
    }
    backend->narrow(operand, out, out_stride);
}

static inline void describe_cell(egru_cell *cell, const egru_frame *frame, const egru_op *op)
{
    const egru_value *values = frame->model->values;
    cell->table = egru_sigmoid_table(frame);
    cell->gate_stride = values[op->a].stride;
    cell->out_stride = values[op->out].stride;
    cell->state = frame->state + op->as.gru.state;
    cell->state_stride = frame->model->summary->state_words;
    cell->width = values[op->out].width;
    cell->least_update = op->as.gru.least_update;
    cell->most_update = op->as.gru.most_update;
}

static inline void point_cell(egru_cell *cell, uint32_t reset, const int32_t *gates, int32_t *out)
{
    cell->out = out;
    cell->reset = reset == EGRU_RESET_AFTER ? gates : NULL;
    cell->update = reset == EGRU_RESET_NONE ? gates : gates + cell->width;
    cell->candidate = cell->update + cell->width;
}

/* Adds the state's share to the gates, and leaves the candidate's in `out`. */
EGRU_MERGED static inline void recall(const egru_frame *frame, const egru_op *op, const egru_cursor *at,
                                      int32_t *gates, int32_t *out)
{
    const egru_model *model = frame->model;
    int resets_before = EGRU_HAS(RESET_BEFORE) && op->as.gru.reset == EGRU_RESET_BEFORE;
    egru_operand operand = operand_for(frame, model->matrices + op->as.gru.matrix, EGRU_STATE_BITS - 15);
    operand.count = at->count;
    frame->backend->narrow(&operand, frame->state + op->as.gru.state, model->summary->state_words);
    /* Going to and fro over the weights starts each step on those that are still in the cache. */
    uint32_t backwards = !EGRU_LEAN && at->step & 1;
    for (uint32_t turn = 0; turn < 2; turn++) {
        uint32_t is_candidate = backwards && !resets_before ? !turn : turn;
        if (is_candidate && resets_before)
            reset_state(frame, op, gates, out, &operand);
        egru_product product;
        prepare(&product, model, op->as.gru.matrix + is_candidate,
                model->values[is_candidate ? op->out : op->a].stride, -EGRU_STATE_BITS,
                is_candidate ? EGRU_SATURATING : EGRU_ADDING);
        product.out = is_candidate ? out : gates;
        product.backwards = backwards;
        frame->backend->linear(&product, &operand);
    }
}

void egru_op_gru(const egru_frame *frame, const egru_op *op)
{
    egru_rows in = egru_span_rows(frame, op->a), out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++)
        out.exponents[row] = -EGRU_STATE_BITS;
    EGRU_EACH_STEP(frame, at)
    {
        recall(frame, op, &at, egru_row(&in, at.row), egru_row(&out, at.row));
        egru_cell cell;
        describe_cell(&cell, frame, op);
        point_cell(&cell, op->as.gru.reset, egru_row(&in, at.row), egru_row(&out, at.row));
        frame->backend->update(&cell, at.count);
    }
}

void egru_op_seed_gru(const egru_frame *frame, const egru_op *op)
{
    egru_rows in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_sequences(frame); row++) {
        int32_t shift = egru_min(in.exponents[row] + EGRU_STATE_BITS, 29);
        int32_t limit = shift < 0 ? EGRU_ONE_Q30 : EGRU_STATE_LIMIT * EGRU_ONE_Q24 >> shift;
        frame->backend->lanes.shift(egru_state_of(frame, row) + op->as.seed_gru.state, egru_row(&in, row),
                                    in.width, 0, -limit, limit, shift);
    }
}
