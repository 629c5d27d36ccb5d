/* The records of an .egru file, which is read in place. Every field is a little-endian 32-bit word. */
#ifndef EGRU_FORMAT_H
#define EGRU_FORMAT_H

#include <stdint.h>

#define EGRU_ABSENT 0xffffffff
#define EGRU_ROW_WORDS 16 /* rows in scratch and state are padded to this, so loops need no tail */
#define EGRU_MAX_WIDTH 1048576
#define EGRU_MAX_COLUMNS 65536
#define EGRU_MOST_MATMUL_DEPTH 4096 /* so that its terms' rounding leaves a sum within 2^30 */
#define EGRU_MAX_CLOCKS 64
#define EGRU_MAX_WORDS 67108864 /* in one row of a region, or one sequence's state */
#define EGRU_MAX_EXPONENT 900   /* of either sign */
#define EGRU_STATE_BITS 24      /* a GRU's state is Q24, which float32 holds exactly within +-1 */
#define EGRU_STATE_LIMIT 62     /* beyond this, the update's 32-bit products would wrap */
#define EGRU_FLOAT_MEMORY 16    /* an LSTM's c is kept as floats while it reaches 2 to this power */
#define EGRU_GATE_BITS 16       /* pre-activations are Q16, in base 2 */
#define EGRU_SEGMENTS 16        /* cubics in the sigmoid table */
#define EGRU_CURVE_SEGMENTS 64  /* cubics in another activation's table, over [-16, 16) */
#define EGRU_CURVE_BITS 26
#define EGRU_LOG_BITS 22 /* logarithms are Q22, which reaches past float32's range */
#define EGRU_POWER_BITS 26
#define EGRU_TWIDDLE_BITS 28 /* and one fewer for the factor 5 */
#define EGRU_MAX_FOURIER 65536

typedef struct egru_header {
    uint32_t magic; /* "EGRU" */
    uint32_t version;
    uint32_t size;
    uint32_t checksum; /* CRC-32 of all that follows it */
    uint32_t section_count;
} egru_header;

typedef struct egru_section_record {
    uint32_t tag;
    uint32_t required; /* a runtime that does not know the tag must refuse the file */
    uint32_t offset;
    uint32_t size;
} egru_section_record;

typedef enum egru_streaming { EGRU_WHOLE_ONLY, EGRU_STEP_FOR_STEP, EGRU_AT_RATES } egru_streaming;

/* Fields that point at tensors and tables are byte offsets into the DATA section. */
typedef struct egru_summary {
    uint32_t input_count;
    uint32_t output_count;
    uint32_t clock_count;
    uint32_t value_count;
    uint32_t matrix_count;
    uint32_t op_count;
    uint32_t can_stream;    /* egru_streaming */
    uint32_t operand_width; /* the most columns that any product has */
    uint32_t state_words;   /* the last one holds the checksum, which ties a state to its model */
    uint32_t start_state;   /* or EGRU_ABSENT for zeros */
    uint32_t sigmoid_table; /* int16[4][EGRU_SEGMENTS], constant terms first */
} egru_summary;

typedef struct egru_port_record {
    uint32_t width;
    uint32_t clock;
    uint32_t tokens;
} egru_port_record;

typedef enum egru_clock_kind {
    EGRU_CLOCK_FIXED,
    EGRU_CLOCK_INPUT,
    EGRU_CLOCK_RESAMPLED, /* (parent's steps + grow) / stride */
    EGRU_CLOCK_STREAMED,  /* likewise, but a stream holds back `limit` of the parent's steps */
    EGRU_CLOCK_EXPANDED   /* parent's steps * stride + grow, or as long as the clock `limit` if that is set */
} egru_clock_kind;

#define EGRU_BLOCK 0        /* no clock: the region of values that live only for one block of steps */
#define EGRU_PER_SEQUENCE 1 /* a fixed clock of one step */

/* A time base, and the region of scratch for values that are kept for all its steps. */
typedef struct egru_clock {
    uint32_t kind;
    uint32_t parent; /* an earlier clock, or an input */
    int32_t grow;    /* for an input: the fewest steps that a whole sequence may have */
    uint32_t stride; /* for an input: its window, which no call may pass; 0 for none */
    uint32_t limit;  /* the fixed length, the one length that an input may have, or the most; 0 for none */
    uint32_t row_words;
    uint32_t slots;
} egru_clock;

/* Rows of int32, each with one exponent. A slice shares its parent's storage, at a later `column`. */
typedef struct egru_value {
    uint32_t region;
    uint32_t offset; /* in words for each row of the region */
    uint32_t stride;
    uint32_t column;
    uint32_t width;
    uint32_t slot; /* which of the region's exponents are its own */
} egru_value;

/* A matrix's `layout` is twice its encoding, plus its purpose, plus any of these marks. */
#define EGRU_TAKES_BYTES 256 /* its operands are rounded to 8 bits */
#define EGRU_IS_BASIS 512 /* a cell's state goes through it, and then through the matrices that follow it */

