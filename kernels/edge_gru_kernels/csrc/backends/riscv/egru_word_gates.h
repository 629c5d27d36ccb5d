/* egru_update_scalar, for a core that multiplies only whole words. A cubic's sums stay in their words' high
 * halves, where they wrap by themselves, and its terms are widened once, with their rounding. */

enum { LEAST_WORD_GATES = 8 /* units, which repay that */ };

typedef uint32_t wide_cubic[4];

/* egru_sigmoid_tail, with the mantissa in the high half of its word. */
INLINE egru_tail high_tail(const wide_cubic *cubics, uint32_t distance)
{
    egru_tail tail = {0, (int32_t)(distance >> EGRU_GATE_BITS)};
    const uint32_t *terms = cubics[EGRU_SEGMENTS - 1];
    if (LIKELY(tail.shift < EGRU_SEGMENTS))
        terms = cubics[tail.shift];
    else
        tail.shift = egru_min(tail.shift, 31);
    uint32_t twice_t = (uint32_t)((int32_t)(distance << 16 ^ 0x80000000) >> 15);
    tail.mantissa = twice_t * terms[3] + terms[2];
    tail.mantissa = twice_t * (uint32_t)((int32_t)tail.mantissa >> 16) + terms[1];
    tail.mantissa = twice_t * (uint32_t)((int32_t)tail.mantissa >> 16) + terms[0];
    return tail;
}

/* egru_mul_high(value, mantissa / 2) << left >> shift */
INLINE int32_t small_share(const wide_cubic *cubics, uint32_t distance, int32_t value, int32_t left)
{
    egru_tail tail = high_tail(cubics, distance);
    int32_t twice = (int32_t)((int64_t)value * (tail.mantissa & 0xfffe0000) >> 32) & ~1;
    return egru_left(twice, left - 1) >> tail.shift;
}

INLINE int32_t tanh_size(const wide_cubic *cubics, uint32_t distance)
{
    egru_tail tail = high_tail(cubics, distance);
    return EGRU_ONE_Q24 - (int32_t)(tail.mantissa >> 16 << 9 >> tail.shift);
}

/* Each sign has its own code, which spares a second test of it. */
INLINE int32_t next_state(const wide_cubic *cubics, const egru_cell *c, size_t i)
{
    int32_t p = c->reset[i], memory = c->out[i], state = c->state[i];
    memory = p < 0 ? small_share(cubics, egru_abs(p), memory, 1)
                   : egru_subtract(memory, small_share(cubics, (uint32_t)p, memory, 1));
    p = egru_add(c->candidate[i], memory);
    int32_t fresh = p < 0 ? -tanh_size(cubics, egru_abs(p)) : tanh_size(cubics, (uint32_t)p);
    int32_t gap = egru_subtract(fresh, state);
    p = c->update[i];
    return p < 0 ? egru_subtract(fresh, half_rounded(small_share(cubics, egru_abs(p), gap, 2)))
                 : egru_add(state, half_rounded(small_share(cubics, (uint32_t)p, gap, 2)));
}

static void update(const egru_cell *cell, uint32_t count)
{
    egru_cell c = *cell; /* whose units go two at a time */
    if (EGRU_MANY(count) != 1 || c.width < LEAST_WORD_GATES || c.width % 2 || !c.reset ||
        c.least_update != INT32_MIN || c.most_update != INT32_MAX) {
        egru_update_scalar(cell, count);
        return;
    }
    wide_cubic widened[EGRU_SEGMENTS];
    for (size_t i = 0; i < EGRU_SEGMENTS; i++) {
        EACH(power, 3) widened[i][power] = ((uint32_t)c.table[power * EGRU_SEGMENTS + i] << 16) + 0x8000;
        widened[i][3] = (uint32_t)c.table[3 * EGRU_SEGMENTS + i];
    }
    const wide_cubic *cubics = (const wide_cubic *)widened;
    __asm__("" : "+r"(cubics) : : "memory"); /* one pointer, rather than the stack's and an offset */
    for (const int32_t *end = c.out + c.width; c.out != end;
         c.reset += 2, c.update += 2, c.candidate += 2, c.out += 2, c.state += 2) {
        EACH(i, 2) c.out[i] = c.state[i] = next_state(cubics, &c, i);
    }
}
