/* The operations that touch the caller's buffers. */
#include <string.h>

#include "egru_cheap_products.h"
#include "egru_ops.h"

static void *element(const egru_frame *frame, const egru_buffer *buffer, uint32_t sequence, uint32_t step)
{
    size_t place = frame->order[sequence] * buffer->batch_stride + step * buffer->step_stride;
    return (uint8_t *)buffer->data + place * egru_element_size(buffer);
}

static void widen(int32_t *out, const int16_t *in, uint32_t count)
{
    for (; EGRU_HAS(FRAMES) && EGRU_LEAN && count >= 4; count -= 4, in += 4, out += 4)
        out[0] = in[0], out[1] = in[1], out[2] = in[2], out[3] = in[3];
    for (const int16_t *end = in + count; in != end;)
        *out++ = *in++;
}

/* Integers go by way of float32's bits, so that every entry gives the same results. */
static const int32_t *as_floats(const egru_frame *frame, int32_t *room, const void *in,
                                const egru_buffer *buffer, uint32_t count)
{
    if (buffer->number == EGRU_FLOAT)
        return in;
    if (buffer->number == EGRU_SHORT)
        widen(room, in, count), in = room;
    (EGRU_LEAN ? frame->backend->to_floats : egru_to_floats_scalar)(room, in, count, buffer->exponent);
    return room;
}

EGRU_INLINABLE int32_t egru_read_shorts(const egru_frame *frame, int32_t *out, const egru_buffer *buffer,
                                        uint32_t sequence, uint32_t step, uint32_t count)
{
    const int16_t *in = element(frame, buffer, sequence, step);
    int32_t length = frame->backend->lanes.unshort(out, in, buffer->step_stride, count);
    return length ? buffer->exponent + length - 30 : EGRU_LEAST_INPUT_EXPONENT;
}

EGRU_INLINABLE void egru_read_floats(const egru_frame *frame, int32_t *out, const egru_buffer *buffer,
                                     uint32_t sequence, uint32_t step, uint32_t count)
{
    const void *in = element(frame, buffer, sequence, step);
    size_t stride = buffer->step_stride;
    if (stride == 1 && buffer->number == EGRU_SHORT)
        widen(out, in, count);
    else if (stride == 1)
        memcpy(out, in, count * sizeof *out);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = buffer->number == EGRU_SHORT ? ((const int16_t *)in)[i * stride]
                                                  : ((const int32_t *)in)[i * stride];
    if (buffer->number != EGRU_FLOAT)
        (EGRU_LEAN ? frame->backend->to_floats : egru_to_floats_scalar)(out, out, count, buffer->exponent);
}

EGRU_INLINABLE egru_status egru_check_samples(const egru_frame *frame, uint32_t port)
{
    enum { PIECE = EGRU_LEAN ? 8 : 256, INFINITE_BITS = 0x7f800000 };
    const egru_buffer *buffer = frame->call->inputs + port;
    int32_t bits[PIECE], largest = 0;
    if (buffer->number != EGRU_FLOAT && egru_is_plain_exponent(buffer->exponent))
        return EGRU_OK;
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++) {
        uint32_t length = egru_lengths_on(frame, frame->model->ports[port].clock)[sequence];
        for (uint32_t step = 0; step < length; step += PIECE) {
            uint32_t count = length - step < PIECE ? length - step : PIECE;
            egru_read_floats(frame, bits, buffer, sequence, step, count);
            for (uint32_t i = 0; i < count; i++)
                largest = egru_max(largest, bits[i] & INT32_MAX);
        }
    }
    return largest < INFINITE_BITS ? EGRU_OK : EGRU_NOT_FINITE;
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

EGRU_INLINABLE egru_status egru_op_input(const egru_frame *frame, const egru_op *op)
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
            int32_t *row = egru_row(&out, at.row + sequence);
            const int32_t *in =
                as_floats(frame, row, element(frame, buffer, sequence, at.step), buffer, out.width);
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

