/* Portable code for low-bit weights and byte operands, on which any backend can fall back. */
#include "egru_backends.h"
#include "egru_cheap_products.h"

#ifdef EGRU_DSP
#include <arm_acle.h>
#endif

#ifdef EGRU_GNU /* so that each width's shifts are constants */
#define FOR_EACH_WIDTH __attribute__((always_inline)) static inline
#define LIKELY(test) __builtin_expect(test, 1)
#else
#define FOR_EACH_WIDTH static inline
#define LIKELY(test) (test)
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

typedef struct summands {
    const int16_t *x, *end, *pairs_end;
    int32_t total; /* of the pairs, where a backend takes those */
} summands;

/* Adds x times each of the four weights that begin at the bit `first` of `bytes`. */
FOR_EACH_WIDTH void add_four(int32_t *sums, const uint8_t *bytes, int32_t first, int32_t bits, int32_t x)
{
    int32_t word = egru_load_word(bytes);
#define WEIGHT(i) (egru_left(word, 32 - first - (i + 1) * bits) >> (32 - bits))
    sums[0] = egru_add(sums[0], WEIGHT(0) * x);
    sums[1] = egru_add(sums[1], WEIGHT(1) * x);
    sums[2] = egru_add(sums[2], WEIGHT(2) * x);
    sums[3] = egru_add(sums[3], WEIGHT(3) * x);
}

#ifdef EGRU_DSP
/* Sixteen bits of each column, from the bit `first`. */
FOR_EACH_WIDTH uint32_t side_by_side(uint32_t early, uint32_t late, int32_t first)
{
    uint32_t both;
    if (first)
        __asm__("pkhbt %0, %1, %2"
                : "=r"(both)
                : "r"(early >> first), "r"(first <= 16 ? late << (16 - first) : late >> (first - 16)));
    else
        __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(both) : "r"(early), "r"(late));
    return both;
}

/* Two columns at a time. With half of their range added, a mask is enough to widen the weights. */
FOR_EACH_WIDTH void sum_four(int32_t *out, const uint8_t *bytes, int32_t first, int32_t bits,
                             const summands *of)
{
    const int32_t together = bits <= 4 ? 4 : 2;
    const uint32_t half = (1u << (bits - 1)) * 0x10001;
    uint32_t mask = ((1u << bits) - 1) * 0x10001;
    __asm__("" : "+r"(mask)); /* in a register, it leaves the instruction room for a shift */
    const uint32_t two_halves = half | half << bits;
    const uint32_t halves = together == 4 ? two_halves | two_halves << 2 * bits : two_halves;
    int32_t start = egru_left(egru_subtract(0, of->total), bits - 1), sums[4] = {start, start, start, start};
    const int16_t *x = of->x, *pairs_end = of->pairs_end;
    for (; x != pairs_end; x += 2, bytes += 2 * bits) {
        uint32_t early = (uint32_t)egru_load_word(bytes), late = (uint32_t)egru_load_word(bytes + bits),
                 both = 0;
#define ADD_ROW(i)                                                                                           \
    both = i % together ? both : side_by_side(early, late, first + i * bits) ^ halves;                       \
    sums[i] = __smlad((int32_t)(both >> i % together * bits & mask), egru_load_word(x), sums[i])
        ADD_ROW(0);
        ADD_ROW(1);
        ADD_ROW(2);
        ADD_ROW(3);
    }
    if (x != of->end)
        add_four(sums, bytes, first, bits, *x);
    out[0] = sums[0], out[1] = sums[1], out[2] = sums[2], out[3] = sums[3];
}

FOR_EACH_WIDTH void sum_block(int32_t *out, const uint8_t *block, const summands *of, int32_t bits)
{
    sum_four(out, block, 0, bits, of);
    sum_four(out + 4, block + bits / 2, bits % 2 * 4, bits, of);
}
#else
FOR_EACH_WIDTH void sum_block(int32_t *out, const uint8_t *block, const summands *of, int32_t bits)
{
    int32_t low[4] = {0}, high[4] = {0};
    const int16_t *x = of->x;
    do {
        add_four(low, block, 0, bits, *x);
        add_four(high, block + bits / 2, bits % 2 * 4, bits, *x);
        block += bits;
    } while (++x != of->end);
    out[0] = low[0], out[1] = low[1], out[2] = low[2], out[3] = low[3];
    out[4] = high[0], out[5] = high[1], out[6] = high[2], out[7] = high[3];
}
#endif

