/* The loops of egru_vector_magnitudes.h with the DSP extension, which give its bits. A point is 8 bytes, a
 * column of the rows 72, and a row of a block 128. Most of these loops need every register. */

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings" /* each compiler that takes this assembly takes them   \
                                                       */

/* clang-format off */
#define WINDOW_FOUR                                                                                          \
    "ldm r1!, {r4-r6, r8}\n\t"                                                                               \
    "ldm r2!, {r9-r12}\n\t"                                                                                  \
    "smmulr r4, r4, r9\n\t"                                                                                  \
    "smmulr r5, r5, r10\n\t"                                                                                 \
    "smmulr r6, r6, r11\n\t"                                                                                 \
    "smmulr r8, r8, r12\n\t"                                                                                 \
    "stm r0!, {r4-r6, r8}\n\t"

/* Both loops may write up to 16 words too many. */
EGRU_APART static void dsp_apply_window(int32_t *out, const int32_t *in, const int32_t *window, size_t width,
                                        size_t size)
{
    const int32_t *const ends[] = {out + width, out + size};
    register int32_t *target __asm__("r0") = out;
    register const int32_t *source __asm__("r1") = in;
    register const int32_t *factors __asm__("r2") = window;
    register const int32_t *const *given __asm__("r3") = ends;
    __asm__ volatile(
        "ldm r3, {r3, lr}\n"
        "1:\n\t"
        FOUR_TIMES(WINDOW_FOUR)
        "cmp r0, r3\n\t"
        "blo 1b\n\t"
        "movs r1, #0\n\tmovs r2, #0\n\tmovs r4, #0\n\tmovs r5, #0\n"
        "2:\n\t"
        FOUR_TIMES("stm r3!, {r1, r2, r4, r5}\n\t")
        "cmp r3, lr\n\t"
        "blo 2b"
        : "+r"(target), "+r"(source), "+r"(factors), "+r"(given)
        :
        : CLOBBERED);
}

/* From a column's samples in r0-r3: their sum in r0, their gap in r2, and their odd point in r8 and r9. Then
 * from those in r4-r7: r4, r6, and r1 and r3, where `difference` gives the operands of r1. */
#define FOLD_EIGHT(difference)                                                                               \
    "sub r8, r0, r2\n\tadd r0, r2\n\tsub r9, r3, r1\n\tadd r1, r3\n\tsub r2, r0, r1\n\tadd r0, r1\n\t"       \
    "sub r1, " difference "\n\tadd r4, r6\n\tsub r3, r7, r5\n\tadd r5, r7\n\tsub r6, r4, r5\n\tadd r4, r5\n\t"

/* r12 walks the samples, whose legs are lr bytes apart, and r11 the columns. The stack holds three factors
 * and the end of the columns, and below those what the odd samples gave. */