typedef enum egru_purpose { EGRU_MULTIPLIED, EGRU_LOOKED_UP } egru_purpose;
typedef enum egru_encoding {
    EGRU_ROW_MAJOR, /* which a backend may repack for its products */
    EGRU_PAIRED, /* two rows in each 16-bit word; only bundles write it, and only the DSP backend reads it */
    EGRU_TWO_BITS, /* from here on, the number is also a weight's bits */
    EGRU_SEVEN_BITS = 7,
    EGRU_ENCODING_COUNT
} egru_encoding;

/* Row r stands for (weights + residual / 256) * factors[r * factor_step] * 2^exponent. */
typedef struct egru_matrix {
    uint32_t layout;
    uint32_t rows;
    uint32_t columns;
    uint32_t weights;  /* int8 */
    uint32_t residual; /* int8, for residual_rows rows from residual_start */
    uint32_t residual_start;
    uint32_t residual_rows;
    uint32_t factors; /* int16, not negative */
    uint32_t factor_step;
    int32_t exponent;
    uint32_t bias; /* int32, or EGRU_ABSENT */
    int32_t bias_exponent;
    uint32_t headroom; /* bits that operands give up so that no sum passes 2^30 */
} egru_matrix;

/* A code's number is also its bit in a set of operations. 30 and 31 are no codes: egru_backend.h names them.
 */
typedef enum egru_code {
    EGRU_OP_SCAN,
    EGRU_OP_LOOP,
    EGRU_OP_INPUT,
    EGRU_OP_OUTPUT,
    EGRU_OP_EMBEDDING,
    EGRU_OP_DENSE,
    EGRU_OP_GRU,
    EGRU_OP_SEED_GRU,
    EGRU_OP_RECALL,
    EGRU_OP_REMEMBER,
    EGRU_OP_CONSTANT,
    EGRU_OP_COMBINE,
    EGRU_OP_SPREAD,
    EGRU_OP_CONCAT,
    EGRU_OP_RELU,
    EGRU_OP_SIGMOID,
    EGRU_OP_TANH,
    EGRU_OP_EXP,
    EGRU_OP_CURVE,
    EGRU_OP_RECIPROCAL,
    EGRU_OP_SOFTMAX,
    EGRU_OP_LOG_SOFTMAX,
    EGRU_OP_NORMALIZE,
    EGRU_OP_REDUCE,
    EGRU_OP_REPEAT,
    EGRU_OP_WINDOW,
    EGRU_OP_GATHER,
    EGRU_OP_BAND_DENSE,
    EGRU_OP_DEPTHWISE,
    EGRU_OP_LSTM,
    EGRU_OP_BAND_GRU = 32,
    EGRU_OP_RELU_GRU,
    EGRU_OP_BAND_FUNCTION,
    EGRU_OP_AFFINE,
    EGRU_OP_RECTIFY,
    EGRU_OP_STEP,
    EGRU_OP_HYPOT,
    EGRU_OP_DIVIDE,
    EGRU_OP_LOG,
    EGRU_OP_POWER,
    EGRU_OP_SINE,
    EGRU_OP_FRAMES,
    EGRU_OP_RETAIN,
    EGRU_OP_UNPACK,
    EGRU_OP_INTERPOLATE,
    EGRU_OP_FOURIER,
    EGRU_OP_INVERSE_FOURIER,
    EGRU_OP_FILTERBANK,
    EGRU_OP_MAGNITUDES,
    EGRU_OP_MATMUL,
    EGRU_OP_COUNT
} egru_code;

typedef enum egru_reset_kind { EGRU_RESET_AFTER, EGRU_RESET_BEFORE, EGRU_RESET_NONE } egru_reset_kind;
typedef enum egru_combination {
    EGRU_ADD,
    EGRU_SUBTRACT,
    EGRU_MAXIMUM,
    EGRU_MINIMUM,
    EGRU_MULTIPLY
} egru_combination;
typedef enum egru_reduction {
    EGRU_REDUCE_LAST,
    EGRU_REDUCE_FIRST,
    EGRU_REDUCE_SUM,
    EGRU_REDUCE_MAX,
    EGRU_REDUCE_COUNT
} egru_reduction;
typedef enum egru_padding {
    EGRU_PAD_ZEROS,
    EGRU_PAD_REPLICATE,
    EGRU_PAD_REFLECT,
    EGRU_PAD_CIRCULAR
} egru_padding;
typedef enum egru_anchor {
    EGRU_ANCHOR_START,
    EGRU_ANCHOR_END,
    EGRU_ANCHOR_CENTRE,
    EGRU_ANCHOR_MIRROR
} egru_anchor;
typedef enum egru_interpolation {
    EGRU_NEAREST,
    EGRU_LINEAR,
    EGRU_CORNERS,
    EGRU_NEAREST_PRODUCT,
    EGRU_NEAREST_QUOTIENT
} egru_interpolation;

/* The columns that one row of a filterbank weighs. */
typedef struct egru_filter {
    uint32_t first, count;
} egru_filter;

/* Copies `count` runs of `length` numbers, each `from_step` further on in a value and `to_step` in the
 * result. */
typedef struct egru_move {
    uint32_t value;
    uint32_t from, to;
    uint32_t length, count;
    int32_t from_step;
    uint32_t to_step;
} egru_move;

