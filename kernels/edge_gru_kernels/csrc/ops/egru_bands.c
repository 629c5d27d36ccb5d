/* The operations that move numbers about inside a step, and multiply its bands without a stored matrix. */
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

/* How many moves from the first on are evenly spaced, and alike in all else. */
static uint32_t series_length(const egru_move *moves, uint32_t most)
{
    uint32_t count = 1;
    for (const egru_move *next = moves + 1; count < most; count++, next++)
        if (next->value != moves->value || next->length != moves->length || next->count != moves->count ||
            next->from_step != moves->from_step || next->to_step != moves->to_step ||
            next->from - next[-1].from != moves[1].from - moves->from ||
            next->to - next[-1].to != moves[1].to - moves->to)
            break;
    return count;
}

/* Makes as many moves as it can at once, and returns how many: a series of single numbers may be a
 * transposition. */
static uint32_t make_moves(const egru_lanes *lanes, int32_t *out, const int32_t *in, const egru_move *moves,
                           uint32_t most, int32_t shift)
{
    int may_transpose =
        !EGRU_LEAN && lanes->transpose && moves->length == 1 && moves->count >= EGRU_ROW_WORDS;
    uint32_t count = may_transpose ? series_length(moves, most) : 1;
    if (count >= EGRU_ROW_WORDS) {
        int32_t from_gap = (int32_t)(moves[1].from - moves->from),
                to_gap = (int32_t)(moves[1].to - moves->to);
        if (moves->from_step == 1 && to_gap == 1 && moves->to_step >= count) {
            lanes->transpose(out + moves->to, moves->to_step, in + moves->from, from_gap, count, moves->count,
                             shift);
            return count;
        }
        if (moves->to_step == 1 && from_gap == 1 && to_gap >= (int32_t)moves->count) {
            lanes->transpose(out + moves->to, (size_t)to_gap, in + moves->from, moves->from_step,
                             moves->count, count, shift);
            return count;
        }
    }
    for (uint32_t i = 0; i < count; i++)
        lanes->move(out, in, moves + i, shift);
    return count;
}

void egru_op_gather(const egru_frame *frame, const egru_op *op)
{
    const egru_move *moves = (const egru_move *)(frame->model->data + op->as.gather.moves_at);
    egru_rows out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        int32_t *to = egru_row(&out, row), exponent = joint_exponent(frame, moves, op->as.gather.count, row);
        if (op->as.gather.clears)
            memset(to, 0, out.width * sizeof *to);
        for (uint32_t done = 0, count = op->as.gather.count; done < count;) {
            egru_rows in = egru_span_rows(frame, moves[done].value);
            done += make_moves(&frame->backend->lanes, to, egru_row(&in, row), moves + done, count - done,
                               in.exponents[row] - exponent);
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

EGRU_SMALL void egru_op_matmul(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out);
    egru_rows a = egru_span_rows(frame, op->a), b = egru_span_rows(frame, op->b);
    size_t rows = op->as.matmul.rows, depth = op->as.matmul.depth, columns = op->as.matmul.columns;
    const egru_lanes *lanes = &frame->backend->lanes;
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        const int32_t *left = egru_row(&a, row), *right = egru_row(&b, row);
        int32_t a_shift = egru_max(30 - egru_bit_length(lanes->magnitude(left, a.width)), 0);
        int32_t b_shift =
            30 - egru_bit_length(lanes->magnitude(right, b.width)) - egru_bit_length((uint32_t)depth);
        for (size_t done = 0; done < out.width; done += rows * columns) {
            lanes->matmul(egru_row(&out, row) + done, left, a_shift, right, b_shift, &op->as);
            left += rows * depth, right += depth * columns;
        }
        out.exponents[row] = egru_exponent(a.exponents[row] - a_shift + b.exponents[row] - b_shift + 30);
    }
}
