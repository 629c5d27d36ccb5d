/* From a frame to the sizes of its bins, in one go. Include it after egru_vector_spectra.h.
 *
 * A real transform of 16 points down each column of the frame leaves nine rows that are not each other's
 * conjugates. A size does not depend on conjugation, so finishing those rows gives every bin, with nothing to
 * untangle. The passes work in place, and the file says where each bin ends up. */
#include "egru_vector.h"

/* Of 22.5 and 45 degrees, in Q30. Less one, a cosine is small enough to be a twiddle. */
enum { EGRU_COS_22_LESS_1 = -81733730, EGRU_SIN_22 = 410903207, EGRU_COS_45_LESS_1 = -314491699 };

#ifdef DSP_SPECTRA
#include "egru_dsp_magnitudes.h"
#endif

/* In words, from one row or column to the next. A scalar core stores a column's rows together. */
enum { COLUMN_WORDS = EGRU_LANES == 1 ? 2 * EGRU_FOLDED_ROWS : 1 };

INLINE size_t row_words(uint32_t columns)
{
    return EGRU_LANES == 1 ? 2 : egru_padded(columns);
}

INLINE point point_at(planes from, size_t place)
{
    return (point){load(from.re + place), load(from.im + place)};
}

INLINE planes planes_from(planes whole, size_t place)
{
    return (planes){whole.re + place, whole.im + place};
}

/* The file holds each factor times four, as a CPU that rounds a product's high word takes it. */
INLINE vec factor_of(vec stored)
{
    return shift_right(stored, 2);
}

/* Zeros follow the products, up to `size`. */
INLINE void apply_window(int32_t *out, const int32_t *in, const int32_t *window, size_t width, size_t size)
{
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1) {
        dsp_apply_window(out, in, window, width, size);
        return;
    }
#endif
    EACH_PLACE_OF(i, width) store(out + i, TWIDDLED(load(in + i), factor_of(load(window + i))));
    memset(out + width, 0, (size - width) * sizeof *out);
}

INLINE vec over_root_2(vec value)
{
    return add(value, TWIDDLED(value, all(EGRU_COS_45_LESS_1)));
}

/* By a sixteenth of a turn, in the direction of `sign`. */
INLINE point nudged(point a, int32_t sign)
{
    return plus(a, turned(a, (point){all(EGRU_COS_22_LESS_1), all(sign * EGRU_SIN_22)}));
}

/* The rows are the frequencies 0, 12, 14, 6, 1, 5, 9, 13 and 8. */
INLINE void fold_columns(planes rows, const int32_t *samples, uint32_t columns)
{
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1) {
        dsp_fold_columns(rows.re, samples, columns);
        return;
    }
#endif
    EACH_PLACE_OF(column, columns)
    {
        vec sums[4], gaps[4];
        point y[EGRU_FOLDED_ROWS], *odd = y + 4;
        EACH(i, 4)
        {
            vec x[4];
            EACH(leg, 4) x[leg] = load(samples + (4 * leg + i) * columns + column);
            sums[i] = add(add(x[0], x[2]), add(x[1], x[3]));
            gaps[i] = subtract(add(x[0], x[2]), add(x[1], x[3]));
            odd[i] = (point){subtract(x[0], x[2]), subtract(x[3], x[1])};
        }
        point even = {add(sums[0], sums[2]), all(0)}, outer = {add(sums[1], sums[3]), all(0)};
        y[0] = plus(even, outer), y[8] = minus(even, outer);
        y[1] = (point){subtract(sums[0], sums[2]), subtract(sums[1], sums[3])};
        even = (point){gaps[0], gaps[2]};
        outer = (point){over_root_2(subtract(gaps[1], gaps[3])), over_root_2(add(gaps[1], gaps[3]))};
        y[2] = plus(even, outer), y[3] = minus(even, outer);
        odd[1] = nudged(odd[1], -1);
        odd[2] = (point){over_root_2(add(odd[2].re, odd[2].im)), over_root_2(subtract(odd[2].im, odd[2].re))};
        odd[3] = nudged((point){odd[3].im, subtract(all(0), odd[3].re)}, 1);
        butterfly(odd, 4);
        UNROLLED for (size_t row = 0; row < EGRU_FOLDED_ROWS; row++)
        {
            size_t place = row * row_words(columns) + column * COLUMN_WORDS;
            store(rows.re + place, y[row].re), store(rows.im + place, y[row].im);
        }
    }
}

