/* What the operations share while a tile of sequences runs.
 *
 * A tile's sequences are sorted longest first, so those still running at a step are the first few. Their rows
 * are packed step after step, with no room for padding. */
#ifndef EGRU_FRAME_H
#define EGRU_FRAME_H

#include "egru_backend.h"

#define EGRU_TOO_MANY_STEPS (EGRU_MAX_STEPS + EGRU_MAX_STEPS / 2) /* what a longer expansion counts as */

/* Where one clock's region lies, in words from the start of scratch. */
typedef struct egru_region {
    uint32_t values;
    uint32_t exponents;
    uint32_t capacity; /* rows */
} egru_region;

/* A prepared call, as the operations know it. */
typedef egru_prepared egru_frame;

/* A value's rows. Row r stands for data[r * stride + i] * 2^exponents[r]. */
typedef struct egru_rows {
    int32_t *data;
    int16_t *exponents;
    size_t stride;
    uint32_t width;
} egru_rows;

typedef struct egru_vector {
    const int32_t *data;
    int32_t exponent;
} egru_vector;

/* One step of a span: `count` sequences, from its row `row`. */
typedef struct egru_cursor {
    uint32_t step;
    uint32_t row;
    uint32_t count;
    uint32_t left;
} egru_cursor;

static inline uint32_t egru_sequences(const egru_frame *frame)
{
    return EGRU_MANY(frame->count);
}

static inline uint32_t egru_row_count(const egru_frame *frame)
{
    return EGRU_MANY(frame->span.rows);
}

static inline int egru_is_open(const egru_frame *frame)
{
    return EGRU_STREAMS_RATES && frame->is_open;
}

/* Each sequence's. */
static inline uint32_t *egru_lengths_on(const egru_frame *frame, uint32_t clock)
{
    return frame->all_lengths + clock * egru_sequences(frame);
}

EGRU_MERGED static inline egru_rows egru_rows_from(const egru_frame *frame, uint32_t number, size_t row)
{
    const egru_value *value = frame->model->values + number;
    const egru_region *region = frame->regions + value->region;
    egru_rows rows;
    rows.stride = value->stride;
    rows.width = value->width;
    rows.data = frame->scratch + region->values + (size_t)value->offset * region->capacity +
                row * value->stride + value->column;
    rows.exponents =
        (int16_t *)(frame->scratch + region->exponents) + (size_t)value->slot * region->capacity + row;
    return rows;
}

/* egru_sizes.c. Calls take less of a microcontroller's flash than these would in each operation. */
int32_t *egru_kept_row(const egru_frame *frame, uint32_t number);
int16_t *egru_kept_exponent(const egru_frame *frame, uint32_t number);

EGRU_MERGED static inline egru_rows egru_span_rows(const egru_frame *frame, uint32_t number)
{
    const egru_value *value = frame->model->values + number;
    if (EGRU_LEAN) { /* whose block has one row */
        int is_kept = value->region != EGRU_BLOCK;
        egru_rows rows = {is_kept ? egru_kept_row(frame, number)
                                  : frame->block + value->offset + value->column,
                          is_kept ? egru_kept_exponent(frame, number) : frame->block_exponents + value->slot,
                          value->stride, value->width};
        return rows;
    }
    return egru_rows_from(frame, number,
                          value->region == EGRU_BLOCK ? frame->span.block_row : frame->span.kept_row);
}

static inline int32_t *egru_row(const egru_rows *rows, size_t row)
{
    return rows->data + row * rows->stride;
}

static inline egru_vector egru_vector_at(const egru_rows *rows, size_t row)
{
    egru_vector vector = {egru_row(rows, row), rows->exponents[row]};
    return vector;
}

static inline int16_t egru_exponent(int32_t exponent)
{
    return (int16_t)egru_clamp(exponent, -EGRU_MAX_EXPONENT, EGRU_MAX_EXPONENT);
}

static inline int32_t *egru_state_of(const egru_frame *frame, size_t sequence)
{
    return frame->state + sequence * frame->model->summary->state_words;
}

