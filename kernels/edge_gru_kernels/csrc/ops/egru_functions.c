/* Functions of one vector: activations, softmax and normalisation. Each returns its output's exponent. */
#include "egru_ops.h"

#define LOG2_E_Q30 INT32_C(1549082005)
#define LN_2_Q30 INT32_C(744261118)

typedef struct job {
    const egru_backend *backend;
    const int16_t *table;
    int32_t *out;
    uint32_t width;
} job;

static int32_t bit_length_64(uint64_t value)
{
    return value >> 32 ? 32 + egru_bit_length((uint32_t)(value >> 32)) : egru_bit_length((uint32_t)value);
}

/* A table's function of `in`, which is first taken to base 2. */
static void activate_row(const job *j, egru_vector in, egru_function function)
{
    egru_align_saturated(j->backend, j->out, in, j->width, -EGRU_GATE_BITS - (function == EGRU_TANH_Q24));
    j->backend->lanes.scale(j->out, j->out, j->width, LOG2_E_Q30);
    j->backend->activate(j->out, j->width, j->table, function);
}

/* Writes in - largest, halved where that would pass 2^30. */
static egru_vector below(const job *j, egru_vector in, int32_t largest)
{
    int32_t halve = j->backend->lanes.magnitude(in.data, j->width) >= EGRU_SATURATION;
    egru_vector difference = {j->out, in.exponent + halve};
    j->backend->lanes.shift(j->out, in.data, j->width, egru_subtract(0, largest), INT32_MIN, 0, -halve);
    return difference;
}

/* Writes exp(in - largest) in Q30, and returns the sum, which is about 1 or more. */
static uint64_t exponentials(const job *j, egru_vector in, int32_t largest)
{
    activate_row(j, below(j, in, largest), EGRU_DECAY_Q30);
    return (uint64_t)j->backend->lanes.sum(j->out, j->width) | 1;
}

static int32_t exponential(const job *j, egru_vector in)
{
    egru_align_saturated(j->backend, j->out, in, j->width, -EGRU_GATE_BITS);
    j->backend->lanes.scale(j->out, j->out, j->width, LOG2_E_Q30);
    int32_t whole = egru_add(j->backend->lanes.largest(j->out, j->width), 0xffff) >> EGRU_GATE_BITS;
    j->backend->lanes.shift(j->out, j->out, j->width, egru_left(-whole, EGRU_GATE_BITS), INT32_MIN, 0, 0);
    j->backend->activate(j->out, j->width, j->table, EGRU_DECAY_Q30);
    return whole - 30;
}

/* Divides the output by `divisor`, and returns the change in its exponent. */
static int32_t divide(const job *j, uint64_t divisor)
{
    int32_t length = bit_length_64(divisor), dropped = egru_max(length - 32, 0);
    uint64_t factor = (UINT64_C(1) << (29 + length - dropped)) / (divisor >> dropped);
    j->backend->lanes.scale(j->out, j->out, j->width, (int32_t)factor);
    return 1 - length;
}

static int32_t softmax(const job *j, egru_vector in)
{
    return divide(j, exponentials(j, in, j->backend->lanes.largest(in.data, j->width)));
}

/* ln(value / 2^30) in Q24, and not below zero. Each squaring gives one more bit. */
static int32_t logarithm(uint64_t value)
{
    int32_t length = egru_min(bit_length_64(value), 62), result = length - 31;
    if (result < 0)
        return 0;
    uint64_t mantissa_q30 = value >> result;
    for (int bit = 0; bit < 18; bit++) {
        mantissa_q30 = mantissa_q30 * mantissa_q30 >> 30;
        int32_t carry = (int32_t)(mantissa_q30 >> 31 & 1);
        mantissa_q30 >>= carry;
        result = 2 * result + carry;
    }
    return egru_mul_q30(result << 6, LN_2_Q30);
}

static int32_t log_softmax(const job *j, egru_vector in)
{
    int32_t largest = j->backend->lanes.largest(in.data, j->width);
    int32_t log_sum_q24 = logarithm(exponentials(j, in, largest));
    egru_vector difference = below(j, in, largest);
    int32_t exponent = egru_max(egru_top(j->backend, difference, j->width) - 29, -24);
    egru_align(j->backend, j->out, difference, j->width, exponent);
    int32_t log_sum = egru_right_rounded(log_sum_q24, egru_min(exponent + 24, 31));
    j->backend->lanes.shift(j->out, j->out, j->width, -log_sum, INT32_MIN, 0, 0);
    return exponent;
}

