/* The loops over rows, a number at a time. These define the results. */
#include "egru_scalar_vector.h"

#ifdef EGRU_INLINING /* where widths are constants */
#define MAPPED UNROLLED
#else
#define MAPPED
#endif

#define EGRU_MAP(out, width, expression) MAPPED for (size_t i = 0; i < (width); i++)(out)[i] = (expression)

EGRU_MERGED static inline uint32_t magnitude_of(const int32_t *in, uint32_t width)
{
    uint32_t bits = 0;
#ifdef EGRU_THUMB2 /* whose compilers would branch, and load a word at a time */
#define EGRU_SIZE(word)                                                                                      \
    "eor r12, " word ", " word ", asr #31\n\tsub r12, r12, " word ", asr #31\n\torr %0, r12\n\t"
    /* clang-format off */
    __asm__("b 2f\n"
            "1:\n\t"
            "ldm %1!, {r2-r5}\n\t"
            EGRU_SIZE("r2") EGRU_SIZE("r3") EGRU_SIZE("r4") EGRU_SIZE("r5")
            "2:\n\t"
            "subs %2, #4\n\t"
            "bhs 1b\n\t"
            "adds %2, #4\n\t"
            "beq 4f\n"
            "3:\n\t"
            "ldr r2, [%1], #4\n\t"
            EGRU_SIZE("r2")
            "subs %2, #1\n\t"
            "bne 3b\n"
            "4:"
            : "+&r"(bits), "+&r"(in), "+&r"(width)
            :
            : "r2", "r3", "r4", "r5", "r12", "cc", "memory");
    /* clang-format on */
#else
    for (size_t i = 0; i < width; i++)
        bits |= egru_abs(in[i]);
#endif
    return bits;
}

static uint32_t egru_lanes_magnitude(const int32_t *in, uint32_t width)
{
    return magnitude_of(in, width);
}

static int32_t egru_lanes_largest(const int32_t *in, uint32_t width)
{
    int32_t largest = INT32_MIN;
    for (size_t i = 0; i < width; i++)
        largest = egru_max(largest, in[i]);
    return largest;
}

static void egru_lanes_shift(int32_t *out, const int32_t *in, uint32_t width, int32_t addend, int32_t least,
                             int32_t most, int32_t shift)
{
    egru_shifter by = egru_make_shifter(shift);
    if (EGRU_HAS(RELU) && !(addend | least | shift) && most == INT32_MAX)
        EGRU_MAP(out, width, egru_max(in[i], 0));
    else if (least != INT32_MIN || most != INT32_MAX)
        EGRU_MAP(out, width, egru_shifted(egru_clamp(egru_add(in[i], addend), least, most), by));
    else if (addend || !width)
        EGRU_MAP(out, width, egru_shifted(egru_add(in[i], addend), by));
    else if (shift > 0)
        move_turns(out, in, width, by, 1);
    else if (shift < 0)
        move_turns(out, in, width, by, -1);
    else
        move_turns(out, in, width, by, 0);
}

static void egru_lanes_scale(int32_t *out, const int32_t *in, uint32_t width, int32_t factor_q30)
{
    EGRU_MAP(out, width, egru_mul_q30(in[i], factor_q30));
}

static void egru_lanes_combine(int32_t *out, const int32_t *a, int32_t a_shift, const int32_t *b,
                               int32_t b_shift, uint32_t width, egru_combination kind)
{
    egru_shifter a_by = egru_make_shifter(a_shift), b_by = egru_make_shifter(b_shift);
#define EGRU_COMBINE(operation)                                                                              \
    EGRU_MAP(out, width, operation(egru_shifted(a[i], a_by), egru_shifted(b[i], b_by)))
    if (kind == EGRU_ADD) {
        EGRU_COMBINE(egru_add);
    } else if (kind == EGRU_MULTIPLY && (a_shift | b_shift) >= 0) {
        EGRU_MAP(out, width, egru_mul_q30(egru_left(a[i], a_by.left), egru_left(b[i], b_by.left)));
    } else if (kind == EGRU_MULTIPLY) {
        EGRU_COMBINE(egru_mul_q30);
    } else if (kind == EGRU_SUBTRACT) {
        EGRU_COMBINE(egru_subtract);
    } else if (kind == EGRU_MAXIMUM) {
        EGRU_COMBINE(egru_max);
    } else {
        EGRU_COMBINE(egru_min);
    }
}

/* One sequence's. */
EGRU_MERGED static inline void update_units(const egru_cell *c, size_t row)
{
    int32_t *out = c->out + row * c->out_stride, *state = c->state + row * c->state_stride;
    for (size_t i = 0, at = row * c->gate_stride; i < c->width; i++, at++) {
        int32_t memory = c->reset ? egru_reset_gate(c->table, c->reset[at], out[i]) : out[i];
        int32_t fresh = egru_tanh_q24(c->table, egru_add(c->candidate[at], memory));
        int32_t update = egru_clamp(c->update[at], c->least_update, c->most_update);
        out[i] = state[i] = egru_update_gate(c->table, update, state[i], fresh);
    }
}

#include "egru_vector_ops.h"
