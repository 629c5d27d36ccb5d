/* From samples to spectra and back. Include it after egru_vector_maths.h.
 *
 * A real transform is a complex one of half the size, in Stockham's order. Each pass divides by a power of
 * two that is no less than its radix, so nothing grows. A backend may lay the passes out as it likes: only
 * the butterflies decide the bits. */
#include "egru_vector.h"

/* In place, from float32's bits to 30-bit integers, rounded half away from zero. */
EGRU_TARGET static int32_t egru_lanes_unfloat(int32_t *values, uint32_t width)
{
    int32_t largest = 0;
    for (size_t i = 0; i < width; i++)
        largest = egru_max(largest, values[i] & INT32_MAX);
    int32_t exponent = egru_input_exponent((uint32_t)largest);
    if (exponent == EGRU_INFINITE)
        return exponent;
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1) {
        dsp_unfloat(values, width, exponent + 127 + 29);
        return exponent;
    }
#endif
    EACH_PLACE_OF(i, width)
    {
        vec bits = load(values + i);
        vec fall = subtract(all(exponent + 127 + 29), bits_and(shift_right(bits, 23), all(255)));
        vec size = add(shift_left(bits_and(bits, all((1 << 23) - 1)), 6), all(1 << 29));
        size = select_negative(subtract(all(30), fall), all(0), right_each(size, clamp(fall, 0, 30)));
        store(values + i, select_negative(bits, subtract(all(0), size), size));
    }
    return exponent;
}

EGRU_TARGET static int32_t egru_lanes_unshort(int32_t *out, const int16_t *in, size_t step, uint32_t width)
{
    size_t i = 0;
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1 && step == 1)
        return dsp_unshort(out, in, width);
#endif
    for (; step == 1 && i + EGRU_LANES <= width; i += EGRU_LANES)
        store(out + i, mul_high_signed(all(1 << 16), load_shorts(in + i)));
    for (; i < width; i++)
        out[i] = in[i * step];
    int32_t length = egru_bit_length(egru_lanes_magnitude(out, width));
    egru_lanes_shift(out, out, width, 0, INT32_MIN, INT32_MAX, 30 - length);
    return length;
}

/* A scalar core loads both parts of a point at once, so its two planes are interleaved. */
enum { SPACING = EGRU_LANES == 1 ? 2 : 1 };

/* A real plane and an imaginary one. */
typedef struct planes {
    int32_t *re, *im;
} planes;

typedef struct point {
    vec re, im;
} point;

INLINE point plus(point a, point b)
{
    return (point){add(a.re, b.re), add(a.im, b.im)};
}

INLINE point minus(point a, point b)
{
    return (point){subtract(a.re, b.re), subtract(a.im, b.im)};
}

INLINE point weighed(point a, int32_t factor_q30)
{
    return (point){mul_q30(a.re, all(factor_q30)), mul_q30(a.im, all(factor_q30))};
}

INLINE point lowered(point a, int32_t bits)
{
    vec half = all(1 << (bits - 1));
    return (point){shift_right(add(a.re, half), bits), shift_right(add(a.im, half), bits)};
}

/* No twiddle passes a quarter, so a CPU that rounds a product's high word can take four times as much. */
INLINE int32_t add_twiddled(int32_t sum, int32_t value, int32_t twiddle)
{
#ifdef DSP_SPECTRA
    return add_high(sum, value, 4 * twiddle);
#else
    return egru_add(sum, egru_mul_q30(value, twiddle));
#endif
}

#if defined(DSP_SPECTRA) && EGRU_LANES == 1
#define TWIDDLED(value, twiddle) high(value, 4 * (twiddle))
#elif !defined(TWIDDLED)
#define TWIDDLED mul_q30
#endif

INLINE point turned(point a, point by)
{
    return (point){add(TWIDDLED(a.re, by.re), TWIDDLED(a.im, subtract(all(0), by.im))),
                   add(TWIDDLED(a.re, by.im), TWIDDLED(a.im, by.re))};
}

/* a - ib and a + ib */
INLINE void cross(point *first, point *second, point a, point b)
{
    *first = (point){add(a.re, b.im), subtract(a.im, b.re)};
    *second = (point){subtract(a.re, b.im), add(a.im, b.re)};
}

