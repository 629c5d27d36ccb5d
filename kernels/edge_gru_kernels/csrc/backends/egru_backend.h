/* The whole-vector primitives that a backend provides. The scalar backend defines their results.
 *
 * Rows in scratch and state are padded to EGRU_ROW_WORDS. A primitive may read that far past any row's width,
 * and write up to its padded width; what lies there must not affect a result. The file and the caller's
 * inputs and outputs are not padded. In a lean build there is one vector, and `to_floats` reads no padding.
 */
#ifndef EGRU_BACKEND_H
#define EGRU_BACKEND_H

#include "egru.h"
#include "egru_config.h"
#include "egru_fixed_point.h"

#define EGRU_BIT(name) (UINT64_C(1) << EGRU_OP_##name)
#define EGRU_HAS_ANY(ops) ((EGRU_COMPILED_OPS & (ops)) != 0)
#define EGRU_HAS(name) EGRU_HAS_ANY(EGRU_BIT(name))
#define EGRU_IS(op, name) (EGRU_HAS(name) && (op)->code == EGRU_OP_##name)

#define EGRU_HAS_RATES                                                                                       \
    EGRU_HAS_ANY(EGRU_BIT(WINDOW) | EGRU_BIT(FRAMES) | EGRU_BIT(UNPACK) | EGRU_BIT(INTERPOLATE))
#define EGRU_STREAMS_RATES EGRU_HAS_ANY(EGRU_BIT(RETAIN) | EGRU_BIT(UNPACK))

/* Variants of an operation that cost enough code to have bits of their own. */
#define EGRU_OP_RESET_BEFORE 31
#define EGRU_OP_POOLING 30  /* a reduction that is neither the first step nor the last */
#define EGRU_OP_UNPAIRED 63 /* products of plain rows, which `dsp` is slow at without this bit */
#define EGRU_OP_BYTE_OPERANDS 62
#define EGRU_OP_LOW_BIT_WEIGHTS 61
#define EGRU_OP_BASES 60
#define EGRU_OP_ONE_COLUMN 59  /* such matrices, which `dsp` is faster at with this bit */
#define EGRU_OP_ODD_RADICES 58 /* a transform whose size is no power of two */
#define EGRU_OP_SHORT_ROWS 57  /* many of them, which `dsp` is faster at with this bit */

/* Arm's microcontrollers do without some shortcuts, so that a GRU fits in 8 KiB. */
#if EGRU_LEAN && defined(__thumb__)
#define EGRU_SHORT_OF_FLASH 1
#else
#define EGRU_SHORT_OF_FLASH 0
#endif

/* A count of a tile's sequences or a block's rows, of which a lean build has just one. */
#define EGRU_MANY(count) (EGRU_LEAN ? 1 : (count))

/* For a short loop that a microcontroller's compiler might unroll, at a cost in flash and no gain. */
#if EGRU_LEAN && defined(__GNUC__) && (__GNUC__ >= 8 || __clang_major__ >= 14)
#define EGRU_ROLLED _Pragma("GCC unroll 1")
#else
#define EGRU_ROLLED
#endif

/* These keep a microcontroller's code and stack small at any optimisation level. SMALL is for a function that
 * only directs the work, APART for an inner loop that needs all the registers, and MERGED for a helper whose
 * result would otherwise lie on the stack. */
#if EGRU_LEAN && defined(__GNUC__)
#define EGRU_SMALL __attribute__((cold, noinline))
#define EGRU_APART __attribute__((hot, noinline))
#define EGRU_MERGED __attribute__((always_inline))
#else
#define EGRU_SMALL
#define EGRU_APART
#define EGRU_MERGED
#endif

#define EGRU_INLINABLE /* marks each external function in the files that egru_inlined_step.h includes */
/* With these, GCC learns an inlined step's backend while it can still inline the primitives. */
#define EGRU_INLINED
#define EGRU_BACKEND_OF(frame) ((frame)->backend)

