/* The operations on one frame of a signal: Fourier transforms and filterbanks. */
#include "egru_ops.h"

void egru_op_fourier(const egru_frame *frame, const egru_op *op)
{
    const egru_lanes *lanes = &frame->backend->lanes;
    const int32_t *twiddles = (const int32_t *)(frame->model->data + op->as.fourier.twiddles_at);
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0, size = op->as.fourier.size; row < egru_row_count(frame); row++) {
        int32_t *to = egru_row(&out, row), *from = egru_row(&in, row);
        int32_t shift = 29 - egru_bit_length(lanes->magnitude(from, in.width));
        int32_t rise = !EGRU_HAS(INVERSE_FOURIER) || EGRU_IS(op, FOURIER)
                           ? lanes->fourier(to, from, in.width, shift, size, twiddles)
                           : lanes->inverse_fourier(to, from, shift, size, twiddles);
        out.exponents[row] = egru_exponent(in.exponents[row] - shift + rise);
    }
}

void egru_op_magnitudes(const egru_frame *frame, const egru_op *op)
{
    const int32_t *factors = (const int32_t *)(frame->model->data + op->as.magnitudes.factors_at);
    const uint32_t *places = (const uint32_t *)(frame->model->data + op->as.magnitudes.places_at);
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        frame->backend->lanes.magnitudes(egru_row(&out, row), out.width, egru_row(&in, row), in.width,
                                         op->as.magnitudes.size, factors, places);
        out.exponents[row] = egru_exponent(in.exponents[row] + op->as.magnitudes.exponent);
    }
}

void egru_op_filterbank(const egru_frame *frame, const egru_op *op)
{
    const egru_lanes *lanes = &frame->backend->lanes;
    const egru_filter *filters = (const egru_filter *)(frame->model->data + op->as.filterbank.filters_at);
    const int32_t *weights = (const int32_t *)(frame->model->data + op->as.filterbank.weights_at);
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        int32_t left = egru_max(30 - egru_bit_length(lanes->magnitude(egru_row(&in, row), in.width)), 0);
        lanes->filterbank(egru_row(&out, row), out.width, egru_row(&in, row), left, filters, weights,
                          op->as.filterbank.is_norm);
        out.exponents[row] = egru_exponent(in.exponents[row] - left + op->as.filterbank.exponent);
    }
}
