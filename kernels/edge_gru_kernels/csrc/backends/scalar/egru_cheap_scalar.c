/* Portable code for low-bit weights and byte operands, on which any backend can fall back. */
#include <string.h>

#include "egru_cheap_products.h"

#ifdef EGRU_GNU /* so that each width's shifts are constants */
#define FOR_EACH_WIDTH __attribute__((always_inline)) static inline
#else
#define FOR_EACH_WIDTH static inline
#endif

void egru_narrow_bytes_scalar(const egru_operand *operand, const int32_t *in, size_t stride)
{
    uint32_t width = operand->width;
    int16_t *out = operand->data;
    for (uint32_t vector = 0; vector < EGRU_MANY(operand->count);
         vector++, in += stride, out += egru_padded(width)) {
        uint32_t largest = 0;
        for (uint32_t i = 0; i < width; i++)
            largest = egru_abs(in[i]) > largest ? egru_abs(in[i]) : largest;
        egru_byte_scale scale = egru_byte_scale_of(operand, largest);
        for (uint32_t i = 0; i < width; i++)
            out[i] = (int16_t)(egru_byte_of(in[i], scale) * scale.step);
        operand->shifts[vector] = scale.shift;
    }
}

/* Adds x times each of the four weights that begin at the bit `first` of `bytes`. */
FOR_EACH_WIDTH void add_four(int32_t *sums, const uint8_t *bytes, int32_t first, int32_t bits, int32_t x)
{
    int32_t word;
    memcpy(&word, bytes, sizeof word);
#define WEIGHT(i) (egru_left(word, 32 - first - (i + 1) * bits) >> (32 - bits))
    sums[0] = egru_add(sums[0], WEIGHT(0) * x);
    sums[1] = egru_add(sums[1], WEIGHT(1) * x);
    sums[2] = egru_add(sums[2], WEIGHT(2) * x);
    sums[3] = egru_add(sums[3], WEIGHT(3) * x);
}

FOR_EACH_WIDTH void sum_block(int32_t *out, const uint8_t *block, const int16_t *x, const int16_t *end,
                              int32_t bits)
{
    int32_t low[4] = {0}, high[4] = {0};
    do {
        add_four(low, block, 0, bits, *x);
        add_four(high, block + bits / 2, bits % 2 * 4, bits, *x);
        block += bits;
    } while (++x != end);
    out[0] = low[0], out[1] = low[1], out[2] = low[2], out[3] = low[3];
    out[4] = high[0], out[5] = high[1], out[6] = high[2], out[7] = high[3];
}

typedef void block_summer(int32_t *sums, const uint8_t *block, const int16_t *x, const int16_t *end);

#define SUMMER(bits)                                                                                         \
    EGRU_APART static void sum_##bits(int32_t *sums, const uint8_t *block, const int16_t *x,                 \
                                      const int16_t *end)                                                    \
    {                                                                                                        \
        sum_block(sums, block, x, end, bits);                                                                \
    }
SUMMER(2)
SUMMER(3)
SUMMER(4)
SUMMER(5)
SUMMER(6)
SUMMER(7)

static inline void multiply_vector(const egru_product *product, const int16_t *x, int32_t *out, int32_t rise)
{
    static block_summer *const summers[] = {sum_2, sum_3, sum_4, sum_5, sum_6, sum_7};
    static const int32_t no_bias = 0;
    const egru_matrix *matrix = product->matrix;
    const int16_t *factor = (const int16_t *)(product->data + matrix->factors);
    const int32_t *addend = product->mode == EGRU_ADDING  ? out
                            : matrix->bias == EGRU_ABSENT ? &no_bias
                                                          : (const int32_t *)(product->data + matrix->bias);
    size_t factor_step = matrix->factor_step, addend_step = addend != &no_bias;
    int32_t sums[EGRU_LOW_BIT_ROWS], fall = egru_clamp(-rise, 0, 31);
    for (uint32_t row = 0; row < matrix->rows; row += EGRU_LOW_BIT_ROWS) {
        summers[egru_encoding_of(matrix) - EGRU_TWO_BITS](
            sums, egru_low_bit_block(matrix, product->data, row), x, x + matrix->columns);
        const int32_t *sum = sums, *end = out + egru_min((int32_t)(matrix->rows - row), EGRU_LOW_BIT_ROWS);
        if (rise <= 0) {
            for (; out != end; factor += factor_step, addend += addend_step)
                *out++ = egru_add(egru_mul_high(*sum++, *factor) >> fall, *addend);
        }
        EGRU_ROLLED
        for (; out != end; factor += factor_step, addend += addend_step)
            *out++ = egru_finish(egru_mul_high(*sum++, *factor), *addend, rise, product->mode);
    }
}

void egru_linear_low_bit(const egru_product *product, const egru_operand *operand)
{
    for (size_t vector = 0; vector < EGRU_MANY(operand->count); vector++)
        multiply_vector(product, operand->data + vector * egru_padded(operand->width),
                        product->out + vector * product->out_stride, product->gap + operand->shifts[vector]);
}
