/* RISC-V's vector extension. Its own types have no size, and so cannot be members of the shared code's
 * structs. That code gets Clang's vectors of eight words. The products, which are most of the work, fill any
 * length. */
#include "egru_backends.h"

#ifdef EGRU_RVV
#include <riscv_vector.h>

#define EGRU_LANES 8
#define EGRU_TARGET
#define VECTOR_OF(type) type __attribute__((vector_size(EGRU_LANES * sizeof(type)), aligned(sizeof(type))))

typedef VECTOR_OF(int32_t) vec;
typedef VECTOR_OF(uint32_t) sizes;
typedef VECTOR_OF(int16_t) shorts;
typedef VECTOR_OF(int64_t) longs;
typedef VECTOR_OF(float) floats;
typedef vec multiplier;
typedef const int16_t *cubics;

typedef struct tails {
    vec mantissas[2], shifts[2];
} tails;

enum { FACTOR_SHIFT = 0, GROUP_PANELS = 4, COLUMN_STEP = 1, ROW_RUN = 1, TERMS = 2 };

#include "egru_simd.h"

#define AS(type, value) __builtin_convertvector(value, type)

INLINE vec load(const void *from)
{
    return *(const vec *)from;
}

INLINE void store(void *to, vec value)
{
    *(vec *)to = value;
}

INLINE vec load_first(const void *from, uint32_t count)
{
    vec value = {0};
    __riscv_vse32_v_i32m2((int32_t *)&value, __riscv_vle32_v_i32m2(from, count), count);
    return value;
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    __riscv_vse32_v_i32m2(to, __riscv_vle32_v_i32m2((const int32_t *)&value, count), count);
}

INLINE vec load_shorts(const int16_t *from)
{
    return AS(vec, *(const shorts *)from);
}

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    EACH(i, ROW_VECTORS)((shorts *)to)[i] = AS(shorts, clamp(row[i], INT16_MIN, INT16_MAX));
}

INLINE vec all(int32_t value)
{
    return (vec){0} + value;
}

INLINE vec add(vec a, vec b)
{
    return (vec)((sizes)a + (sizes)b);
}

INLINE vec subtract(vec a, vec b)
{
    return (vec)((sizes)a - (sizes)b);
}

INLINE vec multiply_low(vec a, vec b)
{
    return (vec)((sizes)a * (sizes)b);
}

INLINE vec absolute(vec value)
{
    return larger(value, subtract(all(0), value));
}

INLINE vec bits_and(vec a, vec b)
{
    return a & b;
}

INLINE vec bits_or(vec a, vec b)
{
    return a | b;
}

INLINE vec shift_left(vec value, int32_t count)
{
    return left_each(value, all(count));
}

INLINE vec shift_right(vec value, int32_t count)
{
    return value >> egru_min(count, 31);
}

INLINE vec half_rounded(vec value)
{
    return add(value, all(1)) >> 1;
}