INLINE int32_t bits_lost(uint32_t radix)
{
    return egru_bit_length(radix - 1);
}

INLINE void butterfly(point *x, uint32_t radix)
{
    enum { SIN_60 = 929887697, COS_72 = 331804471, SIN_72 = 1021189159 };
    enum { COS_144 = -868675383, SIN_144 = 631129609 };
    point first = x[0], outer = plus(x[1], x[radix - 1]), outer_gap = minus(x[1], x[radix - 1]);
    if (radix == 2) {
        x[0] = plus(first, x[1]), x[1] = minus(first, x[1]);
    } else if (radix == 3) {
        cross(x + 1, x + 2, minus(first, lowered(outer, 1)), weighed(outer_gap, SIN_60));
        x[0] = plus(first, outer);
    } else if (radix == 4) {
        point even = plus(first, x[2]);
        cross(x + 1, x + 3, minus(first, x[2]), outer_gap);
        x[0] = plus(even, outer), x[2] = minus(even, outer);
    } else {
        point inner = plus(x[2], x[3]), inner_gap = minus(x[2], x[3]);
        cross(x + 1, x + 4, plus(first, plus(weighed(outer, COS_72), weighed(inner, COS_144))),
              plus(weighed(outer_gap, SIN_72), weighed(inner_gap, SIN_144)));
        cross(x + 2, x + 3, plus(first, plus(weighed(outer, COS_144), weighed(inner, COS_72))),
              minus(weighed(outer_gap, SIN_144), weighed(inner_gap, SIN_72)));
        x[0] = plus(first, plus(outer, inner));
    }
}

/* Makes `left` transforms of radix * done points from transforms of `done`. A vector spans several
 * transforms; or with `along`, several points of one, which then lie together. */
INLINE void radix_pass(planes to, planes from, const int32_t *twiddles, size_t done, size_t left,
                       uint32_t radix, int along)
{
#ifdef DSP_SPECTRA
    if (SPACING == 2 && radix % 2 == 0) {
        radix == 2 ? dsp_pass_of_two(to.re, from.re, left)
                   : dsp_pass_of_four(to.re, from.re, twiddles, done, left);
        return;
    }
#endif
    size_t from_leg = along ? left * done : left, to_leg = along ? done : left * done;
    for (size_t j = 0; j < done; j += along ? EGRU_LANES : 1) {
        point turns[4], x[5];
        EACH(leg, radix - 1)
        {
            const int32_t *re = twiddles + 2 * leg * done + j, *im = re + done;
            turns[leg] = along ? (point){load(re), load(im)} : (point){all(*re), all(*im)};
        }
        for (size_t k = 0; k < left; k += along ? 1 : EGRU_LANES) {
            size_t source = along ? k * done + j : j * radix * left + k;
            size_t target = along ? k * done * radix + j : j * left + k, count = along ? done - j : left - k;
            EACH(leg, radix)
            {
                size_t place = SPACING * (source + leg * from_leg);
                x[leg] = (point){load(from.re + place), load(from.im + place)};
                x[leg] =
                    leg && radix > 2 ? turned(x[leg], turns[leg - 1]) : lowered(x[leg], bits_lost(radix));
            }
            butterfly(x, radix);
            EACH(leg, radix)
            {
                size_t place = SPACING * (target + leg * to_leg);
                int32_t *re = to.re + place, *im = to.im + place;
                if (EGRU_LANES == 1 || count >= EGRU_LANES)
                    store(re, x[leg].re), store(im, x[leg].im);
                else
                    store_first(re, (uint32_t)count, x[leg].re), store_first(im, (uint32_t)count, x[leg].im);
            }
        }
    }
}

INLINE int runs_along(size_t done, size_t left)
{
    return EGRU_LANES > 1 && left < EGRU_LANES && left < done;
}

EGRU_TARGET static void transpose(int32_t *restrict to, const int32_t *restrict from, size_t rows,
                                  size_t columns)
{
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            *to++ = from[row * columns + column];
}

