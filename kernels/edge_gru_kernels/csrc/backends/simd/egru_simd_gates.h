/* The vector backends' GRU update.
 *
 * They work on two vectors at a time, whose cubics are evaluated together in 16-bit lanes. */
#include "egru_vector.h"

/* The two vectors of a pair: neighbours in a row, or the last of two rows. If `halves` is 1, the first alone.
 */
typedef struct gate_pair {
    const int32_t *gate[2];
    int32_t *out[2];
    int32_t *state[2];
    int halves;
} gate_pair;

#define EACH_HALF(half) UNROLLED for (int half = 0; half < 2; half++) if (half < at.halves)

typedef enum pass { RESETTING, PROPOSING, UPDATING, UPDATING_WITHIN_BOUNDS } pass;

/* The cell goes in three passes, each short enough for a core to overlap its turns. `out` holds the
 * candidate's recurrent share, then the part of it that passes the reset gate, then the candidate. */
INLINE void pass_pair(pass kind, const egru_cell *cell, const cubics *table, gate_pair at)
{
    vec p[2];
    EACH_HALF(half)
    {
        p[half] = load(at.gate[half]);
        if (kind == PROPOSING)
            p[half] = add(p[half], load(at.out[half]));
        if (kind == UPDATING_WITHIN_BOUNDS)
            p[half] = clamp(p[half], cell->least_update, cell->most_update);
    }
    p[1] = p[at.halves - 1];
    tails tail = sigmoid_tails(table, p, 0);
    EACH_HALF(half)
    {
        vec result;
        if (kind == RESETTING) {
            vec memory = load(at.out[half]), small = times_tail(memory, &tail, half, 1);
            result = select_negative(p[half], small, subtract(memory, small));
        } else if (kind == PROPOSING) {
            result = tanh_q24(p[half], &tail, half);
        } else {
            vec fresh = load(at.out[half]), old = load(at.state[half]);
            vec step = half_rounded(times_tail(subtract(fresh, old), &tail, half, 2));
            result = select_negative(p[half], subtract(fresh, step), add(old, step));
            store(at.state[half], result);
        }
        store(at.out[half], result);
    }
}

/* How much of a row whole pairs cover. What is left is one vector at most. */
INLINE size_t paired_width(uint32_t width)
{
    return (width + EGRU_LANES - 1) / (2 * EGRU_LANES) * (2 * EGRU_LANES);
}

INLINE void pass_rows(pass kind, const egru_cell *cell, const cubics *table, const int32_t *gates,
                      uint32_t count)
{
    size_t paired = paired_width(cell->width);
    const int32_t *gate = gates;
    int32_t *out = cell->out, *state = cell->state;
    for (uint32_t left = paired ? count : 0; left--;) {
        for (size_t i = 0, j = EGRU_LANES; i < paired; i += 2 * EGRU_LANES, j += 2 * EGRU_LANES)
            pass_pair(kind, cell, table,
                      (gate_pair){{gate + i, gate + j}, {out + i, out + j}, {state + i, state + j}, 2});
        gate += cell->gate_stride, out += cell->out_stride, state += cell->state_stride;
    }
    if (paired >= cell->width)
        return;
    gate_pair at = {{gates + paired}, {cell->out + paired}, {cell->state + paired}, 2};
    for (; count >= 2; count -= 2) {
        at.gate[1] = at.gate[0] + cell->gate_stride;
        at.out[1] = at.out[0] + cell->out_stride;
        at.state[1] = at.state[0] + cell->state_stride;
        pass_pair(kind, cell, table, at);
        at.gate[0] = at.gate[1] + cell->gate_stride;
        at.out[0] = at.out[1] + cell->out_stride;
        at.state[0] = at.state[1] + cell->state_stride;
    }
    at.halves = 1;
    if (count)
        pass_pair(kind, cell, table, at);
}

EGRU_TARGET static void update(const egru_cell *cell, uint32_t count)
{
    const cubics table = cubics_of(cell->table);
    if (cell->reset)
        pass_rows(RESETTING, cell, &table, cell->reset, count);
    pass_rows(PROPOSING, cell, &table, cell->candidate, count);
    if (LIKELY(cell->least_update == INT32_MIN && cell->most_update == INT32_MAX))
        pass_rows(UPDATING, cell, &table, cell->update, count);
    else
        pass_rows(UPDATING_WITHIN_BOUNDS, cell, &table, cell->update, count);
}