EGRU_INLINABLE egru_status egru_op_embedding(const egru_frame *frame, const egru_op *op)
{
    const egru_matrix *table = frame->model->matrices + op->as.embedding.matrix;
    egru_rows out = egru_span_rows(frame, op->out);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            const egru_buffer *ids = frame->call->inputs + op->as.embedding.port;
            const void *given = element(frame, ids, sequence, at.step);
            uint32_t id = ids->number == EGRU_SHORT ? *(const uint16_t *)given : *(const uint32_t *)given;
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

EGRU_SMALL static void to_fixed(int32_t *out, const int32_t *in, uint32_t width, int32_t shift)
{
    int32_t left = egru_clamp(shift, 0, 31), right = egru_clamp(-shift, 0, 31);
    if (!EGRU_SHORT_OF_FLASH && shift <= 0 && right < 31) {
        for (const int32_t *end = in + width; in != end; in++)
            *out++ = egru_right_rounded(*in, right);
        return;
    }
    for (uint32_t i = 0; i < width; i++) {
        int32_t value = right == 31 ? 0 : egru_right_rounded(in[i], right), shifted = egru_left(value, left);
        out[i] = shifted >> left == value ? shifted : value < 0 ? INT32_MIN : INT32_MAX;
    }
}

static void to_shorts(int16_t *out, const int32_t *in, uint32_t width, int32_t shift)
{
    for (int32_t word; EGRU_LEAN && width; width--) { /* the same in less code */
        to_fixed(&word, in++, 1, shift);
        *out++ = (int16_t)egru_clamp(word, INT16_MIN, INT16_MAX);
    }
    int32_t left = egru_clamp(shift, 0, 15), right = egru_clamp(-shift, 0, 30);
    for (uint32_t i = 0; i < width; i++) {
        int32_t value = egru_clamp(shift < -30 ? 0 : egru_right_rounded(in[i], right), INT16_MIN, INT16_MAX);
        out[i] = (int16_t)egru_clamp(egru_left(value, left), INT16_MIN, INT16_MAX);
    }
}

EGRU_SMALL static void write_numbers(const egru_frame *frame, const egru_buffer *buffer, void *out,
                                     egru_vector in, uint32_t count)
{
    if (buffer->number == EGRU_FLOAT)
        frame->backend->to_floats(out, in.data, count, in.exponent);
    else if (buffer->number == EGRU_FIXED)
        to_fixed(out, in.data, count, in.exponent - buffer->exponent);
    else
        to_shorts(out, in.data, count, in.exponent - buffer->exponent);
}

EGRU_INLINABLE void egru_write_steps(const egru_frame *frame, const egru_buffer *buffer, uint32_t sequence,
                                     uint32_t step, uint32_t count, egru_vector in, uint32_t width)
{
    uint32_t together = buffer->step_stride == width ? count : 1;
    for (uint32_t done = 0; done < count; done += together, in.data += width)
        write_numbers(frame, buffer, element(frame, buffer, sequence, step + done), in, together * width);
}

EGRU_INLINABLE void egru_emit(const egru_frame *frame, uint32_t value, const egru_buffer *buffer)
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
        for (uint32_t sequence = 0; sequence < at.count; sequence++)
            write_numbers(frame, buffer, element(frame, buffer, sequence, at.step),
                          egru_vector_at(&in, at.row + sequence), in.width);
    }
}

EGRU_INLINABLE EGRU_SMALL void egru_clear_padding(const egru_frame *frame, const egru_port_record *port,
                                                  const egru_buffer *buffer, uint32_t steps)
{
    const egru_clock *clock = frame->model->clocks + port->clock;
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++) {
        uint32_t step = egru_lengths_on(frame, port->clock)[sequence];
        if (EGRU_HAS(UNPACK) &&
            clock->kind == EGRU_CLOCK_EXPANDED) { /* which may outlast its parent's steps */
            int64_t covered =
                (int64_t)egru_lengths_on(frame, clock->parent)[sequence] * clock->stride + clock->grow;
            step = covered < 0 ? 0 : covered < step ? (uint32_t)covered : step;
        }
        for (; step < steps; step++)
            memset(element(frame, buffer, sequence, step), 0, port->width * egru_element_size(buffer));
    }
}
