/* Loops over the bands of one step. */
#include "egru_vector.h"

INLINE void move_runs(int32_t *out, const int32_t *in, egru_move m, egru_shifter by, int direction)
{
#define MOVED(value) shifted_towards(value, by, direction)
#define EACH_RUN for (; m.count; m.count--, from += m.from_step, to += m.to_step)
    ptrdiff_t from = m.from;
    size_t to = m.to, whole = m.length / EGRU_LANES * EGRU_LANES;
    if (m.length == 1) {
        EACH_RUN out[to] = direction ? egru_shifted(in[from], by) : in[from];
    } else if (m.length == EGRU_LANES) {
        EACH_RUN store(out + to, MOVED(load(in + from)));
    } else if (EGRU_LEAN && m.length && m.length % TURN == 0) {
        EACH_RUN move_turns(out + to, in + from, m.length, by, direction);
    } else if (!whole) {
        EACH_RUN store_first(out + to, m.length, MOVED(load(in + from)));
    } else {
        /* A run's last vector overlaps the one before, and so ends where the run does. */
        size_t last = m.length - EGRU_LANES;
        EACH_RUN
        {
            for (size_t i = 0; i < last; i += EGRU_LANES)
                store(out + to + i, MOVED(load(in + from + i)));
            store(out + to + last, MOVED(load(in + from + last)));
        }
    }
}

EGRU_TARGET static void egru_lanes_move(int32_t *out, const int32_t *in, const egru_move *move, int32_t shift)
{
    if (shift > 0)
        move_runs(out, in, *move, egru_make_shifter(shift), 1);
    else if (shift < 0)
        move_runs(out, in, *move, egru_make_shifter(shift), -1);
    else
        move_runs(out, in, *move, egru_make_shifter(0), 0);
}

/* Compilers make vector shuffles of this. Done once for each bit of a square's side, it transposes. */
INLINE void shuffle_halves(int32_t *restrict to, const int32_t *restrict from)
{
    enum { HALF = EGRU_LANES * EGRU_LANES / 2 };
    for (ptrdiff_t i = 0; i < HALF; i++)
        to[2 * i] = from[i], to[2 * i + 1] = from[HALF + i];
}

/* The last square of each side overlaps the one before. */
EGRU_TARGET static void egru_lanes_transpose(int32_t *out, size_t out_stride, const int32_t *in,
                                             ptrdiff_t in_stride, size_t rows, size_t columns, int32_t shift)
{
    egru_shifter by = egru_make_shifter(shift);
    for (size_t next_row = 0; next_row < rows; next_row += EGRU_LANES) {
        size_t row = next_row + EGRU_LANES <= rows ? next_row : rows - EGRU_LANES;
        for (size_t next_column = 0; next_column < columns; next_column += EGRU_LANES) {
            size_t column = next_column + EGRU_LANES <= columns ? next_column : columns - EGRU_LANES,
                   turn = 0;
            int32_t squares[2][EGRU_LANES * EGRU_LANES];
            for (size_t i = 0; i < EGRU_LANES; i++)
                store(squares[0] + i * EGRU_LANES, load(in + (ptrdiff_t)(row + i) * in_stride + column));
            UNROLLED for (size_t side = 1; side < EGRU_LANES; side *= 2, turn ^= 1)
                shuffle_halves(squares[!turn], squares[turn]);
            for (size_t i = 0; i < EGRU_LANES; i++)
                store(out + (column + i) * out_stride + row,
                      shifted(load(squares[turn] + i * EGRU_LANES), by));
        }
    }
}

/* At `first` in a row, and nothing past its width. */
INLINE void store_within(int32_t *row, size_t first, size_t width, vec value)
{
    if (first + EGRU_LANES <= width)
        store(row + first, value);
    else
        store_first(row + first, (uint32_t)(width - first), value);
}

