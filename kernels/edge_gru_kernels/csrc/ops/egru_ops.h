/* The operations. Each works on the rows of the frame's span, and trusts what the loader has proved. */
#ifndef EGRU_OPS_H
#define EGRU_OPS_H

#include "egru_frame.h"

/* egru_vectors.c. Functions that write `out` return its exponent. */
int32_t egru_top(const egru_backend *backend, egru_vector in, uint32_t width);
void egru_align(const egru_backend *backend, int32_t *out, egru_vector in, uint32_t width, int32_t exponent);
void egru_align_saturated(const egru_backend *backend, int32_t *out, egru_vector in, uint32_t width,
                          int32_t exponent);
int32_t egru_combine(const egru_backend *backend, int32_t *out, egru_vector a, egru_vector b, uint32_t width,
                     egru_combination kind);
void egru_join(const egru_backend *backend, int32_t *out, uint32_t column, egru_vector in, uint32_t width,
               int32_t exponent);
void egru_copy(const egru_frame *frame, const egru_rows *out, uint32_t row, egru_vector in);
void egru_op_constant(const egru_frame *frame, const egru_op *op);
void egru_op_pair(const egru_frame *frame, const egru_op *op); /* COMBINE, HYPOT and DIVIDE */
void egru_op_concat(const egru_frame *frame, const egru_op *op);

/* egru_functions.c */
void egru_op_function(const egru_frame *frame, const egru_op *op);
void egru_op_band_function(const egru_frame *frame, const egru_op *op);

/* egru_bands.c */
void egru_op_gather(const egru_frame *frame, const egru_op *op);
void egru_op_depthwise(const egru_frame *frame, const egru_op *op);
void egru_op_matmul(const egru_frame *frame, const egru_op *op);

/* egru_dense.c */
void egru_op_dense(const egru_frame *frame, const egru_op *op);
void egru_op_band_dense(const egru_frame *frame, const egru_op *op);

/* egru_gru.c and egru_lstm.c */
void egru_op_gru(const egru_frame *frame, const egru_op *op);
int egru_run_gru_backwards(const egru_frame *frame, const egru_op *projection);
void egru_op_seed_gru(const egru_frame *frame, const egru_op *op);
void egru_op_band_gru(const egru_frame *frame, const egru_op *op);
void egru_op_relu_gru(const egru_frame *frame, const egru_op *op);
void egru_op_lstm(const egru_frame *frame, const egru_op *op);

/* egru_time.c */
void egru_op_recall(const egru_frame *frame, const egru_op *op);
void egru_op_remember(const egru_frame *frame, const egru_op *op);
void egru_begin_reduce(const egru_frame *frame, const egru_op *op);
void egru_end_reduce(const egru_frame *frame, const egru_op *op);
void egru_op_reduce(const egru_frame *frame, const egru_op *op);
void egru_op_repeat(const egru_frame *frame, const egru_op *op);

/* egru_rates.c */
void egru_op_window(const egru_frame *frame, const egru_op *op);
egru_status egru_op_frames(const egru_frame *frame, const egru_op *op);
void egru_op_retain(const egru_frame *frame, const egru_op *op);
void egru_op_unpack(const egru_frame *frame, const egru_op *op);
void egru_op_interpolate(const egru_frame *frame, const egru_op *op);

/* egru_spectra.c */
void egru_op_fourier(const egru_frame *frame, const egru_op *op); /* and its inverse */
void egru_op_magnitudes(const egru_frame *frame, const egru_op *op);
void egru_op_filterbank(const egru_frame *frame, const egru_op *op);

/* egru_io.c. The first three move `count` steps of one sequence, which lie side by side in scratch. */
int32_t egru_read_shorts(const egru_frame *frame, int32_t *out, const egru_buffer *buffer, uint32_t sequence,
                         uint32_t step, uint32_t count); /* fills 30 bits, and returns their exponent */
void egru_read_floats(const egru_frame *frame, int32_t *out, const egru_buffer *buffer, uint32_t sequence,
                      uint32_t step, uint32_t count);
void egru_write_steps(const egru_frame *frame, const egru_buffer *buffer, uint32_t sequence, uint32_t step,
                      uint32_t count, egru_vector in, uint32_t width);
egru_status egru_check_samples(const egru_frame *frame, uint32_t port);
egru_status egru_op_input(const egru_frame *frame, const egru_op *op);
egru_status egru_op_embedding(const egru_frame *frame, const egru_op *op);
void egru_emit(const egru_frame *frame, uint32_t value, const egru_buffer *buffer);
void egru_clear_padding(const egru_frame *frame, const egru_port_record *port, const egru_buffer *buffer,
                        uint32_t steps);

/* A shift of 64 bits would cost a microcontroller a library call. */
static inline uint64_t egru_bit(uint32_t code)
{
    uint32_t bit = UINT32_C(1) << code % 32;
    return code < 32 ? bit : (uint64_t)bit << 32;
}

/* The bits of EGRU_COMPILED_OPS that an operation with a known code needs. */
static inline uint64_t egru_bits_of(const egru_op *op)
{
    uint32_t code = op->code, variant = code;
    if (code == EGRU_OP_GRU || code == EGRU_OP_BAND_GRU || code == EGRU_OP_RELU_GRU)
        variant = op->as.gru.reset == EGRU_RESET_BEFORE ? EGRU_OP_RESET_BEFORE : code;
    else if (code == EGRU_OP_REDUCE && op->as.reduce.kind > EGRU_REDUCE_FIRST)
        variant = EGRU_OP_POOLING;
    else if (code == EGRU_OP_BAND_FUNCTION)
        variant = op->as.band_function.code;
    else if (EGRU_IS(op, FOURIER) || EGRU_IS(op, INVERSE_FOURIER) || EGRU_IS(op, MAGNITUDES))
        variant = op->as.fourier.size & (op->as.fourier.size - 1) ? EGRU_OP_ODD_RADICES : code;
    return egru_bit(code) | egru_bit(variant);
}

/* Likewise for a matrix. */
static inline uint64_t egru_matrix_bits(const egru_matrix *matrix)
{
    return (matrix->layout & EGRU_IS_BASIS ? EGRU_BIT(BASES) : 0) |
           (matrix->layout & EGRU_TAKES_BYTES ? EGRU_BIT(BYTE_OPERANDS) : 0) |
           (egru_encoding_of(matrix) >= EGRU_TWO_BITS ? EGRU_BIT(LOW_BIT_WEIGHTS) : 0);
}

/* A delay keeps `steps` padded rows, then their exponents, then the place of the oldest. */
static inline uint64_t egru_delay_words(uint32_t width, uint32_t steps)
{
    return (uint64_t)steps * (egru_padded(width) + 1) + 1;
}

/* The value in a delay of one step. */
static inline egru_vector egru_delayed(const int32_t *state, uint32_t width)
{
    egru_vector found = {state,
                         egru_clamp(state[egru_padded(width)], 0, 2 * EGRU_MAX_EXPONENT) - EGRU_MAX_EXPONENT};
    return found;
}

#endif
