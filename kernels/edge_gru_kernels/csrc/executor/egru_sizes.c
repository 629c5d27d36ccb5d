/* How long a model's sequences are, and how its state and scratch are laid out. */
#include "egru_frame.h"

uint32_t egru_tick(const egru_clock *clock, uint32_t parent_steps)
{
    if (clock->kind == EGRU_CLOCK_FIXED)
        return clock->limit;
    if (!EGRU_HAS(WINDOW) || clock->kind == EGRU_CLOCK_INPUT || !parent_steps)
        return parent_steps;
    uint32_t steps = (uint32_t)egru_max((int32_t)parent_steps + clock->grow, 0) / clock->stride;
    return clock->limit && clock->limit < steps ? clock->limit : steps;
}

static const egru_clock *root_of(const egru_model *model, uint32_t clock)
{
    while (EGRU_HAS(WINDOW) && model->clocks[clock].kind == EGRU_CLOCK_RESAMPLED)
        clock = model->clocks[clock].parent;
    return model->clocks + clock;
}

uint32_t egru_steps_on(const egru_model *model, uint32_t clock, uint32_t root_steps)
{
    const egru_clock *target = model->clocks + clock, *reached = root_of(model, clock);
    uint32_t steps = egru_tick(reached, root_steps);
    /* Parents are walked afresh for each link, which keeps the stack small and fixed. */
    while (EGRU_HAS(WINDOW) && reached != target) {
        const egru_clock *next = target;
        while (model->clocks + next->parent != reached)
            next = model->clocks + next->parent;
        steps = egru_tick(reached = next, steps);
    }
    return steps;
}

uint32_t egru_call_steps(const egru_call *call, uint32_t clock)
{
    const egru_clock *root = root_of(call->model, clock);
    return egru_steps_on(call->model, clock,
                         root->kind == EGRU_CLOCK_INPUT ? call->inputs[root->parent].steps : 0);
}

/* Returns the words of scratch needed. Given a frame whose scratch is that large, points it at the parts. */
EGRU_SMALL uint64_t egru_lay_out(const egru_model *model, uint32_t batch, uint32_t steps, int is_lean,
                                 egru_frame *frame)
{
    const egru_summary *summary = model->summary;
    uint32_t tile = batch < EGRU_TILE ? batch : EGRU_TILE;
    uint32_t block_steps = steps && steps < EGRU_BLOCK_ROWS ? steps : steps ? EGRU_BLOCK_ROWS : 1;
    if (EGRU_LEAN || is_lean)
        tile = block_steps = 1;
    uint32_t block = (uint32_t)egru_min((int32_t)(tile * block_steps), EGRU_BLOCK_ROWS);

    uint32_t lengths = summary->clock_count * (uint32_t)(sizeof(egru_region) / sizeof(uint32_t));
    uint32_t order = lengths + summary->clock_count * tile, shifts = order + tile;
    uint32_t operand = egru_padded(shifts + block);
    uint64_t words = egru_padded(operand + block * egru_padded(summary->operand_width) / 2);
    if (frame) {
        frame->regions = (egru_region *)frame->scratch;
        frame->all_lengths = (uint32_t *)frame->scratch + lengths;
        frame->order = (uint32_t *)frame->scratch + order;
        frame->operand_shifts = frame->scratch + shifts;
        frame->operand = (int16_t *)(frame->scratch + operand);
    }
    for (uint32_t index = 0; index < summary->clock_count; index++) {
        const egru_clock *clock = model->clocks + index;
        if (!clock->slots)
            continue;
        uint64_t rows = index == EGRU_BLOCK ? block : (uint64_t)tile * egru_steps_on(model, index, steps);
        if (rows > UINT32_MAX)
            return UINT64_MAX;
        uint64_t exponents = words + (uint64_t)(uint32_t)rows * clock->row_words;
        if (frame) {
            egru_region region = {(uint32_t)words, (uint32_t)exponents, (uint32_t)rows};
            ((egru_region *)frame->scratch)[index] = region;
            if (index == EGRU_BLOCK) {
                frame->block = frame->scratch + region.values;
                frame->block_exponents = (int16_t *)(frame->scratch + region.exponents);
            }
        }
        /* The exponents' padding is also what a slice of the last row may read past its end. */
        words = (exponents + ((uint64_t)(uint32_t)rows * clock->slots + 1) / 2 + EGRU_ROW_WORDS - 1) /
                EGRU_ROW_WORDS * EGRU_ROW_WORDS;
    }
    return words;
}

static egru_status to_bytes(uint64_t words, size_t *size)
{
    if (words > UINT32_MAX || words > SIZE_MAX / sizeof(int32_t))
        return EGRU_TOO_LARGE;
    *size = (size_t)words * sizeof(int32_t);
    return EGRU_OK;
}

egru_status egru_state_size(const egru_model *model, uint32_t batch, size_t *size)
{
    if (!egru_is_loaded(model) || !size)
        return EGRU_BAD_ARGUMENT;
    return to_bytes((uint64_t)batch * model->summary->state_words, size);
}

static egru_status scratch_size(const egru_model *model, uint32_t batch, uint32_t steps, int is_lean,
                                size_t *size)
{
    if (!egru_is_loaded(model) || !size)
        return EGRU_BAD_ARGUMENT;
    return to_bytes(steps > EGRU_MAX_STEPS ? UINT64_MAX : egru_lay_out(model, batch, steps, is_lean, NULL),
                    size);
}

egru_status egru_scratch_size(const egru_model *model, uint32_t batch, uint32_t steps, size_t *size)
{
    return scratch_size(model, batch, steps, 0, size);
}

egru_status egru_lean_scratch_size(const egru_model *model, uint32_t steps, size_t *size)
{
    return scratch_size(model, 1, steps, 1, size);
}

egru_status egru_clock_steps(const egru_model *model, uint32_t clock, uint32_t steps, uint32_t *result)
{
    if (!egru_is_loaded(model) || !result || clock >= model->summary->clock_count)
        return EGRU_BAD_ARGUMENT;
    if (steps > EGRU_MAX_STEPS)
        return EGRU_TOO_LARGE;
    *result = egru_steps_on(model, clock, steps);
    return EGRU_OK;
}

egru_status egru_output_steps(const egru_model *model, uint32_t index, uint32_t steps, uint32_t *result)
{
    if (!egru_is_loaded(model) || index >= model->summary->output_count)
        return EGRU_BAD_ARGUMENT;
    return egru_clock_steps(model, model->ports[model->summary->input_count + index].clock, steps, result);
}