/* `state` is one sequence's. */
static inline int egru_owns_state(const egru_model *model, const int32_t *state)
{
    return (uint32_t)state[model->summary->state_words - 1] == model->header->checksum;
}

static inline const int16_t *egru_sigmoid_table(const egru_frame *frame)
{
    return (const int16_t *)(frame->model->data + frame->model->summary->sigmoid_table);
}

/* How many rows the steps before `step` take. */
static inline uint32_t egru_rows_before(const uint32_t *lengths, uint32_t count, uint32_t step)
{
    uint32_t rows = 0;
    if (EGRU_LEAN)
        return step;
    while (count && lengths[count - 1] < step)
        rows += lengths[--count];
    return rows + count * step;
}

static inline egru_cursor egru_first_step(const egru_frame *frame)
{
    const egru_span *span = &frame->span;
    egru_cursor cursor = {span->first_step - 1, 0, 0, EGRU_MANY(span->steps)};
    if (!EGRU_LEAN && frame->reverse) {
        cursor.step = span->first_step + span->steps;
        cursor.row = span->rows;
    }
    return cursor;
}

/* Moves to the next step in the scan's direction, the first included. Returns 0 after the last. */
static inline int egru_next_step(const egru_frame *frame, egru_cursor *cursor)
{
    if (!cursor->left)
        return 0;
    cursor->left--;
    if (EGRU_LEAN) {
        cursor->step++;
        cursor->count = 1;
        return 1;
    }
    cursor->step = frame->reverse ? cursor->step - 1 : cursor->step + 1;
    uint32_t count = egru_sequences(frame);
    while (frame->lengths[count - 1] <= cursor->step)
        count--;
    cursor->row = frame->reverse ? cursor->row - count : cursor->row + cursor->count;
    cursor->count = count;
    return 1;
}

#define EGRU_EACH_STEP(frame, at) for (egru_cursor at = egru_first_step(frame); egru_next_step(frame, &at);)

/* How steps are counted: of a whole sequence, of a stream's next call, or the most that either can have. */
typedef enum egru_counting { EGRU_WHOLE, EGRU_READY, EGRU_MOST } egru_counting;

/* egru_clocks.c. A `state` is one sequence's, or NULL for the start. */
uint32_t egru_parent_of(const egru_clock *clock, egru_counting counting);
int32_t egru_waiting(const egru_model *model, uint32_t clock, const int32_t *state);
void egru_advance(const egru_frame *frame);
uint32_t egru_tick(const egru_model *model, uint32_t clock, uint32_t parent_steps, egru_counting counting,
                   const int32_t *state);
uint32_t egru_steps_on(const egru_model *model, uint32_t clock, uint32_t root_steps, egru_counting counting,
                       const int32_t *state);
uint32_t egru_call_steps(const egru_call *call, uint32_t clock, int is_open);

/* egru_sizes.c */
uint64_t egru_lay_out(const egru_model *model, uint32_t batch, uint32_t steps, int is_lean,
                      egru_frame *frame);

/* egru_run.c */
egru_status egru_run_ops(const egru_frame *frame, const egru_op *op, const egru_op *end);

/* egru_check_call.c */
egru_status egru_check_memory(const void *memory, size_t size, size_t needed);
egru_status egru_check_buffer(const egru_buffer *buffer, uint32_t batch, uint32_t steps, uint32_t width);
egru_status egru_check_call(const egru_call *call, int is_open, uint32_t *longest);

static inline size_t egru_element_size(const egru_buffer *buffer)
{
    return buffer->number == EGRU_SHORT ? sizeof(int16_t) : sizeof(int32_t);
}

/* Whether its length comes from another clock's. */
static inline int egru_is_derived(const egru_clock *clock)
{
    return EGRU_HAS_RATES && clock->kind >= EGRU_CLOCK_RESAMPLED;
}

/* egru_validate.c */
egru_status egru_validate(egru_model *model, uint32_t data_size);

static inline int egru_is_loaded(const egru_model *model)
{
    return model && model->backend;
}

#endif
