/* All that the x86 backends share, written over a vector of EGRU_LANES words.
 *
 * Before including this, a backend defines `vec`, V, VI, AS_FLOATS and AS_WORDS for its intrinsics,
 * GROUP_PANELS, COLUMN_STEP, TERMS and TABLE_PARTS. Afterwards it defines the functions that are declared
 * here. */
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

#include <stddef.h>

#include "egru_lanes.h"

#ifdef __GNUC__
#define INLINE EGRU_TARGET static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define LIKELY(test) __builtin_expect(test, 1)
#define UNROLLED _Pragma("GCC unroll 8")
#define PIN(vector) __asm__("" : "+v"(vector)) /* or GCC regroups the sums, and spills them */
#else
#define INLINE static __forceinline
#define NOINLINE __declspec(noinline)
#define LIKELY(test) (test)
#define UNROLLED
#define PIN(vector) (void)0
#endif

#define EACH(index, count) UNROLLED for (uint32_t index = 0; index < (count); index++)
#define FLOATS(operation, a, b) AS_WORDS(V(operation)(AS_FLOATS(a), AS_FLOATS(b)))

INLINE vec load_first(const void *from, uint32_t count); /* fewer than EGRU_LANES words, then zeros */
INLINE void store_first(void *to, uint32_t count, vec value);
INLINE uint32_t any_bits(vec value, uint32_t bits);
INLINE uint32_t largest_unsigned(vec value);
INLINE vec select_negative(vec test, vec if_negative, vec otherwise);
INLINE vec add_products(vec sum, vec a, vec b);  /* of 16-bit pairs */
INLINE vec join_halves(vec low_of, vec high_of); /* the low 16 bits of one, and the high of the other */
INLINE vec table_part(const int16_t *table, uint32_t part); /* one of 4 * TABLE_PARTS */
INLINE vec coefficients(const vec *parts, vec segments);    /* from one power's TABLE_PARTS */
INLINE void store_narrowed(int16_t *to, const vec *row);    /* EGRU_ROW_WORDS numbers, saturated */
static void pack_row(uint8_t *start, uint32_t panels, uint32_t lane, const int8_t *weights, uint32_t columns);

INLINE vec load(const void *from)
{
    return VI(loadu)((const vec *)from);
}

INLINE void store(void *to, vec value)
{
    VI(storeu)((vec *)to, value);
}

INLINE vec all(int32_t value)
{
    return V(set1_epi32)(value);
}

INLINE vec repeat_word(const int16_t *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return all(word);
}

INLINE vec clamp(vec value, int32_t least, int32_t most)
{
    return V(min_epi32)(V(max_epi32)(value, all(least)), all(most));
}

/* Whether CPUID's leaf 7 has these bits, and the operating system saves these registers. */
static int cpu_has(uint32_t ebx_bits, uint32_t ecx_bits, uint32_t saved_bits)
{
    uint32_t basic[4] = {0}, extended[4] = {0}, saved = 0, has_xgetbv = UINT32_C(1) << 27;
#ifdef _MSC_VER
    __cpuid((int *)basic, 1);
    __cpuidex((int *)extended, 7, 0);
    if (basic[2] & has_xgetbv)
        saved = (uint32_t)_xgetbv(0);
#else
    __get_cpuid(1, basic, basic + 1, basic + 2, basic + 3);
    __get_cpuid_count(7, 0, extended, extended + 1, extended + 2, extended + 3);
    if (basic[2] & has_xgetbv)
        __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#endif
    return (extended[1] & ebx_bits) == ebx_bits && (extended[2] & ecx_bits) == ecx_bits &&
           (saved & saved_bits) == saved_bits;
}

/* ---- Packed weights ----
 * A panel is 16 rows, and a group is GROUP_PANELS panels (fewer at the end). A group holds TERMS words for
 * each row, term by term, then its panels' weights side by side, so that it is read strictly in sequence.
 * Columns are padded to COLUMN_STEP. A list of the groups comes first, and the residuals' groups last. */

enum { PANEL = 16, GROUP = GROUP_PANELS * PANEL, FACTORS = 0, BIASES = 1 };

typedef struct group {
    uint32_t main;     /* offsets in bytes */
    uint32_t residual; /* or 0 */
    uint32_t panels;
    uint32_t row;
} group;

static inline uint32_t group_count(const egru_matrix *matrix)
{
    return (matrix->rows + GROUP - 1) / GROUP;
}

