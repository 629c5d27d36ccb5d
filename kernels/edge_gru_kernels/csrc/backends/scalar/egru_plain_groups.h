/* Groups of plain rows in C, for a backend that has included egru_in_place.h and defines add_dots. */

/* Adds each row's product with x to its sum. */
static inline void add_dots(int32_t sums[GROUP], const int8_t *weights, size_t stride, const int16_t *x,
                            size_t columns);

static inline int32_t dot(const int8_t *weights, const int16_t *x, size_t columns)
{
    const int16_t *end = x + columns;
    int32_t sum = 0;
    EGRU_ROLLED
    do
        sum = egru_add(sum, *weights++ * *x++);
    while (x != end);
    return sum;
}

EGRU_APART static void take_plain_groups(row_run *run)
{
    do {
        int32_t sums[GROUP] = {0};
        EGRU_ROLLED
        for (int passes = run->residual ? 2 : 1; passes; passes--) {
            const int8_t **rows = passes == 2 ? &run->residual : &run->weights, *first = *rows;
            *rows += GROUP * run->stride;
            sums[0] >>= 8, sums[1] >>= 8, sums[2] >>= 8, sums[3] >>= 8;
            add_dots(sums, first, run->stride, run->x, run->columns);
#if EGRU_LEAN && defined(__GNUC__)
            __asm__("" ::: "memory"); /* the run is read again, rather than copied onto the stack */
#endif
        }
        const int32_t *sum = sums, *addend = run->addends;
        const int16_t *factor = run->factors;
        int32_t *out = run->out, *end = out + GROUP, shift = run->shift;
        EGRU_ROLLED
        while (out != end)
            *out++ = egru_add(egru_mul_high(*sum++, *factor++) >> shift, *addend++);
        run->out = end;
        run->factors += run->factor_step / sizeof *factor;
        run->addends += run->addend_step / sizeof *addend;
    } while (run->out <= run->last);
}
