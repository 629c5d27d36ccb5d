/* All that the x86 backends share, written over a vector of EGRU_LANES words.
 *
 * Before including this, a backend defines `vec`, V, VI, AS_FLOATS and AS_WORDS for its intrinsics,
 * GROUP_PANELS, COLUMN_STEP and TERMS. Afterwards it defines the functions that are declared here. */
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

#include "egru_lanes.h"

#ifdef __GNUC__
#define INLINE EGRU_TARGET static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define PIN(vector) __asm__("" : "+v"(vector)) /* or GCC regroups the sums, and spills them */
#else
#define INLINE static __forceinline
#define UNROLLED
#define PIN(vector) (void)0
#endif

#define EACH(index, count) UNROLLED for (uint32_t index = 0; index < (count); index++)
#define FLOATS(operation, a, b) AS_WORDS(V(operation)(AS_FLOATS(a), AS_FLOATS(b)))

INLINE vec load_first(const void *from, uint32_t count); /* zeros after `count` words */
INLINE void store_first(void *to, uint32_t count, vec value);
INLINE uint32_t any_bits(vec value, uint32_t bits);
INLINE uint32_t largest_unsigned(vec value);
INLINE vec select_negative(vec test, vec if_negative, vec otherwise);
INLINE vec add_products(vec sum, vec a, vec b);  /* of 16-bit pairs */
INLINE vec join_halves(vec low_of, vec high_of); /* the low 16 bits of one, and the high of the other */
INLINE vec coefficients(const int16_t *table, int power, vec segments);
INLINE void store_narrowed(int16_t *to, const int32_t *from, vec half, vec shift); /* 16 numbers */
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
 * each row, term by term, then its panels' weights side by side, COLUMN_STEP columns at a time, so that it is
 * read strictly in sequence. The groups that a residual touches follow, in the same form. */

enum { PANEL = 16, GROUP = GROUP_PANELS * PANEL, FACTORS = 0, BIASES = 1 };

typedef struct group {
    const uint8_t *main;
    const uint8_t *residual; /* or NULL */
    uint32_t panels;
    uint32_t row;
} group;

static inline size_t panel_bytes(const egru_matrix *matrix)
{
    return PANEL * (TERMS * sizeof(int32_t) + egru_round_up(matrix->columns, COLUMN_STEP));
}

static inline uint32_t group_count(const egru_matrix *matrix)
{
    return (matrix->rows + GROUP - 1) / GROUP;
}

static inline group group_at(const egru_matrix *matrix, const uint8_t *packed, uint32_t index)
{
    uint32_t panels = egru_padded(matrix->rows) / PANEL, before = index * GROUP_PANELS;
    group found = {packed + before * panel_bytes(matrix), NULL,
                   (uint32_t)egru_min((int32_t)(panels - before), GROUP_PANELS), index * GROUP};
    if (matrix->residual_rows && found.row < matrix->residual_start + matrix->residual_rows &&
        found.row + GROUP > matrix->residual_start)
        found.residual =
            found.main + (panels - matrix->residual_start / GROUP * GROUP_PANELS) * panel_bytes(matrix);
    return found;
}

INLINE const uint8_t *term(const uint8_t *start, uint32_t panels, uint32_t index)
{
    return start + index * panels * PANEL * sizeof(int32_t);
}

static uint64_t packed_size(const egru_matrix *matrix)
{
    uint32_t rows = egru_padded(matrix->rows),
             end = egru_round_up(matrix->residual_start + matrix->residual_rows, GROUP);
    if (matrix->residual_rows)
        rows += (end < rows ? end : rows) - matrix->residual_start / GROUP * GROUP;
    return (uint64_t)(rows / PANEL) * panel_bytes(matrix);
}

static void pack(const egru_matrix *matrix, const uint8_t *data, uint8_t *packed)
{
    memset(packed, 0, (size_t)packed_size(matrix));
    for (uint32_t row = 0; row < matrix->rows; row++) {
        group g = group_at(matrix, packed, row / GROUP);
        uint8_t *start = packed + (g.main - packed);
        int32_t *terms = (int32_t *)start + row % GROUP;
        terms[FACTORS * g.panels * PANEL] = egru_left(egru_factor(matrix, data, row), 16);
        terms[BIASES * g.panels * PANEL] = egru_bias(matrix, data, row);
        pack_row(start, g.panels, row % GROUP, egru_weight_row(matrix, data, row), matrix->columns);
        if (g.residual)
            pack_row(packed + (g.residual - packed), g.panels, row % GROUP,
                     egru_has_residual(matrix, row) ? egru_residual_row(matrix, data, row) : NULL,
                     matrix->columns);
    }
}

/* egru_mul_high, with the factor given in each word's low half and again in its high half. */
INLINE vec mul_high(vec value, vec factor_low, vec factor_high)
{
    return add_products(V(mulhi_epu16)(value, factor_low), value, factor_high);
}

