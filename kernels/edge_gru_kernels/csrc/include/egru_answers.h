/* From a model's outputs to answers: sliding windows, the likeliest classes, and drawing tokens. A program
 * links only those that it calls. */
#ifndef EGRU_ANSWERS_H
#define EGRU_ANSWERS_H

#include "egru.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A model that was exported with a window answers from its last `steps` steps, anew at every `hop`-th step.
 * Without one, these give EGRU_NOT_FOUND. egru_run knows nothing of it, and egru_feed refuses such a model.
 */
#define EGRU_MAX_WINDOW_OUTPUTS 8
#define EGRU_MAX_WINDOW_NUMBERS 16777216
egru_status egru_window_steps(const egru_model *model, uint32_t *steps, uint32_t *hop);
egru_status egru_window_size(const egru_model *model, size_t *size);

/* The optional section WNDW of a model file. */
typedef struct egru_window_record {
    uint32_t steps;
    uint32_t hop;
} egru_window_record;

/* The start of a sequence's window, which has egru_window_size bytes. Zero them all to begin afresh. */
typedef struct egru_window {
    uint32_t filled;      /* the steps held; until there are `steps`, the answer is from fewer */
    uint32_t answered_at; /* how many of the last call's steps led to a new answer; 0 if there was none */
    uint32_t oldest, turn;
} egru_window;

/* Adds the call's steps to the batch's windows, which lie one after another, and gives each one's latest
 * answer. The call's state and scratch are workspace, as for egru_run of a whole window from the start.
 * A refused call leaves the windows as they were. */
egru_status egru_slide(const egru_call *call, void *windows, size_t size);

typedef struct egru_class {
    uint32_t index;
    const char *name; /* a class's, or a token's; NULL where the file has none */
    float probability;
    uint32_t thousandths; /* the same, for a program without floats */
} egru_class;

/* The `count` likeliest classes in one step of the first output, be it logits, a softmax, its logarithm or
 * sigmoids. An output of one number stands for two classes, and is the second one's share.
 * Here and in egru_sample, the output holds 32-bit numbers. */
egru_status egru_likeliest(const egru_model *model, const egru_buffer *output, egru_class *top,
                           uint32_t count);

#define EGRU_MAX_TEMPERATURE 100000
typedef struct egru_sampler {
    uint32_t temperature; /* in thousandths; 0 always takes the likeliest token */
    uint32_t top_k;       /* 0 for all */
    uint32_t seed;        /* which each draw moves on */
} egru_sampler;

/* Draws a token from one step of the first output. The same seed gives the same tokens on every CPU. */
egru_status egru_sample(const egru_model *model, const egru_buffer *output, egru_sampler *sampler,
                        int32_t *id);

#ifdef __cplusplus
}
#endif
#endif
