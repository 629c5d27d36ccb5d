/* The vector backends' packed weights, and the end of a product.
 *
 * A panel is 16 rows, and a group is GROUP_PANELS panels (fewer at the end). A group holds TERMS words for
 * each row, term by term, then its panels' weights side by side, so that it is read strictly in sequence.
 * Columns are padded to COLUMN_STEP. A list of the groups comes first, and the residuals' groups last. */
#include "egru_cheap_products.h"
#include "egru_vector.h"

enum { PANEL = 16, GROUP = GROUP_PANELS * PANEL, FACTORS = 0, BIASES = 1 };
enum { LINE = PANEL * COLUMN_STEP }; /* a panel's bytes for one step */

/* How a backend holds the weights that fill a byte's high bits, where it halves groups: as they are, or
 * raised. */
#if defined(BYTE_VECTORS)
enum { HALVES = 1, HIGH_RAISE = 0 };
#elif defined(OWN_LINES)
enum { HALVES = 1, HIGH_RAISE = 128 };
#else
enum { HALVES = 0, HIGH_RAISE = 0 };
#endif
enum { MOST_HALVED_COLUMNS = 2048 };

typedef struct group {
    uint32_t main;     /* offsets in bytes */
    uint32_t residual; /* or 0 */
    uint32_t row;
    uint16_t panels;
    uint16_t is_halved;
} group;

static inline uint32_t group_count(const egru_matrix *matrix)
{
    return (matrix->rows + GROUP - 1) / GROUP;
}

/* Where a whole group's weights are all multiples of 16, a byte holds two: a row of its first half in the low
 * bits, raised by 128, and one of its second half above. One sequence's time goes on reading weights. */
static int can_halve(const egru_matrix *matrix, const uint8_t *data, uint32_t row)
{
    if (!HALVES || !egru_takes_bytes(matrix) || matrix->rows - row < GROUP ||
        matrix->columns > MOST_HALVED_COLUMNS)
        return 0;
    const int8_t *next = egru_weight_row(matrix, data, row), *end = next + GROUP * matrix->columns;
    while (next < end && *next % 16 == 0)
        next++;
    return next == end;
}

/* Fills in `list` from `data` and returns the size; without them, the most that it can be. */
static uint64_t list_groups(const egru_matrix *matrix, const uint8_t *data, group *list)
{
    uint64_t size = egru_round_up(group_count(matrix) * (uint32_t)sizeof(group), EGRU_BEST_ALIGNMENT);
    uint64_t row_bytes = egru_round_up(matrix->columns, COLUMN_STEP);
    for (int is_residual = 0; is_residual < 1 + (matrix->residual_rows > 0); is_residual++) {
        uint32_t end = is_residual ? matrix->residual_start + matrix->residual_rows : matrix->rows;
        for (uint32_t row = is_residual ? matrix->residual_start / GROUP * GROUP : 0; row < end;
             row += GROUP) {
            group found = {(uint32_t)size, 0, row, 0, (uint16_t)(list && can_halve(matrix, data, row))};
            found.panels =
                (uint16_t)egru_min((int32_t)(egru_padded(matrix->rows - row) / PANEL), GROUP_PANELS);
            if (list && is_residual)
                list[row / GROUP].residual = found.main;
            else if (list)
                list[row / GROUP] = found;
            size += found.panels * PANEL * (TERMS * sizeof(int32_t) + (row_bytes >> found.is_halved));
        }
    }
    return size;
}

/* Walks a product's groups in its direction. */
#define EACH_GROUP(g, product)                                                                               \
    for (ptrdiff_t count_ = group_count((product)->matrix), step_ = (product)->backwards ? -1 : 1; count_;   \
         count_ = 0)                                                                                         \
        for (const group *g = (const group *)(product)->packed + ((product)->backwards ? count_ - 1 : 0); g; \
             g = --count_ ? g + step_ : NULL)

/* Takes `steps` steps of a product, with `set` going round `sets` sets of sums. A lone vector needs several,
 * or each multiply waits for the one before. */
#define EACH_STEP(steps, set, sets, step)                                                                    \
    do {                                                                                                     \
        size_t left_ = (steps);                                                                              \
        for (; left_ >= (sets); left_ -= (sets))                                                             \
            EACH(set, 4) if (set < (sets)) step;                                                             \
        for (const uint32_t set = 0; left_; left_--)                                                         \
            step;                                                                                            \
    } while (0)

INLINE const uint8_t *term(const uint8_t *start, uint32_t panels, uint32_t index)
{
    return start + index * panels * PANEL * sizeof(int32_t);
}

/* Low-bit weights are widened a row at a time, in some room at the end. */
static uint64_t packed_size(const egru_matrix *matrix)
{
    return list_groups(matrix, NULL, NULL) +
           (egru_is_low_bit(matrix) ? egru_round_up(matrix->columns, EGRU_BEST_ALIGNMENT) : 0);
}

