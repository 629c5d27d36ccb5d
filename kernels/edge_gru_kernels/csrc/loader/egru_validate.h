/* What the checks of a file's records and of its operations share. */
#ifndef EGRU_VALIDATE_H
#define EGRU_VALIDATE_H

#include "egru_ops.h"

#define MAX_STRIDE 65536 /* for a clock's growth too; with EGRU_MAX_STEPS, no length can overflow */

typedef struct context {
    const egru_model *model;
    uint32_t data_size;
    uint32_t clock;
    int in_loop;
} context;

/* Whether DATA holds `count` items of `size` bytes at `offset`. */
static inline int holds(const context *c, uint32_t offset, uint32_t count, uint32_t size)
{
    return offset % 4 == 0 && offset <= c->data_size && (uint64_t)count * size <= c->data_size - offset;
}

/* Whether a backend holds its weights. A model is then validated anew, to prove that it can do without them.
 */
static inline int is_packed(const context *c, const egru_matrix *m)
{
    return !EGRU_LEAN && c->model->packed && egru_purpose_of(m) == EGRU_MULTIPLIED;
}

static inline int fits_state(const context *c, uint32_t offset, uint64_t words)
{
    return offset + words < c->model->summary->state_words;
}

static inline int is_exponent(int32_t exponent)
{
    return egru_exponent(exponent) == exponent;
}

/* Sets the model's `detail` to the code of an operation that it refuses. */
egru_status egru_validate_ops(context *c, egru_model *model);

#endif
