/* Primitives for an inlined step, whose sizes and weights are constants. On a few numbers, a loop would take
 * longer to set up than to run, so these are written for the compiler to unroll. */

enum { FEW = 8, MOST_UNROLLED_ROWS = 32, MOST_UNROLLED_WEIGHTS = 100 };

/* Of `count` rows that all have a residual or none, and begin at `rows`. */
static inline int32_t weight_of(const egru_matrix *matrix, const int8_t *rows, uint32_t count, uint32_t row,
                                uint32_t column)
{
    uint32_t columns = matrix->columns, member = row % GROUP;
    if (egru_encoding_of(matrix) != EGRU_PAIRED || row - member + GROUP > count)
        return rows[row * columns + column];
    uint32_t place = column < columns / 4 * 4 ? column / 2 * 8 + member / 2 * 4 + column % 2 * 2 + member % 2
                                              : column * GROUP + member;
    return (int8_t)(rows[(row - member) * columns + place] ^ (member % 2 ? 0 : 0x80));
}

static inline int32_t scaled_row(const egru_matrix *matrix, const uint8_t *data, uint32_t row,
                                 const int16_t *x)
{
    uint32_t start = matrix->residual_start, end = start + matrix->residual_rows;
    uint32_t first = row < start ? 0 : row < end ? start : end, count = end_of_run(matrix, row) - first;
    int32_t sum = 0;
    if (egru_has_residual(matrix, row)) {
        const int8_t *residual = egru_residual_row(matrix, data, first);
        EACH(i, matrix->columns) sum += weight_of(matrix, residual, count, row - first, i) * x[i];
        sum >>= 8;
    }
    const int8_t *weights = egru_weight_row(matrix, data, first);
    EACH(i, matrix->columns) sum += weight_of(matrix, weights, count, row - first, i) * x[i];
    return egru_mul_high(sum, egru_factor(matrix, data, row));
}

/* The runtime's own product, on copies, so that the originals can stay in registers. */
static inline void multiply_apart(const egru_product *product, const int16_t *x, int32_t shift)
{
    const egru_backend *backend = &egru_dsp_backend;
    int16_t data[FEW] __attribute__((aligned(4)));
    egru_operand operand = {.data = data, .shifts = &shift};
    egru_product copy;
    copy.matrix = product->matrix, copy.data = product->data, copy.out = product->out;
    copy.gap = product->gap, copy.mode = product->mode;
    EACH(i, copy.matrix->columns) data[i] = x[i];
    backend->linear(&copy, &operand);
}

static void unrolled_linear(const egru_product *product, const egru_operand *operand)
{
    const egru_matrix *matrix = product->matrix;
    int32_t rise = product->gap + *operand->shifts, *out = product->out;
    int is_floating = product->mode == EGRU_FLOATING;
    if (matrix->columns > FEW || matrix->rows > MOST_UNROLLED_ROWS ||
        matrix->rows * matrix->columns > MOST_UNROLLED_WEIGHTS) {
        linear(product, operand);
    } else if (LIKELY(rise <= 0 || is_floating)) {
        int32_t fall = egru_clamp(-rise, 0, 31), bias_fall = is_floating ? egru_clamp(rise, 0, 31) : 0;
#pragma GCC unroll 32
        for (uint32_t row = 0; row < matrix->rows; row++) {
            int32_t addend = product->mode == EGRU_ADDING ? out[row] : egru_bias(matrix, product->data, row);
            out[row] =
                egru_add(scaled_row(matrix, product->data, row, operand->data) >> fall, addend >> bias_fall);
        }
    } else {
        multiply_apart(product, operand->data, *operand->shifts);
    }
}

static uint32_t unrolled_magnitude(const int32_t *in, uint32_t width)
{
    uint32_t bits = 0, size;
    if (width > FEW)
        return magnitude_of(in, width);
    EACH(i, width)
    {
        __asm__("eor %0, %1, %1, asr #31\n\tsub %0, %0, %1, asr #31" : "=&r"(size) : "r"(in[i]));
        bits |= size; /* where egru_abs might branch */
    }
    return bits;
}

static inline void narrow_by(const egru_operand *operand, const int32_t *in, int32_t shift)
{
    *operand->shifts = shift;
    EACH(i, operand->width) operand->data[i] = (int16_t)__ssat(egru_right_rounded(in[i], shift), 16);
}

/* The usual shift is a constant. */
static void unrolled_narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    if (operand->width > FEW) {
        narrow(operand, in, stride);
        return;
    }
    uint32_t magnitude = unrolled_magnitude(in, operand->width);
    if (LIKELY(!(magnitude >> operand->least_shift >> operand->bits)))
        narrow_by(operand, in, operand->least_shift);
    else
        narrow_by(operand, in, egru_narrowing_shift(operand, magnitude));
}

static void unrolled_shift(int32_t *out, const int32_t *in, uint32_t width, int32_t addend, int32_t least,
                           int32_t most, int32_t shift)
{
    egru_shifter by = egru_make_shifter(shift);
    if (width > FEW)
        egru_lanes_shift(out, in, width, addend, least, most, shift);
    else if (shift >= 0)
        EGRU_MAP(out, width, shifted_towards(clamp(add(in[i], addend), least, most), by, 1));
    else
        EGRU_MAP(out, width, shifted_towards(clamp(add(in[i], addend), least, most), by, -1));
}

static void unrolled_update(const egru_cell *cell, uint32_t count)
{
    if (cell->width > FEW)
        egru_update_dsp(cell, count);
    else
        update_units(cell, 0);
}