EGRU_APART static void dsp_fold_columns(int32_t *rows, const int32_t *samples, size_t columns)
{
    static const int32_t factors[] = {4 * EGRU_COS_22_LESS_1, 4 * EGRU_SIN_22, 4 * EGRU_COS_45_LESS_1};
    register int32_t *target __asm__("r0") = rows;
    register const int32_t *source __asm__("r1") = samples;
    register size_t count __asm__("r2") = columns;
    register const int32_t *given __asm__("r3") = factors;
    __asm__ volatile(
        "mov r11, r0\n\t"
        "mov r12, r1\n\t"
        "lsl lr, r2, #2\n\t"
        "add r2, r2, r2, lsl #3\n\t"
        "add r6, r0, r2, lsl #3\n\t"
        "ldm r3, {r3-r5}\n\t"
        "push {r3-r7}\n"
        "1:\n\t"
        "add r8, r12, lr\n\t"
        "ldr r0, [r8]\n\tldr r4, [r8, lr, lsl #1]\n\tldr r1, [r8, lr, lsl #2]\n\tldr r2, [r8, lr, lsl #3]\n\t"
        "add r8, r8, lr, lsl #2\n\t"
        "ldr r5, [r8, lr, lsl #1]\n\tldr r3, [r8, lr, lsl #3]\n\t"
        "add r8, r8, lr, lsl #1\n\t"
        "ldr r6, [r8, lr, lsl #2]\n\tldr r7, [r8, lr, lsl #3]\n\t"
        FOLD_EIGHT("r6, r4")
        "ldrd r5, r7, [sp]\n\t"
        "smmlar r10, r8, r5, r8\n\tsmmlar r10, r9, r7, r10\n\t"
        "smmlar r9, r9, r5, r9\n\tsmmlsr r9, r8, r7, r9\n\t"
        "smmlar r8, r3, r5, r3\n\tsmmlsr r8, r1, r7, r8\n\t"
        "smmlar r1, r1, r5, r1\n\tsmmlar r1, r3, r7, r1\n\t"
        "sub r3, r0, r4\n\tadd r0, r4\n\tsub r4, r2, r6\n\tadd r5, r2, r6\n\t"
        "add r6, r10, r8\n\tadd r7, r9, r1\n\tsub r8, r10, r8\n\tsub r9, r9, r1\n\t"
        "push {r0, r3-r9}\n\t"

        "add r8, r12, lr, lsl #2\n\t"
        "ldr r4, [r12, lr, lsl #1]\n\tldr r2, [r12, lr, lsl #3]\n\tldr r0, [r12], #4\n\t"
        "ldr r1, [r8]\n\tldr r3, [r8, lr, lsl #3]\n\t"
        "add r8, r8, lr, lsl #1\n\t"
        "ldr r5, [r8]\n\tldr r6, [r8, lr, lsl #2]\n\tldr r7, [r8, lr, lsl #3]\n\t"
        FOLD_EIGHT("r4, r6")
        "add r5, r0, r4\n\tsub r0, r0, r4\n\t"
        "pop {r4, r7}\n\t"
        "strd r0, r7, [r11, #8]\n\t"
        "add r0, r5, r4\n\tsub r4, r5, r4\n\tmovs r7, #0\n\t"
        "strd r0, r7, [r11]\n\t"
        "strd r4, r7, [r11, #64]\n\t"
        "pop {r4, r5}\n\t"
        "ldr r10, [sp, #24]\n\t"
        "smmlar r4, r4, r10, r4\n\tsmmlar r5, r5, r10, r5\n\t"
        "add r0, r2, r4\n\tadd r7, r6, r5\n\tstrd r0, r7, [r11, #16]\n\t"
        "sub r0, r2, r4\n\tsub r7, r6, r5\n\tstrd r0, r7, [r11, #24]\n\t"
        "add r0, r1, r3\n\tsub r3, r3, r1\n\t"
        "smmlar r0, r0, r10, r0\n\tsmmlar r3, r3, r10, r3\n\t"
        "add r2, r8, r0\n\tadd r4, r9, r3\n\tsub r8, r8, r0\n\tsub r9, r9, r3\n\t"
        "pop {r0, r1, r3, r5}\n\t"
        "add r6, r2, r0\n\tadd r7, r4, r1\n\tstrd r6, r7, [r11, #32]\n\t"
        "add r6, r8, r5\n\tsub r7, r9, r3\n\tstrd r6, r7, [r11, #40]\n\t"
        "sub r6, r2, r0\n\tsub r7, r4, r1\n\tstrd r6, r7, [r11, #48]\n\t"
        "sub r6, r8, r5\n\tadd r7, r9, r3\n\tstrd r6, r7, [r11, #56]\n\t"
        "ldr r0, [sp, #12]\n\t"
        "add r11, #72\n\t"
        "cmp r11, r0\n\t"
        "bne 1b\n\t"
        "pop {r3-r7}"
        : "+r"(target), "+r"(source), "+r"(count), "+r"(given)
        :
        : CLOBBERED);
}

/* A butterfly of the factor 4 in r0-r10. Legs 0, 1 and 2 are in (r0, r1), (r2, r3) and (r4, r5), and the
 * twiddles of the last two in (r6, r7) and (r8, r9). `last` loads leg 3 into (r2, r3), and its twiddle into
 * (r4, r5). The other arguments are the addresses of the results. Each difference is twice the first term
 * less the sum. */
#define BUTTERFLY(last, y0, y1, y2, y3)                                                                      \
    "asr r0, r0, #2\n\tasr r1, r1, #2\n\t"                                                                   \
    "smmlar r10, r4, r8, r0\n\tsmmlsr r10, r5, r9, r10\n\t"                                                  \
    "smmlar r4, r4, r9, r1\n\tsmmlar r8, r5, r8, r4\n\t"                                                     \
    "smmulr r4, r2, r6\n\tsmmulr r2, r2, r7\n\t"                                                             \
    "smmlsr r7, r3, r7, r4\n\tsmmlar r6, r3, r6, r2\n\t"                                                     \
    "rsb r0, r10, r0, lsl #1\n\trsb r1, r8, r1, lsl #1\n\t"                                                  \
    last "\n\t"                                                                                              \
    "smmlar r9, r2, r4, r7\n\tsmmlsr r9, r3, r5, r9\n\t"                                                     \
    "smmlar r2, r2, r5, r6\n\tsmmlar r2, r3, r4, r2\n\t"                                                     \
    "rsb r7, r9, r7, lsl #1\n\trsb r6, r2, r6, lsl #1\n\t"                                                   \
    "add r4, r0, r6\n\tsub r5, r1, r7\n\tstrd r4, r5, " y1 "\n\t"                                            \
    "sub r4, r10, r9\n\tsub r5, r8, r2\n\tstrd r4, r5, " y2 "\n\t"                                           \
    "sub r4, r0, r6\n\tadd r5, r1, r7\n\tstrd r4, r5, " y3 "\n\t"                                            \
    "add r4, r10, r9\n\tadd r5, r8, r2\n\tstrd r4, r5, " y0 "\n\t"