/* Whole blocks, for at least `count` rows. */
typedef void summer(int32_t *sums, const uint8_t *block, const summands *of, int32_t count);

#define SUMMER(bits)                                                                                         \
    EGRU_APART static void sum_##bits(int32_t *sums, const uint8_t *block, const summands *of,               \
                                      int32_t count)                                                         \
    {                                                                                                        \
        for (; count > 0;                                                                                    \
             count -= EGRU_LOW_BIT_ROWS, sums += EGRU_LOW_BIT_ROWS, block += (of->end - of->x) * bits)       \
            sum_block(sums, block, of, bits);                                                                \
    }
SUMMER(2)
SUMMER(3)
SUMMER(4)
SUMMER(5)
SUMMER(6)
SUMMER(7)

/* A clamp that expects to do nothing. */
static inline int32_t within(int32_t value, uint32_t limit)
{
    if (LIKELY((uint32_t)value + limit <= 2 * limit))
        return value;
    return value < 0 ? -(int32_t)limit : (int32_t)limit;
}

/* egru_finish, for whole fours of rows that have their own factors and addends. */
EGRU_APART static void finish_fours(int32_t *out, const int32_t *sums, const int16_t *factors,
                                    const int32_t *addends, int32_t count, int32_t rise, egru_mode mode)
{
#define FINISH(i, finish) (scaled = egru_mul_high(sums[i], factors[i]), addend = addends[i], out[i] = finish)
#define FINISH_ALL(finish)                                                                                   \
    for (; out != end; out += 4, sums += 4, factors += 4, addends += 4)                                      \
    FINISH(0, finish), FINISH(1, finish), FINISH(2, finish), FINISH(3, finish)
    const int32_t *end = out + count;
    int32_t scaled, addend;
    if (rise <= 0 || mode == EGRU_FLOATING) {
        int32_t fall = egru_clamp(-rise, 0, 31), addend_fall = egru_clamp(rise, 0, 31);
        FINISH_ALL(egru_add(scaled >> fall, addend >> addend_fall));
    } else {
        int32_t left = egru_min(rise, 29);
        uint32_t limit = EGRU_SATURATION >> left;
        FINISH_ALL(egru_add(egru_left(within(scaled, limit), left), addend));
    }
}

static inline void multiply_vector(const egru_product *product, const int16_t *x, int32_t *out, int32_t rise)
{
    enum { AT_ONCE = 4 * EGRU_LOW_BIT_ROWS };
    static summer *const summers[] = {sum_2, sum_3, sum_4, sum_5, sum_6, sum_7};
    static const int32_t no_bias = 0;
    const egru_matrix *matrix = product->matrix;
    const int16_t *factor = (const int16_t *)(product->data + matrix->factors);
    const int32_t *addend = product->mode == EGRU_ADDING  ? out
                            : matrix->bias == EGRU_ABSENT ? &no_bias
                                                          : (const int32_t *)(product->data + matrix->bias);
    size_t factor_step = matrix->factor_step, addend_step = addend != &no_bias;
    int32_t sums[AT_ONCE];
    summands of = {x, x + matrix->columns, x + matrix->columns / 2 * 2, 0};
#ifdef EGRU_DSP
    for (; x != of.pairs_end; x += 2)
        of.total = __smlad(egru_load_word(x), 0x10001, of.total);
#endif
    for (uint32_t row = 0; row < matrix->rows; row += AT_ONCE) {
        int32_t count = egru_min((int32_t)(matrix->rows - row), AT_ONCE), done = 0;
        summers[egru_encoding_of(matrix) - EGRU_TWO_BITS](
            sums, egru_low_bit_block(matrix, product->data, row), &of, count);
        if (factor_step && addend_step) {
            done = count / 4 * 4;
            finish_fours(out, sums, factor, addend, done, rise, product->mode);
            out += done, factor += done, addend += done;
        }
        EGRU_ROLLED
        for (; done < count; factor += factor_step, addend += addend_step)
            *out++ = egru_finish(egru_mul_high(sums[done++], *factor), *addend, rise, product->mode);
    }
}

void egru_linear_low_bit(const egru_product *product, const egru_operand *operand)
{
    for (size_t vector = 0; vector < EGRU_MANY(operand->count); vector++)
        multiply_vector(product, operand->data + vector * egru_padded(operand->width),
                        product->out + vector * product->out_stride, product->gap + operand->shifts[vector]);
}