INLINE vec larger(vec a, vec b)
{
    return __builtin_elementwise_max(a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return __builtin_elementwise_min(a, b);
}

INLINE vec max_unsigned(vec a, vec b)
{
    return (vec)__builtin_elementwise_max((sizes)a, (sizes)b);
}

INLINE uint32_t largest_unsigned(vec value)
{
    return __builtin_reduce_max((sizes)value);
}

INLINE uint32_t any_high_bits(vec value, uint32_t bits)
{
    return largest_unsigned(value) & bits;
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return (if_negative & (test < 0)) | (otherwise & ~(test < 0));
}

INLINE vec mul_q30(vec a, vec b)
{
    return AS(vec, (AS(longs, a) * AS(longs, b) + (1 << 29)) >> 30);
}

INLINE vec mul_high_signed(vec value, vec factors)
{
    return AS(vec, AS(longs, value) * AS(longs, factors) >> 16);
}

INLINE multiplier multiplier_of(vec factors)
{
    return factors;
}

INLINE vec mul_high(vec value, multiplier by)
{
    return mul_high_signed(value, by);
}

INLINE vec subtract_floats(vec a, vec b)
{
    return (vec)((floats)a - (floats)b);
}

INLINE vec multiply_floats(vec a, vec b)
{
    return (vec)((floats)a * (floats)b);
}

/* Of floats under 2^30. QEMU 7.2 aborts on the instruction for this, where it lies at a page's start. */
INLINE vec truncated(vec value)
{
    vec fall = smaller(156 - (value >> 23 & 0xff), all(31)), sign = value >> 31;
    vec size = ((value & 0x7fffff) | 0x800000) << 6 >> (fall & 31);
    return (size ^ sign) - sign;
}

INLINE vec nearest_floats(vec value)
{
    return (vec)AS(floats, value);
}

INLINE vec bit_lengths(vec value)
{
    vec bits = nearest_floats(value & ~(value >> 8)); /* which then cannot round up to a power of two */
    return larger((bits >> 23) - 126, all(0));
}

INLINE vec left_each(vec value, vec counts)
{
    return (vec)((sizes)value << (sizes)(counts & 31));
}

INLINE vec right_each(vec value, vec counts)
{
    return add(value, left_each(all(1), counts) >> 1) >> (counts & 31);
}

/* ---- Gates ---- */

INLINE cubics cubics_of(const int16_t *table)
{
    return table;
}

INLINE vint16m2_t coefficients(cubics table, uint32_t power, vuint16m2_t segments)
{
    vint16m2_t terms = __riscv_vle16_v_i16m2(table + power * EGRU_SEGMENTS, EGRU_SEGMENTS);
    return __riscv_vrgather_vv_i16m2(terms, segments, 2 * EGRU_LANES);
}

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    enum { PAIR = 2 * EGRU_LANES };
    tails found;
    shorts fractions[2], chosen[2];
    EACH(half, 2)
    {
        vec distance = absolute(p[half]), last = all(EGRU_SEGMENTS - 1);
        found.shifts[half] = smaller((vec)((sizes)distance >> EGRU_GATE_BITS), all(31));
        chosen[half] = AS(shorts, is_decay ? last : smaller(found.shifts[half], last));
        fractions[half] = AS(shorts, distance) ^ INT16_MIN;
    }
    vuint16m2_t segments = __riscv_vle16_v_u16m2((const uint16_t *)chosen, PAIR);
    vint16m2_t t = __riscv_vle16_v_i16m2((const int16_t *)fractions, PAIR);
    vint16m2_t sum = coefficients(*table, 3, segments);
    EACH(done, 3)
    {
        vint32m4_t product = __riscv_vadd(__riscv_vwmul(t, sum, PAIR), 1 << 14, PAIR);
        sum = __riscv_vadd(coefficients(*table, 2 - done, segments), __riscv_vnsra(product, 15, PAIR), PAIR);
    }
    __riscv_vse32((uint32_t *)found.mantissas, __riscv_vzext_vf2(__riscv_vreinterpret_u16m2(sum), PAIR),
                  PAIR);
    return found;
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    return tail->mantissas[half] << left >> tail->shifts[half];
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    return shift_left(mul_high_signed(value, tail->mantissas[half] >> 1), left) >> tail->shifts[half];
}

/* ---- Products ---- A group's weights lie a column at a time. */

INLINE vint32m8_t add_columns(vint32m8_t sums, const int8_t *weights, size_t rows, const int16_t *x,
                              size_t columns, size_t count)
{
#pragma clang loop unroll_count(8)
    for (const int16_t *end = x + columns; x != end; x++, weights += rows)
        sums = __riscv_vwmacc(sums, *x, __riscv_vsext_vf2(__riscv_vle8_v_i8m2(weights, count), count), count);
    return sums;
}

INLINE void multiply(int32_t *results, const uint8_t *packed, const group *g, const int16_t *x,
                     size_t columns)
{
    for (size_t row = 0, rows = g->panels * PANEL, count; row < rows; row += count) {
#define WEIGHTS(start) ((const int8_t *)term(packed + (start), g->panels, TERMS) + row)
        count = __riscv_vsetvl_e32m8(rows - row);
        vint32m8_t sums = __riscv_vmv_v_x_i32m8(0, count);
        if (g->residual)
            sums = __riscv_vsra(add_columns(sums, WEIGHTS(g->residual), rows, x, columns, count), 8, count);
        __riscv_vse32(results + row, add_columns(sums, WEIGHTS(g->main), rows, x, columns, count), count);
    }
}

static void linear(const egru_product *product, const egru_operand *operand)
{
    const egru_product p = *product;
    const egru_operand o = *operand;
    vec sums[GROUP / EGRU_LANES];
    EACH_GROUP(g, &p)
    {
        for (size_t vector = 0; vector < o.count; vector++) {
            multiply((int32_t *)sums, p.packed, g, o.data + vector * egru_padded(o.width), o.width);
            int32_t fall = fall_of(&p, &o, vector);
            for (size_t row = 0; row < g->panels * PANEL; row += PANEL) {
                finisher to = finisher_of(&p, g, g->panels, row, vector, ROW_VECTORS);
                finish(&p, &to, sums + row / EGRU_LANES, ROW_VECTORS, fall);
            }
        }
    }
}

const egru_backend egru_rvv_backend = SIMD_BACKEND("rvv", NULL);
#endif