EGRU_TARGET static int32_t egru_lanes_join(int32_t *out, const int32_t *in, size_t stride,
                                           const int16_t *exponents, size_t exponent_stride, uint32_t width,
                                           uint32_t count)
{
    int32_t exponent = -EGRU_MAX_EXPONENT;
    for (size_t part = 0; part < count; part++) {
        uint32_t magnitude = egru_lanes_magnitude(in + part * stride, width);
        if (magnitude)
            exponent =
                egru_max(exponent, exponents[part * exponent_stride] + egru_bit_length(magnitude) - 30);
    }
    for (size_t part = 0; part < count; part++, out += width, in += stride) {
        egru_shifter by = egru_make_shifter(exponents[part * exponent_stride] - exponent);
        for (size_t i = 0; i < width; i += EGRU_LANES)
            store_within(out, i, width, shifted(load(in + i), by));
    }
    return exponent;
}

enum { DEPTHWISE_BANDS = EGRU_LEAN ? 3 : 4 }; /* for which each weight is loaded once */

INLINE vec add_mul_high(vec sum, vec value, vec factors)
{
#if EGRU_LANES == 1 && defined(EGRU_THUMB2) && defined(__ARM_FEATURE_DSP)
    __asm__("smlawb %0, %1, %2, %0" : "+r"(sum) : "r"(value), "r"(factors));
    return sum;
#else
    return add(sum, mul_high_signed(value, factors));
#endif
}

INLINE void depthwise_tile(int32_t *out, const int32_t *in, const int16_t *weights, size_t taps,
                           size_t channels, size_t stride, uint32_t bands)
{
    for (size_t first = 0; first < channels; first += EGRU_LANES) {
        vec sums[DEPTHWISE_BANDS];
        EACH(band, bands) sums[band] = all(0);
        for (size_t i = first, end = taps * channels; i < end; i += channels) {
            vec factors = load_shorts(weights + i);
            EACH(band, bands)
            sums[band] = add_mul_high(sums[band], load(in + band * stride + i), factors);
        }
        EACH(band, bands) store_within(out + band * channels, first, channels, sums[band]);
    }
}

EGRU_TARGET static void egru_lanes_depthwise(int32_t *out, const int32_t *in, const int16_t *weights,
                                             const egru_parameters *sizes, uint32_t bands)
{
    size_t taps = sizes->depthwise.taps, channels = sizes->depthwise.channels,
           stride = sizes->depthwise.stride;
    size_t band = 0;
    for (; band + DEPTHWISE_BANDS <= bands; band += DEPTHWISE_BANDS)
        depthwise_tile(out + band * channels, in + band * stride, weights, taps, channels, stride,
                       DEPTHWISE_BANDS);
    for (; band < bands; band++)
        depthwise_tile(out + band * channels, in + band * stride, weights, taps, channels, stride, 1);
}

enum { MATMUL_ROWS = 4 }; /* for which each of `b` is loaded and shifted once */

INLINE void matmul_tile(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b, egru_shifter b_by,
                        size_t depth, size_t columns, uint32_t rows)
{
    for (size_t first = 0; first < columns; first += EGRU_LANES) {
        vec sums[MATMUL_ROWS];
        EACH(row, rows) sums[row] = all(0);
        for (size_t i = 0; i < depth; i++) {
            vec right = shifted(load(b + i * columns + first), b_by);
            EACH(row, rows)
            sums[row] = add(sums[row], mul_q30(right, all(egru_left(a[row * depth + i], a_shift))));
        }
        EACH(row, rows) store_within(out + row * columns, first, columns, sums[row]);
    }
}

EGRU_TARGET static void egru_lanes_matmul(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b,
                                          int32_t b_shift, const egru_parameters *sizes)
{
    size_t rows = sizes->matmul.rows, depth = sizes->matmul.depth, columns = sizes->matmul.columns, row = 0;
    egru_shifter b_by = egru_make_shifter(b_shift);
    for (; row + MATMUL_ROWS <= rows; row += MATMUL_ROWS)
        matmul_tile(out + row * columns, a + row * depth, a_shift, b, b_by, depth, columns, MATMUL_ROWS);
    for (; row < rows; row++)
        matmul_tile(out + row * columns, a + row * depth, a_shift, b, b_by, depth, columns, 1);
}