/* ReLU, plus a table of cubics for what GELU and its kin add to it. */
static int32_t curve(const job *j, egru_vector in, const int32_t *cubics)
{
    int32_t largest = j->backend->lanes.largest(in.data, j->width), exponent = -EGRU_CURVE_BITS;
    if (largest > 0) /* a large negative input gives a small output, and must not coarsen the others */
        exponent = egru_max(in.exponent + egru_bit_length((uint32_t)largest) - 29, exponent);
    int32_t left = egru_clamp(in.exponent - exponent, 0, 31),
            right = egru_clamp(exponent - in.exponent, 0, 31);
    int32_t table_shift = egru_min(exponent + EGRU_CURVE_BITS, 31);
    egru_align_saturated(j->backend, j->out, in, j->width, -(EGRU_CURVE_SEGMENT_BITS + 1));
    j->backend->lanes.curve(j->out, in.data, j->width, cubics, left, right, table_shift);
    return exponent;
}

/* Zero stays zero. */
static int32_t reciprocal(const job *j, egru_vector in)
{
    int32_t least = 32;
    for (uint32_t i = 0; i < j->width; i++)
        if (in.data[i])
            least = egru_min(least, egru_bit_length(egru_abs(in.data[i])));
    for (uint32_t i = 0; i < j->width; i++)
        j->out[i] = in.data[i] ? (int32_t)((INT64_C(1) << (29 + least)) / in.data[i]) : 0;
    return -(29 + least) - in.exponent;
}

/* Rounded down, of a number that is not 0. Newton's method starts within 7%, and ends at most 1 too high. */
static uint64_t root_of(uint64_t value)
{
    int32_t half = bit_length_64(value) / 2;
    uint64_t root = ((UINT64_C(1) << half) + (value >> half)) >> 1;
    for (int step = 0; step < 3; step++)
        root = (root + value / root) >> 1;
    return root - (root * root > value);
}

static int32_t normalize(const job *j, egru_vector in, const egru_op *op)
{
    enum { SQUARED_BITS = 21 }; /* EGRU_MAX_WIDTH squares of this length fit 63 bits */
    egru_vector centred = {j->out, egru_top(j->backend, in, j->width) - 29};
    egru_align(j->backend, j->out, in, j->width, centred.exponent);
    if (op->as.normalize.centre) {
        int32_t mean = (int32_t)(j->backend->lanes.sum(j->out, j->width) / j->width);
        j->backend->lanes.shift(j->out, j->out, j->width, egru_subtract(0, mean), INT32_MIN, INT32_MAX, 0);
    }
    int32_t epsilon_exponent = egru_exponent(op->as.normalize.epsilon_exponent);
    int32_t unit =
        egru_max(egru_top(j->backend, centred, j->width), (epsilon_exponent + 31) >> 1) - SQUARED_BITS;
    egru_align(j->backend, j->out, centred, j->width, unit - 9);
    uint64_t squares = j->backend->lanes.squares(j->out, j->width);
    uint64_t epsilon =
        (uint64_t)op->as.normalize.epsilon << 12 >> egru_min(2 * unit + 12 - epsilon_exponent, 63);
    return divide(j, root_of((squares / j->width + epsilon) << 18 | 1) | 1);
}

static const egru_pattern *pattern_at(const egru_frame *frame, uint32_t offset)
{
    return (const egru_pattern *)(frame->model->data + offset);
}

static int32_t affine(const job *j, egru_vector in, const egru_pattern *scales, const egru_pattern *addends)
{
    int32_t exponent = egru_max(egru_top(j->backend, in, j->width) + scales->exponent, addends->exponent) + 1;
    j->backend->lanes.affine(j->out, in.data, in.exponent + scales->exponent + 30 - exponent, j->width,
                             scales, addends, addends->exponent - exponent);
    return exponent;
}

/* 2^(power * log2(mantissa)), and the exponent's share apart. What is not positive gives zero. */
static int32_t raise_to(const job *j, egru_vector in, int32_t power)
{
    enum { BITS = EGRU_LOG_BITS + EGRU_POWER_BITS - 30, NONE = -(1 << 29) };
    j->backend->lanes.log2(j->out, in.data, j->width, 0, power, NONE);
    int32_t largest = j->backend->lanes.largest(j->out, j->width);
    int32_t share = (int32_t)((int64_t)power * in.exponent >> (EGRU_POWER_BITS - BITS) & ((1 << BITS) - 1));
    int32_t whole = largest == NONE ? 0 : (largest + share) >> BITS;
    j->backend->lanes.exp2(j->out, j->width, share - egru_left(whole, BITS));
    return whole + (int32_t)((int64_t)power * in.exponent >> EGRU_POWER_BITS) - 29;
}

