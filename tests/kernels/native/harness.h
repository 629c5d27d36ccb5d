/* What the native test programs share. Every buffer has exactly its stated size, so ASan sees any overrun. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "egru_ops.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define EACH_BACKEND(name)                                                                                   \
    for (uint32_t name##_index = 0; (name = egru_backend_name(name##_index)) != NULL; name##_index++)

enum { MOST_INPUT_SHIFT = 40 }; /* an input column's scale lies within 2^+-this */

/* Zero, or finite and at least 2^-100, so that it makes no difference whether a CPU flushes denormals. */
static inline uint32_t is_plain_offset(uint32_t bits)
{
    return !(bits << 1) || ((bits >> 23 & 255) >= 127 - 100 && (bits >> 23 & 255) < 255);
}

void fail(const char *file, int line, const char *condition);

uint32_t mix(uint32_t hash, uint32_t word);
uint32_t mix_bytes(uint32_t hash, const void *data, size_t size);

/* Filled with noise, or with zeros if `dirt` is 0. NULL for no bytes. */
void *allocate(size_t size, uint32_t dirt);
void *copy_of(const void *data, size_t size);

/* The next model of a stream that holds them back to back, or NULL at its end. */
egru_header *read_model(FILE *stream);
void repair_checksum(void *file, size_t size);

/* Returns the packed weights, to be freed after the model's last use. */
void *switch_backend(egru_model *model, const char *name);

enum { RAGGED = 1, FIXED_INPUT = 2, FIXED_OUTPUT = 4, WILD_INPUT = 8, TAPPED = 16, BAD_INPUT = 32 };
enum { SHORTS = 64, BAD_STATE = 128 }; /* fixed numbers have 16 bits; a stream's state is scrambled */

/* A batch to run. Its numbers depend on their place and the seed alone, however it is cut into calls. */
typedef struct workload {
    uint32_t seed;
    uint32_t flags;
    uint32_t batch;
    uint32_t steps;
} workload;

/* A call with its buffers, for `steps` steps of a workload from `first_step`. The state is reset. */
typedef struct job {
    egru_call call;
    egru_buffer *buffers; /* inputs, outputs, then the tap */
    uint32_t *lengths;
    workload work;
    uint32_t first_step;
    uint32_t steps;
    int is_open; /* a piece of a stream with several rates */
} job;

job open_job(const egru_model *model, workload work, uint32_t first_step, uint32_t steps, uint32_t dirt);
void close_job(job *j);

/* A digest of the outputs. Those of a stream's chunks add up to the whole's. */
uint32_t output_digest(const job *j);

typedef struct outcome {
    egru_status status;
    uint32_t digest;
} outcome;

/* In one call if `chunk` is 0, and otherwise fed that many steps at a time. */
outcome run_workload(const egru_model *model, workload work, uint32_t chunk, uint32_t dirt);

/* Checks that no backend, dirt or chunking changes the scalar backend's outcome, and returns that. */
outcome run_every_way(const egru_model *model, workload work, uint32_t chunk, int must_agree);

#endif