#ifdef __GNUC__
#define EGRU_FLATTENED __attribute__((flatten))
#else
#define EGRU_FLATTENED
#endif

#define EGRU_LEAST_INPUT_EXPONENT (-80) /* so that no denormal matters, whether or not the CPU flushes it */
#define EGRU_INFINITE INT32_MAX

/* Vectors narrowed to 16 bits for a product, in whatever order the backend's `linear` likes. */
typedef struct egru_operand {
    int16_t *data;   /* egru_padded(width) for each vector */
    int32_t *shifts; /* by which each was narrowed */
    uint32_t count;
    uint32_t width;
    int32_t least_shift; /* a vector that fits with this shift takes it, so most need no search */
    int32_t bits;        /* at most 15 */
} egru_operand;

typedef enum egru_mode {
    EGRU_FLOATING,   /* a large product raises the output's exponent */
    EGRU_SATURATING, /* the output keeps the bias's exponent */
    EGRU_ADDING      /* likewise, but onto `out` in place of a bias */
} egru_mode;

typedef struct egru_product {
    const egru_matrix *matrix;
    const uint8_t *data;
    const uint8_t *packed;
    int32_t *out;
    size_t out_stride;
    int32_t gap; /* with a vector's shift, how far its product's exponent lies above the bias's */
    egru_mode mode;
    uint32_t backwards;  /* a hint to go from the last row to the first, which the cache still holds */
    const int32_t *bias; /* NULL, or a padded row that a packing backend takes for the matrix's own */
} egru_product;

/* The end of a GRU's step, for several sequences. Assembly reads these fields by their offsets. */
typedef struct egru_cell {
    const int16_t *table;
    const int32_t *reset; /* pre-activations; NULL where the reset gate has no say here */
    const int32_t *update;
    const int32_t *candidate; /* the input's share */
    size_t gate_stride;
    int32_t *out; /* holds the candidate's recurrent share, and gets the new state */
    size_t out_stride;
    int32_t *state;
    size_t state_stride;
    uint32_t width;
    int32_t least_update;
    int32_t most_update;
} egru_cell;

/* Rows in scratch, and their places among a caller's floats: `count` sequences at each of `steps` steps. */
typedef struct egru_grid {
    int32_t *rows;
    int16_t *exponents;
    size_t stride;
    uint32_t width;
    uint32_t steps;
    uint32_t count;
    uint32_t *floats;
    size_t step_stride;
    size_t batch_stride;
} egru_grid;

/* The end of an LSTM's step, for several sequences or bands. */
typedef struct egru_lstm_cell {
    const int16_t *table;
    const int32_t *gates; /* the pre-activations of i, f, g and o */
    size_t gate_stride;
    int32_t *out;
    size_t out_stride;
    int32_t *state;
    int32_t *memory; /* c, under 2^28 */
    size_t state_stride;
    const int32_t *excess; /* for each c, how far its exponent lies above Q24 */
    uint32_t width;
} egru_lstm_cell;

/* The end of a step of a GRU with a ReLU candidate. The shifts bring both shares to the state's exponent. */
typedef struct egru_relu_cell {
    const int16_t *table;
    const int32_t *reset; /* as in egru_cell */
    const int32_t *update;
    const int32_t *candidate;
    int32_t candidate_shift;
    int32_t *out;
    int32_t out_shift;
    int32_t *state;
    int32_t state_shift;
    uint32_t width;
    int32_t least_update;
    int32_t most_update;
} egru_relu_cell;

typedef enum egru_function { EGRU_SIGMOID_Q30, EGRU_TANH_Q24, EGRU_DECAY_Q30 } egru_function;

enum { EGRU_CURVE_SEGMENT_BITS = 19, EGRU_CURVE_REACH = EGRU_CURVE_SEGMENTS / 2 << EGRU_CURVE_SEGMENT_BITS };

/* Plain loops, which backends/shared writes once and each backend compiles for its own instruction set.
 * Shifts go left when positive. `out` may be an input. */
