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
    int32_t *last; /* where the last group's results go */
    const int8_t *weights;
    const int8_t *residual; /* or NULL */
    const int16_t *x;
    size_t columns; /* that are multiplied; `weights`, `residual` and `x` point at the first */
    size_t stride;  /* all of a row's columns */
} row_run;

/* One row's product with x. */
static inline int32_t dot(const int8_t *weights, const int16_t *x, size_t columns);

/* Computes the run, which is of whole groups from the column `first`, and moves its pointers past them. */
static inline void take_groups(row_run *run, const egru_matrix *matrix, size_t first);

/* Likewise for the rows that whole groups leave over. */
EGRU_SMALL static void take_rows(row_run *run, size_t count)
{
    EGRU_ROLLED
    do {
        int32_t sum = 0;
        if (run->residual) {
            sum = dot(run->residual, run->x, run->columns) >> 8;
            run->residual += run->stride;
        }
        sum = egru_add(sum, dot(run->weights, run->x, run->columns));
        *run->out++ = egru_add(egru_mul_high(sum, *run->factors) >> run->shift, *run->addends);
        run->weights += run->stride;
        run->factors += run->factor_step / (GROUP * sizeof *run->factors);
        run->addends += run->addend_step / (GROUP * sizeof *run->addends);
    } while (--count);
}

EGRU_MERGED static inline void take_run(row_run *run, const egru_matrix *matrix, size_t first, size_t count)
{
    if (count >= GROUP) {
        run->last = run->out + (count / GROUP - 1) * GROUP;
        take_groups(run, matrix, first);
    }
    if (count % GROUP)
        take_rows(run, count % GROUP);
}

/* Where the run that begins at `row` ends. */
static inline uint32_t end_of_run(const egru_matrix *matrix, uint32_t row)
{
    if (egru_has_residual(matrix, row))
        return matrix->residual_start + matrix->residual_rows;
    return row < matrix->residual_start ? matrix->residual_start : matrix->rows;
}

/* Leaves out the zeros at both ends of x, in blocks of four columns. Of a one-hot input, one block is left.
 * Returns the first column that stays. */
static inline size_t trim(row_run *run)
{
    const int16_t *x = run->x;
    size_t first = 0, last = run->stride - 1;
    while (last && !x[last])
        last--;
    while (first < last && !x[first])
        first++;
    first = first / 4 * 4;
    run->x += first;
    run->weights += first;
    run->columns = ((last | 3) < run->stride ? (last | 3) + 1 : run->stride) - first;
    return first;
}

static const int32_t no_addends[GROUP] = {0};

EGRU_SMALL static int32_t risen(int32_t scaled, int32_t addend, int32_t rise)
{
    return egru_add(egru_left_saturated(scaled, egru_min(rise, 29)), addend);
}

/* For a product that has a residual, zeros to leave out, or a rise that its output does not follow. */
EGRU_SMALL static void take_runs(row_run *run, const egru_product *product, int32_t rise)
{
    const egru_matrix *matrix = product->matrix;
    int32_t held[GROUP], *out = run->out;
    const int32_t *addends = run->addends;
    size_t first = trim(run), addend_step = run->addend_step / sizeof held;
    if (rise > 0) { /* the addends then come afterwards */
        run->addends = no_addends;
        run->addend_step = 0;
    }
    for (uint32_t row = 0, count; row < matrix->rows; row += count) {
        count = end_of_run(matrix, row) - row;
        int32_t *scaled = run->out = out + row;
        if (rise > 0 && product->mode == EGRU_ADDING) { /* and must not be overwritten meanwhile */
            scaled = run->out = held;
            count = count < GROUP ? count : GROUP;
        }
        run->residual =
            egru_has_residual(matrix, row) ? egru_residual_row(matrix, product->data, row) + first : NULL;
        take_run(run, matrix, first, count);
        for (uint32_t i = 0; rise > 0 && i < count; i++, addends += addend_step)
            out[row + i] = risen(scaled[i], *addends, rise);
    }
}

static inline void multiply_vector(const egru_product *product, const int16_t *x, int32_t *out, int32_t rise)
{
    const egru_matrix *matrix = product->matrix;
    union {
        int16_t factors[GROUP];
        uint32_t pairs[GROUP / 2];
    } shared;
    row_run run;
    run.factors = (const int16_t *)(product->data + matrix->factors);
    run.factor_step = sizeof shared;
    if (!matrix->factor_step) {
        shared.pairs[0] = shared.pairs[1] = (uint16_t)*run.factors * UINT32_C(0x10001);
        run.factors = shared.factors;
        run.factor_step = 0;
    }
    run.addends = run.out = out;
    run.addend_step = sizeof no_addends;
    if (product->mode != EGRU_ADDING) {
        if (matrix->bias != EGRU_ABSENT) {
            run.addends = (const int32_t *)(product->data + matrix->bias);
        } else {
            run.addends = no_addends;
            run.addend_step = 0;
        }
    }
    if (rise > 0 && product->mode == EGRU_FLOATING) { /* the bias is lowered first, in the output */
        if (run.addend_step) {
            EGRU_ROLLED
            for (size_t row = matrix->rows; row--;)
                out[row] = run.addends[row] >> egru_min(rise, 31);
            run.addends = out;
        }
        rise = 0;
    }
    run.shift = egru_clamp(-rise, 0, 31);
    run.weights = egru_weight_row(matrix, product->data, 0);
    run.residual = NULL;
    run.x = x;
    run.columns = run.stride = matrix->columns;
    if (rise > 0 || (matrix->residual_start | matrix->residual_rows) ||
        (run.columns > 2 * GROUP && !(x[0] && x[run.columns - 1])))
        take_runs(&run, product, rise);
    else
        take_run(&run, matrix, 0, matrix->rows);
}

#ifndef EGRU_INLINING
EGRU_APART
#endif
static void linear(const egru_product *product, const egru_operand *operand)
{
    for (size_t vector = 0; vector < EGRU_MANY(operand->count); vector++)
        multiply_vector(product, operand->data + vector * egru_padded(operand->width),
                        product->out + vector * product->out_stride, product->gap + operand->shifts[vector]);
}

#ifdef MULTIPLIES_BYTES /* the backend then defines `narrow_bytes` and `linear_bytes` too */
#define FOR_BYTES(function) EGRU_IF(EGRU_BIT(BYTE_OPERANDS), function)
#else
#define FOR_BYTES(function) NULL
#endif

#define IN_PLACE_BACKEND(its_name, its_narrow, its_linear, its_update, its_from_floats, its_to_floats)       \
    {.name = its_name,                                                                                       \
     .narrow = its_narrow,                                                                                   \
     .linear = its_linear,                                                                                   \
     .narrow_bytes = FOR_BYTES(narrow_bytes),                                                                \
     .linear_bytes = FOR_BYTES(linear_bytes),                                                                \
     .update = its_update,                                                                                   \
     .activate = EGRU_IF(EGRU_ACTIVATING_OPS, activate),                                                     \
     .from_floats = EGRU_IF(EGRU_BIT(INPUT), its_from_floats),                                               \
     .to_floats = its_to_floats,                                                                             \
     .lanes = EGRU_LANES_TABLE}
