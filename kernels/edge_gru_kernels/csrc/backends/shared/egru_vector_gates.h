/* The table's activations, and the cells that are built on them. */
#include "egru_vector.h"

#define EACH_OF_PAIR(half, at)                                                                               \
    UNROLLED for (int half = 0; half < halves; half++) for (size_t at = place + half * EGRU_LANES, once = 1; \
                                                            once; once = 0)

/* Pre-activations, and their tails. */
typedef struct gate {
    vec p[2];
    tails tail;
} gate;

INLINE gate gate_of(const cubics *table, vec first, vec second)
{
    gate found;
    found.p[0] = first, found.p[1] = second;
    found.tail = sigmoid_tails(table, found.p, 0);
    return found;
}

INLINE gate gate_at(const cubics *table, const int32_t *from, int halves)
{
    return gate_of(table, load(from), load(from + (halves - 1) * EGRU_LANES));
}

INLINE vec sigmoid_q30(const gate *g, int half)
{
    vec small = tail_shifted(&g->tail, half, 14);
    return select_negative(g->p[half], small, subtract(all(EGRU_ONE_Q30), small));
}

/* sigmoid * value. It is rounded to nearest, or an open gate would leak one unit each time. */
INLINE vec gated(const gate *g, int half, vec value)
{
    vec small = half_rounded(times_tail(value, &g->tail, half, 2));
    return select_negative(g->p[half], small, subtract(value, small));
}

INLINE void activate_pair(size_t place, int halves, int32_t *values, const cubics *table,
                          egru_function function)
{
    gate g;
    g.p[0] = load(values + place), g.p[1] = load(values + place + (halves - 1) * EGRU_LANES);
    g.tail = sigmoid_tails(table, g.p, function == EGRU_DECAY_Q30);
    EACH_OF_PAIR(half, at)
    store(values + at, function == EGRU_SIGMOID_Q30 ? sigmoid_q30(&g, half)
                       : function == EGRU_TANH_Q24  ? tanh_q24(g.p[half], &g.tail, half)
                                                    : tail_shifted(&g.tail, half, 14));
}

EGRU_TARGET static void activate(int32_t *values, uint32_t width, const int16_t *table,
                                 egru_function function)
{
    const cubics found = cubics_of(table);
    if (EGRU_HAS(SIGMOID) && function == EGRU_SIGMOID_Q30)
        EACH_PAIR(width, activate_pair, values, &found, EGRU_SIGMOID_Q30);
    else if (EGRU_HAS(TANH) && function == EGRU_TANH_Q24)
        EACH_PAIR(width, activate_pair, values, &found, EGRU_TANH_Q24);
    else if (EGRU_HAS_ANY(EGRU_EXPONENTIAL_OPS))
        EACH_PAIR(width, activate_pair, values, &found, EGRU_DECAY_Q30);
}

INLINE void reset_pair(size_t place, int halves, int32_t *out, const int32_t *gates, const int32_t *state,
                       const cubics *table)
{
    gate g = gate_at(table, gates + place, halves);
    EACH_OF_PAIR(half, at) store(out + at, mul_q30(sigmoid_q30(&g, half), load(state + at)));
}

EGRU_TARGET static void egru_lanes_reset(int32_t *out, const int32_t *gates, const int32_t *state,
                                         uint32_t width, const int16_t *table)
{
    const cubics found = cubics_of(table);
    EACH_PAIR(width, reset_pair, out, gates, state, &found);
}

/* ---- LSTM ----
 * It goes in passes, each short enough for a core to overlap its turns. `out` carries each one's result. */

INLINE void admit_pair(size_t place, int halves, int32_t *out, const int32_t *gates, size_t width,
                       const cubics *table)
{
    gate admit = gate_at(table, gates + place, halves),
         fresh = gate_at(table, gates + 2 * width + place, halves);
    EACH_OF_PAIR(half, at) store(out + at, gated(&admit, half, tanh_q24(fresh.p[half], &fresh.tail, half)));
}

