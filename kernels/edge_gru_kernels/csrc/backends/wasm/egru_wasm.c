/* WebAssembly's 128-bit SIMD. An engine that lacks it refuses the module, so it is chosen by -msimd128. */
#include "egru_backends.h"

#ifdef EGRU_WASM
#include <wasm_simd128.h>

#define EGRU_LANES 4
#define EGRU_TARGET

typedef v128_t vec;
typedef vec numbers;

typedef struct multiplier {
    vec low, high; /* the factors in that half of each word */
} multiplier;

enum {
    FACTOR_SHIFT = 16,
    GROUP_PANELS = 2,
    COLUMN_STEP = 2,
    TERMS = 2,
    TILE_VECTORS = 2,
    ROW_RUN = 2,
    PLANES = 1
};

typedef struct cubics {
    vec low_bytes[4], high_bytes[4];
} cubics;

typedef struct tails {
    vec mantissas;
    vec shifts; /* a byte each */
} tails;

#include "egru_simd_tiles.h"

INLINE vec load(const void *from)
{
    return wasm_v128_load(from);
}

INLINE void store(void *to, vec value)
{
    wasm_v128_store(to, value);
}

INLINE vec load_first(const void *from, uint32_t count)
{
    vec value = count > 1 ? wasm_v128_load64_zero(from) : wasm_v128_load32_zero(from);
    return count > 2 ? wasm_v128_load32_lane((const int32_t *)from + 2, value, 2) : value;
}

INLINE void store_first(void *to, uint32_t count, vec value)
{
    wasm_v128_store32_lane(to, value, 0);
    if (count > 1)
        wasm_v128_store32_lane((int32_t *)to + 1, value, 1);
    if (count > 2)
        wasm_v128_store32_lane((int32_t *)to + 2, value, 2);
}

INLINE vec all(int32_t value)
{
    return wasm_i32x4_splat(value);
}

INLINE vec add(vec a, vec b)
{
    return wasm_i32x4_add(a, b);
}

INLINE vec subtract(vec a, vec b)
{
    return wasm_i32x4_sub(a, b);
}

INLINE vec multiply_low(vec a, vec b)
{
    return wasm_i32x4_mul(a, b);
}

INLINE vec absolute(vec value)
{
    return wasm_i32x4_abs(value);
}

INLINE vec bits_and(vec a, vec b)
{
    return wasm_v128_and(a, b);
}

INLINE vec bits_or(vec a, vec b)
{
    return wasm_v128_or(a, b);
}

INLINE vec shift_left(vec value, int32_t count)
{
    return wasm_i32x4_shl(value, count);
}

INLINE vec shift_right(vec value, int32_t count)
{
    return wasm_i32x4_shr(value, egru_min(count, 31));
}

INLINE vec half_rounded(vec value)
{
    return shift_right(add(value, all(1)), 1);
}

INLINE vec larger(vec a, vec b)
{
    return wasm_i32x4_max(a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return wasm_i32x4_min(a, b);
}

INLINE vec mul_q30(vec a, vec b)
{
    vec half = wasm_i64x2_splat(1 << 29);
    vec low = wasm_i64x2_shl(wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), half), 2);
    vec high = wasm_i64x2_shl(wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), half), 2);
    return wasm_i32x4_shuffle(low, high, 1, 3, 5, 7);
}

INLINE vec max_unsigned(vec a, vec b)
{
    return wasm_u32x4_max(a, b);
}

INLINE uint32_t largest_unsigned(vec value)
{
    vec two = max_unsigned(value, wasm_i32x4_shuffle(value, value, 2, 3, 0, 1));
    return (uint32_t)wasm_i32x4_extract_lane(max_unsigned(two, wasm_i32x4_shuffle(two, two, 1, 0, 3, 2)), 0);
}

INLINE uint32_t any_high_bits(vec value, uint32_t bits)
{
    return wasm_v128_any_true(bits_and(value, all((int32_t)bits)));
}

INLINE vec select_negative(vec test, vec if_negative, vec otherwise)
{
    return wasm_v128_bitselect(if_negative, otherwise, shift_right(test, 31));
}

INLINE multiplier multiplier_of(vec factors)
{
    return (multiplier){wasm_u32x4_shr(factors, 16), factors};
}

INLINE vec mul_high(vec value, multiplier by)
{
    vec low = wasm_i32x4_mul(bits_and(value, all(0xffff)), by.low);
    return add(wasm_i32x4_dot_i16x8(value, by.high), wasm_u32x4_shr(low, 16));
}

INLINE vec subtract_floats(vec a, vec b)
{
    return wasm_f32x4_sub(a, b);
}

INLINE vec multiply_floats(vec a, vec b)
{
    return wasm_f32x4_mul(a, b);
}

INLINE vec truncated(vec floats)
{
    return wasm_i32x4_trunc_sat_f32x4(floats);
}

INLINE vec nearest_floats(vec value)
{
    return wasm_f32x4_convert_i32x4(value);
}

INLINE vec load_shorts(const int16_t *from)
{
    return wasm_i32x4_load16x4(from);
}

INLINE vec mul_high_signed(vec value, vec factors)
{
    vec low = wasm_i32x4_mul(bits_and(value, all(0xffff)), factors);
    return add(wasm_i32x4_dot_i16x8(value, shift_left(factors, 16)), shift_right(low, 16));
}

