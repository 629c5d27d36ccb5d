/* How a model's state and scratch are laid out. */
#include "egru_frame.h"

/* A file asks for as much room for its bands as a microcontroller can spare. Others gain from more. */
static inline uint32_t operand_rows(const egru_model *model, uint32_t block)
{
    enum { FOR_BANDS = 8 };
    for (uint32_t index = 0; block < FOR_BANDS && index < model->summary->op_count; index++)
        if (model->ops[index].code == EGRU_OP_BAND_DENSE)
            return FOR_BANDS;
    return block;
}

/* Returns the words of scratch needed. Given a frame whose scratch is that large, points it at the parts. */
EGRU_INLINABLE EGRU_SMALL uint64_t egru_lay_out(const egru_model *model, uint32_t batch, uint32_t steps,
                                                int is_lean, egru_frame *frame)
{
    const egru_summary *summary = model->summary;
    uint32_t tile = batch < EGRU_TILE ? batch : EGRU_TILE;
    uint32_t block_steps = steps && steps < EGRU_BLOCK_STEPS ? steps : steps ? EGRU_BLOCK_STEPS : 1;
    if (EGRU_LEAN || is_lean)
        tile = block_steps = 1;
    uint32_t block = (uint32_t)egru_min((int32_t)(tile * block_steps), EGRU_BLOCK_ROWS);

    uint32_t lengths = summary->clock_count * (uint32_t)(sizeof(egru_region) / sizeof(uint32_t));
    uint32_t order = lengths + summary->clock_count * tile, shifts = order + tile;
    uint32_t operand = egru_padded(shifts + block) + (EGRU_LEAN || is_lean ? 0 : EGRU_BLOCK_ROWS / 2);
    uint32_t room =
        (EGRU_LEAN || is_lean ? 1 : operand_rows(model, block)) * egru_padded(summary->operand_width);
    uint64_t words = egru_padded(operand + room / 2);
    if (frame) {
        frame->regions = (egru_region *)frame->scratch;
        frame->all_lengths = (uint32_t *)frame->scratch + lengths;
        frame->order = (uint32_t *)frame->scratch + order;
        frame->operand_shifts = frame->scratch + shifts;
        frame->operand = (int16_t *)(frame->scratch + operand);
        if (!EGRU_LEAN)
            frame->operand_room = room;
    }
    for (uint32_t index = 0; index < summary->clock_count; index++) {
        const egru_clock *clock = model->clocks + index;
        if (!clock->slots)
            continue;
        uint64_t rows = index == EGRU_BLOCK
                            ? block
                            : (uint64_t)tile * egru_steps_on(model, index, steps, EGRU_MOST, NULL);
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

EGRU_INLINABLE EGRU_SMALL int32_t *egru_kept_row(const egru_frame *frame, uint32_t number)
{
    return egru_rows_from(frame, number, frame->span.kept_row).data;
}

EGRU_INLINABLE EGRU_SMALL int16_t *egru_kept_exponent(const egru_frame *frame, uint32_t number)
{
    return egru_rows_from(frame, number, frame->span.kept_row).exponents;
}

static egru_status to_bytes(uint64_t words, size_t *size)
{
    if (words > UINT32_MAX || words > SIZE_MAX / sizeof(int32_t))
        return EGRU_TOO_LARGE;
    *size = (size_t)words * sizeof(int32_t);
    return EGRU_OK;
}

EGRU_INLINABLE egru_status egru_state_size(const egru_model *model, uint32_t batch, size_t *size)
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

EGRU_INLINABLE EGRU_SMALL egru_status egru_scratch_size(const egru_model *model, uint32_t batch,
                                                        uint32_t steps, size_t *size)
{
    return scratch_size(model, batch, steps, 0, size);
}

EGRU_INLINABLE egru_status egru_lean_scratch_size(const egru_model *model, uint32_t steps, size_t *size)
{
    return scratch_size(model, 1, steps, 1, size);
}