INLINE void forget_pair(size_t place, int halves, int32_t *out, const int32_t *gates, int32_t *memory,
                        int32_t excess, const cubics *table)
{
    enum { TWICE_LOG2_E_Q13 = 23637 };
    int32_t left = egru_min(excess, 28), limit = INT32_C(1) << (28 - left); /* tanh is flat past 16 */
    gate forget = gate_at(table, gates + place, halves);
    EACH_OF_PAIR(half, at)
    {
        vec admitted = shift_right(add(load(out + at), all(INT32_C(1) << left >> 1)), left);
        vec kept = add(gated(&forget, half, load(memory + at)), admitted);
        store(memory + at, kept);
        vec in_q24 = shift_left(clamp(kept, -limit, limit), left);
        store(out + at, shift_right(add(mul_high_signed(in_q24, all(TWICE_LOG2_E_Q13)), all(16)), 5));
    }
}

INLINE void emit_pair(size_t place, int halves, int32_t *out, const int32_t *gates, int32_t *state,
                      const cubics *table)
{
    gate emit = gate_at(table, gates + place, halves), memory = gate_at(table, out + place, halves);
    EACH_OF_PAIR(half, at)
    {
        vec result = gated(&emit, half, tanh_q24(memory.p[half], &memory.tail, half));
        store(out + at, result);
        store(state + at, result);
    }
}

EGRU_TARGET static void egru_lanes_lstm(const egru_lstm_cell *cell, uint32_t count)
{
#define EACH_CELL for (size_t i = 0; i < EGRU_MANY(count); i++)
#define OUT (c.out + i * c.out_stride)
#define GATES (c.gates + i * c.gate_stride)
    const egru_lstm_cell c = *cell;
    const cubics table = cubics_of(c.table);
    size_t width = c.width;
    EACH_CELL EACH_PAIR(width, admit_pair, OUT, GATES, width, &table);
    EACH_CELL
    {
        int32_t excess = c.excess[i], *memory = c.memory + i * c.state_stride;
        if (EGRU_LEAN &&
            !excess) /* as it is while c stays under 16, and then the constants need no registers */
            EACH_PAIR(width, forget_pair, OUT, GATES + width, memory, 0, &table);
        else
            EACH_PAIR(width, forget_pair, OUT, GATES + width, memory, excess, &table);
    }
    EACH_CELL EACH_PAIR(width, emit_pair, OUT, GATES + 3 * width, c.state + i * c.state_stride, &table);
}

/* ---- GRU with a ReLU candidate ---- */

INLINE void propose_pair(size_t place, int halves, const egru_relu_cell *c, const cubics *table)
{
    egru_shifter out_by = egru_make_shifter(c->out_shift),
                 candidate_by = egru_make_shifter(c->candidate_shift);
    vec memory[2];
    EACH_OF_PAIR(half, at) memory[half] = shifted(load(c->out + at), out_by);
    if (c->reset) {
        gate reset = gate_at(table, c->reset + place, halves);
        UNROLLED for (int half = 0; half < halves; half++) memory[half] = gated(&reset, half, memory[half]);
    }
    EACH_OF_PAIR(half, at)
    store(c->out + at, larger(add(shifted(load(c->candidate + at), candidate_by), memory[half]), all(0)));
}

INLINE void blend_pair(size_t place, int halves, const egru_relu_cell *c, const cubics *table)
{
#define UPDATE(at) clamp(load(c->update + (at)), c->least_update, c->most_update)
    gate update = gate_of(table, UPDATE(place), UPDATE(place + (halves - 1) * EGRU_LANES));
    EACH_OF_PAIR(half, at)
    {
        vec fresh = load(c->out + at), old = shifted(load(c->state + at), egru_make_shifter(c->state_shift));
        vec result = add(fresh, gated(&update, half, subtract(old, fresh)));
        store(c->out + at, result);
        store(c->state + at, result);
    }
}

EGRU_TARGET static void egru_lanes_relu_gru(const egru_relu_cell *cell)
{
    const egru_relu_cell c = *cell;
    const cubics table = cubics_of(c.table);
    EACH_PAIR(c.width, propose_pair, &c, &table);
    EACH_PAIR(c.width, blend_pair, &c, &table);
}
