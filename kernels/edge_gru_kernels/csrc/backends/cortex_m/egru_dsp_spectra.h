/* The inner loops of a spectrum with the DSP extension, whose rounding multiply also adds. They give the bits
 * of the shared loops that call them. */

/* By a loop whose operands are in r0-r3. It saves r7 itself, which may be the frame pointer. */
#define CLOBBERED "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "lr", "cc", "memory"

/* Compilers size assembly by its lines, so the assembler's own repeats would mislead them. */
#define FOUR_TIMES(lines) lines lines lines lines
#define EACH_OF_FOUR(lines) lines("r4") lines("r5") lines("r6") lines("r8")

/* sum + a * b / 2^32, rounded half up */
static inline int32_t add_high(int32_t sum, int32_t a, int32_t b)
{
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
}

static inline int32_t high(int32_t a, int32_t b)
{
    int32_t result;
    __asm__("smmulr %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

/* `norms` for the 2-norm, of sizes under 2^30. `terms` are square_root's. */
static inline int32_t dsp_norm(int32_t a, int32_t b, const int32_t *terms)
{
    const int32_t over_root_2 = 4 * (759250125 - EGRU_ONE_Q30); /* less one, in Q32 */
    if (!(a | b))
        return 0;
    int32_t zeros = __builtin_clz((uint32_t)(a | b)) - 1;
    a <<= zeros, b <<= zeros;
    int32_t size = add_high(high(a, a), b, b) >> 1, leading = __builtin_clz((uint32_t)size);
    int32_t x = egru_add(egru_left(size, leading), EGRU_ONE_Q30), root = terms[0];
    EACH(i, 5) root = add_high(terms[i + 1], root * 4, x);
    if (leading == 3)
        root = add_high(root, root, over_root_2);
    else if (leading == 4)
        root -= root >> 1;
    uint32_t twice = (uint32_t)add_high(root, root, over_root_2) << 2 >> zeros;
    return (int32_t)(twice - (twice >> 1));
}

/* clang-format off */
/* (re, im) = (sum_re, sum_im) + (r6, r7) * (r4, r5) */
#define ADD_TURNED(re, im, sum_re, sum_im)                                                                   \
    "smmlar " re ", r6, r4, " sum_re "\n\t"                                                                  \
    "smmlar " im ", r6, r5, " sum_im "\n\t"                                                                  \
    "smmlsr " re ", r7, r5, " re "\n\t"                                                                      \
    "smmlar " im ", r7, r4, " im "\n\t"

/* radix_pass for the factor 4. Each difference is twice the first term less the sum.
 *
 * The loop needs every register: r0 and r1 walk the points. The stack holds a quarter in Q32, the bytes between
 * the legs that are read, three twiddles in Q32, their place in the table, where they stop applying, the bytes
 * between the legs that are written and between the table's rows, and the end of the first leg. */
EGRU_APART static void dsp_pass_of_four(int32_t *to, const int32_t *from, const int32_t *twiddles, size_t done,
                                        size_t left)
{
    const size_t sizes[] = {8 * left, 8 * left * done, 4 * done};
    register const int32_t *source __asm__("r0") = from;
    register int32_t *target __asm__("r1") = to;
    register const int32_t *table __asm__("r2") = twiddles;
    register const size_t *given __asm__("r3") = sizes;
    __asm__ volatile(
        "ldm r3, {r3-r5}\n\t"
        "add r6, r1, r4\n\t"
        "push {r2-r7}\n\t"
        "mov r2, #0x40000000\n\t"
        "push {r2-r9}\n"
        "1:\n\t"
        "ldr r8, [sp, #32]\n\t"
        "ldr r10, [sp, #44]\n\t"
        "add r9, r1, r3\n\t"
        "add r11, r8, r10\n\t"
        "ldr r2, [r8, r10, lsl #1]\n\t"
        "ldr r3, [r11, r10, lsl #1]\n\t"
        "ldr r6, [r8, r10, lsl #2]\n\t"
        "ldr r7, [r11, r10, lsl #2]\n\t"
        "ldr r4, [r8], #4\n\t"
        "ldr r5, [r11]\n\t"
        "lsls r2, #2\n\tlsls r3, #2\n\tlsls r4, #2\n\tlsls r5, #2\n\tlsls r6, #2\n\tlsls r7, #2\n\t"
        "add r10, sp, #8\n\t"
        "stm r10, {r2-r9}\n"
        "2:\n\t"
        "ldm sp, {r2-r5}\n\t"
        "add r12, r0, r3\n\t"
        "add r6, r12, r3\n\t"
        "add lr, r6, r3\n\t"
        "ldrd r6, r7, [r6]\n\t"
        "ldrd r8, r9, [r0], #8\n\t"
        "smmulr r8, r8, r2\n\t"
        "smmulr r9, r9, r2\n\t"
        ADD_TURNED("r10", "r11", "r8", "r9")
        "rsb r8, r10, r8, lsl #1\n\t"
        "rsb r9, r11, r9, lsl #1\n\t"
        "ldrd r6, r7, [r12]\n\t"
        "ldrd r4, r5, [sp, #16]\n\t"
        "smmulr r2, r6, r4\n\t"
        "smmulr r3, r6, r5\n\t"
        "smmlsr r2, r7, r5, r2\n\t"
        "smmlar r3, r7, r4, r3\n\t"
        "ldrd r6, r7, [lr]\n\t"
        "ldrd r4, r5, [sp, #24]\n\t"
        ADD_TURNED("r12", "lr", "r2", "r3")
        "rsb r2, r12, r2, lsl #1\n\t"
        "rsb r3, lr, r3, lsl #1\n\t"
        "ldrd r6, r7, [sp, #36]\n\t"
        "add r4, r10, r12\n\t"
        "add r5, r11, lr\n\t"
        "sub r10, r10, r12\n\t"
        "sub r11, r11, lr\n\t"
        "add r12, r1, r7\n\t"
        "stm r1!, {r4, r5}\n\t"
        "add r4, r8, r3\n\t"
        "sub r5, r9, r2\n\t"
        "strd r4, r5, [r12]\n\t"
        "add r12, r7\n\t"
        "strd r10, r11, [r12]\n\t"
        "sub r4, r8, r3\n\t"
        "add r5, r9, r2\n\t"
        "add r12, r7\n\t"
        "strd r4, r5, [r12]\n\t"
        "cmp r1, r6\n\t"
        "bne 2b\n\t"
        "ldr r3, [sp, #4]\n\t"
        "ldr r4, [sp, #48]\n\t"
        "add r2, r3, r3, lsl #1\n\t"
        "add r0, r2\n\t"
        "cmp r1, r4\n\t"
        "bne 1b\n\t"
        "add sp, #52\n\t"
        "pop {r7}"
        : "+r"(source), "+r"(target), "+r"(table), "+r"(given)
        :
        : CLOBBERED);
}

/* Likewise for the factor 2, which only a first pass has. x - (x >> 1) is half of x, rounded up. */
EGRU_APART static void dsp_pass_of_two(int32_t *to, const int32_t *from, size_t left)
{
    const int32_t *later = from + 2 * left;
    int32_t *gaps = to + 2 * left;
    __asm__ volatile(
        "1:\n\t"
        "ldm %[from]!, {r8, r9}\n\t"
        "ldm %[later]!, {r10, r12}\n\t"
        "sub r8, r8, r8, asr #1\n\t"
        "sub r9, r9, r9, asr #1\n\t"
        "sub r10, r10, r10, asr #1\n\t"
        "sub r12, r12, r12, asr #1\n\t"
        "add r8, r10\n\t"
        "add r9, r12\n\t"
        "stm %[to]!, {r8, r9}\n\t"
        "sub r8, r8, r10, lsl #1\n\t"
        "sub r9, r9, r12, lsl #1\n\t"
        "stm %[gaps]!, {r8, r9}\n\t"
        "subs %[left], #1\n\t"
        "bne 1b"
        : [from] "+&r"(from), [later] "+&r"(later), [to] "+&r"(to), [gaps] "+&r"(gaps), [left] "+&r"(left)
        :
        : "r8", "r9", "r10", "r12", "cc", "memory");
}

/* untangle, forwards. r0 and r12 walk the bins from both ends, and r1 and r3 the points. lr is the bytes from a
 * real part to an imaginary one, and r7 those from a cosine to a sine. */
EGRU_APART static void dsp_untangle(int32_t *bins, const int32_t *from, const int32_t *cosines, size_t points)
{
    register int32_t *target __asm__("r0") = bins;
    register const int32_t *source __asm__("r1") = from;
    register const int32_t *table __asm__("r2") = cosines;
    register size_t count __asm__("r3") = points;
    __asm__ volatile(
        "push {r7}\n\t"
        "add r12, r0, r3, lsl #2\n\t"
        "add lr, r3, #1\n\t"
        "lsl lr, lr, #2\n\t"
        "lsrs r7, r3, #1\n\t"
        "adds r7, #1\n\t"
        "lsls r7, #2\n\t"
        "add r3, r1, r3, lsl #3\n"
        "1:\n\t"
        "ldm r1!, {r4, r5}\n\t"
        "ldrd r6, r8, [r3], #-8\n\t"
        "add r4, r6\n\t"
        "rsb r6, r4, r6, lsl #1\n\t"
        "add r5, r8\n\t"
        "sub r8, r5, r8, lsl #1\n\t"
        "mov r9, #0x40000000\n\t"
        "smmulr r4, r4, r9\n\t"
        "smmulr r8, r8, r9\n\t"
        "ldr r9, [r2, r7]\n\t"
        "lsl r9, r9, #2\n\t"
        "smmlsr r10, r6, r9, r4\n\t"
        "smmlar r11, r5, r9, r8\n\t"
        "ldr r9, [r2], #4\n\t"
        "lsl r9, r9, #2\n\t"
        "smmlar r10, r5, r9, r10\n\t"
        "smmlar r11, r6, r9, r11\n\t"
        "rsb r4, r10, r4, lsl #1\n\t"
        "sub r8, r11, r8, lsl #1\n\t"
        "str r8, [r12, lr]\n\t"
        "str r4, [r12], #-4\n\t"
        "str r11, [r0, lr]\n\t"
        "str r10, [r0], #4\n\t"
        "cmp r0, r12\n\t"
        "bls 1b\n\t"
        "pop {r7}"
        : "+r"(target), "+r"(source), "+r"(table), "+r"(count)
        :
        : CLOBBERED);
}

/* A filterbank's sums. lr walks the filters, r3 the weights and r2 a row's operands. The stack holds the half
 * from which a sum starts, in two words, then the operand, the next result, a sum's two shifts and the
 * results' end. */
EGRU_APART static void dsp_filterbank(int32_t *out, uint32_t width, const int32_t *in, int32_t left,
                                      const egru_filter *filters, const int32_t *weights)
{
    const uint32_t fields[] = {1u << 29 >> left, 0, (uintptr_t)in, (uintptr_t)out, (uint32_t)(30 - left),
                               (uint32_t)(2 + left), (uintptr_t)(out + width)};
    register const uint32_t *given __asm__("r0") = fields;
    register const egru_filter *rows __asm__("r1") = filters;
    register const int32_t *table __asm__("r3") = weights;
    __asm__ volatile(
        "mov lr, r1\n\t"
        "ldm r0, {r0-r2, r4-r6, r8}\n\t"
        "mov r9, r7\n\t"
        "push {r0-r2, r4-r6, r8, r9}\n"
        "1:\n\t"
        "ldm sp, {r0-r2}\n\t"
        "ldm lr!, {r4, r12}\n\t"
        "add r2, r2, r4, lsl #2\n\t"
        "lsrs r12, #1\n\t"
        "bcc 2f\n\t"
        "ldr r4, [r2], #4\n\tldr r8, [r3], #4\n\t"
        "smlal r0, r1, r4, r8\n"
        "2:\n\t"
        "lsrs r12, #1\n\t"
        "bcc 3f\n\t"
        "ldm r2!, {r4, r5}\n\tldm r3!, {r8, r9}\n\t"
        "smlal r0, r1, r4, r8\n\tsmlal r0, r1, r5, r9\n"
        "3:\n\t"
        "beq 5f\n"
        "4:\n\t"
        "ldm r2!, {r4-r7}\n\tldm r3!, {r8-r11}\n\t"
        "smlal r0, r1, r4, r8\n\tsmlal r0, r1, r5, r9\n\tsmlal r0, r1, r6, r10\n\tsmlal r0, r1, r7, r11\n\t"
        "subs r12, #1\n\t"
        "bne 4b\n"
        "5:\n\t"
        "ldm sp, {r4-r10}\n\t"
        "lsr r0, r8\n\t"
        "lsl r1, r9\n\t"
        "orr r0, r1\n\t"
        "str r0, [r7], #4\n\t"
        "str r7, [sp, #12]\n\t"
        "cmp r7, r10\n\t"
        "bne 1b\n\t"
        "add sp, #28\n\t"
        "pop {r7}"
        : "+r"(given), "+r"(rows), "+r"(table)
        :
        : "r2", CLOBBERED);
}

#define UNFLOATED(x)                                                                                         \
    "ubfx r12, " x ", #23, #8\n\tsub r12, %[top], r12\n\t"                                                   \
    "lsl r9, " x ", #7\n\tbfi r9, %[one], #30, #2\n\t"                                                       \
    "lsrs r9, r9, r12\n\tadc r9, r9, #0\n\t"                                                                 \
    "eor r9, r9, " x ", asr #31\n\tsub " x ", r9, " x ", asr #31\n\t"

/* The second half of egru_lanes_unfloat, four at a time. A float whose biased exponent is `top` fills 30
 * bits. Each is shifted by one at least, so that the carry rounds it. */
static inline void dsp_unfloat(int32_t *values, size_t width, int32_t top)
{
    for (const int32_t *end = values + width; values < end;)
        __asm__ volatile("ldm %[at], {r4-r6, r8}\n\t"
                         EACH_OF_FOUR(UNFLOATED)
                         "stm %[at]!, {r4-r6, r8}"
                         : [at] "+&r"(values) : [top] "r"(top + 1), [one] "r"(1)
                         : "r4", "r5", "r6", "r8", "r9", "r12", "cc", "memory");
}

#define ADD_SIZES(pair) "ssub16 r12, %[zero], " pair "\n\tsel r12, r12, " pair "\n\torr %[sizes], r12\n\t"
#define WIDENED(x) "ldrsh " x ", [%[in]], #2\n\tlsl " x ", %[left]\n\t"

/* egru_lanes_unshort, for samples that lie together. It takes the sizes of two at once. */
EGRU_APART static int32_t dsp_unshort(int32_t *out, const int16_t *in, size_t width)
{
    const int16_t *end = in + width, *at = in + (uintptr_t)in / 2 % 2; /* on a word */
    uint32_t sizes = egru_abs(*in);
    for (const int16_t *last = at + (end - at) / 32 * 32; at != last;)
        __asm__(FOUR_TIMES("ldm %[at]!, {r4-r6, r8}\n\t" EACH_OF_FOUR(ADD_SIZES))
                : [sizes] "+&r"(sizes), [at] "+&r"(at) : [zero] "r"(0)
                : "r4", "r5", "r6", "r8", "r12", "cc", "memory");
    while (at != end)
        sizes |= egru_abs(*at++);
    int32_t length = egru_bit_length((sizes | sizes >> 16) & 0xffff);
    for (const int16_t *last = in + width / 16 * 16; in != last;)
        __asm__ volatile(FOUR_TIMES(EACH_OF_FOUR(WIDENED) "stm %[out]!, {r4-r6, r8}\n\t")
                         : [in] "+&r"(in), [out] "+&r"(out) : [left] "r"(30 - length)
                         : "r4", "r5", "r6", "r8", "memory");
    while (in != end)
        *out++ = egru_left(*in++, 30 - length);
    return length;
}
/* clang-format on */
