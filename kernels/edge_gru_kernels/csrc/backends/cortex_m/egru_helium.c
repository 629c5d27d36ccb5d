/* Cortex-M55 and M85: Helium's 128-bit vectors. Its loads widen weights as they lie in the file. */
#include "egru_backends.h"

#ifdef EGRU_HELIUM
#define MULTIPLIES_BYTES
#include "egru_helium_vector.h"
#include "egru_in_place.h"
#include "egru_vector_rows.h"

#include "egru_vector_ops.h"

EGRU_MERGED static inline uint32_t largest_size(const int32_t *in, uint32_t width)
{
    uint32_t largest = 0, i = 0;
    for (; i + EGRU_LANES < width; i += EGRU_LANES)
        largest = vmaxavq_s32(largest, vldrwq_s32(in + i));
    return vmaxavq_p_s32(largest, vldrwq_s32(in + i), vctp32q(width - i));
}

static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    uint32_t width = operand->width, largest = largest_size(in, width);
    int16_t *out = operand->data;
    (void)stride; /* a lean build has one vector */
    int32_t shift = *operand->shifts = egru_narrowing_shift(operand, largest);
    int32_t half = (int32_t)((UINT32_C(1) << shift) >> 1);
    for (const int32_t *end = in + width; in < end; in += EGRU_LANES, out += EGRU_LANES) {
        int32x4_t value = vshlq_r_s32(vaddq_n_s32(vldrwq_s32(in), half), -shift);
        vstrhq_s32(out, vreinterpretq_s32_s16(vqmovnbq_s32(vreinterpretq_s16_s32(value), value)));
    }
}

static inline int32_t dot(const int8_t *weights, const int16_t *x, size_t columns)
{
    int32_t sum = 0;
    __asm__("dlstp.16 lr, %3\n"
            "1:\n\t"
            "vldrh.u16 q0, [%2], #16\n\t"
            "vldrb.s16 q1, [%1], #8\n\t"
            "vmlava.s16 %0, q0, q1\n\t"
            "letp lr, 1b"
            : "+Te"(sum), "+l"(weights), "+r"(x)
            : "r"(columns)
            : "q0", "q1", "lr", "memory");
    return sum;
}

/* clang-format off */
/* Adds four rows from r0 to the sums r6, r8, r10 and r12, in a loop that masks its own tail, which compilers
 * do not yet make. It leaves r0 at the next group. r5 holds the stride, and r7 the run. */
#define ADD_DOTS                                                                                             \
    "adds r1, r0, r5\n\t"                                                                                    \
    "adds r2, r1, r5\n\t"                                                                                    \
    "adds r3, r2, r5\n\t"                                                                                    \
    "ldrd r4, lr, [r7, #36]\n\t"                                                                             \
    "dlstp.16 lr, lr\n"                                                                                      \
    "9:\n\t"                                                                                                 \
    "vldrh.u16 q0, [r4], #16\n\t"                                                                            \
    "vldrb.s16 q1, [r0], #8\n\t"                                                                             \
    "vmlava.s16 r6, q0, q1\n\t"                                                                              \
    "vldrb.s16 q1, [r1], #8\n\t"                                                                             \
    "vmlava.s16 r8, q0, q1\n\t"                                                                              \
    "vldrb.s16 q1, [r2], #8\n\t"                                                                             \
    "vmlava.s16 r10, q0, q1\n\t"                                                                             \
    "vldrb.s16 q1, [r3], #8\n\t"                                                                             \
    "vmlava.s16 r12, q0, q1\n\t"                                                                             \
    "letp lr, 9b\n\t"                                                                                        \
    "sub r0, r3, r9\n\t"

