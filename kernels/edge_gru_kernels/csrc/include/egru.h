/* The edge-gru runtime: C99, with no heap, stdio, libm, floating-point requirement or mutable global.
 *
 * A loaded model is read-only, so threads can share it. State and scratch belong to the caller. Every buffer
 * must be aligned to 4 bytes; vector backends are fastest with EGRU_BEST_ALIGNMENT. */
#ifndef EGRU_H
#define EGRU_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EGRU_FORMAT_VERSION 1
#define EGRU_BEST_ALIGNMENT 64
#define EGRU_TILE 32              /* sequences that advance together */
#define EGRU_BLOCK_ROWS 64        /* steps of all those sequences that are in scratch at once */
#define EGRU_BLOCK_STEPS 32       /* of any one of them; more would gain under 1% */
#define EGRU_MAX_STEPS 1073741824 /* in one call */

/* A lean build, which is a microcontroller's, takes one step of one sequence at a time. It gives the same
 * bits with less code, scratch and stack. */
#ifndef EGRU_LEAN
#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32) || defined(__wasm__) ||                       \
    defined(__x86_64__) || defined(__aarch64__) || defined(__ARM_NEON)
#define EGRU_LEAN (0)
#else
#define EGRU_LEAN (1)
#endif
#endif

typedef enum egru_status {
    EGRU_OK,
    EGRU_BAD_ARGUMENT,
    EGRU_MISALIGNED,
    EGRU_TOO_SMALL,
    EGRU_TOO_LARGE,
    EGRU_NOT_A_MODEL,
    EGRU_NEWER_FORMAT,
    EGRU_TRUNCATED,
    EGRU_BAD_CHECKSUM,
    EGRU_MALFORMED,
    EGRU_UNKNOWN_SECTION,
    EGRU_UNKNOWN_OPERATION,
    EGRU_UNKNOWN_LAYOUT,
    EGRU_UNKNOWN_BACKEND,
    EGRU_FOREIGN_STATE,
    EGRU_BAD_LENGTH,
    EGRU_BAD_TOKEN,
    EGRU_NOT_FINITE,
    EGRU_CANNOT_STREAM,
    EGRU_NOT_FOUND,
    EGRU_OUT_OF_STEP
} egru_status;

/* Filled by egru_load. Only `detail` is for the caller to read. */
typedef struct egru_model {
    const struct egru_header *header;
    const struct egru_summary *summary;
    const struct egru_port_record *ports;
    const struct egru_clock *clocks;
    const struct egru_value *values;
    const struct egru_matrix *matrices;
    const struct egru_op *ops;
    const uint8_t *data;
    const struct egru_backend *backend;
    const uint8_t *packed;
    uint32_t detail; /* the version, tag, operation or layout that egru_load did not know */
} egru_model;

typedef struct egru_port {
    uint32_t width;       /* numbers in one step */
    uint32_t tokens;      /* the vocabulary's size, for an input of int32 ids; otherwise 0 */
    uint32_t is_sequence; /* 0 where there is one vector for the whole sequence */
} egru_port;

typedef enum egru_number {
    EGRU_FLOAT, /* IEEE float32 */
    EGRU_FIXED, /* int32 times 2^exponent; outputs saturate */
    EGRU_SHORT  /* likewise int16: PCM has the exponent -15 */
} egru_number;

/* Step t of sequence b starts at element b * batch_stride + t * step_stride. */
typedef struct egru_buffer {
    void *data; /* an input is never written */
    size_t size;
    size_t batch_stride;
    size_t step_stride;
    uint32_t steps; /* inputs only */
    egru_number number;
    int32_t exponent;
} egru_buffer;

/* Zero the struct, then fill in what you need. */
typedef struct egru_call {
    const egru_model *model;
    const egru_buffer *inputs;
    const egru_buffer *outputs;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t batch;
    /* If set, every sequence begins afresh, and `state` is mere workspace for min(batch, EGRU_TILE). */
    uint32_t from_start;
    const uint32_t *lengths; /* the first input's real steps, for each of `batch`; NULL if none is padded */
    void *state;
    size_t state_size;
    void *scratch;
    size_t scratch_size;
    const egru_buffer *tap; /* if set, receives the inner value numbered `tap_value` */
    uint32_t tap_value;
} egru_call;

/* Some consecutive steps of a scan. */
typedef struct egru_span {
    uint32_t first_step;
    uint32_t steps;
    uint32_t rows;
    uint32_t kept_row;  /* its first row in a value that is kept for every step */
    uint32_t block_row; /* and in one that lives for a block */
} egru_span;