typedef struct egru_lanes {
    uint32_t (*magnitude)(const int32_t *in, uint32_t width); /* as long, in bits, as the largest |in| */
    int32_t (*largest)(const int32_t *in, uint32_t width);
    int64_t (*sum)(const int32_t *in, uint32_t width);
    uint64_t (*squares)(const int32_t *in, uint32_t width); /* the sum of those of in >> 9 */
    /* clamp(in + addend, least, most), shifted; the caller sees to it that a left shift fits. */
    void (*shift)(int32_t *out, const int32_t *in, uint32_t width, int32_t addend, int32_t least,
                  int32_t most, int32_t shift);
    void (*scale)(int32_t *out, const int32_t *in, uint32_t width, int32_t factor_q30);
    void (*combine)(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b, int32_t b_shift,
                    uint32_t width, egru_combination kind);
    /* (256 * weights + residual) * factor; `residual` may be NULL. */
    void (*widen)(int32_t *out, const int8_t *weights, const int8_t *residual, uint32_t width,
                  int32_t factor);

    /* These five write nothing past their results. */
    void (*move)(int32_t *out, const int32_t *in, const egru_move *move, int32_t shift);
    /* Of a block whose sides are EGRU_ROW_WORDS or more; NULL where moves are as quick. */
    void (*transpose)(int32_t *out, size_t out_stride, const int32_t *in, ptrdiff_t in_stride, size_t rows,
                      size_t columns, int32_t shift);
    /* Evenly spaced vectors side by side, at the exponent that it returns; NULL where one by one is as quick.
     */
    int32_t (*join)(int32_t *out, const int32_t *in, size_t stride, const int16_t *exponents,
                    size_t exponent_stride, uint32_t width, uint32_t count);
    void (*depthwise)(int32_t *out, const int32_t *in, const int16_t *weights, const egru_parameters *sizes,
                      uint32_t bands);
    /* Of one pair of matrices. `a_shift` is not negative. */
    void (*matmul)(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b, int32_t b_shift,
                   const egru_parameters *sizes);

    /* docs/format.md defines these. `out` is none of the inputs of `divide`, which returns its exponent. */
    void (*affine)(int32_t *out, const int32_t *in, int32_t in_shift, uint32_t width,
                   const egru_pattern *scales, const egru_pattern *addends, int32_t addend_shift);
    void (*rectify)(int32_t *out, const int32_t *in, uint32_t width, const egru_pattern *slopes);
    void (*hypot)(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b, int32_t b_shift,
                  uint32_t width, uint32_t is_fourth);
    int32_t (*divide)(int32_t *out, const int32_t *a, const int32_t *b, uint32_t width);
    void (*log2)(int32_t *out, const int32_t *in, uint32_t width, int32_t exponent, int32_t factor_q30,
                 int32_t at_zero);
    void (*exp2)(int32_t *values, uint32_t width, int32_t addend);
    void (*sine)(int32_t *values, uint32_t width, int32_t shift, uint32_t phase);
    /* (max(in, 0) << left >> right) + (the table's cubic of the value >> table_shift) */
    void (*curve)(int32_t *values, const int32_t *in, uint32_t width, const int32_t *table, int32_t left,
                  int32_t right, int32_t table_shift);

    int32_t (*unfloat)(int32_t *values, uint32_t width); /* returns the exponent, or EGRU_INFINITE */
    /* Widens samples that are `step` apart until they fill 30 bits. Returns the bits that they had. */
    int32_t (*unshort)(int32_t *out, const int16_t *in, size_t step, uint32_t width);
    /* `out` has egru_fourier_words. These two return how far they raise the exponent. */
    int32_t (*fourier)(int32_t *out, const int32_t *in, uint32_t width, int32_t shift, uint32_t size,
                       const int32_t *twiddles);
    int32_t (*inverse_fourier)(int32_t *out, const int32_t *in, int32_t shift, uint32_t size,
                               const int32_t *twiddles);
    void (*filterbank)(int32_t *out, uint32_t width, const int32_t *in, int32_t left,
                       const egru_filter *filters, const int32_t *weights, uint32_t is_norm);
    /* `out` has egru_magnitudes_words. */
    void (*magnitudes)(int32_t *out, uint32_t bins, const int32_t *in, uint32_t width, uint32_t size,
                       const int32_t *factors, const uint32_t *places);

    /* sigmoid(gates) * state */
    void (*reset)(int32_t *out, const int32_t *gates, const int32_t *state, uint32_t width,
                  const int16_t *table);
    void (*lstm)(const egru_lstm_cell *cell, uint32_t count);
    void (*relu_gru)(const egru_relu_cell *cell);
} egru_lanes;