/* Up to 16 transforms that lie side by side, `step` words apart. */
typedef struct abreast {
    planes points;
    size_t count, step;
    size_t twiddle_step; /* 16 where each has twiddles of its own, and 1 where they share them */
} abreast;

/* Splits each of `groups` transforms into `radix` of `left` points. */
INLINE void split_groups(abreast each, const int32_t *twiddles, size_t groups, size_t left, uint32_t radix)
{
    size_t point_step = EGRU_ROW_WORDS * each.step, leg_step = left * point_step;
    for (size_t index = 0; index < groups; index++, twiddles += 2 * (radix - 1) * each.twiddle_step) {
        EACH_PLACE_OF(lane, each.count)
        {
            point turns[4], x[5];
            EACH(leg, radix - 1)
            {
                const int32_t *re = twiddles + 2 * leg * each.twiddle_step, *im = re + each.twiddle_step;
                point stored = each.twiddle_step > 1 ? (point){load(re + lane), load(im + lane)}
                                                     : (point){all(*re), all(*im)};
                turns[leg] = (point){factor_of(stored.re), factor_of(stored.im)};
            }
            planes at = planes_from(each.points, index * radix * leg_step + lane * each.step);
            for (size_t k = 0; k < left; k++, at = planes_from(at, point_step)) {
                int32_t lost = radix == 5 ? 3 : 2;
                x[0] = (point){shift_right(load(at.re), lost), shift_right(load(at.im), lost)};
                EACH(leg, radix - 1) x[leg + 1] = turned(point_at(at, (leg + 1) * leg_step), turns[leg]);
                butterfly(x, radix);
                EACH(leg, radix)
                store(at.re + leg * leg_step, x[leg].re), store(at.im + leg * leg_step, x[leg].im);
            }
        }
    }
}

EGRU_TARGET static void transform_in_place(const abreast *each, const int32_t *twiddles, uint32_t points)
{
    for (uint32_t groups = 1, left = points; left > 1;) {
        uint32_t radix = egru_radix(left);
        left /= radix;
#ifdef DSP_SPECTRA
        if (each->step == 2 * EGRU_FOLDED_ROWS && radix == 4 && left == 1) {
            dsp_split_runs(each->points.re, twiddles, groups);
            return;
        }
#endif
#define SPLIT(size) split_groups(*each, twiddles, groups, left, size)
        if (radix % 2 == 0)
            radix == 4 ? SPLIT(4) : SPLIT(2);
        else if (EGRU_HAS(ODD_RADICES))
            radix == 3 ? SPLIT(3) : SPLIT(5);
        twiddles += 2 * (radix - 1) * groups * each->twiddle_step;
        groups *= radix;
    }
}

/* Makes each of `count` runs, from number `first` on, a column of a block. */
INLINE void stand_runs(planes block, planes rows, uint32_t first, uint32_t count, egru_runs runs)
{
    size_t step = egru_padded(runs.length);
    if (!EGRU_LEAN && EGRU_LANES > 1 && runs.length >= EGRU_LANES) {
        count = egru_round_up(count, EGRU_LANES);
        egru_lanes_transpose(block.re, EGRU_ROW_WORDS, rows.re + first * step, (ptrdiff_t)step, count,
                             runs.length, 0);
        egru_lanes_transpose(block.im, EGRU_ROW_WORDS, rows.im + first * step, (ptrdiff_t)step, count,
                             runs.length, 0);
        return;
    }
    for (uint32_t run = first; run < first + count; run++, block = planes_from(block, SPACING)) {
        planes from = planes_from(rows, run / runs.in_row * row_words(runs.in_row * runs.length) +
                                            run % runs.in_row * runs.length * COLUMN_WORDS);
        for (size_t i = 0; i < runs.length; i++) {
            int32_t re = from.re[i * COLUMN_WORDS], im = from.im[i * COLUMN_WORDS];
            block.re[i * EGRU_ROW_WORDS * SPACING] = re, block.im[i * EGRU_ROW_WORDS * SPACING] = im;
        }
    }
}