/* Goes to and fro between the two, and returns how many bits it lost. */
EGRU_TARGET static int32_t transform(planes from, planes to, uint32_t points, const int32_t *twiddles)
{
    int32_t lost = 0;
    int along = 0;
    for (uint32_t done = 1, left = points; left > 1;) {
        uint32_t radix = egru_radix(left);
        if (!along && runs_along(done, left / radix)) {
            transpose(to.re, from.re, done, left), transpose(to.im, from.im, done, left);
            along = 1;
        } else {
            left /= radix;
#define PASS(size)                                                                                           \
    (EGRU_LANES > 1 && along ? radix_pass(to, from, twiddles, done, left, size, 1)                           \
                             : radix_pass(to, from, twiddles, done, left, size, 0))
            if (radix == 4)
                PASS(4);
            else if (radix == 2)
                radix_pass(to, from, twiddles, 1, left, 2, 0);
            else if (EGRU_HAS(ODD_RADICES))
                radix == 3 ? PASS(3) : PASS(5);
            twiddles += 2 * (radix - 1) * done;
            done *= radix, lost += bits_lost(radix);
        }
        planes last = to;
        to = from, from = last;
    }
    return lost;
}

INLINE planes planes_at(int32_t *room, size_t plane)
{
    return (planes){room, room + (SPACING == 1 ? plane : 1)};
}

/* The planes in which a transform must start so as to end in the second pair. */
INLINE void choose_planes(planes *start, planes *other, int32_t *room, uint32_t size)
{
    uint32_t hops = 0, along = 0, plane = egru_fourier_plane(size);
    for (uint32_t done = 1, left = size / 2; left > 1; hops++) {
        uint32_t radix = egru_radix(left);
        along |= (uint32_t)runs_along(done, left /= radix);
        done *= radix;
    }
    planes first = planes_at(room, plane), second = planes_at(room + 2 * plane, plane);
    *start = (hops + along) % 2 ? first : second;
    *other = (hops + along) % 2 ? second : first;
}

/* Between the half-size transform and the real one's bins, at half the size. `sign` is -1 for the inverse. */
INLINE void untangle(int32_t *restrict re, int32_t *restrict im, planes from, size_t points,
                     const int32_t *twiddles, int32_t sign)
{
    const int32_t *cosines = twiddles + 2 * (points - 1), *sines = cosines + points / 2 + 1;
#ifdef DSP_SPECTRA
    if (SPACING == 2 && sign > 0) {
        dsp_untangle(re, from.re, cosines, points);
        return;
    }
#endif
    size_t in = sign > 0 ? SPACING : 1, out = sign > 0 ? 1 : SPACING; /* bins are never interleaved */
    for (size_t k = 0, mirror = points; k <= points / 2; k++, mirror--) {
        int32_t a = from.re[in * k], b = from.im[in * k], c = from.re[in * mirror], d = from.im[in * mirror];
        int32_t even_re = egru_add(egru_add(a, c), 2) >> 2, even_im = egru_add(egru_subtract(b, d), 2) >> 2;
        int32_t x = egru_add(b, d), y = egru_subtract(c, a), cosine = sign * cosines[k], sine = sines[k];
        int32_t sum_re = add_twiddled(add_twiddled(even_re, x, cosine), y, -sine);
        int32_t sum_im = add_twiddled(add_twiddled(even_im, x, sine), y, cosine);
        re[out * mirror] = egru_subtract(egru_left(even_re, 1), sum_re);
        im[out * mirror] = egru_subtract(sum_im, egru_left(even_im, 1));
        re[out * k] = sum_re, im[out * k] = sum_im;
    }
}

/* Even samples are the real parts and odd ones the imaginary. Zeros follow them. */
INLINE void split_samples(planes to, const int32_t *in, size_t width, int32_t shift, size_t points)
{
    egru_shifter by = egru_make_shifter(shift);
    for (size_t i = 0; i < width / 2; i++)
        to.re[i] = egru_shifted(in[2 * i], by), to.im[i] = egru_shifted(in[2 * i + 1], by);
    for (size_t i = width / 2; i < points; i++)
        to.re[i] = to.im[i] = 0;
    if (width % 2)
        to.re[width / 2] = egru_shifted(in[width - 1], by);
}

