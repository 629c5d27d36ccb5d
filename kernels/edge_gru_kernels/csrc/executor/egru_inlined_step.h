/* A tiny model's step, compiled with its records in view. Finding each operation's rows, sizes and weights
 * would otherwise cost as much as its arithmetic.
 *
 * A bundle includes this file, which includes the operations' own sources, so no logic is written twice. What
 * the compiler does not inline, it calls in the runtime. A build for size does without. */
#include "egru_backends.h"

#if defined(EGRU_DSP) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && !defined(__clang__)
#pragma GCC system_header /* or it warns of the static functions that these copies call, or leave unused */
#define EGRU_INLINING 1
#undef EGRU_INLINABLE
#define EGRU_INLINABLE extern inline __attribute__((gnu_inline))
#undef EGRU_INLINED
#define EGRU_INLINED __attribute__((always_inline))
#undef EGRU_BACKEND_OF
#define EGRU_BACKEND_OF(frame) (&inlined_backend)
#undef EGRU_SMALL
#define EGRU_SMALL

#include "egru_dsp.c" /* first, for its backend */

#include "egru_dense.c"
#include "egru_functions.c"
#include "egru_gru.c"
#include "egru_io.c"
#include "egru_lstm.c"
#include "egru_sizes.c"
#include "egru_time.c"
#include "egru_vectors.c"

EGRU_MERGED static inline egru_status run_apart(const egru_prepared *prepared, const egru_op *op,
                                                int16_t *exponents, uint32_t count)
{
    memcpy(prepared->block_exponents, exponents, count * sizeof *exponents);
    egru_status status = egru_run_ops(prepared, op, op + 1);
    memcpy(exponents, prepared->block_exponents, count * sizeof *exponents);
    return status;
}

/* `model` is the prepared call's, as a constant. No call may see the copy of the frame, or it would lie in
 * memory. The same goes for `exponents`, which stand in for the block's. */
EGRU_MERGED static inline egru_status egru_run_inlined(const egru_prepared *prepared, const egru_model *model,
                                                       uint32_t index, int16_t *exponents)
{
    uint32_t only_sequence = 0;
    int32_t shift;
    int16_t operand[EGRU_ROW_WORDS] __attribute__((aligned(4))); /* these two can then stay in registers */
    egru_frame frame = *prepared;
    frame.model = model;
    frame.backend = &inlined_backend;
    frame.order = &only_sequence;
    frame.span.first_step = 0;
    frame.operand_shifts = &shift;
    if (model->summary->operand_width <= EGRU_ROW_WORDS)
        frame.operand = operand;
    frame.block_exponents = exponents;
    const egru_op *op = model->ops + index;
    if (op->code == EGRU_OP_INPUT)
        return egru_op_input(&frame, op);
    if (op->code == EGRU_OP_DENSE)
        egru_op_dense(&frame, op);
    else if (op->code == EGRU_OP_GRU)
        egru_op_gru(&frame, op);
    else if (op->code == EGRU_OP_LSTM)
        egru_op_lstm(&frame, op);
    else if (op->code == EGRU_OP_RECALL)
        egru_op_recall(&frame, op);
    else if (op->code == EGRU_OP_REMEMBER)
        egru_op_remember(&frame, op);
    else if (op->code == EGRU_OP_COMBINE)
        egru_op_pair(&frame, op);
    else if (op->code >= EGRU_OP_RELU && op->code <= EGRU_OP_TANH)
        egru_op_function(&frame, op);
    else if (op->code == EGRU_OP_OUTPUT)
        egru_emit(&frame, op->a, frame.call->outputs + op->as.output.port);
    else if (op->code != EGRU_OP_SCAN && op->code != EGRU_OP_LOOP)
        return run_apart(prepared, op, exponents, model->clocks[EGRU_BLOCK].slots);
    return EGRU_OK;
}
#endif