/* Transforms the runs, sixteen to a block. */
INLINE void finish_runs(planes blocks, planes rows, const int32_t *twiddles, egru_runs runs)
{
#ifdef DSP_SPECTRA
    if (EGRU_LANES == 1 && runs.length == EGRU_ROW_WORDS) {
        dsp_finish_runs(blocks.re, rows.re, twiddles, runs);
        return;
    }
#endif
    for (uint32_t first = 0; first < runs.count; first += EGRU_ROW_WORDS) {
        uint32_t count = runs.count - first < EGRU_ROW_WORDS ? runs.count - first : EGRU_ROW_WORDS;
        abreast block = {planes_from(blocks, first * runs.length * SPACING), count, SPACING, EGRU_ROW_WORDS};
        stand_runs(block.points, rows, first, count, runs);
        transform_in_place(&block, twiddles + 2 * first * (runs.length - 1), runs.length);
    }
}

/* The square root of 1 + x for x from -1/2 to 0, times 2 / 1.45. */
static const int32_t modulus_terms[] = {-179897322, 22465144, -199945654, 739444752, 1481010823};
/* For a sum of squares of 30 bits and for each bit fewer, 1.45 times the root of that scale, less one. */
#define MODULUS_FACTORS(each) each(483183821), each(27170857), each(-295279002), each(-523285483)

INLINE vec modulus(point bin)
{
#define AS_IT_IS(factor) factor
    static const int32_t factors[] = {MODULUS_FACTORS(AS_IT_IS)};
    vec a = clamp(bin.re, -EGRU_SATURATION, EGRU_SATURATION - 1);
    vec b = clamp(bin.im, -EGRU_SATURATION, EGRU_SATURATION - 1);
    vec largest = larger(larger(a, b), subtract(all(-1), smaller(a, b)));
    vec spare = subtract(all(29), bit_lengths(largest));
    a = left_each(absolute(a), spare), b = left_each(absolute(b), spare);
    vec square = add(mul_q30(a, a), mul_q30(b, b)), length = bit_lengths(square), factor = all(factors[0]);
    vec root = subtract(normalized(square, length), all(EGRU_ONE_Q30));
    polynomial(TERMS_OF(modulus_terms), &root, 1);
    EACH(i, 3) factor = select_negative(subtract(length, all(30 - (int32_t)i)), all(factors[i + 1]), factor);
    root = right_each(add(root, TWIDDLED(root, factor)), add(spare, all(1)));
    return unless_zero(square, root, all(0));
}

INLINE void take_moduli(int32_t *out, planes blocks, const uint32_t *places, uint32_t bins)
{
#ifdef DSP_SPECTRA
#define TIMES_FOUR(factor) 4 * (factor)
    static const int32_t factors[33] = {0, 0, MODULUS_FACTORS(TIMES_FOUR)}; /* by leading zeros */
    if (EGRU_LANES == 1) {
        dsp_take_moduli(out, blocks.re, places, bins, modulus_terms, factors);
        return;
    }
#endif
    planes wanted = {out, out + egru_padded(bins)};
    for (size_t i = 0; i < bins; i++) {
        int32_t re = blocks.re[SPACING * places[i]], im = blocks.im[SPACING * places[i]];
        wanted.re[i] = re, wanted.im[i] = im;
    }
    EACH_PLACE_OF(i, bins) store(out + i, modulus(point_at(wanted, i)));
}

EGRU_TARGET static void egru_lanes_magnitudes(int32_t *out, uint32_t bins, const int32_t *in, uint32_t width,
                                              uint32_t size, const int32_t *factors, const uint32_t *places)
{
    uint32_t columns = size / 16, plane = egru_rows_plane(size);
    egru_runs runs = egru_runs_of(size);
    planes rows = planes_at(out, plane), blocks = planes_at(out + 2 * plane, egru_blocks_plane(runs));
    apply_window(blocks.re, in, factors, width, size);
    fold_columns(rows, blocks.re, columns);
    factors += egru_padded(width);
    for (size_t row = 0; row < EGRU_FOLDED_ROWS; row++, factors += 2 * (runs.in_row - 1)) {
        abreast across = {planes_from(rows, row * row_words(columns)), EGRU_ROW_WORDS, COLUMN_WORDS, 1};
        transform_in_place(&across, factors, runs.in_row);
    }
    finish_runs(blocks, rows, factors, runs);
    take_moduli(out, blocks, places, bins);
}
