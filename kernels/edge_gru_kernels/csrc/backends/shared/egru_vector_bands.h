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
        EACH(band, bands)
        {
            if (first + EGRU_LANES <= channels)
                store(out + band * channels + first, sums[band]);
            else
                store_first(out + band * channels + first, (uint32_t)(channels - first), sums[band]);
        }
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