/* `shift` brings the samples under 2^29. Gives the real parts of the bins, then the imaginary. */
EGRU_TARGET static int32_t egru_lanes_fourier(int32_t *out, const int32_t *in, uint32_t width, int32_t shift,
                                              uint32_t size, const int32_t *twiddles)
{
    size_t points = size / 2, plane = egru_fourier_plane(size);
    planes start, other, end = planes_at(out + 2 * plane, plane);
    choose_planes(&start, &other, out, size);
    if (SPACING == 2) {
        egru_lanes_shift(start.re, in, width, 0, INT32_MIN, INT32_MAX, shift);
        memset(start.re + width, 0, (size - width) * sizeof *in);
    } else {
        split_samples(start, in, width, shift, points);
    }
    int32_t lost = transform(start, other, size / 2, twiddles);
    end.re[SPACING * points] = end.re[0], end.im[SPACING * points] = end.im[0];
    untangle(out, out + points + 1, end, points, twiddles, 1);
    return lost + 1;
}

/* `shift` brings the bins under 2^29. With the planes exchanged, a forward transform is an inverse one. */
EGRU_TARGET static int32_t egru_lanes_inverse_fourier(int32_t *out, const int32_t *in, int32_t shift,
                                                      uint32_t size, const int32_t *twiddles)
{
    size_t points = size / 2, plane = egru_fourier_plane(size);
    planes start, other, end = planes_at(out + 2 * plane, plane);
    choose_planes(&start, &other, out, size);
    planes bins = {other.re, other.re + plane};
    egru_lanes_shift(bins.re, in, size / 2 + 1, 0, INT32_MIN, INT32_MAX, shift);
    egru_lanes_shift(bins.im, in + points + 1, size / 2 + 1, 0, INT32_MIN, INT32_MAX, shift);
    bins.im[0] = bins.im[points] = 0;
    untangle(start.im, start.re, bins, points, twiddles, -1);
    int32_t lost = transform(start, other, size / 2, twiddles);
    const int32_t *restrict re = end.im, *restrict im = end.re;
    for (size_t i = 0; i < points; i++)
        out[2 * i] = re[SPACING * i], out[2 * i + 1] = im[SPACING * i];
    return lost + 2;
}

/* A sum of squares as a mantissa from a quarter to one in Q30, with its root's shift in the five lowest bits.
 */
INLINE int32_t packed_square(uint64_t sum)
{
    sum = sum >> 60 ? (UINT64_C(1) << 60) - 1 : sum;
    int32_t length = sum >> 32 ? 32 + egru_bit_length((uint32_t)(sum >> 32)) : egru_bit_length((uint32_t)sum);
    int32_t spare = (60 - length) / 2;
    return ((int32_t)(sum << 2 * spare >> 30) & ~31) | spare;
}

/* The input can take a shift by `left`. Sums wrap, which those of a true filterbank never do. */
EGRU_TARGET static void egru_lanes_filterbank(int32_t *out, uint32_t width, const int32_t *in, int32_t left,
                                              const egru_filter *filters, const int32_t *weights,
                                              uint32_t is_norm)
{
#ifdef DSP_SPECTRA
    if (!is_norm) {
        dsp_filterbank(out, width, in, left, filters, weights);
        return;
    }
#endif
    for (size_t row = 0; row < width; weights += filters[row++].count) {
        const int32_t *x = in + filters[row].first;
        uint64_t sum = 0;
        if (is_norm) {
            for (size_t i = 0; i < filters[row].count; i++) {
                int64_t product = egru_mul_q30(egru_left(x[i], left), weights[i]);
                sum += (uint64_t)(product * product);
            }
            out[row] = packed_square(sum);
        } else {
            for (size_t i = 0; i < filters[row].count; i++)
                sum += (uint64_t)((int64_t)x[i] * weights[i]);
            out[row] = (int32_t)(uint32_t)(((sum << left) + (1 << 29)) >> 30);
        }
    }
    EACH_PLACE_OF(i, is_norm ? width : 0)
    {
        vec size = bits_and(load(out + i), all(EGRU_ONE_Q30 - 32)), root = size;
        square_root(&root, 1);
        root = right_each(root, smaller(bits_and(load(out + i), all(31)), all(30)));
        store(out + i, unless_zero(size, root, all(0)));
    }
}