static inline const int8_t *row_as_bytes(const egru_matrix *matrix, const uint8_t *data, uint32_t row,
                                         int8_t *room)
{
    if (!egru_is_low_bit(matrix))
        return egru_weight_row(matrix, data, row);
    for (size_t column = 0; column < matrix->columns; column++)
        room[column] = egru_low_bit_weight(matrix, data, row, column);
    return room;
}

/* Where a row's weight lies in its panel's line, the bits of it that are inverted there, and what a third
 * term holds for the row. A backend that defines OWN_LINES says so itself. */
static inline size_t place_in_line(uint32_t row, uint32_t column);
static inline uint8_t inverted_bits(uint32_t row);
static inline int32_t third_term(const egru_matrix *matrix, uint32_t row, const int8_t *weights);

#ifndef OWN_LINES
#ifndef OPERAND_RAISE
#define OPERAND_RAISE 0
#define BYTE_RAISE 0
#endif

/* ROW_RUN of a row's weights lie together. */
static inline size_t place_in_line(uint32_t row, uint32_t column)
{
    return (column / ROW_RUN * PANEL + row % PANEL) * ROW_RUN + column % ROW_RUN;
}

static inline uint8_t inverted_bits(uint32_t row)
{
    (void)row;
    return 0;
}

/* It takes out what raising the operands adds. */
static inline int32_t third_term(const egru_matrix *matrix, uint32_t row, const int8_t *weights)
{
    uint32_t sum = 0;
    (void)row;
    for (size_t column = 0; weights && column < matrix->columns; column++)
        sum += (uint32_t)weights[column];
    return (int32_t)(sum * (uint32_t)(egru_takes_bytes(matrix) ? -BYTE_RAISE : -OPERAND_RAISE));
}
#endif

/* From the start of a group to the line that holds a row's weight. */
static inline size_t line_of(group g, uint32_t row, size_t column)
{
    size_t line = column / COLUMN_STEP * (g.panels >> g.is_halved) + row % (GROUP >> g.is_halved) / PANEL;
    return TERMS * g.panels * PANEL * sizeof(int32_t) + line * LINE;
}

static inline size_t place_of(group g, uint32_t row, uint32_t column)
{
    return HALVES && g.is_halved ? row % PANEL * COLUMN_STEP + column : place_in_line(row, column);
}

static inline int is_in_low_bits(group g, uint32_t row)
{
    return HALVES && g.is_halved && row % GROUP < GROUP / 2;
}

static inline uint8_t inverted_in(group g, uint32_t row)
{
    return is_in_low_bits(g, row) ? 128 : g.is_halved ? HIGH_RAISE : inverted_bits(row);
}

/* Adds one row, which is NULL for zeros, to the group at `start`. */
static void pack_row(const egru_matrix *matrix, uint32_t row, const int8_t *weights, uint8_t *start, group g)
{
    uint8_t *line = start + line_of(g, row, 0);
    uint8_t inverted = inverted_in(g, row), shift = is_in_low_bits(g, row) ? 4 : 0;
    size_t columns = matrix->columns, given = weights ? columns : 0,
           pitch = (size_t)g.panels * LINE >> g.is_halved;
    for (size_t first = 0; first < columns; first += COLUMN_STEP, line += pitch) {
        uint8_t step[COLUMN_STEP] = {0};
        if (first + COLUMN_STEP <= given)
            memcpy(step, weights + first, COLUMN_STEP);
        else if (given)
            memcpy(step, weights + first, given - first);
        EACH(i, COLUMN_STEP) line[place_of(g, row, i)] |= (uint8_t)((step[i] ^ inverted) >> shift);
    }
    if (TERMS == 3)
        ((int32_t *)start)[2 * g.panels * PANEL + row % GROUP] = third_term(matrix, row, weights);
}

static void pack(const egru_matrix *matrix, const uint8_t *data, uint8_t *packed)
{
    memset(packed, 0, (size_t)packed_size(matrix));
    int8_t *room = (int8_t *)packed + list_groups(matrix, data, (group *)packed);
    for (uint32_t row = 0; row < matrix->rows; row++) {
        group g = ((const group *)packed)[row / GROUP];
        int32_t *terms = (int32_t *)(packed + g.main) + row % GROUP;
        terms[FACTORS * g.panels * PANEL] = egru_left(egru_factor(matrix, data, row), FACTOR_SHIFT);
        terms[BIASES * g.panels * PANEL] = egru_bias(matrix, data, row);
        pack_row(matrix, row, row_as_bytes(matrix, data, row, room), packed + g.main, g);
        if (g.residual)
            pack_row(matrix, row,
                     egru_has_residual(matrix, row) ? egru_residual_row(matrix, data, row) : NULL,
                     packed + g.residual, g);
    }
}