/* egru_finish for `count` vectors of one sequence's sums. */
INLINE void finish(const egru_product *product, const vec *sums, uint32_t count, const uint8_t *factors,
                   const uint8_t *biases, int32_t *out, int32_t rise)
{
    const uint8_t *addends = product->mode == EGRU_ADDING ? (const uint8_t *)out : biases;
#define FINISH(expression)                                                                                   \
    UNROLLED for (uint32_t i = 0; i < count; i++)                                                            \
    {                                                                                                        \
        vec factor = load(factors + i * sizeof(vec)), addend = load(addends + i * sizeof(vec));              \
        vec scaled = mul_high(sums[i], V(srli_epi32)(factor, 16), factor);                                   \
        store(out + i * EGRU_LANES, expression);                                                             \
    }
    if (rise <= 0) {
        FINISH(V(add_epi32)(V(srav_epi32)(scaled, all(-rise)), addend))
    } else if (product->mode == EGRU_FLOATING) {
        FINISH(V(add_epi32)(scaled, V(srav_epi32)(addend, all(rise))))
    } else {
        int32_t shift = egru_min(rise, 29), limit = EGRU_SATURATION >> shift;
        FINISH(V(add_epi32)(V(sllv_epi32)(clamp(scaled, -limit, limit), all(shift)), addend))
    }
}

/* ---- Narrowing ---- */

EGRU_TARGET static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    const egru_operand o = *operand;
    uint32_t last = (o.width - 1) / EGRU_LANES * EGRU_LANES, padded = egru_padded(o.width);
    uint32_t too_large = UINT32_MAX << egru_min(o.bits + o.least_shift, 31);
    vec inside = all(-1);
    inside = load_first(&inside, o.width - last);
    for (size_t vector = 0; vector < o.count; vector++, in += stride) {
        vec bits = VI (and)(V(abs_epi32)(load(in + last)), inside);
        for (size_t i = 0; i < last; i += EGRU_LANES)
            bits = VI(or)(bits, V(abs_epi32)(load(in + i)));
        /* As a branch, this lets the product start before the search has ended. */
        int32_t shift = o.least_shift;
        if (any_bits(bits, too_large))
            shift = egru_narrowing_shift(operand, largest_unsigned(bits));
        o.shifts[vector] = shift;
        vec half = all((int32_t)((UINT32_C(1) << shift) >> 1)), by = all(shift);
        for (size_t i = 0; i < padded; i += EGRU_ROW_WORDS)
            store_narrowed(o.data + vector * padded + i, in + i, half, by);
    }
}

/* ---- Gates ----
 * They work on two vectors at a time, whose cubics are evaluated together in 16-bit lanes. */

typedef struct tails {
    vec mantissa[2];
    vec shift[2];
} tails;

INLINE tails sigmoid_tails(const int16_t *table, const vec *p, int is_decay)
{
    vec distance[2] = {V(abs_epi32)(p[0]), V(abs_epi32)(p[1])};
    tails found;
    found.shift[0] = V(srli_epi32)(distance[0], EGRU_GATE_BITS);
    found.shift[1] = V(srli_epi32)(distance[1], EGRU_GATE_BITS);
    vec segments = V(min_epu16)(join_halves(found.shift[0], distance[1]), V(set1_epi16)(EGRU_SEGMENTS - 1));
    vec t = VI(xor)(join_halves(distance[0], V(slli_epi32)(distance[1], 16)), V(set1_epi16)(INT16_MIN));
    if (is_decay)
        segments = V(set1_epi16)(EGRU_SEGMENTS - 1);
    vec both = coefficients(table, 3, segments);
    EACH(done, 3) both = V(add_epi16)(coefficients(table, 2 - (int)done, segments), V(mulhrs_epi16)(t, both));
    found.mantissa[0] = VI (and)(both, all(0xffff));
    found.mantissa[1] = V(srli_epi32)(both, 16);
    return found;
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    vec factor = V(srli_epi32)(tail->mantissa[half], 1);
    vec scaled = mul_high(value, factor, V(slli_epi32)(factor, 16));
    return V(srav_epi32)(left == 1 ? V(add_epi32)(scaled, scaled) : V(slli_epi32)(scaled, 2),
                         tail->shift[half]);
}

INLINE vec tail_q30(const tails *tail, int half)
{
    return V(srlv_epi32)(V(slli_epi32)(tail->mantissa[half], 14), tail->shift[half]);
}

INLINE vec tanh_q24(vec p, const tails *tail, int half)
{
    vec small = V(srlv_epi32)(V(slli_epi32)(tail->mantissa[half], 9), tail->shift[half]);
    return select_negative(p, V(sub_epi32)(small, all(EGRU_ONE_Q24)), V(sub_epi32)(all(EGRU_ONE_Q24), small));
}

#define EACH_HALF(half) UNROLLED for (int half = 0; half < halves; half++)

INLINE void load_pair(vec *pair, const int32_t *from, int halves)
{
    pair[0] = load(from);
    pair[1] = load(from + (halves - 1) * EGRU_LANES);
}

