/* Byte operands on Helium, which multiplies sixteen of them at once. Their step follows them. */
#include "egru_cheap_products.h"

static void narrow_bytes(const egru_operand *operand, const int32_t *in, size_t stride)
{
    int8_t *out = (int8_t *)operand->data;
    egru_byte_scale scale = egru_byte_scale_of(operand, largest_size(in, operand->width));
    (void)stride; /* a lean build has one vector */
    int32_t half = (int32_t)((UINT32_C(1) << scale.shift) >> 1);
    for (const int32_t *end = in + operand->width; in < end; in += EGRU_LANES, out += EGRU_LANES) {
        vec value = vshlq_r_s32(vaddq_n_s32(load(in), half), -scale.shift);
        vstrbq_s32(out, vrshrq_n_s32(vmulq_n_s32(value, scale.reciprocal), EGRU_RECIPROCAL_BITS));
    }
    operand->data[egru_padded(operand->width) / 2] = (int16_t)scale.step;
    *operand->shifts = scale.shift;
}

/* Of four rows that lie `stride` apart. The loop masks its own tail, which compilers do not yet arrange. */
EGRU_MERGED static inline vec byte_dots(const int8_t *first, size_t stride, const int8_t *x, size_t columns)
{
    const int8_t *second = first + stride, *third = second + stride, *fourth = third + stride;
    register int32_t s0 __asm__("r6") = 0, s1 __asm__("r8") = 0, s2 __asm__("r10") = 0, s3 __asm__("r12") = 0;
    register size_t left __asm__("lr") = columns;
    __asm__("dlstp.8 lr, lr\n"
            "1:\n\t"
            "vldrb.8 q0, [%[x]], #16\n\t"
            "vldrb.8 q1, [%[first]], #16\n\t"
            "vmlava.s8 r6, q0, q1\n\t"
            "vldrb.8 q1, [%[second]], #16\n\t"
            "vmlava.s8 r8, q0, q1\n\t"
            "vldrb.8 q1, [%[third]], #16\n\t"
            "vmlava.s8 r10, q0, q1\n\t"
            "vldrb.8 q1, [%[fourth]], #16\n\t"
            "vmlava.s8 r12, q0, q1\n\t"
            "letp lr, 1b"
            : "+r"(s0), "+r"(s1), "+r"(s2), "+r"(s3), "+r"(left), [x] "+r"(x), [first] "+r"(first),
              [second] "+r"(second), [third] "+r"(third), [fourth] "+r"(fourth)
            :
            : "q0", "q1", "memory");
    return (vec){s0, s1, s2, s3};
}

EGRU_APART static void linear_bytes(const egru_product *product, const egru_operand *operand)
{
    const egru_matrix *matrix = product->matrix;
    const int8_t *x = (const int8_t *)operand->data, *weights = egru_weight_row(matrix, product->data, 0);
    const int16_t *factors = (const int16_t *)(product->data + matrix->factors);
    const int32_t *bias =
        matrix->bias == EGRU_ABSENT ? NULL : (const int32_t *)(product->data + matrix->bias);
    const int32_t *addends = product->mode == EGRU_ADDING ? product->out : bias;
    int32_t rise = product->gap + *operand->shifts, *out = product->out;
    int32_t step = operand->data[egru_padded(operand->width) / 2];
    uint32_t row = 0, columns = matrix->columns;
    uint32_t whole = rise <= 0 || product->mode == EGRU_FLOATING ? matrix->rows / GROUP * GROUP : 0;
    vec shift = all(egru_clamp(rise, -31, 0)), lowering = all(-egru_clamp(rise, 0, 31)),
        shared = all(*factors);
    for (; row < whole; row += GROUP, weights += GROUP * columns) {
        vec sums = vmulq_n_s32(byte_dots(weights, columns, x, columns), step);
        vec scaled = mul_high_signed(sums, matrix->factor_step ? load_shorts(factors + row) : shared);
        store(out + row,
              add(vshlq_s32(scaled, shift), addends ? vshlq_s32(load(addends + row), lowering) : all(0)));
    }
    EGRU_ROLLED
    for (; row < matrix->rows; row++, weights += columns) {
        int32_t sum = vgetq_lane_s32(vmulq_n_s32(byte_dots(weights, 0, x, columns), step), 0);
        int32_t scaled = egru_mul_high(sum, egru_factor(matrix, product->data, row));
        out[row] = egru_finish(scaled, addends ? addends[row] : 0, rise, product->mode);
    }
}
