/* Checks a call's buffers and lengths before anything is written. */
#include <string.h>

#include "egru_frame.h"

egru_status egru_check_memory(const void *memory, size_t size, size_t needed)
{
    if (!memory && needed)
        return EGRU_BAD_ARGUMENT;
    if ((uintptr_t)memory % sizeof(int32_t))
        return EGRU_MISALIGNED;
    return size < needed ? EGRU_TOO_SMALL : EGRU_OK;
}

/* Takes the room for `count` strides, and tells whether there was that much. */
static int take_strides(size_t *room, uint32_t count, size_t stride)
{
    /* Most calls are spared the division. */
    if ((uint64_t)stride >> 32 == 0 ? (uint64_t)count * (uint32_t)stride > *room : count > *room / stride)
        return 0;
    *room -= count * stride;
    return 1;
}

EGRU_SMALL egru_status egru_check_buffer(const egru_buffer *buffer, uint32_t batch, uint32_t steps,
                                         uint32_t width)
{
    size_t size = egru_element_size(buffer), room = buffer->size >> size / 2;
    if (!batch || !steps)
        return EGRU_OK;
    if ((uint32_t)buffer->number > EGRU_SHORT || egru_exponent(buffer->exponent) != buffer->exponent)
        return EGRU_BAD_ARGUMENT;
    if (!take_strides(&room, batch - 1, buffer->batch_stride) ||
        !take_strides(&room, steps - 1, buffer->step_stride))
        return EGRU_TOO_SMALL;
    if (!buffer->data)
        return EGRU_BAD_ARGUMENT;
    return (uintptr_t)buffer->data & (size - 1) ? EGRU_MISALIGNED : room < width ? EGRU_TOO_SMALL : EGRU_OK;
}

static int takes_length(const egru_call *call, const egru_clock *input, uint32_t steps)
{
    int is_whole = call->from_start || !call->model->summary->can_stream;
    return input->limit
               ? steps == input->limit
               : (!input->stride || steps <= input->stride) && (!is_whole || steps >= (uint32_t)input->grow);
}

static egru_status check_ports(const egru_call *call, int is_open, uint32_t *longest)
{
    const egru_model *model = call->model;
    egru_status status = EGRU_OK;
    *longest = 0;
    for (uint32_t index = 0; index < call->input_count; index++)
        if (model->ports[index].clock != EGRU_PER_SEQUENCE && call->inputs[index].steps > *longest)
            *longest = call->inputs[index].steps;
    if (*longest > EGRU_MAX_STEPS)
        return EGRU_TOO_LARGE;
    for (uint32_t index = 0; index < call->input_count + call->output_count && !status; index++) {
        const egru_port_record *port = model->ports + index;
        int is_input = index < call->input_count;
        const egru_buffer *buffer =
            is_input ? call->inputs + index : call->outputs + (index - call->input_count);
        uint32_t steps = egru_call_steps(call, port->clock, is_open);
        if (is_input && port->clock != EGRU_PER_SEQUENCE &&
            (buffer->steps != steps || !takes_length(call, model->clocks + port->clock, steps)))
            return EGRU_BAD_LENGTH;
        if (EGRU_HAS(UNPACK) && steps >= EGRU_TOO_MANY_STEPS)
            return EGRU_TOO_LARGE;
        status = egru_check_buffer(buffer, call->batch, steps, port->width);
    }
    return status;
}

static egru_status check_lengths(const egru_call *call)
{
    uint32_t clock = call->model->ports[0].clock;
    uint32_t most = egru_call_steps(call, clock, 0);
    if ((uintptr_t)call->lengths % sizeof(uint32_t))
        return EGRU_MISALIGNED;
    for (uint32_t sequence = 0; sequence < call->batch; sequence++)
        if (call->lengths[sequence] > most ||
            !takes_length(call, call->model->clocks + clock, call->lengths[sequence]))
            return EGRU_BAD_LENGTH;
    return EGRU_OK;
}

static egru_status check_state(const egru_call *call)
{
    uint32_t sequences = call->from_start && call->batch > EGRU_TILE ? EGRU_TILE : call->batch;
    size_t needed = 0;
    egru_status status = egru_state_size(call->model, sequences, &needed);
    return status ? status : egru_check_memory(call->state, call->state_size, needed);
}

/* A tile's sequences must stay sorted by length on every clock. */
static egru_status check_in_step(const egru_call *call)
{
    const egru_model *model = call->model;
    const int32_t *first = call->state;
    for (size_t sequence = 1; sequence < call->batch && !call->from_start; sequence++)
        for (uint32_t clock = 0; clock < model->summary->clock_count; clock++)
            if (egru_waiting(model, clock, first + sequence * model->summary->state_words) !=
                egru_waiting(model, clock, first))
                return EGRU_OUT_OF_STEP;
    return call->lengths ? EGRU_OUT_OF_STEP : EGRU_OK;
}

EGRU_SMALL egru_status egru_check_call(const egru_call *call, int is_open, uint32_t *longest)
{
    if (!call || !egru_is_loaded(call->model) || !call->inputs || !call->outputs ||
        call->input_count != call->model->summary->input_count ||
        call->output_count != call->model->summary->output_count || (call->tap && !EGRU_WITH_TAP))
        return EGRU_BAD_ARGUMENT;
    if (!call->from_start && call->model->clocks[call->model->ports[0].clock].stride)
        return EGRU_CANNOT_STREAM; /* a state would remember more than the window */
    size_t needed = 0;
    egru_status status = check_state(call);
    if (!status && EGRU_STREAMS_RATES && is_open)
        status = check_in_step(call);
    if (!status)
        status = check_ports(call, is_open, longest);
    if (!status && call->lengths)
        status = check_lengths(call);
    if (!status)
        status = egru_scratch_size(call->model, call->batch, *longest, &needed);
    return status ? status : egru_check_memory(call->scratch, call->scratch_size, needed);
}

EGRU_SMALL egru_status egru_reset(const egru_model *model, uint32_t batch, void *state, size_t size)
{
    size_t needed = 0;
    egru_status status = egru_state_size(model, batch, &needed);
    if (!status)
        status = egru_check_memory(state, size, needed);
    for (uint32_t sequence = 0; sequence < batch && !status; sequence++) {
        const egru_summary *summary = model->summary;
        uint32_t *words = (uint32_t *)state + (size_t)sequence * summary->state_words;
        if (summary->start_state == EGRU_ABSENT)
            memset(words, 0, summary->state_words * sizeof *words);
        else /* a word at a time, which spares a microcontroller the code of memcpy */
            for (uint32_t i = 0; i < summary->state_words; i++)
                words[i] = ((const uint32_t *)(model->data + summary->start_state))[i];
        words[summary->state_words - 1] = model->header->checksum;
    }
    return status;
}