/* Returns the size, and fills in `list` if it is given. */
static uint64_t list_groups(const egru_matrix *matrix, group *list)
{
    uint64_t size = egru_round_up(group_count(matrix) * (uint32_t)sizeof(group), EGRU_BEST_ALIGNMENT);
    uint64_t panel_bytes = PANEL * (TERMS * sizeof(int32_t) + egru_round_up(matrix->columns, COLUMN_STEP));
    for (int is_residual = 0; is_residual < 1 + (matrix->residual_rows > 0); is_residual++) {
        uint32_t end = is_residual ? matrix->residual_start + matrix->residual_rows : matrix->rows;
        for (uint32_t row = is_residual ? matrix->residual_start / GROUP * GROUP : 0; row < end;
             row += GROUP) {
            group found = {(uint32_t)size, 0, 0, row};
            found.panels =
                (uint32_t)egru_min((int32_t)(egru_padded(matrix->rows - row) / PANEL), GROUP_PANELS);
            if (list && is_residual)
                list[row / GROUP].residual = found.main;
            else if (list)
                list[row / GROUP] = found;
            size += found.panels * panel_bytes;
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

INLINE const uint8_t *term(const uint8_t *start, uint32_t panels, uint32_t index)
{
    return start + index * panels * PANEL * sizeof(int32_t);
}

static uint64_t packed_size(const egru_matrix *matrix)
{
    return list_groups(matrix, NULL);
}

static void pack(const egru_matrix *matrix, const uint8_t *data, uint8_t *packed)
{
    memset(packed, 0, (size_t)packed_size(matrix));
    list_groups(matrix, (group *)packed);
    for (uint32_t row = 0; row < matrix->rows; row++) {
        group g = ((const group *)packed)[row / GROUP];
        int32_t *terms = (int32_t *)(packed + g.main) + row % GROUP;
        terms[FACTORS * g.panels * PANEL] = egru_left(egru_factor(matrix, data, row), 16);
        terms[BIASES * g.panels * PANEL] = egru_bias(matrix, data, row);
        pack_row(packed + g.main, g.panels, row % GROUP, egru_weight_row(matrix, data, row), matrix->columns);
        if (g.residual)
            pack_row(packed + g.residual, g.panels, row % GROUP,
                     egru_has_residual(matrix, row) ? egru_residual_row(matrix, data, row) : NULL,
                     matrix->columns);
    }
}

/* egru_mul_high, with the factor given in each word's low half and again in its high half. */
INLINE vec mul_high(vec value, vec factor_low, vec factor_high)
{
    return add_products(V(mulhi_epu16)(value, factor_low), value, factor_high);
}

/* Some rows' share of egru_finish, and where the next vector's results go. */
typedef struct finisher {
    vec factor_low[GROUP / EGRU_LANES];
    vec factor_high[GROUP / EGRU_LANES];
    const int32_t *addends;
    size_t addend_stride;
    int32_t *out;
} finisher;

/* `terms` points at the rows' own, in a group of `panels`. */
INLINE finisher finisher_of(const egru_product *product, const uint8_t *terms, uint32_t panels, int32_t *out,
                            uint32_t count)
{
    finisher found;
    EACH(i, count)
    {
        found.factor_high[i] = load(term(terms, panels, FACTORS) + i * sizeof(vec));
        found.factor_low[i] = V(srli_epi32)(found.factor_high[i], 16);
    }
    found.addends = product->mode == EGRU_ADDING ? out : (const int32_t *)term(terms, panels, BIASES);
    found.addend_stride = product->mode == EGRU_ADDING ? product->out_stride : 0;
    found.out = out;
    return found;
}

/* egru_finish for `count` vectors of one sequence's sums, where `fall` is minus its rise. */
INLINE void finish(const egru_product *product, finisher *to, const vec *sums, uint32_t count, int32_t fall)
{
#define FINISH(expression)                                                                                   \
    EACH(i, count)                                                                                           \
    {                                                                                                        \
        vec addend = load(to->addends + i * EGRU_LANES);                                                     \
        vec scaled = mul_high(sums[i], to->factor_low[i], to->factor_high[i]);                               \
        store(to->out + i * EGRU_LANES, expression);                                                         \
    }
    if (LIKELY(fall >= 0)) {
        FINISH(V(add_epi32)(V(srav_epi32)(scaled, all(fall)), addend))
    } else if (product->mode == EGRU_FLOATING) {
        FINISH(V(add_epi32)(scaled, V(srav_epi32)(addend, all(-fall))))
    } else {
        int32_t shift = egru_min(-fall, 29), limit = EGRU_SATURATION >> shift;
        FINISH(V(add_epi32)(V(sllv_epi32)(clamp(scaled, -limit, limit), all(shift)), addend))
    }
    to->addends += to->addend_stride;
    to->out += product->out_stride;
}

INLINE int32_t fall_of(const egru_product *product, const egru_operand *operand, size_t vector)
{
    return -(product->gap + operand->shifts[vector]);
}

/* ---- Narrowing ---- */

enum { ROW_VECTORS = EGRU_ROW_WORDS / EGRU_LANES };

/* EGRU_ROW_WORDS numbers. `inside` is NULL, or clears those past the width. */
INLINE void load_row(vec *row, const int32_t *from, const vec *inside)
{
    EACH(i, ROW_VECTORS)
    row[i] = inside ? VI (and)(load(from + i * EGRU_LANES), inside[i]) : load(from + i * EGRU_LANES);
}

INLINE vec with_magnitudes(vec bits, const int32_t *from, const vec *inside)
{
    vec row[ROW_VECTORS];
    load_row(row, from, inside);
    EACH(i, ROW_VECTORS) bits = VI(or)(bits, V(abs_epi32)(row[i]));
    return bits;
}

INLINE void narrow_row(int16_t *to, const int32_t *from, const vec *inside, int32_t shift)
{
    vec row[ROW_VECTORS], half = all((int32_t)((UINT32_C(1) << shift) >> 1));
    load_row(row, from, inside);
    EACH(i, ROW_VECTORS) row[i] = V(srav_epi32)(V(add_epi32)(row[i], half), all(shift));
    store_narrowed(to, row);
}

/* Leaves zeros past the width, so that products need no tail. */
EGRU_TARGET static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    static const int32_t edge[2 * EGRU_ROW_WORDS] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                     -1, -1, -1, -1, -1, -1, -1, -1};
    const egru_operand o = *operand;
    size_t padded = egru_padded(o.width), last = padded - EGRU_ROW_WORDS;
    uint32_t too_large = UINT32_MAX << egru_min(o.bits + o.least_shift, 31);
    vec inside[ROW_VECTORS];
    load_row(inside, edge + (padded - o.width), NULL);
    int16_t *out = o.data;
    for (size_t vector = 0; vector < o.count; vector++, in += stride, out += padded) {
        vec bits = with_magnitudes(all(0), in + last, inside);
        for (size_t i = 0; i < last; i += EGRU_ROW_WORDS)
            bits = with_magnitudes(bits, in + i, NULL);
        /* As a branch, this lets the product start before the search has ended. */
        int32_t shift = o.least_shift;
        if (any_bits(bits, too_large))
            shift = egru_narrowing_shift(operand, largest_unsigned(bits));
        o.shifts[vector] = shift;
        for (size_t i = 0; i < last; i += EGRU_ROW_WORDS)
            narrow_row(out + i, in + i, NULL, shift);
        narrow_row(out + last, in + last, inside, shift);
    }
}

/* ---- Gates ----
 * They work on two vectors at a time, whose cubics are evaluated together in 16-bit lanes. */

typedef struct cubics {
    vec parts[4][TABLE_PARTS];
} cubics;

INLINE cubics cubics_of(const int16_t *table)
{
    cubics found;
    EACH(i, 4 * TABLE_PARTS) found.parts[i / TABLE_PARTS][i % TABLE_PARTS] = table_part(table, i);
    return found;
}

typedef struct tails {
    vec mantissas; /* the first vector's in the low halves, and the second's in the high */
    vec shift[2];
} tails;

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    vec distance[2] = {V(abs_epi32)(p[0]), V(abs_epi32)(p[1])};
    tails found;
    found.shift[0] = V(srli_epi32)(distance[0], EGRU_GATE_BITS);
    found.shift[1] = V(srli_epi32)(distance[1], EGRU_GATE_BITS);
    vec segments = V(min_epu16)(join_halves(found.shift[0], distance[1]), V(set1_epi16)(EGRU_SEGMENTS - 1));
    vec t = VI(xor)(join_halves(distance[0], V(slli_epi32)(distance[1], 16)), V(set1_epi16)(INT16_MIN));
    if (is_decay)
        segments = V(set1_epi16)(EGRU_SEGMENTS - 1);
    found.mantissas = coefficients(table->parts[3], segments);
    EACH(done, 3)
    {
        found.mantissas =
            V(add_epi16)(coefficients(table->parts[2 - done], segments), V(mulhrs_epi16)(t, found.mantissas));
    }
    return found;
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    vec factors = V(srli_epi16)(tail->mantissas, 1);
    vec scaled = half ? mul_high(value, V(srli_epi32)(factors, 16), join_halves(all(0), factors))
                      : mul_high(value, join_halves(factors, all(0)), V(slli_epi32)(factors, 16));
    return V(srav_epi32)(left == 1 ? V(add_epi32)(scaled, scaled) : V(slli_epi32)(scaled, 2),
                         tail->shift[half]);
}