INLINE void update_units(const egru_cell *c, size_t gate, int32_t *out, int32_t *state, int halves,
                         int is_clamped)
{
    vec memory[2], p[2], z[2];
    load_pair(memory, out, halves);
    if (c->reset) {
        load_pair(p, c->reset + gate, halves);
        tails reset = sigmoid_tails(c->table, p, 0);
        EACH_HALF(half)
        {
            vec small = times_tail(memory[half], &reset, half, 1);
            memory[half] = select_negative(p[half], small, V(sub_epi32)(memory[half], small));
        }
    }
    load_pair(p, c->candidate + gate, halves);
    p[0] = V(add_epi32)(p[0], memory[0]);
    p[1] = halves > 1 ? V(add_epi32)(p[1], memory[1]) : p[0];
    tails candidate = sigmoid_tails(c->table, p, 0);
    load_pair(z, c->update + gate, halves);
    if (is_clamped) {
        z[0] = clamp(z[0], c->least_update, c->most_update);
        z[1] = clamp(z[1], c->least_update, c->most_update);
    }
    tails update = sigmoid_tails(c->table, z, 0);
    EACH_HALF(half)
    {
        vec fresh = tanh_q24(p[half], &candidate, half), old = load(state + half * EGRU_LANES);
        vec step =
            V(srai_epi32)(V(add_epi32)(times_tail(V(sub_epi32)(fresh, old), &update, half, 2), all(1)), 1);
        vec next = select_negative(z[half], V(sub_epi32)(fresh, step), V(add_epi32)(old, step));
        store(state + half * EGRU_LANES, next);
        store(out + half * EGRU_LANES, next);
    }
}

EGRU_TARGET static void update(const egru_cell *cell, uint32_t count)
{
    egru_cell c = *cell;
    int16_t table[4 * EGRU_SEGMENTS]; /* a copy that no store can alias stays in registers */
    c.table = memcpy(table, cell->table, sizeof table);
    int is_clamped = c.least_update != INT32_MIN || c.most_update != INT32_MAX;
    for (size_t gate = 0; count--; gate += c.gate_stride, c.out += c.out_stride, c.state += c.state_stride) {
        size_t i = 0;
        for (; i + EGRU_LANES < c.width; i += 2 * EGRU_LANES)
            update_units(&c, gate + i, c.out + i, c.state + i, 2, is_clamped);
        if (i < c.width)
            update_units(&c, gate + i, c.out + i, c.state + i, 1, is_clamped);
    }
}

INLINE void activate_units(int32_t *values, const int16_t *table, egru_function function, int halves)
{
    vec p[2];
    load_pair(p, values, halves);
    tails tail = sigmoid_tails(table, p, function == EGRU_DECAY_Q30);
    EACH_HALF(half)
    {
        vec result = function == EGRU_TANH_Q24 ? tanh_q24(p[half], &tail, half) : tail_q30(&tail, half);
        if (function == EGRU_SIGMOID_Q30)
            result = select_negative(p[half], result, V(sub_epi32)(all(EGRU_ONE_Q30), result));
        store(values + half * EGRU_LANES, result);
    }
}

EGRU_TARGET static void activate(int32_t *values, uint32_t width, const int16_t *table,
                                 egru_function function)
{
    size_t i = 0;
    for (; i + EGRU_LANES < width; i += 2 * EGRU_LANES)
        activate_units(values + i, table, function, 2);
    if (i < width)
        activate_units(values + i, table, function, 1);
}

/* ---- Floats ---- */

INLINE vec power_of_two(int32_t exponent)
{
    return all((exponent + 127) << 23);
}

EGRU_TARGET static int32_t from_floats(int32_t *out, const void *in, const uint32_t *offsets,
                                       const uint32_t *scales, uint32_t width)
{
    vec largest = all(0);
    for (uint32_t i = 0; i < width; i += EGRU_LANES) {
        vec centred = FLOATS(sub_ps, load_first((const uint32_t *)in + i, width - i),
                             load_first(offsets + i, width - i));
        vec scaled = FLOATS(mul_ps, centred, load_first(scales + i, width - i));
        largest = V(max_epu32)(largest, VI (and)(scaled, all(INT32_MAX)));
        store(out + i, scaled);
    }
    int32_t exponent = egru_input_exponent(largest_unsigned(largest));
    for (uint32_t i = 0; i < width && exponent != EGRU_INFINITE; i += EGRU_LANES)
        store(out + i, V(cvttps_epi32)(AS_FLOATS(FLOATS(mul_ps, load(out + i), power_of_two(-exponent)))));
    return exponent;
}

EGRU_TARGET static void to_floats(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    if (!egru_is_plain_exponent(exponent)) {
        egru_to_floats_scalar(out, in, width, exponent);
        return;
    }
    for (uint32_t i = 0; i < width; i += EGRU_LANES)
        store_first((uint32_t *)out + i, width - i,
                    FLOATS(mul_ps, AS_WORDS(V(cvtepi32_ps)(load(in + i))), power_of_two(exponent)));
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
