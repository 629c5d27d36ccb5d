/* How many steps each of a model's clocks has. */
#include "egru_frame.h"

static int is_streamed(const egru_clock *clock)
{
    return EGRU_STREAMS_RATES && clock->kind == EGRU_CLOCK_STREAMED;
}

static int is_expanded(const egru_clock *clock)
{
    return EGRU_HAS(UNPACK) && clock->kind == EGRU_CLOCK_EXPANDED;
}

uint32_t egru_parent_of(const egru_clock *clock, egru_counting counting)
{
    return is_expanded(clock) && clock->limit && counting != EGRU_READY ? clock->limit : clock->parent;
}

/* What takes the place of `grow` in a stream, which has no end to pad. */
static int32_t lead_of(const egru_clock *clock)
{
    return clock->grow - (int32_t)clock->limit;
}

/* A streamed clock keeps one word of state, that far before the last. */
static size_t word_of(const egru_model *model, uint32_t clock)
{
    return model->summary->state_words - 1 - clock;
}

/* The parent's steps so far, less `stride` for each of the clock's own. */
int32_t egru_waiting(const egru_model *model, uint32_t index, const int32_t *state)
{
    const egru_clock *clock = model->clocks + index;
    int32_t stride = (int32_t)clock->stride;
    return state && is_streamed(clock)
               ? egru_clamp(state[word_of(model, index)], -stride, stride - 1 - lead_of(clock))
               : 0;
}

void egru_advance(const egru_frame *frame)
{
    const egru_model *model = frame->model;
    for (uint32_t index = 0; index < model->summary->clock_count; index++) {
        const egru_clock *clock = model->clocks + index;
        for (uint32_t sequence = 0; is_streamed(clock) && sequence < egru_sequences(frame); sequence++) {
            int32_t *state = egru_state_of(frame, sequence);
            uint32_t left =
                *egru_lengths_on(frame, clock->parent) - *egru_lengths_on(frame, index) * clock->stride;
            state[word_of(model, index)] = egru_add(egru_waiting(model, index, state), (int32_t)left);
        }
    }
}

uint32_t egru_tick(const egru_model *model, uint32_t index, uint32_t parent_steps, egru_counting counting,
                   const int32_t *state)
{
    const egru_clock *clock = model->clocks + index;
    if (clock->kind == EGRU_CLOCK_FIXED)
        return clock->limit;
    if (!egru_is_derived(clock) || !parent_steps || egru_parent_of(clock, counting) != clock->parent)
        return parent_steps;
    int32_t grow = clock->grow;
    if (is_expanded(clock)) {
        int64_t steps = (int64_t)parent_steps * clock->stride + (counting == EGRU_READY ? 0 : grow);
        return steps < 0 ? 0 : steps > EGRU_TOO_MANY_STEPS ? EGRU_TOO_MANY_STEPS : (uint32_t)steps;
    }
    if (is_streamed(clock) && counting == EGRU_READY)
        grow = egru_waiting(model, index, state) + lead_of(clock);
    else if (is_streamed(clock) && counting == EGRU_MOST)
        grow = egru_max(grow, (int32_t)clock->stride - 1);
    uint32_t steps = (uint32_t)egru_max((int32_t)parent_steps + grow, 0) / clock->stride;
    return !is_streamed(clock) && clock->limit && clock->limit < steps ? clock->limit : steps;
}

static uint32_t root_of(const egru_model *model, uint32_t clock)
{
    while (egru_is_derived(model->clocks + clock))
        clock = model->clocks[clock].parent;
    return clock;
}

uint32_t egru_steps_on(const egru_model *model, uint32_t clock, uint32_t root_steps, egru_counting counting,
                       const int32_t *state)
{
    uint32_t reached = root_of(model, clock), steps = egru_tick(model, reached, root_steps, counting, state);
    /* Parents are walked afresh for each link, which keeps the stack small and fixed. */
    while (EGRU_HAS_RATES && reached != clock) {
        uint32_t next = clock;
        while (egru_parent_of(model->clocks + next, counting) != reached)
            next = egru_parent_of(model->clocks + next, counting);
        steps = egru_tick(model, reached = next, steps, counting, state);
    }
    return steps;
}

/* In a stream, the state must have been checked. */
uint32_t egru_call_steps(const egru_call *call, uint32_t clock, int is_open)
{
    const egru_clock *root = call->model->clocks + root_of(call->model, clock);
    return egru_steps_on(
        call->model, clock, root->kind == EGRU_CLOCK_INPUT ? call->inputs[root->parent].steps : 0,
        is_open ? EGRU_READY : EGRU_WHOLE, call->from_start || !call->batch ? NULL : call->state);
}

static egru_status count_steps(const egru_model *model, uint32_t clock, uint32_t steps,
                               egru_counting counting, const void *state, uint32_t *result)
{
    if (!egru_is_loaded(model) || !result || clock >= model->summary->clock_count)
        return EGRU_BAD_ARGUMENT;
    if (steps > EGRU_MAX_STEPS)
        return EGRU_TOO_LARGE;
    *result = egru_steps_on(model, clock, steps, counting, state);
    return *result < EGRU_TOO_MANY_STEPS ? EGRU_OK : EGRU_TOO_LARGE;
}

static uint32_t output_clock(const egru_model *model, uint32_t index)
{
    return egru_is_loaded(model) && index < model->summary->output_count
               ? model->ports[model->summary->input_count + index].clock
               : EGRU_ABSENT;
}

egru_status egru_clock_steps(const egru_model *model, uint32_t clock, uint32_t steps, uint32_t *result)
{
    return count_steps(model, clock, steps, EGRU_WHOLE, NULL, result);
}

egru_status egru_output_steps(const egru_model *model, uint32_t index, uint32_t steps, uint32_t *result)
{
    return egru_clock_steps(model, output_clock(model, index), steps, result);
}

egru_status egru_ready_steps(const egru_model *model, const void *state, uint32_t index, uint32_t steps,
                             uint32_t *result)
{
    egru_status status = egru_check_memory(state, 0, 0);
    return status ? status : count_steps(model, output_clock(model, index), steps, EGRU_READY, state, result);
}