/* mantissa << left >> shift */
INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    vec raised = half ? V(srli_epi32)(join_halves(all(0), tail->mantissas), 16 - left)
                      : V(slli_epi32)(join_halves(tail->mantissas, all(0)), left);
    return V(srlv_epi32)(raised, tail->shift[half]);
}

INLINE vec tanh_q24(vec p, const tails *tail, int half)
{
    vec small = tail_shifted(tail, half, 9);
    return select_negative(p, V(sub_epi32)(small, all(EGRU_ONE_Q24)), V(sub_epi32)(all(EGRU_ONE_Q24), small));
}

#define EACH_HALF(half) UNROLLED for (int half = 0; half < halves; half++)

/* Runs `statement` along a row, with `i` and `halves` set. A pair may be wider than the row's padding. */
#define EACH_PAIR(width, statement)                                                                          \
    do {                                                                                                     \
        size_t i = 0, spare = 2 * EGRU_LANES > EGRU_ROW_WORDS ? EGRU_LANES : 0;                              \
        for (const int halves = 2; i + spare < (width); i += 2 * EGRU_LANES)                                 \
            statement;                                                                                       \
        for (const int halves = 1; spare && i < (width); i += EGRU_LANES)                                    \
            statement;                                                                                       \
    } while (0)

INLINE void load_pair(vec *pair, const int32_t *from, int halves)
{
    pair[0] = load(from);
    pair[1] = load(from + (halves - 1) * EGRU_LANES);
}

