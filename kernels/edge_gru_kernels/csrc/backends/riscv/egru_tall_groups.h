/* Four groups of plain rows at once, for the widths that a bundle names in EGRU_EACH_COMMON_WIDTH. Where the
 * width is a constant, one pointer reaches every row, and the registers that this frees hold more sums. */

enum { TALL = 4 * GROUP, MOST_TALL_TURN = 24 /* columns */ };

/* clang-format off */
#define MIDDLE(width) ((TALL - 1) * (width) / 2)
#define TWO_TALL_ROWS(a, b, does)                                                                            \
    "lb %[one], (" #a " * %[width] + .Lcolumn - %[middle])(%[w])\n\t"                                        \
    "lb %[two], (" #b " * %[width] + .Lcolumn - %[middle])(%[w])\n\t" does("%" #a, "%" #b)
#define STARTED(a, b) "mul " a ", %[one], %[value]\n\tmul " b ", %[two], %[value]\n\t"
#define ADDED(a, b) STARTED("%[one]", "%[two]") "add " a ", " a ", %[one]\n\tadd " b ", " b ", %[two]\n\t"
#define TALL_COLUMNS(count, does)                                                                            \
    ".rept " count "\n\t"                                                                                    \
    "lh %[value], (2 * .Lcolumn)(%[x])\n\t"                                                                  \
    TWO_TALL_ROWS(0, 1, does) TWO_TALL_ROWS(2, 3, does) TWO_TALL_ROWS(4, 5, does) TWO_TALL_ROWS(6, 7, does)  \
    TWO_TALL_ROWS(8, 9, does) TWO_TALL_ROWS(10, 11, does) TWO_TALL_ROWS(12, 13, does)                        \
    TWO_TALL_ROWS(14, 15, does)                                                                              \
    ".set .Lcolumn, .Lcolumn + 1\n\t"                                                                        \
    ".endr\n\t"
#define FOUR_SUMS(first) "=&r"(sums[first]), "=&r"(sums[first + 1]), "=&r"(sums[first + 2]), "=&r"(sums[first + 3])

/* Compilers spill so many sums. `w` stands amid the rows, so that offsets of 12 bits reach them all. Returns
 * where it stands for the next rows. */
INLINE const int8_t *take_tall_dots(int32_t sums[TALL], const int8_t *w, const int16_t *x, int width)
{
    const int turns = (width - 2) / MOST_TALL_TURN + 1, turn = (width - 1) / turns;
    int32_t value, one, two;
    __asm__(".set .Lcolumn, 0\n\t"
            TALL_COLUMNS("1", STARTED)
            TALL_COLUMNS("%[left_over]", ADDED)
            "1:\n\t"
            TALL_COLUMNS("%[turn]", ADDED)
            "addi %[w], %[w], %[turn]\n\t"
            "addi %[x], %[x], 2 * %[turn]\n\t"
            "bne %[x], %[end], 1b"
            : FOUR_SUMS(0), FOUR_SUMS(4), FOUR_SUMS(8), FOUR_SUMS(12), [value] "=&r"(value), [one] "=&r"(one),
              [two] "=&r"(two), [w] "+&r"(w), [x] "+&r"(x)
            : [end] "r"(x + turns * turn), [width] "i"(width), [middle] "i"(MIDDLE(width)), [turn] "i"(turn),
              [left_over] "i"((width - 1) % turns)
            : "memory");
    return w + (TALL * width - turns * turn);
}
/* clang-format on */

/* Each factor is moved `left`, and so takes in the run's shift. */
INLINE void finish_tall(int32_t *out, const int32_t sums[TALL], const int16_t *factors, int has_factors,
                        int32_t left, const int32_t *addends)
{
    int32_t first = egru_left(*factors, left);
#pragma GCC unroll 16
    for (size_t row = 0; row < TALL; row++) {
        int32_t factor = row && has_factors ? egru_left(factors[row], left) : first;
        out[row] = egru_add((int32_t)((int64_t)sums[row] * factor >> 32), addends[row]);
        __asm__("" ::: "memory"); /* or every factor is loaded first, and spilled */
    }
}

INLINE void take_tall(row_run *run, int width)
{
    const int8_t *w = run->weights + MIDDLE(width);
    const int16_t *factors = run->factors;
    const int32_t *addends = run->addends;
    int32_t *out = run->out;
    for (size_t tiles = (size_t)(run->last + GROUP - out) / TALL; tiles;
         tiles--, addends += TALL, out += TALL) {
        int32_t sums[TALL];
        w = take_tall_dots(sums, w, run->x, width);
        if (run->factor_step)
            finish_tall(out, sums, factors, 1, 16 - run->shift, addends), factors += TALL;
        else
            finish_tall(out, sums, factors, 0, 16 - run->shift, addends);
    }
    run->weights = w - MIDDLE(width), run->factors = factors, run->addends = addends, run->out = out;
}

#define DEFINE_TALL(width)                                                                                   \
    EGRU_APART static void take_tall_##width(row_run *run)                                                   \
    {                                                                                                        \
        take_tall(run, width);                                                                               \
    }
EGRU_EACH_COMMON_WIDTH(DEFINE_TALL)

/* Leaves the last groups, or all of an unusual run. */
static inline void take_tall_groups(row_run *run)
{
    if (run->columns != run->stride || run->residual || !run->addend_step || run->shift > 16)
        return;
#define TAKE_TALL(width)                                                                                     \
    if (run->stride == width)                                                                                \
        take_tall_##width(run);
    EGRU_EACH_COMMON_WIDTH(TAKE_TALL)
}
