/* The operations that carry vectors from one step to another: delays, reductions and repeats. */
#include <string.h>

#include "egru_float_memory.h"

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

/* The span is one step, so its rows are the tile's first sequences. */
EGRU_INLINABLE void egru_op_recall(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        ring delay = ring_of(frame, op, row, out.width);
        egru_vector oldest = {delay.row,
                              egru_clamp(*delay.exponent, 0, 2 * EGRU_MAX_EXPONENT) - EGRU_MAX_EXPONENT};
        if (op->as.recall.steps == 1 && egru_holds_floats(delay.row, out.width))
            oldest = egru_unfloat_memory(egru_row(&out, row), delay.row, out.width);
        egru_copy(frame, &out, row, oldest);
    }
}

/* Each value has just one stored form, so a state that is read out and put back gives the same bits. */
EGRU_INLINABLE void egru_op_remember(const egru_frame *frame, const egru_op *op)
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

/* A call may bring no step of a slower clock, and then repeats the last. */
static int32_t *held_by(const egru_frame *frame, const egru_op *op, uint32_t sequence)
{
    return egru_state_of(frame, sequence) + op->as.reduce.state - 1;
}

EGRU_INLINABLE void egru_end_reduce(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_rows_from(frame, op->out, 0);
    for (uint32_t sequence = 0; op->as.reduce.state && sequence < egru_sequences(frame); sequence++) {
        int32_t *held = held_by(frame, op, sequence);
        memcpy(held, egru_row(&out, sequence), out.width * sizeof *held);
        held[egru_padded(out.width)] = out.exponents[sequence] + EGRU_MAX_EXPONENT;
    }
}

EGRU_INLINABLE EGRU_SMALL void egru_begin_reduce(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_rows_from(frame, op->out, 0);
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++) {
        memset(egru_row(&out, sequence), 0, out.width * sizeof *out.data);
        out.exponents[sequence] = -EGRU_MAX_EXPONENT;
        if (egru_is_open(frame) && op->as.reduce.state)
            egru_copy(frame, &out, sequence, egru_delayed(held_by(frame, op, sequence), out.width));
        if (EGRU_HAS(POOLING) && op->as.reduce.kind == EGRU_REDUCE_COUNT) {
            int32_t count = egru_max((int32_t)frame->lengths[sequence], 1);
            int32_t spare = egru_max(30 - egru_bit_length((uint32_t)count), 0);
            *egru_row(&out, sequence) = count << spare;
            out.exponents[sequence] = (int16_t)-spare;
        }
    }
}

EGRU_INLINABLE EGRU_SMALL void egru_op_reduce(const egru_frame *frame, const egru_op *op)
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
                egru_copy(frame, &out, sequence, step);
            else if (!is_pick)
                out.exponents[sequence] = egru_exponent(
                    egru_combine(frame->backend, egru_row(&out, sequence), egru_vector_at(&out, sequence),
                                 step, out.width, kind == EGRU_REDUCE_SUM ? EGRU_ADD : EGRU_MAXIMUM));
        }
    }
}

EGRU_INLINABLE void egru_op_repeat(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_rows_from(frame, op->a, 0);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++)
            egru_copy(frame, &out, at.row + sequence, egru_vector_at(&in, sequence));
    }
}