/* The cell goes in three passes, each short enough for a core to overlap its turns. `out` holds the
 * candidate's recurrent share, then the part of it that passes the reset gate, then the candidate. */

INLINE void reset_units(const cubics *table, const int32_t *gate, int32_t *out, int halves)
{
    vec p[2];
    load_pair(p, gate, halves);
    tails reset = sigmoid_tails(table, p, 0);
    EACH_HALF(half)
    {
        vec memory = load(out + half * EGRU_LANES), small = times_tail(memory, &reset, half, 1);
        store(out + half * EGRU_LANES, select_negative(p[half], small, V(sub_epi32)(memory, small)));
    }
}

INLINE void candidate_units(const cubics *table, const int32_t *gate, int32_t *out, int halves)
{
    vec p[2], memory[2];
    load_pair(p, gate, halves);
    load_pair(memory, out, halves);
    EACH(half, 2) p[half] = V(add_epi32)(p[half], memory[half]);
    tails candidate = sigmoid_tails(table, p, 0);
    EACH_HALF(half) store(out + half * EGRU_LANES, tanh_q24(p[half], &candidate, half));
}

/* `bounds` is NULL where the update gate has none. */
INLINE void update_units(const cubics *table, const int32_t *gate, int32_t *out, int32_t *state,
                         const egru_cell *bounds, int halves)
{
    vec z[2];
    load_pair(z, gate, halves);
    if (bounds)
        EACH(half, 2) z[half] = clamp(z[half], bounds->least_update, bounds->most_update);
    tails update = sigmoid_tails(table, z, 0);
    EACH_HALF(half)
    {
        vec fresh = load(out + half * EGRU_LANES), old = load(state + half * EGRU_LANES);
        vec step =
            V(srai_epi32)(V(add_epi32)(times_tail(V(sub_epi32)(fresh, old), &update, half, 2), all(1)), 1);
        vec next = select_negative(z[half], V(sub_epi32)(fresh, step), V(add_epi32)(old, step));
        store(state + half * EGRU_LANES, next);
        store(out + half * EGRU_LANES, next);
    }
}

#define PASS(gates, statement)                                                                               \
    do {                                                                                                     \
        const int32_t *gate = (gates);                                                                       \
        int32_t *out = cell->out, *state = cell->state;                                                      \
        for (uint32_t left = count; left--;                                                                  \
             gate += cell->gate_stride, out += cell->out_stride, state += cell->state_stride)                \
            EACH_PAIR(width, statement);                                                                     \
    } while (0)