static inline uint8_t unpacked_weight(const uint8_t *start, group g, uint32_t row, size_t column)
{
    uint8_t held = start[line_of(g, row, column) + place_of(g, row, column % COLUMN_STEP)];
    return (uint8_t)((is_in_low_bits(g, row) ? held << 4
                      : g.is_halved          ? held & 0xf0
                                             : held) ^
                     inverted_in(g, row));
}

EGRU_TARGET static void unpack(const egru_matrix *matrix, const uint8_t *packed, uint8_t *data)
{
    const egru_matrix m = *matrix;
    for (uint32_t row = 0; row < m.rows; row++) {
        group g = ((const group *)packed)[row / GROUP];
        int32_t factor = ((const int32_t *)term(packed + g.main, g.panels, FACTORS))[row % GROUP];
        ((int16_t *)(data + m.factors))[row * m.factor_step] = (int16_t)(factor >> FACTOR_SHIFT);
        for (size_t i = 0; egru_is_low_bit(&m) && i < m.columns; i++)
            egru_put_low_bit_weight(&m, data, row, i, unpacked_weight(packed + g.main, g, row, i));
        for (size_t i = 0; !egru_is_low_bit(&m) && i < m.columns; i++)
            ((uint8_t *)egru_weight_row(&m, data, row))[i] = unpacked_weight(packed + g.main, g, row, i);
        for (size_t i = 0; egru_has_residual(&m, row) && i < m.columns; i++)
            ((uint8_t *)egru_residual_row(&m, data, row))[i] =
                unpacked_weight(packed + g.residual, g, row, i);
    }
}

EGRU_TARGET static void unpack_bias(const egru_matrix *matrix, const uint8_t *packed, int32_t *out)
{
    const group *g = (const group *)packed;
    size_t left = matrix->rows;
    for (; left > GROUP; left -= GROUP, g++)
        memcpy(out + g->row, term(packed + g->main, GROUP_PANELS, BIASES), GROUP * sizeof *out);
    memcpy(out + g->row, term(packed + g->main, g->panels, BIASES), left * sizeof *out);
}

/* Some rows' share of egru_finish, and where the next vector's results go. */
typedef struct finisher {
    multiplier factors[GROUP / EGRU_LANES];
    const int32_t *addends;
    size_t addend_stride;
    int32_t *out;
} finisher;

/* For the rows from `row` of a group, from the product's vector `vector` on. */
INLINE finisher finisher_of(const egru_product *product, const group *g, uint32_t panels, size_t row,
                            size_t vector, uint32_t count)
{
    const uint8_t *terms = product->packed + g->main + row * sizeof(int32_t);
    finisher found;
    EACH(i, count) found.factors[i] = multiplier_of(load(term(terms, panels, FACTORS) + i * sizeof(vec)));
    found.out = product->out + vector * product->out_stride + g->row + row;
    found.addends = product->mode == EGRU_ADDING ? found.out
                    : product->bias              ? product->bias + g->row + row
                                                 : (const int32_t *)term(terms, panels, BIASES);
    found.addend_stride = product->mode == EGRU_ADDING ? product->out_stride : 0;
    return found;
}

#define FINISH(expression)                                                                                   \
    do {                                                                                                     \
        EACH(i, count)                                                                                       \
        {                                                                                                    \
            vec addend = load(to->addends + i * EGRU_LANES), scaled = mul_high(sums[i], to->factors[i]);     \
            store(to->out + i * EGRU_LANES, expression);                                                     \
        }                                                                                                    \
        to->addends += to->addend_stride;                                                                    \
        to->out += product->out_stride;                                                                      \
    } while (0)

/* `finish`, where `fall` is not negative. */
INLINE void finish_falling(const egru_product *product, finisher *to, const vec *sums, uint32_t count,
                           int32_t fall)
{
    FINISH(add(shift_right(scaled, fall), addend));
}

/* egru_finish for `count` vectors of one sequence's sums, where `fall` is minus its rise. */
INLINE void finish(const egru_product *product, finisher *to, const vec *sums, uint32_t count, int32_t fall)
{
    if (LIKELY(fall >= 0)) {
        finish_falling(product, to, sums, count, fall);
    } else if (product->mode == EGRU_FLOATING) {
        FINISH(add(scaled, shift_right(addend, -fall)));
    } else {
        int32_t shift = egru_min(-fall, 29), limit = EGRU_SATURATION >> shift;
        FINISH(add(shift_left(clamp(scaled, -limit, limit), shift), addend));
    }
}

INLINE int32_t fall_of(const egru_product *product, const egru_operand *operand, size_t vector)
{
    return -(product->gap + operand->shifts[vector]);
}
