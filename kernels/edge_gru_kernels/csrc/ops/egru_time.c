/* The operations that carry vectors from one step to another: delays, reductions, repeats and windows. */
#include <string.h>

#include "egru_ops.h"

typedef struct ring {
    int32_t *row;      /* the oldest */
    int32_t *exponent; /* its exponent plus EGRU_MAX_EXPONENT, so that zeroed memory is a zero state */
    int32_t *place;
    uint32_t next;
} ring;

static ring ring_of(const egru_frame *frame, const egru_op *op, uint32_t sequence, uint32_t width)
{
    int32_t *rows = egru_state_of(frame, sequence) + op->as.recall.state;
    uint32_t steps = op->as.recall.steps;
    int32_t *exponents = rows + (size_t)steps * egru_padded(width);
    uint32_t oldest = (uint32_t)exponents[steps] < steps ? (uint32_t)exponents[steps] : 0;
    ring found = {rows + (size_t)oldest * egru_padded(width), exponents + oldest, exponents + steps,
                  oldest + 1 < steps ? oldest + 1 : 0};
    return found;
}

static void copy(const egru_frame *frame, const egru_rows *out, uint32_t row, egru_vector in)
{
    if (EGRU_LEAN && !EGRU_HAS_ANY(EGRU_BIT(RECALL) | EGRU_BIT(REPEAT))) /* which then needs no lanes */
        for (uint32_t i = 0, width = out->width; i < width; i++)
            egru_row(out, row)[i] = in.data[i];
    else
        egru_align(frame->backend, egru_row(out, row), in, out->width, in.exponent);
    out->exponents[row] = egru_exponent(in.exponent);
}

/* The span is one step, so its rows are the tile's first sequences. */
void egru_op_recall(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        ring delay = ring_of(frame, op, row, out.width);
        egru_vector oldest = {delay.row,
                              egru_clamp(*delay.exponent, 0, 2 * EGRU_MAX_EXPONENT) - EGRU_MAX_EXPONENT};
        copy(frame, &out, row, oldest);
    }
}

/* Each value has just one stored form, so a state that is read out and put back gives the same bits. */
void egru_op_remember(const egru_frame *frame, const egru_op *op)
{
    egru_rows in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        ring delay = ring_of(frame, op, row, in.width);
        egru_vector newest = egru_vector_at(&in, row);
        int32_t exponent = egru_top(frame->backend, newest, in.width) - 30;
        egru_align(frame->backend, delay.row, newest, in.width, egru_max(exponent, -EGRU_MAX_EXPONENT));
        *delay.exponent = egru_exponent(exponent) + EGRU_MAX_EXPONENT;
        *delay.place = (int32_t)delay.next;
    }
}

void egru_begin_reduce(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_rows_from(frame, op->out, 0);
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++) {
        memset(egru_row(&out, sequence), 0, out.width * sizeof *out.data);
        out.exponents[sequence] = -EGRU_MAX_EXPONENT;
        if (EGRU_HAS(POOLING) && op->as.reduce.kind == EGRU_REDUCE_COUNT) {
            int32_t count = egru_max((int32_t)frame->lengths[sequence], 1);
            int32_t spare = egru_max(30 - egru_bit_length((uint32_t)count), 0);
            *egru_row(&out, sequence) = count << spare;
            out.exponents[sequence] = (int16_t)-spare;
        }
    }
}

EGRU_SMALL void egru_op_reduce(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_rows_from(frame, op->out, 0), in = egru_span_rows(frame, op->a);
    uint32_t kind = op->as.reduce.kind;
    if (kind == EGRU_REDUCE_COUNT)
        return;
    int is_pick = !EGRU_HAS(POOLING) || kind == EGRU_REDUCE_LAST || kind == EGRU_REDUCE_FIRST;
    int copies_last = is_pick ? kind == EGRU_REDUCE_LAST : frame->reverse != 0;
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            egru_vector step = egru_vector_at(&in, at.row + sequence);
            if (at.step == (copies_last ? frame->lengths[sequence] - 1 : 0))
                copy(frame, &out, sequence, step);
            else if (!is_pick)
                out.exponents[sequence] = egru_exponent(
                    egru_combine(frame->backend, egru_row(&out, sequence), egru_vector_at(&out, sequence),
                                 step, out.width, kind == EGRU_REDUCE_SUM ? EGRU_ADD : EGRU_MAXIMUM));
        }
    }
}

void egru_op_repeat(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_rows_from(frame, op->a, 0);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++)
            copy(frame, &out, at.row + sequence, egru_vector_at(&in, sequence));
    }
}

/* The source step that a window's first tap reads at step 0. */
static int64_t window_origin(const egru_op *op, uint32_t taps, int64_t length, int64_t steps)
{
    int64_t overhang =
        (steps - 1) * op->as.window.stride + (int64_t)(taps - 1) * op->as.window.dilation + 1 - length;
    if (op->as.window.anchor == EGRU_ANCHOR_END)
        return -overhang;
    if (op->as.window.anchor == EGRU_ANCHOR_CENTRE)
        return overhang > 0 ? -(overhang >> 1) : 0;
    return -(int64_t)op->as.window.before;
}

/* The real step that stands at `place`, or -1 for zeros. */
static int64_t padded_step(const egru_op *op, int64_t place, int64_t length)
{
    if (op->as.window.anchor == EGRU_ANCHOR_MIRROR)
        place = length - 1 - place;
    if (place >= 0 && place < length)
        return place;
    if (op->as.window.padding == EGRU_PAD_ZEROS || !length)
        return -1;
    if (op->as.window.padding == EGRU_PAD_CIRCULAR)
        return (place % length + length) % length;
    if (op->as.window.padding == EGRU_PAD_REFLECT) {
        place = place < 0 ? -place : place;
        place = place < length ? place : 2 * (length - 1) - place;
    }
    return place < 0 ? 0 : place < length ? place : length - 1;
}

void egru_op_window(const egru_frame *frame, const egru_op *op)
{
    const egru_backend *backend = frame->backend;
    egru_rows out = egru_span_rows(frame, op->out), in = egru_rows_from(frame, op->a, 0);
    const uint32_t *lengths = frame->all_lengths + frame->model->values[op->a].region * egru_sequences(frame);
    uint32_t taps = out.width / in.width;
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            int32_t *row = egru_row(&out, at.row + sequence), exponent = -EGRU_MAX_EXPONENT;
            int64_t first = window_origin(op, taps, lengths[sequence], frame->lengths[sequence]) +
                            (int64_t)at.step * op->as.window.stride;
            /* The first pass finds the exponent, and the second writes. */
            for (uint32_t pass = 0; pass < 2; pass++) {
                for (uint32_t tap = 0; tap < taps; tap++) {
                    int64_t step =
                        padded_step(op, first + (int64_t)tap * op->as.window.dilation, lengths[sequence]);
                    if (step < 0) {
                        memset(row + tap * in.width, 0, in.width * sizeof *row);
                        continue;
                    }
                    egru_vector source = egru_vector_at(
                        &in, egru_rows_before(lengths, egru_sequences(frame), (uint32_t)step) + sequence);
                    if (pass)
                        egru_join(backend, row, tap * in.width, source, in.width, exponent);
                    else
                        exponent = egru_max(exponent, egru_top(backend, source, in.width) - 30);
                }
            }
            out.exponents[at.row + sequence] = egru_exponent(exponent);
        }
    }
}