typedef struct egru_backend {
    const char *name;
    int (*runs_here)(void); /* NULL if it always does */
    /* Both NULL for a backend that reads the file in place. */
    uint64_t (*packed_size)(const egru_matrix *matrix);
    void (*pack)(const egru_matrix *matrix, const uint8_t *data, uint8_t *packed);
    void (*narrow)(const egru_operand *operand, const int32_t *in, size_t stride);
    void (*linear)(const egru_product *product, const egru_operand *operand);
    void (*update)(const egru_cell *cell, uint32_t count);
    void (*activate)(int32_t *values, uint32_t width, const int16_t *table, egru_function function);
    /* (in - offsets) * scales, all float32, as 30-bit integers. Returns their exponent, or EGRU_INFINITE. */
    int32_t (*from_floats)(int32_t *out, const void *in, const uint32_t *offsets, const uint32_t *scales,
                           uint32_t width);
    void (*to_floats)(void *out, const int32_t *in, uint32_t width, int32_t exponent);
    egru_lanes lanes;
    /* `narrow` and `linear` for byte operands; or both NULL, if `linear` takes numbers in their order. */
    void (*narrow_bytes)(const egru_operand *operand, const int32_t *in, size_t stride);
    void (*linear_bytes)(const egru_product *product, const egru_operand *operand);
#if !EGRU_LEAN
    /* Those two for many rows, which small models gain from; or NULL. The first tells whether all are finite.
     */
    int (*from_grid)(const egru_grid *grid, const uint32_t *offsets, const uint32_t *scales);
    void (*to_grid)(const egru_grid *grid);
    /* Puts back the weights, residual and factors that `pack` read, where `data` has them or zeros. */
    void (*unpack)(const egru_matrix *matrix, const uint8_t *packed, uint8_t *data);
    void (*unpack_bias)(const egru_matrix *matrix, const uint8_t *packed, int32_t *out);
#endif
} egru_backend;

extern const egru_backend egru_scalar_backend;

/* The fastest backend that works on the file in place. */
const egru_backend *egru_default_backend(void);

/* The scalar backend's primitives, for others to share. */
void egru_narrow_scalar(const egru_operand *operand, const int32_t *in, size_t stride);
void egru_update_scalar(const egru_cell *cell, uint32_t count);
int32_t egru_from_floats_scalar(int32_t *out, const void *in, const uint32_t *offsets, const uint32_t *scales,
                                uint32_t width);
void egru_to_floats_scalar(void *out, const int32_t *in, uint32_t width, int32_t exponent);

/* The nearest float32 to value * 2^exponent, as bits; zero where that would be denormal. */
uint32_t egru_float_bits(int32_t value, int32_t exponent);

/* Whether value * 2^exponent is a normal float32 for every value, so that hardware may convert it. */
static inline int egru_is_plain_exponent(int32_t exponent)
{
    return exponent >= -126 && exponent <= 96;
}

/* The bits of a float32, for an exponent from -126 to 127. */
static inline uint32_t egru_power_of_two(int32_t exponent)
{
    return (uint32_t)(exponent + 127) << 23;
}

/* The exponent that puts floats up to `largest` (as bits, without sign) below 2^30. */
static inline int32_t egru_input_exponent(uint32_t largest)
{
    int32_t biased = (int32_t)(largest >> 23);
    return biased >= 255 ? EGRU_INFINITE : egru_max(biased - 127 - 29, EGRU_LEAST_INPUT_EXPONENT);
}