INLINE vec bit_lengths(vec sizes)
{
    vec floats = nearest_floats(wasm_v128_andnot(sizes, wasm_u32x4_shr(sizes, 8))); /* as on x86 */
    return larger(subtract(wasm_u32x4_shr(floats, 23), all(126)), all(0));
}

INLINE vec powers_of_two(vec exponents)
{
    return truncated(shift_left(add(exponents, all(127)), 23));
}

INLINE vec left_each(vec sizes, vec counts)
{
    return wasm_i32x4_mul(sizes, powers_of_two(counts));
}

INLINE vec right_each(vec sizes, vec counts)
{
    return mul_q30(sizes, powers_of_two(subtract(all(30), counts)));
}

/* ---- Products ---- */

INLINE void store_narrowed(int16_t *to, const vec *row)
{
    EACH(half, 2) store(to + 8 * half, wasm_i16x8_narrow_i32x4(row[2 * half], row[2 * half + 1]));
}

INLINE numbers load_numbers(const int16_t *x)
{
    return wasm_v128_load32_splat(x);
}

INLINE void add_step(panel_sums *sums, const int8_t *weights, const numbers *x, uint32_t vectors)
{
    EACH(q, QUADS)
    {
        vec rows = wasm_i16x8_load8x8(weights + q * EGRU_LANES * COLUMN_STEP);
        EACH_VECTOR(v, vectors) sums[v][q][0] = add(sums[v][q][0], wasm_i32x4_dot_i16x8(rows, x[v]));
    }
}

/* ---- Gates ---- */

INLINE cubics cubics_of(const int16_t *table)
{
    cubics found;
    EACH(power, 4)
    {
        vec early = load(table + power * EGRU_SEGMENTS), late = load(table + power * EGRU_SEGMENTS + 8);
        found.low_bytes[power] =
            wasm_u8x16_narrow_i16x8(bits_and(early, all(0xff00ff)), bits_and(late, all(0xff00ff)));
        found.high_bytes[power] = wasm_u8x16_narrow_i16x8(wasm_u16x8_shr(early, 8), wasm_u16x8_shr(late, 8));
    }
    return found;
}

INLINE vec coefficients(const cubics *table, uint32_t power, vec segments)
{
    return wasm_i8x16_shuffle(wasm_i8x16_swizzle(table->low_bytes[power], segments),
                              wasm_i8x16_swizzle(table->high_bytes[power], segments), 0, 16, 1, 17, 2, 18, 3,
                              19, 4, 20, 5, 21, 6, 22, 7, 23);
}

INLINE tails sigmoid_tails(const cubics *table, const vec *p, int is_decay)
{
    vec first = absolute(p[0]), second = absolute(p[1]), last = wasm_i8x16_splat(EGRU_SEGMENTS - 1);
    vec wholes = wasm_i16x8_narrow_i32x4(wasm_u32x4_shr(first, 16), wasm_u32x4_shr(second, 16));
    vec shifts = wasm_u8x16_min(wasm_u8x16_narrow_i16x8(wholes, wholes), wasm_i8x16_splat(31));
    vec t = wasm_v128_xor(wasm_i16x8_shuffle(first, second, 0, 2, 4, 6, 8, 10, 12, 14),
                          wasm_i16x8_splat(INT16_MIN));
    vec segments = is_decay ? last : wasm_u8x16_min(shifts, last), sum = coefficients(table, 3, segments);
    EACH(done, 3)
    sum = wasm_i16x8_add(coefficients(table, 2 - done, segments), wasm_i16x8_q15mulr_sat(t, sum));
    return (tails){sum, shifts};
}

/* There is no shift by a count for each lane, so this multiplies by 2^(31 - count) and keeps the high word.
 * The value is not negative, and comes doubled. */
INLINE vec shifted_down(vec doubled, const tails *tail, int half)
{
    vec counts =
        half ? wasm_i8x16_shuffle(tail->shifts, tail->shifts, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7)
             : wasm_i8x16_shuffle(tail->shifts, tail->shifts, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3);
    vec powers =
        wasm_i8x16_swizzle(wasm_u64x2_const(0x8040201008040201, 0), wasm_i8x16_sub(all(0x070f171f), counts));
    return wasm_i32x4_shuffle(wasm_u64x2_extmul_low_u32x4(doubled, powers),
                              wasm_u64x2_extmul_high_u32x4(doubled, powers), 1, 3, 5, 7);
}

INLINE vec widened(vec both, int half)
{
    return half ? wasm_u32x4_extend_high_u16x8(both) : wasm_u32x4_extend_low_u16x8(both);
}

INLINE vec times_tail(vec value, const tails *tail, int half, int left)
{
    vec factors = widened(wasm_u16x8_shr(tail->mantissas, 1), half);
    vec scaled = shift_left(mul_high(value, (multiplier){factors, shift_left(factors, 16)}), left);
    vec signs = shift_right(scaled, 31), size = wasm_v128_xor(scaled, signs);
    return wasm_v128_xor(shifted_down(add(size, size), tail, half), signs);
}

INLINE vec tail_shifted(const tails *tail, int half, int left)
{
    return shifted_down(shift_left(widened(tail->mantissas, half), left + 1), tail, half);
}

const egru_backend egru_wasm_backend = SIMD_BACKEND("wasm-simd", NULL);
#endif
