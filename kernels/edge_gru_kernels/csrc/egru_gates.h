/* The vector backends' activations and GRU update. Part of egru_simd.h.
 *
 * They work on two vectors at a time, whose cubics are evaluated together in 16-bit lanes. */

INLINE vec tanh_q24(vec p, const tails *tail, int half)
{
    vec small = tail_shifted(tail, half, 9);
    return select_negative(p, subtract(small, all(EGRU_ONE_Q24)), subtract(all(EGRU_ONE_Q24), small));
}

#define EACH_HALF(half) UNROLLED for (int half = 0; half < halves; half++)

/* Runs `statement` along a row, with `i` and `halves` set. A pair may be wider than the row's padding. */
#define EACH_PAIR(width, statement)                                                                          \
    do {                                                                                                     \
        size_t i = 0, spare = 2 * EGRU_LANES > EGRU_ROW_WORDS ? EGRU_LANES : 0;                              \
        for (const int halves = 2; i + spare < (width); i += 2 * EGRU_LANES)                                 \
            statement;                                                                                       \
        for (const int halves = 1; spare && i < (width); i += EGRU_LANES)                                    \
            statement;                                                                                       \
    } while (0)

INLINE void load_pair(vec *pair, const int32_t *from, int halves)
{
    pair[0] = load(from);
    pair[1] = load(from + (halves - 1) * EGRU_LANES);
}

/* The cell goes in three passes, each short enough for a core to overlap its turns. `out` holds the
 * candidate's recurrent share, then the part of it that passes the reset gate, then the candidate. */

INLINE void reset_units(const cubics *table, const int32_t *gate, int32_t *out, int halves)
{
    vec p[2];
    load_pair(p, gate, halves);
    tails reset = sigmoid_tails(table, p, 0);
    EACH_HALF(half)
    {
        vec memory = load(out + half * EGRU_LANES), small = times_tail(memory, &reset, half, 1);
        store(out + half * EGRU_LANES, select_negative(p[half], small, subtract(memory, small)));
    }
}

INLINE void candidate_units(const cubics *table, const int32_t *gate, int32_t *out, int halves)
{
    vec p[2], memory[2];
    load_pair(p, gate, halves);
    load_pair(memory, out, halves);
    EACH(half, 2) p[half] = add(p[half], memory[half]);
    tails candidate = sigmoid_tails(table, p, 0);
    EACH_HALF(half) store(out + half * EGRU_LANES, tanh_q24(p[half], &candidate, half));
}

/* `bounds` is NULL where the update gate has none. */
INLINE void update_units(const cubics *table, const int32_t *gate, int32_t *out, int32_t *state,
                         const egru_cell *bounds, int halves)
{
    vec z[2];
    load_pair(z, gate, halves);
    if (bounds)
        EACH(half, 2) z[half] = clamp(z[half], bounds->least_update, bounds->most_update);
    tails update = sigmoid_tails(table, z, 0);
    EACH_HALF(half)
    {
        vec fresh = load(out + half * EGRU_LANES), old = load(state + half * EGRU_LANES);
        vec step = half_rounded(times_tail(subtract(fresh, old), &update, half, 2));
        vec next = select_negative(z[half], subtract(fresh, step), add(old, step));
        store(state + half * EGRU_LANES, next);
        store(out + half * EGRU_LANES, next);
    }
}

#define PASS(gates, statement)                                                                               \
    do {                                                                                                     \
        const int32_t *gate = (gates);                                                                       \
        int32_t *out = cell->out, *state = cell->state;                                                      \
        for (uint32_t left = count; left--;                                                                  \
             gate += cell->gate_stride, out += cell->out_stride, state += cell->state_stride)                \
            EACH_PAIR(width, statement);                                                                     \
    } while (0)

EGRU_TARGET static void update(const egru_cell *cell, uint32_t count)
{
    const cubics table = cubics_of(cell->table);
    size_t width = cell->width;
    if (cell->reset)
        PASS(cell->reset, reset_units(&table, gate + i, out + i, halves));
    PASS(cell->candidate, candidate_units(&table, gate + i, out + i, halves));
    if (LIKELY(cell->least_update == INT32_MIN && cell->most_update == INT32_MAX))
        PASS(cell->update, update_units(&table, gate + i, out + i, state + i, NULL, halves));
    else
        PASS(cell->update, update_units(&table, gate + i, out + i, state + i, cell, halves));
}

INLINE void activate_units(int32_t *values, const cubics *table, egru_function function, int halves)
{
    vec p[2];
    load_pair(p, values, halves);
    tails tail = sigmoid_tails(table, p, function == EGRU_DECAY_Q30);
    EACH_HALF(half)
    {
        vec result =
            function == EGRU_TANH_Q24 ? tanh_q24(p[half], &tail, half) : tail_shifted(&tail, half, 14);
        if (function == EGRU_SIGMOID_Q30)
            result = select_negative(p[half], result, subtract(all(EGRU_ONE_Q30), result));
        store(values + half * EGRU_LANES, result);
    }
}

EGRU_TARGET static void activate(int32_t *values, uint32_t width, const int16_t *table,
                                 egru_function function)
{
    const cubics found = cubics_of(table);
    if (function == EGRU_SIGMOID_Q30)
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_SIGMOID_Q30, halves));
    else if (function == EGRU_TANH_Q24)
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_TANH_Q24, halves));
    else
        EACH_PAIR(width, activate_units(values + i, &found, EGRU_DECAY_Q30, halves));
}