EGRU_TARGET static void update(const egru_cell *cell, uint32_t count)
{
    const cubics table = cubics_of(cell->table);
    size_t width = cell->width;
    if (cell->reset)
        PASS(cell->reset, reset_units(&table, gate + i, out + i, halves));
    PASS(cell->candidate, candidate_units(&table, gate + i, out + i, halves));
    if (LIKELY(cell->least_update == INT32_MIN && cell->most_update == INT32_MAX))
        PASS(cell->update, update_units(&table, gate + i, out + i, state + i, NULL, halves));
    else
        PASS(cell->update, update_units(&table, gate + i, out + i, state + i, cell, halves));
}

INLINE void activate_units(int32_t *values, const cubics *table, egru_function function, int halves)
{
    vec p[2];
    load_pair(p, values, halves);
    tails tail = sigmoid_tails(table, p, function == EGRU_DECAY_Q30);
    EACH_HALF(half)
    {
        vec result =
            function == EGRU_TANH_Q24 ? tanh_q24(p[half], &tail, half) : tail_shifted(&tail, half, 14);
        if (function == EGRU_SIGMOID_Q30)
            result = select_negative(p[half], result, V(sub_epi32)(all(EGRU_ONE_Q30), result));
        store(values + half * EGRU_LANES, result);
    }
}

EGRU_TARGET static void activate(int32_t *values, uint32_t width, const int16_t *table,
                                 egru_function function)
{
    const cubics found = cubics_of(table);
    if (function == EGRU_SIGMOID_Q30)
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_SIGMOID_Q30, halves));
    else if (function == EGRU_TANH_Q24)
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_TANH_Q24, halves));
    else
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_DECAY_Q30, halves));
}

/* ---- Floats ---- */

INLINE vec power_of_two(int32_t exponent)
{
    return all((exponent + 127) << 23);
}

/* Stores (in - offsets) * scales, and returns the larger of `largest` and their sizes. */
INLINE vec scale_floats(int32_t *out, vec in, vec offsets, vec scales, vec largest)
{
    vec scaled = FLOATS(mul_ps, FLOATS(sub_ps, in, offsets), scales);
    store(out, scaled);
    return V(max_epu32)(largest, V(add_epi32)(scaled, scaled)); /* doubling drops the sign */
}

EGRU_TARGET static int32_t from_floats(int32_t *out, const void *in, const uint32_t *offsets,
                                       const uint32_t *scales, uint32_t width)
{
    const uint32_t *floats = in;
    size_t i = 0;
    uint32_t rest = width % EGRU_LANES;
    vec largest = all(0);
    for (; i < width - rest; i += EGRU_LANES)
        largest = scale_floats(out + i, load(floats + i), load(offsets + i), load(scales + i), largest);
    if (rest)
        largest = scale_floats(out + i, load_first(floats + i, rest), load_first(offsets + i, rest),
                               load_first(scales + i, rest), largest);
    int32_t exponent = egru_input_exponent(largest_unsigned(largest) >> 1);
    for (i = 0; i < width && exponent != EGRU_INFINITE; i += EGRU_LANES)
        store(out + i, V(cvttps_epi32)(AS_FLOATS(FLOATS(mul_ps, load(out + i), power_of_two(-exponent)))));
    return exponent;
}

INLINE vec floats_of(const int32_t *in, int32_t exponent)
{
    return FLOATS(mul_ps, AS_WORDS(V(cvtepi32_ps)(load(in))), power_of_two(exponent));
}

EGRU_TARGET static void to_floats(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    if (!egru_is_plain_exponent(exponent)) {
        egru_to_floats_scalar(out, in, width, exponent);
        return;
    }
    size_t i = 0;
    uint32_t rest = width % EGRU_LANES;
    for (; i < width - rest; i += EGRU_LANES)
        store((uint32_t *)out + i, floats_of(in + i, exponent));
    if (rest)
        store_first((uint32_t *)out + i, rest, floats_of(in + i, exponent));
}

#define X86_BACKEND(backend_name)                                                                            \
    {.name = backend_name,                                                                                   \
     .runs_here = runs_here,                                                                                 \
     .packed_size = packed_size,                                                                             \
     .pack = pack,                                                                                           \
     .narrow = narrow,                                                                                       \
     .linear = linear,                                                                                       \
     .update = update,                                                                                       \
     .activate = activate,                                                                                   \
     .from_floats = from_floats,                                                                             \
     .to_floats = to_floats,                                                                                 \
     .lanes = EGRU_LANES_TABLE}
