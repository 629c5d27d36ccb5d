/* The operations that touch the caller's buffers. */
#include <string.h>

#include "egru_cheap_products.h"
#include "egru_ops.h"

static int32_t *element(const egru_frame *frame, const egru_buffer *buffer, uint32_t sequence, uint32_t step)
{
    return (int32_t *)buffer->data + frame->order[sequence] * buffer->batch_stride +
           step * buffer->step_stride;
}

#if !EGRU_LEAN
/* Whether the span has several rows, which lie at regular places among the caller's floats. If so, fills in
 * `grid`. */
static int is_grid(egru_grid *grid, const egru_frame *frame, const egru_rows *rows, const egru_buffer *buffer)
{
    if (frame->span.rows == 1 || !frame->backend->from_grid || frame->call->lengths ||
        buffer->number != EGRU_FLOAT)
        return 0;
    *grid = (egru_grid){rows->data,
                        rows->exponents,
                        rows->stride,
                        rows->width,
                        frame->span.steps,
                        frame->count,
                        (uint32_t *)element(frame, buffer, 0, frame->span.first_step),
                        buffer->step_stride,
                        buffer->batch_stride};
    return 1;
}
#endif

egru_status egru_op_input(const egru_frame *frame, const egru_op *op)
{
    const egru_buffer *buffer = frame->call->inputs + op->as.input.port;
    const uint32_t *offsets = (const uint32_t *)(frame->model->data + op->as.input.offsets_at);
    const uint32_t *scales = (const uint32_t *)(frame->model->data + op->as.input.scales_at);
    egru_rows out = egru_span_rows(frame, op->out);
#if !EGRU_LEAN
    egru_grid grid;
    if (is_grid(&grid, frame, &out, buffer))
        return frame->backend->from_grid(&grid, offsets, scales) ? EGRU_OK : EGRU_NOT_FINITE;
#endif
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            const int32_t *in = element(frame, buffer, sequence, at.step);
            int32_t *row = egru_row(&out, at.row + sequence);
            /* Integers go by way of float32's bits, so that both entries give the same results. */
            if (buffer->number == EGRU_FIXED) {
                (EGRU_LEAN ? frame->backend->to_floats : egru_to_floats_scalar)(row, in, out.width,
                                                                                buffer->exponent);
                in = row;
            }
            int32_t exponent = frame->backend->from_floats(row, in, offsets, scales, out.width);
            if (exponent == EGRU_INFINITE)
                return EGRU_NOT_FINITE;
            out.exponents[at.row + sequence] = (int16_t)exponent;
        }
    }
    return EGRU_OK;
}

static inline void look_up(const egru_frame *frame, const egru_matrix *table, uint32_t id, int32_t *out)
{
    const uint8_t *data = frame->model->data;
    int32_t factor = egru_factor(table, data, id);
    if (egru_is_low_bit(table)) {
        for (size_t i = 0; i < table->columns; i++)
            out[i] = 256 * egru_low_bit_weight(table, data, id, i) * factor;
        return;
    }
    const int8_t *residual = egru_has_residual(table, id) ? egru_residual_row(table, data, id) : NULL;
    frame->backend->lanes.widen(out, egru_weight_row(table, data, id), residual, table->columns, factor);
}

egru_status egru_op_embedding(const egru_frame *frame, const egru_op *op)
{
    const egru_matrix *table = frame->model->matrices + op->as.embedding.matrix;
    egru_rows out = egru_span_rows(frame, op->out);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            uint32_t id =
                (uint32_t)*element(frame, frame->call->inputs + op->as.embedding.port, sequence, at.step);
            if (id >= table->rows)
                return EGRU_BAD_TOKEN;
            int32_t *row = egru_row(&out, at.row + sequence);
            egru_vector found = {row, table->exponent - 8};
            look_up(frame, table, id, row);
            if (op->as.embedding.is_fixed)
                egru_align_saturated(frame->backend, row, found, out.width, table->bias_exponent);
            out.exponents[at.row + sequence] =
                egru_exponent(op->as.embedding.is_fixed ? table->bias_exponent : found.exponent);
        }
    }
    return EGRU_OK;
}

static void to_fixed(int32_t *out, const int32_t *in, uint32_t width, int32_t shift)
{
    int32_t left = egru_clamp(shift, 0, 31), right = egru_clamp(-shift, 0, 31);
    if (shift <= 0 && right < 31) {
        for (const int32_t *end = in + width; in != end; in++)
            *out++ = egru_right_rounded(*in, right);
        return;
    }
    for (uint32_t i = 0; i < width; i++) {
        int32_t value = right ? 0 : in[i], shifted = egru_left(value, left);
        out[i] = shifted >> left == value ? shifted : value < 0 ? INT32_MIN : INT32_MAX;
    }
}

void egru_emit(const egru_frame *frame, uint32_t value, const egru_buffer *buffer)
{
    egru_rows in = egru_span_rows(frame, value);
#if !EGRU_LEAN
    egru_grid grid;
    if (is_grid(&grid, frame, &in, buffer)) {
        frame->backend->to_grid(&grid);
        return;
    }
#endif
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            int32_t *out = element(frame, buffer, sequence, at.step);
            egru_vector row = egru_vector_at(&in, at.row + sequence);
            if (buffer->number == EGRU_FIXED)
                to_fixed(out, row.data, in.width, row.exponent - buffer->exponent);
            else
                frame->backend->to_floats(out, row.data, in.width, row.exponent);
        }
    }
}

void egru_clear_padding(const egru_frame *frame, const egru_port_record *port, const egru_buffer *buffer,
                        uint32_t steps)
{
    const uint32_t *lengths = frame->all_lengths + port->clock * egru_sequences(frame);
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++)
        for (uint32_t step = lengths[sequence]; step < steps; step++)
            memset(element(frame, buffer, sequence, step), 0, port->width * sizeof(int32_t));
}
