/* What the operations that multiply by weights share. */
#ifndef EGRU_PRODUCTS_H
#define EGRU_PRODUCTS_H

#include <string.h>

#include "egru_cheap_products.h"
#include "egru_ops.h"

static inline egru_operand operand_for(const egru_frame *frame, const egru_matrix *matrix,
                                       uint32_t least_shift)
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

static inline void prepare(egru_product *product, const egru_model *model, const egru_matrix *matrix,
                           size_t out_stride, int32_t in_exponent, egru_mode mode)
{
    product->matrix = matrix;
    product->data = model->data;
    product->gap = in_exponent + matrix->exponent + 16 - matrix->bias_exponent;
    product->mode = mode;
    if (EGRU_LEAN) /* which has one vector, and reads the weights in place */
        return;
    product->packed = model->packed ? egru_packed_matrix(model, matrix) : NULL;
    product->out_stride = out_stride;
    product->backwards = 0;
    product->bias = NULL;
}

/* Of a matrix that has one. The file's own is gone once a model is detached. */
EGRU_MERGED static inline void copy_bias(const egru_model *model, const egru_matrix *matrix, int32_t *out)
{
#if !EGRU_LEAN
    if (model->packed)
        model->backend->unpack_bias(matrix, egru_packed_matrix(model, matrix), out);
    else
#endif
        memcpy(out, model->data + matrix->bias, matrix->rows * sizeof *out);
}

EGRU_MERGED static inline void narrow_for(const egru_frame *frame, const egru_matrix *matrix,
                                          const egru_operand *operand, const int32_t *in, size_t stride)
{
    const egru_backend *backend = EGRU_BACKEND_OF(frame);
    if (!egru_takes_bytes(matrix))
        backend->narrow(operand, in, stride);
    else if (backend->narrow_bytes)
        backend->narrow_bytes(operand, in, stride);
    else
        egru_narrow_bytes_scalar(operand, in, stride);
}

EGRU_MERGED static inline void multiply(const egru_frame *frame, const egru_product *product,
                                        const egru_operand *operand)
{
    const egru_backend *backend = EGRU_BACKEND_OF(frame);
    if (egru_takes_bytes(product->matrix) && backend->linear_bytes)
        backend->linear_bytes(product, operand);
    else if (egru_is_low_bit(product->matrix) && !backend->pack)
        egru_linear_low_bit(product, operand);
    else
        backend->linear(product, operand);
}

/* How many of a step's bands one product can take: as many as the operand's room holds. */
static inline uint32_t bands_at_once(const egru_frame *frame, uint32_t columns, uint32_t left)
{
    if (EGRU_LEAN)
        return 1;
    uint32_t room =
        (uint32_t)egru_min((int32_t)(frame->operand_room / egru_padded(columns)), EGRU_BLOCK_ROWS);
    return left <= room ? left : left < 2 * room ? (left + 1) / 2 : room; /* a few last ones would be slow */
}

#endif
