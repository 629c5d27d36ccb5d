/* The operations that move numbers about inside a step, and weigh each channel's on its own. */
#include <string.h>

#include "egru_ops.h"

/* One value keeps its exponent. Several meet at the least that holds them all. */
static int32_t joint_exponent(const egru_frame *frame, const egru_move *moves, uint32_t count, uint32_t row)
{
    int32_t exponent = -EGRU_MAX_EXPONENT;
    for (uint32_t i = 0; i < count; i++) {
        if (i && moves[i].value == moves[i - 1].value)
            continue;
        egru_rows in = egru_span_rows(frame, moves[i].value);
        if (moves[0].value == moves[count - 1].value)
            return in.exponents[row];
        exponent = egru_max(exponent, egru_top(frame->backend, egru_vector_at(&in, row), in.width) - 30);
    }
    return egru_exponent(exponent);
}

void egru_op_gather(const egru_frame *frame, const egru_op *op)
{
    const egru_move *moves = (const egru_move *)(frame->model->data + op->as.gather.moves_at);
    egru_rows out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        int32_t *to = egru_row(&out, row), exponent = joint_exponent(frame, moves, op->as.gather.count, row);
        if (op->as.gather.clears)
            memset(to, 0, out.width * sizeof *to);
        for (const egru_move *move = moves; move != moves + op->as.gather.count; move++) {
            egru_rows in = egru_span_rows(frame, move->value);
            frame->backend->lanes.move(to, egru_row(&in, row), move, in.exponents[row] - exponent);
        }
        out.exponents[row] = (int16_t)exponent;
    }
}

void egru_op_depthwise(const egru_frame *frame, const egru_op *op)
{
    const int16_t *weights = (const int16_t *)(frame->model->data + op->as.depthwise.weights_at);
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        frame->backend->lanes.depthwise(egru_row(&out, row), egru_row(&in, row), weights, &op->as,
                                        out.width / op->as.depthwise.channels);
        out.exponents[row] = in.exponents[row];
    }
}