/* Filled by egru_prepare. Nothing in it is for the caller to read. */
typedef struct egru_prepared {
    const egru_call *call;
    const egru_model *model;
    const struct egru_backend *backend;
    int32_t *scratch;
    const struct egru_region *regions;
    int32_t *block; /* the region EGRU_BLOCK, which most values lie in */
    int16_t *block_exponents;
    int16_t *operand;
    uint32_t operand_room; /* in numbers */
    int32_t *operand_shifts;
    uint32_t *all_lengths; /* for each clock, each sequence's */
    uint32_t *order;       /* each sequence's place in the batch */
    int32_t *state;
    uint32_t count;          /* sequences in the tile */
    uint32_t is_open;        /* the call is part of a stream with several rates */
    uint32_t clock;          /* the running scan's */
    const uint32_t *lengths; /* on that clock */
    uint32_t reverse;
    egru_span span;
    uint32_t checks_inputs_first;
    uint32_t is_one_step; /* so that `span` and the lengths are set once and for all */
    uint32_t turns;       /* how often such a step has run */
} egru_prepared;

/* Validates a file, which is then used in place and must outlive the model. Bytes after its end are ignored.
 * The model gets the fastest backend that needs no memory of its own. */
egru_status egru_load(egru_model *model, const void *file, size_t size);

/* The same without the checksum and validation, or their code: only for a file that is part of the program.
 */
egru_status egru_load_trusted(egru_model *model, const void *file);

/* Likewise, with less code still, for a caller that knows the file's egru_operations. */
egru_status egru_load_known(egru_model *model, const void *file, uint64_t operations);

/* The backends that this CPU can run, fastest first; NULL after the last. */
const char *egru_backend_name(uint32_t index);

/* Moves a model to a backend (NULL: the fastest), which may keep its own copy of the weights in `packed`. */
egru_status egru_packed_size(const egru_model *model, const char *backend, size_t *size);
egru_status egru_use_backend(egru_model *model, const char *backend, void *packed, size_t size);

/* A backend that packs needs only the start of the file. egru_detach copies that to `kept`, and the file may
 * then be freed. The model can change its backend no more, but can give the file back, byte for byte.
 * A lean build lacks these four. */
egru_status egru_kept_size(const egru_model *model, size_t *size);
egru_status egru_detach(egru_model *model, void *kept, size_t size);
egru_status egru_file_size(const egru_model *model, size_t *size);
egru_status egru_copy_file(const egru_model *model, void *file, size_t size);

/* `steps` is the longest input's. Scratch for a model that can stream stops growing at EGRU_BLOCK_ROWS. */
egru_status egru_state_size(const egru_model *model, uint32_t batch, size_t *size);
egru_status egru_scratch_size(const egru_model *model, uint32_t batch, uint32_t steps, size_t *size);
egru_status egru_lean_scratch_size(const egru_model *model, uint32_t steps,
                                   size_t *size); /* in a lean build */

/* The bits of EGRU_COMPILED_OPS that a build must have to run this model. */
uint64_t egru_operations(const egru_model *model);

/* EGRU_NOT_FOUND after the last one. */
egru_status egru_input(const egru_model *model, uint32_t index, egru_port *port);
egru_status egru_output(const egru_model *model, uint32_t index, egru_port *port);

/* How long an output, or an inner value on that clock, is when the input that it follows has `steps`. */
egru_status egru_output_steps(const egru_model *model, uint32_t index, uint32_t steps, uint32_t *result);
egru_status egru_clock_steps(const egru_model *model, uint32_t clock, uint32_t steps, uint32_t *result);

/* Sequences' states lie one after another, so one can be reset, copied or saved alone. */
egru_status egru_reset(const egru_model *model, uint32_t batch, void *state, size_t size);

/* Runs a batch, going on from the state. A refused call leaves the state as it was. */
egru_status egru_run(const egru_call *call);

/* The same for a part of a stream, whose bits do not depend on how it is cut into calls. Refuses a model that
 * cannot promise that. Where the model has several rates, it gives the steps that are ready, takes no
 * `lengths`, and needs all its sequences to be equally far into a frame. */
egru_status egru_feed(const egru_call *call);

/* What egru_feed would return, for a model with several rates, without moving the stream on. Asked of every
 * piece first, it lets a long input be refused whole. */
egru_status egru_check_feed(const egru_call *call);

/* egru_run in two halves, for a call that is made again and again, such as a stream's step. The call, its
 * model and its scratch must stay in place and untouched between runs. Only these may change: what the inputs
 * and the state hold, and a buffer's `data`, `number` and `exponent`, to values that egru_run would take. */
egru_status egru_prepare(egru_prepared *prepared, const egru_call *call);
egru_status egru_run_prepared(egru_prepared *prepared);

/* How many steps of an output the next egru_feed will give for `steps`. A NULL state is the start. */
egru_status egru_ready_steps(const egru_model *model, const void *state, uint32_t index, uint32_t steps,
                             uint32_t *result);

/* Class names and tokens, where the file has them. A name is UTF-8 and lives in the file. */
egru_status egru_class_name(const egru_model *model, uint32_t index, const char **name);
egru_status egru_token_name(const egru_model *model, int32_t id, const char **token);
egru_status egru_token_id(const egru_model *model, const char *token, int32_t *id);

/* A section by its four-letter tag. Works once egru_load has accepted the checksum. */
egru_status egru_section(const egru_model *model, const char *tag, const void **data, size_t *size);

const char *egru_status_text(egru_status status);

#ifdef __cplusplus
}
#endif
#endif
