/* Slides the window of a model that answers from its last steps. */
#include "egru_numbers.h"

#define TOO_LARGE_EXPONENT 81 /* an input's own scale, of up to 2^46, could take it past float32 */

/* The window's shape. After its header come the latest answers, and then a ring of steps. */
typedef struct shape {
    uint32_t steps, hop;
    uint32_t width, tokens; /* the input's */
    size_t answers, words;
} shape;

egru_status egru_window_steps(const egru_model *model, uint32_t *steps, uint32_t *hop)
{
    const void *section;
    size_t size;
    egru_status status = steps && hop ? egru_section(model, "WNDW", &section, &size) : EGRU_BAD_ARGUMENT;
    if (status)
        return status;
    const egru_window_record *record = (const egru_window_record *)section;
    if (size < sizeof *record || record->steps - 1 >= EGRU_MAX_STEPS || record->hop - 1 >= EGRU_MAX_STEPS)
        return EGRU_MALFORMED;
    *steps = record->steps;
    *hop = record->hop;
    return EGRU_OK;
}

static egru_status find_shape(const egru_model *model, shape *found)
{
    egru_status status =
        egru_is_loaded(model) ? egru_window_steps(model, &found->steps, &found->hop) : EGRU_BAD_ARGUMENT;
    if (status)
        return status;
    const egru_port_record *ports = model->ports;
    if (model->summary->input_count != 1 || model->summary->output_count > EGRU_MAX_WINDOW_OUTPUTS ||
        ports[0].clock == EGRU_PER_SEQUENCE)
        return EGRU_MALFORMED;
    found->width = ports[0].width;
    found->tokens = ports[0].tokens;
    found->answers = 0;
    for (uint32_t index = 1; index <= model->summary->output_count; index++) {
        if (ports[index].clock != EGRU_PER_SEQUENCE)
            return EGRU_MALFORMED;
        found->answers += ports[index].width;
    }
    if (found->steps > EGRU_MAX_WINDOW_NUMBERS / found->width)
        return EGRU_TOO_LARGE;
    found->words = sizeof(egru_window) / sizeof(uint32_t) + found->answers + found->steps * found->width;
    return EGRU_OK;
}

egru_status egru_window_size(const egru_model *model, size_t *size)
{
    shape window;
    egru_status status = size ? find_shape(model, &window) : EGRU_BAD_ARGUMENT;
    if (!status)
        *size = window.words * sizeof(uint32_t);
    return status;
}

static egru_window *window_of(const shape *window, void *windows, uint32_t sequence)
{
    return (egru_window *)((uint32_t *)windows + sequence * window->words);
}

static uint32_t *answers_of(egru_window *held)
{
    return (uint32_t *)(held + 1);
}

static uint32_t new_steps(const egru_call *call, uint32_t sequence)
{
    return call->lengths ? call->lengths[sequence] : call->inputs->steps;
}

static uint32_t input_at(const egru_call *call, const shape *window, uint32_t sequence, uint32_t step,
                         uint32_t column)
{
    const egru_buffer *input = call->inputs;
    size_t index = sequence * input->batch_stride + step * input->step_stride + column;
    return window->tokens ? egru_word_at(input, index) : egru_float_at(input, index);
}

static egru_status check_sequence(const egru_call *call, const shape *window, const egru_window *held,
                                  uint32_t sequence)
{
    if (held->filled > window->steps || held->oldest >= window->steps || held->turn >= window->hop)
        return EGRU_FOREIGN_STATE;
    if (new_steps(call, sequence) > call->inputs->steps)
        return EGRU_BAD_LENGTH;
    for (uint32_t step = 0; step < new_steps(call, sequence); step++) {
        for (uint32_t column = 0; column < window->width; column++) {
            uint32_t word = input_at(call, window, sequence, step, column);
            if (window->tokens ? word >= window->tokens : egru_float_exponent(word) >= TOO_LARGE_EXPONENT)
                return window->tokens ? EGRU_BAD_TOKEN : EGRU_NOT_FINITE;
        }
    }
    return EGRU_OK;
}

static egru_status check(const egru_call *call, const shape *window, void *windows, size_t size)
{
    const egru_model *model = call->model;
    size_t state = 0, scratch = 0;
    if (!call->inputs || !call->outputs || call->input_count != 1 ||
        (window->tokens && call->inputs->number == EGRU_SHORT) ||
        call->output_count != model->summary->output_count)
        return EGRU_BAD_ARGUMENT;
    if (call->inputs->steps > EGRU_MAX_STEPS)
        return EGRU_TOO_LARGE;
    if (call->batch > size / (window->words * sizeof(uint32_t)))
        return EGRU_TOO_SMALL;
    egru_status status = egru_check_memory(windows, size, size);
    if (!status)
        status = egru_check_memory(call->lengths, 0, 0);
    if (!status)
        status = egru_state_size(model, call->batch < EGRU_TILE ? call->batch : EGRU_TILE, &state);
    if (!status)
        status = egru_check_memory(call->state, call->state_size, state);
    if (!status)
        status = egru_scratch_size(model, call->batch, window->steps, &scratch);
    if (!status)
        status = egru_check_memory(call->scratch, call->scratch_size, scratch);
    if (!status)
        status = egru_check_buffer(call->inputs, call->batch, call->inputs->steps, window->width);
    for (uint32_t index = 0; index < call->output_count && !status; index++)
        status = egru_check_buffer(call->outputs + index, call->batch, 1, model->ports[1 + index].width);
    for (uint32_t sequence = 0; sequence < call->batch && !status; sequence++)
        status = check_sequence(call, window, window_of(window, windows, sequence), sequence);
    return status;
}

