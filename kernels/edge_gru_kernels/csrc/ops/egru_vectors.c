/* Vectors that each carry an exponent: aligning, combining and joining them. No result passes 2^30. */
#include <string.h>

#include "egru_ops.h"

/* The least power of two above every |element|. A zero vector's is below all others. */
EGRU_INLINABLE int32_t egru_top(const egru_backend *backend, egru_vector in, uint32_t width)
{
    uint32_t magnitude = backend->lanes.magnitude(in.data, width);
    return magnitude ? in.exponent + egru_bit_length(magnitude) : -EGRU_MAX_EXPONENT;
}

EGRU_INLINABLE void egru_align(const egru_backend *backend, int32_t *out, egru_vector in, uint32_t width,
                               int32_t exponent)
{
    backend->lanes.shift(out, in.data, width, 0, INT32_MIN, INT32_MAX, in.exponent - exponent);
}

EGRU_INLINABLE void egru_align_saturated(const egru_backend *backend, int32_t *out, egru_vector in,
                                         uint32_t width, int32_t exponent)
{
    int32_t shift = egru_min(in.exponent - exponent, 29);
    int32_t limit = shift < 0 ? EGRU_ONE_Q30 : EGRU_SATURATION >> shift;
    backend->lanes.shift(out, in.data, width, 0, -limit, limit, shift);
}

EGRU_INLINABLE int32_t egru_combine(const egru_backend *backend, int32_t *out, egru_vector a, egru_vector b,
                                    uint32_t width, egru_combination kind)
{
    int32_t a_top = egru_top(backend, a, width),
            b_top = a.data == b.data && a.exponent == b.exponent ? a_top : egru_top(backend, b, width);
    int32_t a_exponent = a_top - 30, b_exponent = b_top - 30, exponent = a_top + b_top - 30;
    if (kind != EGRU_MULTIPLY)
        a_exponent = b_exponent = exponent = egru_max(a_top, b_top) - 29;
    backend->lanes.combine(out, a.data, a.exponent - a_exponent, b.data, b.exponent - b_exponent, width,
                           kind);
    return exponent;
}

/* Aligns `in` into part of a row. Vector stores must stay within the row's padding, so those that would not
 * go through a buffer. */
EGRU_INLINABLE void egru_join(const egru_backend *backend, int32_t *out, uint32_t column, egru_vector in,
                              uint32_t width, int32_t exponent)
{
    uint32_t direct = width;
    if (column + egru_padded(width) > egru_padded(column + width))
        direct -= width % EGRU_ROW_WORDS;
    egru_align(backend, out + column, in, direct, exponent);
    if (direct < width) {
        int32_t rest[EGRU_ROW_WORDS];
        in.data += direct;
        egru_align(backend, rest, in, width - direct, exponent);
        memcpy(out + column + direct, rest, (width - direct) * sizeof *rest);
    }
}

EGRU_INLINABLE EGRU_SMALL void egru_copy(const egru_frame *frame, const egru_rows *out, uint32_t row,
                                         egru_vector in)
{
    if (EGRU_LEAN && !EGRU_HAS_ANY(EGRU_BIT(RECALL) | EGRU_BIT(REPEAT))) /* which then needs no lanes */
        for (int32_t *to = egru_row(out, row), *end = to + out->width; to != end;)
            *to++ = *in.data++;
    else
        egru_align(frame->backend, egru_row(out, row), in, out->width, in.exponent);
    out->exponents[row] = egru_exponent(in.exponent);
}

EGRU_INLINABLE void egru_op_constant(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        memcpy(egru_row(&out, row), frame->model->data + op->as.constant.mantissas_at,
               out.width * sizeof *out.data);
        out.exponents[row] = egru_exponent(op->as.constant.exponent);
    }
}

static int32_t apply_to_pair(const egru_backend *backend, const egru_op *op, int32_t *out, egru_vector a,
                             egru_vector b, uint32_t width)
{
    if (EGRU_IS(op, DIVIDE))
        return backend->lanes.divide(out, a.data, b.data, width) + a.exponent - b.exponent;
    if (EGRU_IS(op, HYPOT)) {
        int32_t exponent = egru_max(egru_top(backend, a, width), egru_top(backend, b, width)) - 30;
        backend->lanes.hypot(out, a.data, a.exponent - exponent, b.data, b.exponent - exponent, width,
                             op->as.hypot.is_fourth);
        return exponent + 1;
    }
    return EGRU_HAS(COMBINE) ? egru_combine(backend, out, a, b, width, (egru_combination)op->as.combine.kind)
                             : 0;
}

EGRU_INLINABLE void egru_op_pair(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out);
    egru_rows a = egru_span_rows(frame, op->a), b = egru_span_rows(frame, op->b);
    for (uint32_t row = 0; row < egru_row_count(frame); row++)
        out.exponents[row] =
            egru_exponent(apply_to_pair(frame->backend, op, egru_row(&out, row), egru_vector_at(&a, row),
                                        egru_vector_at(&b, row), out.width));
}

EGRU_INLINABLE void egru_op_concat(const egru_frame *frame, const egru_op *op)
{
    const uint32_t *parts = (const uint32_t *)(frame->model->data + op->as.concat.values_at);
    egru_rows out = egru_span_rows(frame, op->out);
    uint32_t rows = egru_row_count(frame);
    for (uint32_t row = 0; row < rows; row++)
        out.exponents[row] = -EGRU_MAX_EXPONENT;
    for (uint32_t part = 0; part < op->as.concat.count; part++) {
        egru_rows in = egru_span_rows(frame, parts[part]);
        for (uint32_t row = 0; row < rows; row++) {
            int32_t needed = egru_top(frame->backend, egru_vector_at(&in, row), in.width) - 30;
            out.exponents[row] = egru_exponent(egru_max(out.exponents[row], needed));
        }
    }
    for (uint32_t part = 0, column = 0; part < op->as.concat.count; part++) {
        egru_rows in = egru_span_rows(frame, parts[part]);
        for (uint32_t row = 0; row < rows; row++)
            egru_join(frame->backend, egru_row(&out, row), column, egru_vector_at(&in, row), in.width,
                      out.exponents[row]);
        column += in.width;
    }
}
