/* Cortex-M4, M7 and M33, whose DSP instructions multiply and add two 16-bit pairs at once. */
#include "egru_backends.h"

#ifdef EGRU_DSP
#include <arm_acle.h>

#include "egru_in_place.h"
#include "egru_plain_groups.h"
#include "egru_scalar_lanes.h"

enum { MOST_SHORT_COLUMNS = 40 };

/* The loops that an inlined step calls too. */
void egru_multiply_column(row_run *run);
void egru_multiply_paired(row_run *run);
void egru_multiply_short(row_run *run);
void egru_update_dsp(const egru_cell *cell, uint32_t count);

/* The compilers' own functions offer no rotation, nor any packing. */
static inline int32_t add_four(int32_t sum, int32_t weights, int32_t even_x, int32_t odd_x)
{
    int32_t odd;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(weights));
    return __smlad(odd, odd_x, __smlad(__sxtb16(weights), even_x, sum));
}

static inline void add_dots(int32_t sums[GROUP], const int8_t *weights, size_t stride, const int16_t *x,
                            size_t columns)
{
    const int8_t *w0 = weights, *w1 = w0 + stride, *w2 = w1 + stride, *w3 = w2 + stride;
    int32_t s0 = sums[0], s1 = sums[1], s2 = sums[2], s3 = sums[3];
    const int16_t *end = x + columns / 4 * 4;
    for (; x != end; x += 4, w0 += 4, w1 += 4, w2 += 4, w3 += 4) {
        int32_t even, odd = egru_load_word(x + 2);
        __asm__("pkhbt %0, %2, %1, lsl #16\n\tpkhtb %1, %1, %2, asr #16"
                : "=&r"(even), "+r"(odd)
                : "r"(egru_load_word(x)));
        s0 = add_four(s0, egru_load_word(w0), even, odd);
        s1 = add_four(s1, egru_load_word(w1), even, odd);
        s2 = add_four(s2, egru_load_word(w2), even, odd);
        s3 = add_four(s3, egru_load_word(w3), even, odd);
    }
    EGRU_ROLLED
    for (end += columns % 4; x != end; x++) {
        s0 = egru_add(s0, *w0++ * *x);
        s1 = egru_add(s1, *w1++ * *x);
        s2 = egru_add(s2, *w2++ * *x);
        s3 = egru_add(s3, *w3++ * *x);
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

#ifndef EGRU_INLINING
/* clang-format off */
#define TWO_ROWS(word, x, low, high)                                                                         \
    "smlad " low ", " word ", " x ", " low "\n\t"                                                            \
    "sxtb16 " word ", " word ", ror #8\n\t"                                                                  \
    "smlad " high ", " word ", " x ", " high "\n\t"

#define FOUR_COLUMNS /* 14 instructions of 4 bytes */                                                        \
    "ldm r12!, {r4, r5}\n\t"                                                                                 \
    "ldm lr!, {r6, r8, r9, r10}\n\t"                                                                         \
    TWO_ROWS("r6", "r4", "r0", "r1") TWO_ROWS("r8", "r4", "r2", "r3")                                        \
    TWO_ROWS("r9", "r5", "r0", "r1") TWO_ROWS("r10", "r5", "r2", "r3")

/* Stores the sums r0-r3. r5, r6 and r8-r11 hold the first fields of a run, whose pointers it moves on. The
 * flags stay as they are. */
#define FINISH_GROUP                                                                                         \
    "ldrd r4, r12, [r5]\n\t"                                                                                 \
    "smulwb r0, r0, r4\n\t"                                                                                  \
    "smulwt r1, r1, r4\n\t"                                                                                  \
    "smulwb r2, r2, r12\n\t"                                                                                 \
    "smulwt r3, r3, r12\n\t"                                                                                 \
    "asr r0, r0, r9\n\t"                                                                                     \
    "asr r1, r1, r9\n\t"                                                                                     \
    "asr r2, r2, r9\n\t"                                                                                     \
    "asr r3, r3, r9\n\t"                                                                                     \
    "ldrd r4, r12, [r6]\n\t"                                                                                 \
    "add r0, r4\n\t"                                                                                         \
    "add r1, r12\n\t"                                                                                        \
    "ldrd r4, r12, [r6, #8]\n\t"                                                                             \
    "add r2, r4\n\t"                                                                                         \
    "add r3, r12\n\t"                                                                                        \
    "add r5, r10\n\t"                                                                                        \
    "add r6, r11\n\t"                                                                                        \
    "stm r8!, {r0-r3}\n\t"

/* A matrix of one column, as an audio effect's first is. */
EGRU_APART void egru_multiply_column(row_run *run)
{
    register row_run *fields __asm__("r0") = run;
    __asm__ volatile(
        "ldm r0, {r5, r6, r8-r12, lr}\n\t"
        "ldr r1, [r0, #36]\n\t"
        "push {r0, r7, r12}\n\t"
        "ldrh r7, [r1]\n"
        "1:\n\t"
        "ldr r2, [lr], #4\n\t"
        "sxtb16 r3, r2, ror #8\n\t"
        "eor r2, r2, #0x80808080\n\t"
        "sxtb16 r2, r2\n\t"
        "smulbb r0, r2, r7\n\t"
        "smulbb r1, r3, r7\n\t"
        "smultb r2, r2, r7\n\t"
        "smultb r3, r3, r7\n\t"
        "ldr r12, [sp, #8]\n\t"
        "cmp r8, r12\n\t"
        FINISH_GROUP
        "bne 1b\n\t"
        "pop {r0, r7, r12}\n\t"
        "stm r0, {r5, r6, r8}\n\t"
        "str lr, [r0, #28]"
        : "+r"(fields)
        :
        : "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "cc", "memory");
}

/* EGRU_PAIRED weights. One sum takes each 16-bit word as it is and another its high byte, which saves half the
 * widening; the low row is recovered from the two at the end, modulo 2^32.
 *
 * The loop needs every register: r0-r3 the sums, r7 the run, r11 the end of x, r12 x, lr the weights. The stack
 * holds what a group starts from: the four sums, the end of x's whole blocks, x, and where to enter the unrolled
 * loop. Above those are where to go after that loop, the end of x, whether this pass is the residual's, and how
 * many columns are left out. */
EGRU_APART void egru_multiply_paired(row_run *run)
{
    register row_run *fields __asm__("r0") = run;
    __asm__ volatile(
        ".balign 4\n\t"               /* adr counts from a word boundary, and -Os may begin a function off one */
        "mov r12, r7\n\t"
        "mov r7, r0\n\t"
        "add r0, #28\n\t"
        "ldm r0, {r0, r1, r5, r6, r11}\n\t" /* weights, residual, x, columns, stride */
        "mov lr, r0\n\t"
        "add r9, r5, r6, lsl #1\n\t"
        "mov r4, r9\n\t"
        "movs r0, #0\n\t"             /* the low rows are stored with 128 added, so their sums start lower */
        "adr.w r8, 4f + 1\n\t"
        "cbz r1, 10f\n\t"
        "str lr, [r7, #32]\n\t"       /* a residual goes first, and its field holds the weights meanwhile */
        "mov lr, r1\n\t"
        "mov r10, #1\n\t"
        "adr.w r8, 41f + 1\n"
        "10:\n\t"
        "subs r11, r11, r6\n\t"       /* the columns that are left out */
        "beq 15f\n\t"
        "adr.w r8, 9f + 1\n"
        "15:\n\t"
        "ands r1, r6, #3\n\t"
        "beq 12f\n\t"
        "adr.w r8, 3f + 1\n"
        "11:\n\t"
        "ldrsh r2, [r4, #-2]!\n\t"
        "add r0, r2\n\t"
        "subs r1, #1\n\t"
        "bne 11b\n"
        "12:\n\t"
        "lsrs r2, r6, #2\n\t"
        "mov r6, r8\n\t"
        "beq 14f\n\t"
        "negs r2, r2\n\t"
        "and r2, r2, #3\n\t"
        "movs r1, #56\n\t"            /* the bytes of FOUR_COLUMNS */
        "adr.w r6, 2f + 1\n\t"
        "mla r6, r2, r1, r6\n\t"
        "push {r4}\n\t"
        "mov r3, #0x10001\n"
        "13:\n\t"
        "ldmdb r4!, {r1, r2}\n\t"
        "smlad r0, r1, r3, r0\n\t"
        "smlad r0, r2, r3, r0\n\t"
        "cmp r4, r5\n\t"
        "bne 13b\n\t"
        "pop {r4}\n"
        "14:\n\t"
        "movs r1, #0\n\t"
        "sub r0, r1, r0, lsl #7\n\t"
        "mov r2, r0\n\t"
        "movs r3, #0\n\t"
        "push {r0-r6, r8-r12}\n"
        "1:\n\t"
        "ldm sp, {r0-r3, r11, r12, pc}\n"
        "2:\n\t"
        FOUR_COLUMNS FOUR_COLUMNS FOUR_COLUMNS FOUR_COLUMNS
        "cmp r12, r11\n\t"
        "bne 2b\n\t"
        "ldr pc, [sp, #28]\n"
        "3:\n\t"                      /* a last column, whose word holds all four rows */
        "ldrh r4, [r12], #2\n\t"
        "ldr r5, [lr], #4\n\t"
        "smlabb r0, r5, r4, r0\n\t"
        "smlatb r2, r5, r4, r2\n\t"
        "sxtb16 r5, r5, ror #8\n\t"
        "smlabb r1, r5, r4, r1\n\t"
        "smlatb r3, r5, r4, r3\n\t"
        "ldr r5, [sp, #32]\n\t"
        "cmp r12, r5\n\t"
        "bne 3b\n"
        "9:\n\t"
        "ldr r4, [sp, #40]\n\t"
        "add lr, lr, r4, lsl #2\n"
        "41:\n\t"
        "ldr r4, [r7, #32]\n\t"
        "cbnz r4, 6f\n"
        "4:\n\t"
        "sub r0, r0, r1, lsl #8\n\t"
        "sub r2, r2, r3, lsl #8\n\t"
        "ldm r7, {r5, r6, r8-r12}\n\t" /* factors, addends, out, shift, the two steps, last */
        "cmp r8, r12\n\t"
        FINISH_GROUP
        "stm r7, {r5, r6, r8}\n\t"
        "bne 1b\n\t"
        "b 7f\n"

        "6:\n\t"                      /* the residual and the weights take turns */
        "str lr, [r7, #32]\n\t"
        "mov lr, r4\n\t"
        "ldr r4, [sp, #36]\n\t"
        "eors r4, r4, #1\n\t"
        "str r4, [sp, #36]\n\t"
        "bne 4b\n\t"
        "sub r0, r0, r1, lsl #8\n\t"
        "sub r2, r2, r3, lsl #8\n\t"
        "ldr r4, [sp]\n\t"
        "asrs r1, r1, #8\n\t"
        "asrs r3, r3, #8\n\t"
        "add r0, r4, r0, asr #8\n\t"
        "add r2, r4, r2, asr #8\n\t"
        "add r0, r0, r1, lsl #8\n\t"
        "add r2, r2, r3, lsl #8\n\t"
        "add r4, sp, #16\n\t"
        "ldm r4, {r11, r12, pc}\n"

        "7:\n\t"
        "ldr r4, [r7, #32]\n\t"
        "cbz r4, 8f\n\t"
        "str lr, [r7, #32]\n\t"
        "mov lr, r4\n"
        "8:\n\t"
        "str lr, [r7, #28]\n\t"
        "add sp, #44\n\t"
        "pop {r7}"
        : "+r"(fields)
        :
        : "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "cc", "memory");
}

/* Scales two sums by their factors, which r4 moves left so that they take in the shift, and adds their addends. */
#define FINISH_TWO(low, high)                                                                                \
    "ldr r5, [r6], #4\n\t"                                                                                   \
    "ldm r8!, {r10, r12}\n\t"                                                                                \
    "smulbb r7, r5, r4\n\t"                                                                                  \
    "smmla " low ", " low ", r7, r10\n\t"                                                                    \
    "smultb r7, r5, r4\n\t"                                                                                  \
    "smmla " high ", " high ", r7, r12\n\t"

/* The same for rows so short that the rest of a group would cost as much as its multiplies, as a low rank's are.
 * r11 points at `sums`. */
EGRU_APART void egru_multiply_short(row_run *run)
{
    int32_t total = 0;
    for (size_t i = 0; i < run->columns; i += 4)
        total = __smlad(egru_load_word(run->x + i), 0x10001, __smlad(egru_load_word(run->x + i + 2), 0x10001, total));
    struct {
        int32_t unit, *last;
        const int16_t *factors;
        const int32_t *addends;
        int32_t *out, sums[GROUP];
        const int16_t *x;
        uintptr_t entry; /* at first, how many bytes of the loop to pass */
        const int8_t *weights;
    } held = {1 << (16 - run->shift), run->last, run->factors, run->addends, run->out, {-128 * total, 0, -128 * total, 0},
              run->x, (MOST_SHORT_COLUMNS - run->columns) / 4 * 56, run->weights};
    register int32_t *sums __asm__("r0") = held.sums;
    __asm__ volatile(
        ".balign 4\n\t"
        "mov r11, r0\n\t"
        "push {r7}\n\t"
        "ldrd r1, lr, [r11, #20]\n\t"
        "adr.w r2, 2f + 1\n\t"
        "add r1, r2\n\t"
        "str r1, [r11, #20]\n"
        "1:\n\t"
        "ldm r11, {r0-r3, r12, pc}\n"
        "2:\n\t"
        ".rept 10\n\t" FOUR_COLUMNS ".endr\n\t"
        "sub r0, r0, r1, lsl #8\n\t"
        "sub r2, r2, r3, lsl #8\n\t"
        "ldmdb r11, {r4-r6, r8, r9}\n\t"
        "cmp r9, r5\n\t"
        FINISH_TWO("r0", "r1") FINISH_TWO("r2", "r3")
        "stm r9!, {r0-r3}\n\t"
        "stmdb r11, {r6, r8, r9}\n\t"
        "bne 1b\n\t"
        "str lr, [r11, #24]\n\t"
        "pop {r7}"
        : "+r"(sums)
        :
        : "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "cc", "memory");
    run->factors = held.factors, run->addends = held.addends, run->out = held.out, run->weights = held.weights;
}
/* clang-format on */
#endif

static inline int has_short_rows(const row_run *run)
{
    return run->stride <= MOST_SHORT_COLUMNS && run->stride % 4 == 0 && run->columns == run->stride &&
           !run->residual && run->factor_step && run->addend_step && run->shift >= 2 && run->shift <= 16;
}

static inline void take_groups(row_run *run, const egru_matrix *matrix, size_t first)
{
    if (egru_encoding_of(matrix) != EGRU_PAIRED) {
        if (EGRU_HAS(UNPAIRED))
            take_plain_groups(run);
        else
            take_rows(run, (size_t)(run->last - run->out) + GROUP);
        return;
    }
    if (EGRU_HAS(ONE_COLUMN) && run->stride == 1 && !run->residual) {
        egru_multiply_column(run);
        return;
    }
    if (EGRU_HAS(SHORT_ROWS) && has_short_rows(run)) {
        egru_multiply_short(run);
        return;
    }
    /* Here a column takes GROUP bytes, where in the rows that are left over it takes one. */
    size_t more = (GROUP - 1) * first;
    run->weights += more;
    if (more && run->residual)
        run->residual += more;
    egru_multiply_paired(run);
    run->weights -= more;
    if (more && run->residual)
        run->residual -= more;
}

/* clang-format off */
#define NARROWED(word) "add " word ", lr\n\tasr " word ", " word ", %[shift]\n\tssat " word ", #16, " word "\n\t"

/* It goes four at a time, into the padding. */
static void narrow(const egru_operand *operand, const int32_t *in, size_t stride)
{
    int16_t *out = operand->data;
    uint32_t width = operand->width;
    int32_t shift = *operand->shifts = egru_narrowing_shift(operand, magnitude_of(in, width));
    (void)stride; /* a lean build has one vector */
    __asm__ volatile(
        "mov lr, #1\n\t"
        "lsl lr, lr, %[shift]\n\t"
        "lsr lr, lr, #1\n"
        "1:\n\t"
        "ldm %[in]!, {r4-r6, r12}\n\t"
        NARROWED("r4") NARROWED("r5") NARROWED("r6") NARROWED("r12")
        "pkhbt r4, r4, r5, lsl #16\n\t"
        "pkhbt r5, r6, r12, lsl #16\n\t"
        "stm %[out]!, {r4, r5}\n\t"
        "subs %[width], #4\n\t"
        "bgt 1b"
        : [in] "+&r"(in), [out] "+&r"(out), [width] "+&r"(width)
        : [shift] "r"(shift)
        : "r4", "r5", "r6", "r12", "lr", "cc", "memory");
}
/* clang-format on */

#ifndef EGRU_INLINING
/* clang-format off */
/* egru_sigmoid_tail of r0, whose sign is in the flags and stays there. The mantissa is the low half of r0, and
 * the shift is r1. r8 is the table, and r9 a half for rounding. */
#define SIGMOID_TAIL                                                                                         \
    "it mi\n\t"                                                                                              \
    "negmi r0, r0\n\t"                                                                                       \
    "lsr r1, r0, #16\n\t"                                                                                    \
    "eor r0, r0, #0x8000\n\t"                                                                                \
    "usat r2, #4, r1\n\t"                                                                                    \
    "usat r1, #5, r1\n\t"                                                                                    \
    "add r2, r8, r2, lsl #1\n\t"                                                                             \
    "ldrh r3, [r2, #96]\n\t"                                                                                 \
    "ldrh r4, [r2, #64]\n\t"                                                                                 \
    "smlabb r3, r0, r3, r9\n\t"                                                                              \
    "add r3, r4, r3, asr #15\n\t"                                                                            \
    "ldrh r4, [r2, #32]\n\t"                                                                                 \
    "ldrh r2, [r2]\n\t"                                                                                      \
    "smlabb r3, r0, r3, r9\n\t"                                                                              \
    "add r3, r4, r3, asr #15\n\t"                                                                            \
    "smlabb r3, r0, r3, r9\n\t"                                                                              \
    "add r0, r2, r3, asr #15\n\t"

/* egru_update_scalar, which compilers cannot keep in the registers. r5 carries a unit's value from gate to gate;
 * r6, r7 and r10 walk the three gates, r11 the output and r12 the state, up to lr. */
EGRU_APART void egru_update_dsp(const egru_cell *cell, uint32_t count)
{
    register const egru_cell *fields __asm__("r0") = cell;
    (void)count; /* a lean build has one sequence */
    __asm__ volatile(
        "ldrd r1, r2, [r0, #40]\n\t"  /* the update gate's bounds, after a word that is 0 if there are none */
        "ldr lr, [r0, #36]\n\t"
        "ldr r12, [r0, #28]\n\t"
        "ldr r11, [r0, #20]\n\t"
        "ldrd r8, r6, [r0]\n\t"
        "mov r3, r7\n\t"
        "ldrd r7, r10, [r0, #8]\n\t"
        "mov r9, #0x4000\n\t"
        "add lr, r12, lr, lsl #2\n\t"
        "mvn r0, #0x80000000\n\t"
        "eor r4, r1, #0x80000000\n\t"
        "eor r0, r0, r2\n\t"
        "orr r0, r0, r4\n\t"
        "push {r0-r3}\n"
        "1:\n\t"
        "ldr r5, [r11]\n\t"
        "cbz r6, 2f\n\t"
        "ldr r0, [r6], #4\n\t"
        "cmp r0, #0\n\t"
        SIGMOID_TAIL
        "ubfx r0, r0, #1, #15\n\t"
        "smulwb r0, r5, r0\n\t"
        "lsl r0, r0, #1\n\t"
        "asr r0, r0, r1\n\t"
        "ite mi\n\t"
        "movmi r5, r0\n\t"
        "subpl r5, r5, r0\n"
        "2:\n\t"
        "ldr r0, [r10], #4\n\t"
        "adds r0, r0, r5\n\t"
        SIGMOID_TAIL
        "uxth r0, r0\n\t"
        "lsl r0, r0, #9\n\t"
        "lsr r0, r0, r1\n\t"
        "rsb r5, r0, #0x1000000\n\t"
        "it mi\n\t"
        "negmi r5, r5\n\t"
        "ldr r0, [r7], #4\n\t"
        "ldr r1, [sp]\n\t"
        "cbnz r1, 4f\n"
        "3:\n\t"
        "cmp r0, #0\n\t"
        SIGMOID_TAIL
        "ldr r2, [r12]\n\t"
        "ubfx r0, r0, #1, #15\n\t"
        "sub r3, r5, r2\n\t"
        "smulwb r0, r3, r0\n\t"
        "lsl r0, r0, #2\n\t"
        "asr r0, r0, r1\n\t"
        "add r0, r0, #1\n\t"
        "ite mi\n\t"
        "submi r5, r5, r0, asr #1\n\t"
        "addpl r5, r2, r0, asr #1\n\t"
        "str r5, [r11], #4\n\t"
        "str r5, [r12], #4\n\t"
        "cmp r12, lr\n\t"
        "bne 1b\n\t"
        "b 5f\n"
        "4:\n\t"
        "ldrd r1, r2, [sp, #4]\n\t"
        "cmp r0, r1\n\t"
        "it lt\n\t"
        "movlt r0, r1\n\t"
        "cmp r0, r2\n\t"
        "it gt\n\t"
        "movgt r0, r2\n\t"
        "b 3b\n"
        "5:\n\t"
        "pop {r0-r2, r7}"
        : "+r"(fields)
        :
        : "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "cc", "memory");
}
/* clang-format on */
#endif

#if defined(__ARM_FP) && __ARM_FP & 4
typedef union single {
    float value;
    uint32_t bits;
} single;

static inline float float_of(uint32_t bits)
{
    single number = {.bits = bits};
    return number.value;
}

static int32_t from_floats(int32_t *out, const void *in, const uint32_t *offsets, const uint32_t *scales,
                           uint32_t width)
{
    uint32_t largest = 0;
    const int32_t *next = in;
    for (int32_t *to = out; to != out + width; to++) {
        single scaled = {(float_of((uint32_t)egru_load_word(next++)) - float_of(*offsets++)) *
                         float_of(*scales++)};
        *to = (int32_t)scaled.bits;
        largest = scaled.bits << 1 > largest ? scaled.bits << 1 : largest;
    }
    int32_t exponent = egru_input_exponent(largest >> 1);
    if (exponent == EGRU_INFINITE)
        return exponent;
    for (int32_t *to = out; to != out + width; to++)
        *to = (int32_t)(float_of((uint32_t)*to) * float_of(egru_power_of_two(-exponent)));
    return exponent;
}

static void to_floats(void *out, const int32_t *in, uint32_t width, int32_t exponent)
{
    if (!egru_is_plain_exponent(exponent)) {
        egru_to_floats_scalar(out, in, width, exponent);
        return;
    }
    for (uint32_t i = 0; i < width; i++) {
        single number = {(float)in[i] * float_of(egru_power_of_two(exponent))};
        memcpy(__builtin_assume_aligned((uint32_t *)out + i, 4), &number.bits, sizeof number);
    }
}

#define FROM_FLOATS from_floats
#define TO_FLOATS to_floats
#else
#define FROM_FLOATS egru_from_floats_scalar
#define TO_FLOATS egru_to_floats_scalar
#endif

#ifdef EGRU_INLINING
#include "egru_unrolled.h"
#define egru_lanes_magnitude unrolled_magnitude /* in the table of lanes */
#define egru_lanes_shift unrolled_shift
static const egru_backend inlined_backend =
    IN_PLACE_BACKEND("dsp", unrolled_narrow, unrolled_linear, unrolled_update, FROM_FLOATS, TO_FLOATS);
#else
const egru_backend egru_dsp_backend =
    IN_PLACE_BACKEND("dsp", narrow, linear, egru_update_dsp, FROM_FLOATS, TO_FLOATS);
#endif
#endif