static int32_t sine(const job *j, egru_vector in, uint32_t phase)
{
    int32_t exponent = egru_top(j->backend, in, j->width) - 30;
    egru_align(j->backend, j->out, in, j->width, exponent);
    j->backend->lanes.sine(j->out, j->width, exponent + 30, phase);
    return -29;
}

static int32_t apply(const egru_frame *frame, const egru_op *op, const job *j, egru_vector in)
{
    if (EGRU_IS(op, SIGMOID)) {
        activate_row(j, in, EGRU_SIGMOID_Q30);
        return -30;
    }
    if (EGRU_IS(op, TANH)) {
        activate_row(j, in, EGRU_TANH_Q24);
        return -24;
    }
    if (EGRU_IS(op, RELU))
        j->backend->lanes.shift(j->out, in.data, j->width, 0, 0, INT32_MAX, 0);
    if (EGRU_IS(op, SPREAD))
        for (uint32_t i = 0, width = j->width, only = (uint32_t)in.data[0]; i < width; i++)
            j->out[i] = (int32_t)only;
    if (EGRU_IS(op, SOFTMAX))
        return softmax(j, in);
    if (EGRU_IS(op, LOG_SOFTMAX))
        return log_softmax(j, in);
    if (EGRU_IS(op, EXP))
        return exponential(j, in);
    if (EGRU_IS(op, CURVE))
        return curve(j, in, (const int32_t *)(frame->model->data + op->as.curve.cubics_at));
    if (EGRU_IS(op, RECIPROCAL))
        return reciprocal(j, in);
    if (EGRU_IS(op, NORMALIZE))
        return normalize(j, in, op);
    if (EGRU_IS(op, AFFINE))
        return affine(j, in, pattern_at(frame, op->as.affine.scales_at),
                      pattern_at(frame, op->as.affine.shifts_at));
    if (EGRU_IS(op, RECTIFY)) {
        const egru_pattern *slopes = pattern_at(frame, op->as.rectify.slopes_at);
        j->backend->lanes.rectify(j->out, in.data, j->width, slopes);
        return in.exponent + slopes->exponent + 30;
    }
    if (EGRU_IS(op, STEP)) {
        j->backend->lanes.shift(j->out, in.data, j->width, 0, 0, 1, 29);
        return -29;
    }
    if (EGRU_IS(op, LOG)) {
        j->backend->lanes.log2(j->out, in.data, j->width, in.exponent, LN_2_Q30, op->as.log.at_zero);
        return -EGRU_LOG_BITS;
    }
    if (EGRU_IS(op, POWER))
        return raise_to(j, in, op->as.power.power);
    if (EGRU_IS(op, SINE))
        return sine(j, in, op->as.sine.phase);
    return in.exponent;
}

EGRU_INLINABLE void egru_op_function(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    job j = {frame->backend, egru_sigmoid_table(frame), out.data, out.width};
    for (uint32_t row = 0; row < egru_row_count(frame); row++, j.out += out.stride)
        out.exponents[row] = egru_exponent(apply(frame, op, &j, egru_vector_at(&in, row)));
}

/* One that holds the function's whole range, and so suits every band. */
static int32_t band_exponent(const job *j, const egru_op *op, egru_vector in, uint32_t width)
{
    if (EGRU_IS(op, LOG_SOFTMAX))
        return egru_max(egru_top(j->backend, in, width) - 27, -24);
    return EGRU_IS(op, SOFTMAX) ? -29 : (egru_bit_length(j->width) + 1) / 2 - 29;
}

EGRU_INLINABLE void egru_op_band_function(const egru_frame *frame, const egru_op *op)
{
    egru_rows out = egru_span_rows(frame, op->out), in = egru_span_rows(frame, op->a);
    egru_op inner = *op;
    inner.code = op->as.band_function.code;
    job j = {frame->backend, egru_sigmoid_table(frame), NULL, op->as.band_function.band_width};
    for (uint32_t row = 0; row < egru_row_count(frame); row++) {
        int32_t exponent = band_exponent(&j, &inner, egru_vector_at(&in, row), in.width);
        for (uint32_t first = 0; first < out.width; first += j.width) {
            egru_vector band = {egru_row(&in, row) + first, in.exponents[row]};
            j.out = egru_row(&out, row) + first;
            egru_vector result = {j.out, apply(frame, &inner, &j, band)};
            egru_align_saturated(j.backend, j.out, result, j.width, exponent);
        }
        out.exponents[row] = egru_exponent(exponent);
    }
}
