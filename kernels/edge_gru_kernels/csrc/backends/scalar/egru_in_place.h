/* Products that read their weights in place, four rows at a time. A backend includes this file, defines the
 * two functions that it declares, and makes its table with IN_PLACE_BACKEND. */
#include "egru_backend.h"

enum { GROUP = 4 }; /* rows, for which each activation is loaded once */

/* Rows that all have a residual, or none: out = (egru_mul_high(sum, factor) >> shift) + addend. Assembly
 * reads these fields by their offsets. */
typedef struct row_run {
    const int16_t *factors;
    const int32_t *addends;
    int32_t *out;
    int32_t shift;
    size_t factor_step; /* in bytes from one group to the next; 0 if they all share theirs */
    size_t addend_step;
    int32_t *end;
    const int8_t *weights;
    const int8_t *residual; /* or NULL */
    const int16_t *x;
    size_t columns; /* that are multiplied; `weights`, `residual` and `x` point at the first */
    size_t stride;  /* all of a row's columns */
} row_run;

/* Adds each row's product with x to its sum. */
static inline void add_dots(int32_t sums[GROUP], const int8_t *const rows[GROUP], const int16_t *x,
                            size_t columns);

/* May compute the run, which is of whole groups from the column `first`, in a faster way. It then moves the
 * run's pointers past them.
 */
static void take_groups(row_run *run, const egru_matrix *matrix, size_t first);

/* Computes what is left of a run. In a short group, the last row stands in for those that are missing. */
EGRU_APART static void take_rest(row_run *run)
{
    for (;;) {
        int32_t sums[GROUP] = {0};
        EGRU_ROLLED
        for (int passes = run->residual ? 2 : 1; passes; passes--) {
            size_t count = (size_t)(run->end - run->out), stride = run->stride;
            const int8_t *rows[GROUP];
            rows[0] = passes == 2 ? run->residual : run->weights;
            rows[1] = count > 1 ? rows[0] + stride : rows[0];
            rows[2] = count > 2 ? rows[1] + stride : rows[1];
            rows[3] = count > 3 ? rows[2] + stride : rows[2];
            sums[0] >>= 8, sums[1] >>= 8, sums[2] >>= 8, sums[3] >>= 8;
            add_dots(sums, rows, run->x, run->columns);
#if EGRU_LEAN && defined(__GNUC__)
            __asm__("" ::: "memory"); /* the run is read again, rather than copied onto the stack */
#endif
        }
        const int32_t *sum = sums, *addend = run->addends;
        const int16_t *factor = run->factors;
        int32_t *out = run->out, *end = run->end - out < GROUP ? run->end : out + GROUP, shift = run->shift;
        EGRU_ROLLED
        while (out != end)
            *out++ = egru_add(egru_mul_high(*sum++, *factor++) >> shift, *addend++);
        if (end == run->end)
            return;
        run->out = end;
        run->factors += run->factor_step / sizeof *factor;
        run->addends += run->addend_step / sizeof *addend;
        run->weights += GROUP * run->stride;
        if (run->residual)
            run->residual += GROUP * run->stride;
    }
}

/* Where the run that begins at `row` ends. */
static inline uint32_t end_of_run(const egru_matrix *matrix, uint32_t row)
{
    if (egru_has_residual(matrix, row))
        return matrix->residual_start + matrix->residual_rows;
    return row < matrix->residual_start ? matrix->residual_start : matrix->rows;
}

/* The product's own output if it adds, else its bias, or NULL. */
static inline const int32_t *addends_of(const egru_product *product, const int32_t *out, uint32_t row)
{
    uint32_t bias = product->matrix->bias;
    return product->mode == EGRU_ADDING ? out + row
           : bias == EGRU_ABSENT        ? NULL
                                        : (const int32_t *)(product->data + bias) + row;
}

/* Leaves out the zeros at both ends of x, in blocks of four columns. Of a one-hot input, one block is left.
 */
static inline void trim(row_run *run, const int16_t *x, size_t columns)
{
    size_t first = 0, last = columns - 1;
    while (last && !x[last])
        last--;
    while (first < last && !x[first])
        first++;
    run->x = x + first / 4 * 4;
    run->columns = ((last | 3) < columns ? (last | 3) + 1 : columns) - first / 4 * 4;
    run->stride = columns;
}

static inline void multiply_vector(const egru_product *product, const int16_t *x, int32_t *out, int32_t rise)
{
    static const int32_t zeros[GROUP] = {0};
    int32_t held[GROUP];
    union {
        int16_t factors[GROUP];
        int32_t aligned;
    } shared;
    row_run run;
    trim(&run, x, product->matrix->columns);
    run.shift = egru_clamp(-rise, 0, 31);
    for (uint32_t row = 0, count; row < product->matrix->rows; row += count) {
        const egru_matrix *matrix = product->matrix;
        count = end_of_run(matrix, row) - row;
        run.out = out + row;
        /* A product that rises gets its addends afterwards, so it must not overwrite them meanwhile. */
        if (rise > 0 && product->mode == EGRU_ADDING) {
            run.out = held;
            count = count < GROUP ? count : GROUP;
        }
        run.addends = rise > 0 ? NULL : addends_of(product, out, row);
        run.addend_step = run.addends ? sizeof zeros : 0;
        run.addends = run.addends ? run.addends : zeros;
        run.factors = (const int16_t *)(product->data + matrix->factors) + row * matrix->factor_step;
        run.factor_step = matrix->factor_step * sizeof shared.factors;
        if (!run.factor_step) {
            shared.factors[0] = shared.factors[1] = shared.factors[2] = shared.factors[3] = *run.factors;
            run.factors = shared.factors;
        }
        run.weights = egru_weight_row(matrix, product->data, row) + (run.x - x);
        run.residual = egru_has_residual(matrix, row)
                           ? egru_residual_row(matrix, product->data, row) + (run.x - x)
                           : NULL;
        run.end = run.out + count / GROUP * GROUP;
        if (count >= GROUP)
            take_groups(&run, matrix, (size_t)(run.x - x));
        run.end += count % GROUP;
        if (run.out != run.end)
            take_rest(&run);
        if (rise <= 0)
            continue;
        const int32_t *scaled = run.end - count, *addends = addends_of(product, out, row);
        EGRU_ROLLED
        for (uint32_t i = 0; i < count; i++)
            out[row + i] = egru_finish(scaled[i], addends ? addends[i] : 0, rise, product->mode);
    }
}

EGRU_SMALL static void linear(const egru_product *product, const egru_operand *operand)
{
    for (size_t vector = 0; vector < EGRU_MANY(operand->count); vector++)
        multiply_vector(product, operand->data + vector * egru_padded(operand->width),
                        product->out + vector * product->out_stride, product->gap + operand->shifts[vector]);
}

#define IN_PLACE_BACKEND(its_name, its_narrow, its_update, its_from_floats, its_to_floats)                   \
    {.name = its_name,                                                                                       \
     .narrow = its_narrow,                                                                                   \
     .linear = linear,                                                                                       \
     .update = its_update,                                                                                   \
     .activate = EGRU_IF(EGRU_ACTIVATING_OPS, activate),                                                     \
     .from_floats = EGRU_IF(EGRU_BIT(INPUT), its_from_floats),                                               \
     .to_floats = its_to_floats,                                                                             \
     .lanes = EGRU_LANES_TABLE}