#define ACROSS(at)                                                                                           \
    "ldrd r0, r1, [r11, #" at " - 576]\n\t"                                                                  \
    "ldrd r2, r3, [r11, #" at " + 576]\n\t"                                                                  \
    "ldrd r4, r5, [r12, #" at " - 576]\n\t"                                                                  \
    "ldm lr, {r6-r9}\n\t"                                                                                    \
    BUTTERFLY("ldrd r2, r3, [r12, #" at " + 576]\n\tldrd r4, r5, [lr, #16]", "[r11, #" at " - 576]",         \
              "[r11, #" at " + 576]", "[r12, #" at " - 576]", "[r12, #" at " + 576]")

/* The last pass across a row, whose legs are 16 columns apart. An offset reaches half as far, so r11 walks
 * between the first two legs and r12 between the others. lr walks the twiddles, and the stack holds where
 * those and a group end. */
EGRU_APART static void dsp_split_runs(int32_t *row, const int32_t *twiddles, size_t groups)
{
    register int32_t *points __asm__("r0") = row;
    register const int32_t *table __asm__("r1") = twiddles;
    register const int32_t *end __asm__("r2") = twiddles + 6 * groups;
    __asm__ volatile(
        "add r11, r0, #576\n\t"
        "mov lr, r1\n\t"
        "push {r1, r2, r7}\n"
        "1:\n\t"
        "add r0, r11, #1152\n\t"
        "str r0, [sp]\n"
        "2:\n\t"
        "add r12, r11, #2304\n\t"
        ACROSS("0") ACROSS("72") ACROSS("144") ACROSS("216")
        "ldrd r0, r1, [sp]\n\t"
        "add r11, #288\n\t"
        "cmp r11, r0\n\t"
        "bne 2b\n\t"
        "add r11, #3456\n\t"
        "add lr, #24\n\t"
        "cmp lr, r1\n\t"
        "bne 1b\n\t"
        "pop {r1, r2, r7}"
        : "+r"(points), "+r"(table), "+r"(end)
        :
        : "r3", CLOBBERED);
}

#define TWIDDLE(re, im, n) "ldr " re ", [r12, #128 * (" n ")]\n\tldr " im ", [r12, #128 * (" n ") + 64]\n\t"

#define TO_STACK(k)                                                                                          \
    "ldrd r0, r1, [r11, #72 * " k " - 540]\n\t"                                                              \
    "ldrd r2, r3, [r11, #72 * " k " - 252]\n\t"                                                              \
    "ldrd r4, r5, [r11, #72 * " k " + 36]\n\t"                                                               \
    "ldm sp, {r6-r9}\n\t"                                                                                    \
    BUTTERFLY("ldrd r2, r3, [r11, #72 * " k " + 324]\n\tldrd r4, r5, [sp, #16]", "[sp, #8 * " k " + 24]",    \
              "[sp, #8 * " k " + 56]", "[sp, #8 * " k " + 88]", "[sp, #8 * " k " + 120]")

#define TO_BLOCK(k)                                                                                          \
    "pop {r0-r5}\n\t"                                                                                        \
    TWIDDLE("r6", "r7", "3 * " k " + 3") TWIDDLE("r8", "r9", "3 * " k " + 4")                                \
    BUTTERFLY("pop {r2, r3}\n\t" TWIDDLE("r4", "r5", "3 * " k " + 5"), "[lr, #512 * " k " - 960]",           \
              "[lr, #512 * " k " - 832]", "[lr, #512 * " k " - 704]", "[lr, #512 * " k " - 576]")

/* Both passes of runs of 16 points that share a row and a block, by way of the stack. r11 and lr point into
 * the middle of a run and of its column, and r12 at its twiddles, which are 64 bytes apart. The first pass
 * copies its own. */