/* How many of `count` new steps lead up to the last answer that falls among them; 0 if none does. */
static uint32_t steps_to_answer(const shape *window, const egru_window *held, uint32_t count)
{
    uint32_t since = (held->turn + count + window->hop - window->steps % window->hop) % window->hop;
    return since < count ? count - since : (uint32_t)(count && !held->filled);
}

static void take(const egru_call *call, const shape *window, egru_window *held, uint32_t sequence,
                 uint32_t start, uint32_t end)
{
    uint32_t *ring = answers_of(held) + window->answers, count = end - start;
    /* A model of one length finds the first step in every place that no other has reached. */
    uint32_t places = count && (!held->filled || count > window->steps) ? window->steps : count;
    for (; places; places--) {
        uint32_t step = places < count ? end - places : start;
        for (uint32_t column = 0; column < window->width; column++)
            ring[held->oldest * window->width + column] = input_at(call, window, sequence, step, column);
        held->oldest = held->oldest + 1 < window->steps ? held->oldest + 1 : 0;
    }
    held->filled = count < window->steps - held->filled ? held->filled + count : window->steps;
    held->turn = (held->turn + count) % window->hop;
}

static void reverse(uint32_t *start, uint32_t *end)
{
    while (end - start > 1) {
        uint32_t word = *start;
        *start++ = *--end;
        *end = word;
    }
}

/* Turns the ring in place, so that its steps lie in order. */
static void straighten(const shape *window, egru_window *held)
{
    uint32_t *ring = answers_of(held) + window->answers;
    uint32_t *oldest = ring + held->oldest * window->width, *end = ring + window->steps * window->width;
    reverse(ring, oldest);
    reverse(oldest, end);
    reverse(ring, end);
    held->oldest = 0;
}

/* Runs `count` neighbours that hold equally many steps. */
static egru_status answer(const egru_call *call, const shape *window, egru_window *first, uint32_t count)
{
    const egru_port_record *ports = call->model->ports;
    const egru_clock *clock = call->model->clocks + ports[0].clock;
    uint32_t steps = clock->limit || first->filled < (uint32_t)clock->grow ? window->steps : first->filled;
    uint32_t *place = answers_of(first);
    egru_buffer buffers[1 + EGRU_MAX_WINDOW_OUTPUTS];
    egru_buffer buffer = {NULL, SIZE_MAX, window->words, window->width, steps, EGRU_FLOAT, 0};
    for (uint32_t index = 1; index <= call->output_count; place += ports[index++].width) {
        buffer.data = place;
        buffers[index] = buffer;
    }
    buffer.data = place + (window->steps - steps) * window->width;
    buffers[0] = buffer;
    egru_call whole = *call;
    whole.inputs = buffers;
    whole.outputs = buffers + 1;
    whole.batch = count;
    whole.from_start = 1;
    whole.lengths = NULL;
    whole.tap = NULL;
    return egru_run(&whole);
}

static void give_answers(const egru_call *call, const uint32_t *answers, uint32_t sequence)
{
    for (uint32_t index = 0; index < call->output_count; index++) {
        const egru_buffer *output = call->outputs + index;
        for (uint32_t column = 0; column < call->model->ports[1 + index].width; column++)
            egru_set_float_at(output, sequence * output->batch_stride + column, *answers++);
    }
}

egru_status egru_slide(const egru_call *call, void *windows, size_t size)
{
    shape window;
    egru_status status = call ? find_shape(call->model, &window) : EGRU_BAD_ARGUMENT;
    if (status || (status = check(call, &window, windows, size)))
        return status;
    for (uint32_t sequence = 0; sequence < call->batch; sequence++) {
        egru_window *held = window_of(&window, windows, sequence);
        held->answered_at = steps_to_answer(&window, held, new_steps(call, sequence));
        if (held->answered_at) {
            take(call, &window, held, sequence, 0, held->answered_at);
            straighten(&window, held);
        }
    }
    for (uint32_t first = 0, end = 1; first < call->batch && !status; first = end++) {
        egru_window *held = window_of(&window, windows, first);
        if (!held->answered_at)
            continue;
        while (end < call->batch && window_of(&window, windows, end)->answered_at &&
               window_of(&window, windows, end)->filled == held->filled)
            end++;
        status = answer(call, &window, held, end - first);
    }
    for (uint32_t sequence = 0; sequence < call->batch && !status; sequence++) {
        egru_window *held = window_of(&window, windows, sequence);
        take(call, &window, held, sequence, held->answered_at, new_steps(call, sequence));
        give_answers(call, answers_of(held), sequence);
    }
    return status;
}
