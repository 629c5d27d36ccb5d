/* Pairs of groups of plain rows, for a core with 32 registers and no load that moves its pointer. A load, a
 * multiply and an add are the least that a weight can cost it. This spreads all the rest over many weights.
 * It is written out, since compilers do not unroll in a build for size. */

enum { WIDE = 2 * GROUP, WIDE_TURN = 32 /* columns */ };

/* clang-format off */
#define EACH_ROW(does, n) does(0, n) does(1, n) does(2, n) does(3, n) does(4, n) does(5, n) does(6, n) does(7, n)
#define POINT(row, from) const int8_t *w##row = (from) += (row) ? stride : 0;
#define MOVE(row, count) w##row += count;
#define ADD(row, back) sums[row] = egru_add(sums[row], w##row[-(back)] * x[-(back)]);
#define COLUMN(back) __attribute__((fallthrough)); case back: EACH_ROW(ADD, back)
#define FOUR_COLUMNS(back) COLUMN(back) COLUMN(back - 1) COLUMN(back - 2) COLUMN(back - 3)
#define CLEAR(row, zero) sums[row] = zero;
#define LOWER(row, bits) sums[row] >>= bits;
#define FINISH(row, shift)                                                                                   \
    out[row] = egru_add(egru_mul_high(sums[row], factors[row % GROUP]) >> shift, addends[row % GROUP]);      \
    if (row % GROUP == GROUP - 1)                                                                            \
        factors += run->factor_step / sizeof *factors, addends += run->addend_step / sizeof *addends;

/* Pointers stand at a turn's end. The first turn is entered part way, so that the last is whole. */
__attribute__((always_inline)) static inline void add_wide_dots(int32_t sums[WIDE], const int8_t *weights,
                                                                size_t stride, const int16_t *x, size_t columns)
{
    const int16_t *end = x + columns;
    size_t first = (columns - 1) % WIDE_TURN + 1;
    x += first, weights += first;
    EACH_ROW(POINT, weights)
    switch (first) {
    default:
        __builtin_unreachable();
        do {
            EACH_ROW(MOVE, WIDE_TURN)
            x += WIDE_TURN;
            FOUR_COLUMNS(32) FOUR_COLUMNS(28) FOUR_COLUMNS(24) FOUR_COLUMNS(20)
            FOUR_COLUMNS(16) FOUR_COLUMNS(12) FOUR_COLUMNS(8) FOUR_COLUMNS(4)
        } while (x != end);
    }
}

/* Leaves the last group, if they are odd. */
EGRU_APART static void take_wide_groups(row_run *run)
{
    while (run->out < run->last) {
        int32_t sums[WIDE];
        EACH_ROW(CLEAR, 0)
        for (const int8_t **rows = run->residual ? &run->residual : &run->weights;; rows = &run->weights) {
            const int8_t *first = *rows;
            *rows += WIDE * run->stride;
            add_wide_dots(sums, first, run->stride, run->x, run->columns);
            __asm__("" ::: "memory"); /* the run is read again, rather than held in registers */
            if (rows == &run->weights)
                break;
            EACH_ROW(LOWER, 8)
        }
        const int16_t *factors = run->factors;
        const int32_t *addends = run->addends;
        int32_t *out = run->out, shift = run->shift;
        EACH_ROW(FINISH, shift)
        run->factors = factors, run->addends = addends, run->out = out + WIDE;
    }
}
/* clang-format on */