EGRU_APART static void dsp_finish_neighbours(int32_t *column, const int32_t *run, const int32_t *twiddles,
                                             size_t count)
{
    register int32_t *target __asm__("r0") = column;
    register const int32_t *source __asm__("r1") = run;
    register const int32_t *table __asm__("r2") = twiddles;
    register const int32_t *end __asm__("r3") = twiddles + count;
    __asm__ volatile(
        "add lr, r0, #960\n\t"
        "add r11, r1, #540\n\t"
        "mov r12, r2\n\t"
        "push {r3, r7}\n"
        "1:\n\t"
        "sub sp, #128\n\t"
        TWIDDLE("r0", "r1", "0") TWIDDLE("r2", "r3", "1") TWIDDLE("r4", "r5", "2")
        "push {r0-r5}\n\t"
        TO_STACK("0") TO_STACK("1") TO_STACK("2") TO_STACK("3")
        "add sp, #24\n\t"
        TO_BLOCK("0") TO_BLOCK("1") TO_BLOCK("2") TO_BLOCK("3")
        "ldr r3, [sp]\n\t"
        "add lr, #8\n\t"
        "add r11, #1152\n\t"
        "add r12, #4\n\t"
        "cmp r12, r3\n\t"
        "bne 1b\n\t"
        "pop {r3, r7}"
        : "+r"(target), "+r"(source), "+r"(table), "+r"(end)
        :
        : CLOBBERED);
}
/* clang-format on */

static inline void dsp_finish_runs(int32_t *blocks, const int32_t *rows, const int32_t *twiddles,
                                   egru_runs runs)
{
    for (uint32_t run = 0, count; run < runs.count; run += count) {
        uint32_t lane = run % 16, first = run - lane, along = run % runs.in_row;
        count = (uint32_t)egru_min(egru_min((int32_t)(runs.in_row - along), (int32_t)(16 - lane)),
                                   (int32_t)(runs.count - run));
        dsp_finish_neighbours(blocks + 2 * (16 * first + lane),
                              rows + 2 * (run / runs.in_row + along * 16 * EGRU_FOLDED_ROWS),
                              twiddles + 30 * first + lane, count);
    }
}

/* clang-format off */
/* x ^ (x << 2) has one leading zero fewer than x has copies of its sign bit. */
#define MODULUS_OF_NEXT                                                                                      \
    "ldr r4, [r2], #4\n\t"                                                                                   \
    "add r4, r1, r4, lsl #3\n\t"                                                                             \
    "ldrd r4, r5, [r4]\n\t"                                                                                  \
    "ssat r4, #30, r4\n\t"                                                                                   \
    "ssat r5, #30, r5\n\t"                                                                                   \
    "eor r6, r4, r4, lsl #2\n\t"                                                                             \
    "eor lr, r5, r5, lsl #2\n\t"                                                                             \
    "orr lr, r6\n\t"                                                                                         \
    "clz lr, lr\n\t"                                                                                         \
    "lsl r4, lr\n\t"                                                                                         \
    "lsl r5, lr\n\t"                                                                                         \
    "smmulr r4, r4, r4\n\t"                                                                                  \
    "smmlar r4, r5, r5, r4\n\t"                                                                              \
    "clz r6, r4\n\t"                                                                                         \
    "lsl r4, r6\n\t"                                                                                         \
    "ldr r6, [r7, r6, lsl #2]\n\t"                                                                           \
    "smmlar r5, r8, r4, r9\n\t"                                                                              \
    "smmlar r5, r5, r4, r10\n\t"                                                                             \
    "smmlar r5, r5, r4, r11\n\t"                                                                             \
    "smmlar r5, r5, r4, r12\n\t"                                                                             \
    "smmlar r5, r5, r6, r5\n\t"                                                                              \
    "lsrs r5, r5, lr\n\t"                                                                                    \
    "adc r5, r5, #0\n\t"                                                                                     \
    "str r5, [r0], #4\n\t"

/* The root's terms are in r8-r12, the scales are at r7, and the bins end at r3. An odd count of them starts
 * halfway through the loop. */
EGRU_APART static void dsp_take_moduli(int32_t *out, const int32_t *blocks, const uint32_t *places,
                                       uint32_t bins, const int32_t *terms, const int32_t *scales)
{
    const void *const rest[] = {out + bins, terms, scales};
    register int32_t *target __asm__("r0") = out;
    register const int32_t *source __asm__("r1") = blocks;
    register const uint32_t *table __asm__("r2") = places;
    register const void *const *given __asm__("r3") = rest;
    __asm__ volatile(
        "push {r7}\n\t"
        "ldm r3, {r3, r4, r7}\n\t"
        "ldm r4, {r8-r12}\n\t"
        "sub r4, r3, r0\n\t"
        "tst r4, #4\n\t"
        "bne 2f\n"
        "1:\n\t"
        MODULUS_OF_NEXT
        "2:\n\t"
        MODULUS_OF_NEXT
        "cmp r0, r3\n\t"
        "bne 1b\n\t"
        "pop {r7}"
        : "+r"(target), "+r"(source), "+r"(table), "+r"(given)
        :
        : CLOBBERED);
}
/* clang-format on */

#pragma GCC diagnostic pop