EGRU_APART static void multiply_groups(row_run *run)
{
    register row_run *fields __asm__("r0") = run;
    __asm__ volatile(
        "push {r7}\n\t"
        "mov r7, r0\n\t"
        "ldr r0, [r7, #12]\n\t"
        "negs r0, r0\n\t"
        "vdup.32 q3, r0\n\t"
        "ldr r11, [r7, #8]\n\t"       /* out */
        "ldr r0, [r7, #28]\n\t"
        "ldrd r1, r5, [r7, #40]\n\t"
        "adds r1, #7\n\t"
        "bic r1, r1, #7\n\t"
        "sub r9, r1, r5\n"            /* by how much the loop passes the next row's start */
        "1:\n\t"
        "ldr r6, [r7, #32]\n\t"
        "cbnz r6, 4f\n\t"
        "clrm {r8, r10, r12}\n"
        "2:\n\t"
        ADD_DOTS
        "vmov q0[2], q0[0], r6, r10\n\t"
        "vmov q0[3], q0[1], r8, r12\n\t"
        "ldm r7, {r1, r2, r3, r4, r6, r8, r10}\n\t" /* factors, addends, two unused, the two steps, last */
        "vldrh.s32 q1, [r1]\n\t"
        "vshl.i32 q1, q1, #16\n\t"
        "vmulh.s32 q0, q0, q1\n\t"
        "vldrw.u32 q1, [r2]\n\t"
        "vshl.s32 q0, q0, q3\n\t"
        "add r1, r6\n\t"
        "vadd.i32 q0, q0, q1\n\t"
        "add r2, r8\n\t"
        "cmp r11, r10\n\t"
        "vstrw.32 q0, [r11], #16\n\t"
        "strd r1, r2, [r7]\n\t"
        "bne 1b\n\t"
        "b 5f\n"
        "4:\n\t"                      /* the residual goes first */
        "str r0, [r7, #28]\n\t"
        "mov r0, r6\n\t"
        "clrm {r6, r8, r10, r12}\n\t"
        ADD_DOTS
        "str r0, [r7, #32]\n\t"
        "ldr r0, [r7, #28]\n\t"
        "asr r6, #8\n\t"
        "asr r8, #8\n\t"
        "asr r10, #8\n\t"
        "asr r12, #8\n\t"
        "b 2b\n"
        "5:\n\t"
        "str r11, [r7, #8]\n\t"
        "str r0, [r7, #28]\n\t"
        "pop {r7}"
        : "+r"(fields)
        :
        : "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "q0", "q1", "q3", "cc", "memory");
}
/* clang-format on */

static inline void take_groups(row_run *run, const egru_matrix *matrix, size_t first)
{
    (void)matrix, (void)first;
    multiply_groups(run);
}

#include "egru_helium_bytes.h"

static void update(const egru_cell *cell, uint32_t count)
{
    const int16_t *table = cell->table;
    const int32_t *reset = cell->reset, *candidate = cell->candidate, *keep = cell->update;
    int32_t *out = cell->out, *state = cell->state;
    (void)count; /* a lean build has one sequence */
    for (const int32_t *end = out + cell->width; out < end;
         out += EGRU_LANES, state += EGRU_LANES, candidate += EGRU_LANES, keep += EGRU_LANES) {
        vec p[1], memory = load(out);
        tails tail;
        if (reset) {
            *p = load(reset);
            tail = sigmoid_tails(&table, p, 0);
            vec small = times_tail(memory, &tail, 0, 1);
            memory = vsubq_m_s32(small, memory, small, vcmpgeq_n_s32(*p, 0));
            reset += EGRU_LANES;
        }
        *p = add(load(candidate), memory);
        tail = sigmoid_tails(&table, p, 0);
        vec negative = vsubq_n_s32(tail_shifted(&tail, 0, 9), EGRU_ONE_Q24);
        vec fresh = vnegq_m_s32(negative, negative, vcmpgeq_n_s32(*p, 0));
        *p = clamp(load(keep), cell->least_update, cell->most_update);
        tail = sigmoid_tails(&table, p, 0);
        vec old = load(state), step = half_rounded(times_tail(subtract(fresh, old), &tail, 0, 2));
        vec next = vsubq_m_s32(add(old, step), fresh, step, vcmpltq_n_s32(*p, 0));
        store(state, next);
        store(out, next);
    }
}

#if __ARM_FEATURE_MVE & 2
static int32_t from_floats(int32_t *out, const void *in, const uint32_t *offsets, const uint32_t *scales,
                           uint32_t width)
{
    uint32_t largest = 0;
    for (uint32_t i = 0; i < width; i += EGRU_LANES) {
        mve_pred16_t inside = vctp32q(width - i);
#define FLOATS(words) vreinterpretq_f32_u32(vldrwq_z_u32((const uint32_t *)(words) + i, inside))
        uint32x4_t scaled =
            vreinterpretq_u32_f32(vmulq_f32(vsubq_f32(FLOATS(in), FLOATS(offsets)), FLOATS(scales)));
        vstrwq_u32((uint32_t *)out + i, scaled);
        largest = vmaxvq_u32(largest, vshlq_n_u32(scaled, 1));
    }
    int32_t exponent = egru_input_exponent(largest >> 1);
    if (exponent == EGRU_INFINITE)
        return exponent;
    float32x4_t unit = vreinterpretq_f32_u32(vdupq_n_u32(egru_power_of_two(-exponent)));
    for (const int32_t *end = out + width; out < end; out += EGRU_LANES)
        vstrwq_s32(out, vcvtq_s32_f32(vmulq_f32(vreinterpretq_f32_s32(vldrwq_s32(out)), unit)));
    return exponent;
}

static void to_floats(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    if (!egru_is_plain_exponent(exponent)) {
        egru_to_floats_scalar(out, in, width, exponent);
        return;
    }
    float32x4_t unit = vreinterpretq_f32_u32(vdupq_n_u32(egru_power_of_two(exponent)));
    for (uint32_t i = 0; i < width; i += EGRU_LANES) {
        mve_pred16_t inside = vctp32q(width - i);
        float32x4_t value = vmulq_f32(vcvtq_f32_s32(vldrwq_z_s32(in + i, inside)), unit);
        vstrwq_p_u32((uint32_t *)out + i, vreinterpretq_u32_f32(value), inside);
    }
}

const egru_backend egru_helium_backend =
    IN_PLACE_BACKEND("helium", narrow, linear, update, from_floats, to_floats);
#else
const egru_backend egru_helium_backend =
    IN_PLACE_BACKEND("helium", narrow, linear, update, egru_from_floats_scalar, egru_to_floats_scalar);
#endif
#endif