/* A constant vector that repeats. `period` int32 mantissas follow, a multiple of EGRU_ROW_WORDS. */
typedef struct egru_pattern {
    int32_t exponent;
    uint32_t period;
} egru_pattern;

/* Each operation's parameters, under its own name. One that ends in `_at` is a byte offset into DATA, and
 * `state` counts words from the start of a sequence's state. */
typedef union egru_parameters {
    uint32_t words[5];
    struct {
        uint32_t count, clock, reverse; /* runs the next `count` operations over blocks of steps */
    } scan;
    struct {
        uint32_t count; /* runs them one step at a time */
    } loop;
    struct {
        uint32_t port, offsets_at, scales_at; /* float32; the scales are powers of two */
    } input;
    struct {
        uint32_t port;
    } output;
    struct {
        uint32_t matrix, is_fixed, port;
    } embedding;
    struct {
        uint32_t matrix, is_fixed, least_shift;
    } dense;
    struct {
        uint32_t matrix; /* the gates'; the candidate's follows */
        uint32_t state;
        uint32_t reset; /* egru_reset_kind */
        int32_t least_update, most_update;
    } gru, band_gru, relu_gru;
    struct {
        uint32_t state;
    } seed_gru;
    struct {
        uint32_t state, steps;
    } recall, remember;
    struct {
        uint32_t mantissas_at;
        int32_t exponent;
    } constant;
    struct {
        uint32_t kind; /* egru_combination */
    } combine;
    struct {
        uint32_t count, values_at;
    } concat;
    struct {
        uint32_t cubics_at; /* int32[EGRU_CURVE_SEGMENTS][4], which is added to a ReLU */
    } curve;
    struct {
        uint32_t centre, epsilon;
        int32_t epsilon_exponent;
        uint32_t code, band_width; /* which only BAND_FUNCTION has */
    } normalize, band_function;
    struct {
        uint32_t kind;  /* egru_reduction */
        uint32_t state; /* of a delay in which a stream holds the last step, plus 1; or 0 */
    } reduce;
    struct {
        uint32_t stride, dilation;
        int32_t before;
        uint32_t padding; /* egru_padding */
        uint32_t anchor;  /* egru_anchor */
    } window;             /* where `b` is set, it numbers the RETAIN that holds a stream's earlier steps */
    struct {
        uint32_t stride, port;
        int32_t before;
        uint32_t padding;
        uint32_t lag; /* each step that is not padding is read so many earlier */
    } frames;         /* a window on an input of one feature, which it reads in place */
    struct {
        uint32_t state, steps;
        uint32_t port; /* where there is no `a` */
    } retain;
    struct {
        uint32_t before; /* the steps that a whole sequence loses at its start */
        uint32_t port;   /* where there is no `out` */
    } unpack;
    struct {
        uint32_t kind; /* egru_interpolation */
    } interpolate;
    struct {
        uint32_t size, twiddles_at;
    } fourier, inverse_fourier;
    struct {
        uint32_t filters_at; /* egru_filter */
        uint32_t weights_at; /* int32 in Q30, row after row, then EGRU_ROW_WORDS more of any value */
        int32_t exponent;
        uint32_t is_norm; /* the 2-norm of the products in place of their sum */
    } filterbank;
    struct {
        uint32_t size;       /* where `fourier` has it */
        uint32_t factors_at; /* int32: the window, then the twiddles */
        uint32_t places_at;  /* where the transform leaves each bin of the result */
        int32_t exponent;
    } magnitudes;
    struct {
        uint32_t count, moves_at; /* egru_move, those of one value together */
        uint32_t clears;          /* set where the moves leave zeros */
    } gather;
    struct {
        uint32_t matrix, is_fixed, least_shift;
        uint32_t stride; /* from one band's window to the next */
    } band_dense;
    struct {
        uint32_t weights_at; /* int16[taps][channels], then EGRU_ROW_WORDS more of any value */
        uint32_t taps, channels, stride;
    } depthwise;
    struct {
        uint32_t rows, depth, columns; /* `a` holds matrices of rows x depth, and `b` of depth x columns */
    } matmul;
    struct {
        uint32_t matrix, state, cell_state;
        uint32_t takes_floats; /* or else c stops growing at EGRU_FLOAT_MEMORY */
    } lstm;
    struct {
        uint32_t scales_at, shifts_at; /* egru_pattern */
    } affine;
    struct {
        uint32_t slopes_at; /* egru_pattern */
    } rectify;
    struct {
        uint32_t is_fourth; /* the 4-norm in place of the 2-norm */
    } hypot;
    struct {
        int32_t at_zero; /* in Q22 */
    } log;
    struct {
        int32_t power; /* in Q26 */
    } power;
    struct {
        uint32_t phase; /* in 2^-32 of a turn */
    } sine;
} egru_parameters;

typedef struct egru_op {
    uint32_t code;
    uint32_t out; /* value numbers, or EGRU_ABSENT */
    uint32_t a;
    uint32_t b;
    egru_parameters as;
} egru_op;

#endif