static inline int32_t egru_narrowing_shift(const egru_operand *operand, uint32_t magnitude)
{
    return egru_max(egru_bit_length(magnitude) - operand->bits, operand->least_shift);
}

/* The factor that a transform of `points` complex numbers takes first, or 0 if it has none. */
static inline uint32_t egru_radix(uint32_t points)
{
    if (points & (0 - points) & 0xaaaaaaaa)
        return 2;
    return points % 5 == 0 ? 5 : points % 3 == 0 ? 3 : points % 4 == 0 ? 4 : 0;
}

/* A real transform works in four planes, each of half its size and one more. */
static inline uint32_t egru_fourier_plane(uint32_t size)
{
    return egru_padded(size / 2 + 1);
}

static inline uint32_t egru_fourier_words(uint32_t size)
{
    return 4 * egru_fourier_plane(size) + EGRU_ROW_WORDS;
}

#define EGRU_FOLDED_ROWS 9 /* of the 16 that a real transform gives; the others are their conjugates */

/* MAGNITUDES splits each of its rows into runs, and transforms those in blocks of 16. */
typedef struct egru_runs {
    uint32_t length, in_row;
    uint32_t count; /* the last row's later half mirrors its first, and is left out */
} egru_runs;

static inline egru_runs egru_runs_of(uint32_t size)
{
    uint32_t in_row = size % 256 ? 1 : size / 256;
    egru_runs runs = {size % 256 ? size / 16 : 16, in_row, (17 * in_row + 1) / 2};
    return runs;
}

static inline uint32_t egru_rows_plane(uint32_t size)
{
    return EGRU_FOLDED_ROWS * egru_padded(size / 16);
}

static inline uint32_t egru_blocks_plane(egru_runs runs)
{
    return egru_padded(runs.count) * runs.length;
}

static inline uint32_t egru_magnitudes_words(uint32_t size)
{
    return 2 * (egru_rows_plane(size) + egru_blocks_plane(egru_runs_of(size)));
}

static inline const uint8_t *egru_packed_matrix(const egru_model *model, const egru_matrix *matrix)
{
    return model->packed + ((const uint32_t *)model->packed)[matrix - model->matrices];
}

static inline egru_purpose egru_purpose_of(const egru_matrix *matrix)
{
    return (egru_purpose)(matrix->layout & 1);
}

static inline uint32_t egru_encoding_of(const egru_matrix *matrix)
{
    return matrix->layout % EGRU_TAKES_BYTES >> 1;
}

static inline int egru_is_basis(const egru_matrix *matrix)
{
    return EGRU_HAS(BASES) && matrix->layout & EGRU_IS_BASIS;
}

static inline int egru_has_residual(const egru_matrix *matrix, uint32_t row)
{
    return row - matrix->residual_start < matrix->residual_rows;
}

static inline const int8_t *egru_weight_row(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    return (const int8_t *)data + matrix->weights + (size_t)row * matrix->columns;
}

static inline const int8_t *egru_residual_row(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    return (const int8_t *)data + matrix->residual + (size_t)(row - matrix->residual_start) * matrix->columns;
}

static inline int16_t egru_factor(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    return ((const int16_t *)(data + matrix->factors))[row * matrix->factor_step];
}

static inline int32_t egru_bias(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    return matrix->bias == EGRU_ABSENT ? 0 : ((const int32_t *)(data + matrix->bias))[row];
}

/* One output, from egru_mul_high of its row's sum and factor. `rise` is the product's gap plus the vector's
 * shift. */
static inline int32_t egru_finish(int32_t scaled, int32_t addend, int32_t rise, egru_mode mode)
{
    if (rise <= 0)
        return egru_add(scaled >> egru_min(-rise, 31), addend);
    if (mode == EGRU_FLOATING)
        return egru_add(scaled, addend >> egru_min(rise, 31));
    return egru_add(egru_left_saturated(scaled, egru_min(rise, 29)), addend);
}

#endif
