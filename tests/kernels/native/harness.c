#include "harness.h"

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

uint32_t mix(uint32_t hash, uint32_t word)
{
    hash = (hash ^ word) * 0x9e3779b1u + 0x7f4a7c15u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    return hash ^ hash >> 13;
}

uint32_t mix_bytes(uint32_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = mix(hash, ((const uint8_t *)data)[i]);
    return hash;
}

void *allocate(size_t size, uint32_t dirt)
{
    if (!size)
        return NULL;
    uint8_t *memory = malloc(size);
    CHECK(memory);
    size_t filled = size < 251 ? size : 251;
    for (uint32_t i = 0; i < filled; i++)
        memory[i] = dirt ? (uint8_t)mix(dirt, i) : 0;
    for (; filled < size; filled *= 2)
        memcpy(memory + filled, memory, filled < size - filled ? filled : size - filled);
    return memory;
}

void *copy_of(const void *data, size_t size)
{
    return size ? memcpy(allocate(size, 0), data, size) : NULL;
}

egru_header *read_model(FILE *stream)
{
    egru_header header;
    if (!fread(&header, sizeof header, 1, stream))
        return NULL;
    egru_header *file = allocate(header.size, 0);
    *file = header;
    CHECK(fread(file + 1, header.size - sizeof header, 1, stream));
    return file;
}

void repair_checksum(void *file, size_t size)
{
    static uint32_t remainders[256];
    for (uint32_t byte = 0; !remainders[255]; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320u : 0);
        remainders[byte] = remainder;
    }
    egru_header *header = file;
    if (size < sizeof *header || header->size > size)
        return;
    uint32_t crc = UINT32_MAX;
    for (size_t i = offsetof(egru_header, section_count); i < header->size; i++)
        crc = crc >> 8 ^ remainders[(crc ^ ((uint8_t *)file)[i]) & 255];
    header->checksum = ~crc;
}

void *switch_backend(egru_model *model, const char *name)
{
    size_t size;
    CHECK(!egru_packed_size(model, name, &size));
    void *packed = allocate(size, 1);
    CHECK(!egru_use_backend(model, name, packed, size));
    return packed;
}

static uint32_t input_word(workload work, const egru_port_record *port, uint32_t row_hash, uint32_t column)
{
    uint32_t hash = mix(row_hash, column);
    if (work.flags & BAD_INPUT && hash % 61 == 0)
        return hash | 0x7f800000;
    if (port->tokens)
        return hash % port->tokens;
    if (work.flags & FIXED_INPUT)
        return (uint32_t)((int32_t)hash >> (work.flags & WILD_INPUT ? row_hash % 32 : 13));
    /* Wild rows run from denormals to 2^100. */
    uint32_t biased = (work.flags & WILD_INPUT ? row_hash % 224 : 125) + (hash >> 23 & 3);
    return (hash & 0x807fffff) | biased << 23;
}

static egru_buffer buffer_for(workload work, uint32_t steps, uint32_t width, int is_fixed, uint32_t dirt)
{
    egru_buffer buffer = {0};
    int is_time_first = work.seed & 1;
    buffer.number = !is_fixed ? EGRU_FLOAT : work.flags & SHORTS ? EGRU_SHORT : EGRU_FIXED;
    buffer.size = (size_t)work.batch * steps * width * egru_element_size(&buffer);
    buffer.data = allocate(buffer.size, dirt);
    buffer.batch_stride = is_time_first ? width : (size_t)steps * width;
    buffer.step_stride = is_time_first ? (size_t)work.batch * width : width;
    buffer.steps = steps;
    buffer.exponent = work.flags & WILD_INPUT ? (int32_t)(work.seed % 101) - 60 : -16;
    return buffer;
}

static void *place_of(const egru_buffer *buffer, uint32_t sequence, uint32_t step, uint32_t column)
{
    size_t place = sequence * buffer->batch_stride + step * buffer->step_stride + column;
    return (uint8_t *)buffer->data + place * egru_element_size(buffer);
}

static uint32_t row_hash(const job *j, uint32_t port, uint32_t sequence, uint32_t step)
{
    uint32_t clock = j->call.model->ports[port].clock;
    step += j->is_open ? egru_steps_on(j->call.model, clock, j->first_step, EGRU_READY, NULL) : j->first_step;
    return mix(mix(mix(0, port), sequence), clock != EGRU_PER_SEQUENCE ? step : 0);
}

static uint32_t length_of(workload work, uint32_t sequence)
{
    uint32_t length = mix(work.seed, sequence) % (work.steps + 2);
    return work.flags & RAGGED && length < work.steps ? length : work.steps;
}

static void fill_input(job *j, workload work, uint32_t index, uint32_t steps)
{
    const egru_port_record *port = j->call.model->ports + index;
    uint32_t required = j->call.model->clocks[port->clock].limit;
    egru_buffer *buffer = j->buffers + index;
    *buffer = buffer_for(work, required ? required : steps, port->width, work.flags & FIXED_INPUT, 0);
    for (uint32_t sequence = 0; sequence < work.batch; sequence++)
        for (uint32_t step = 0; step < buffer->steps; step++)
            for (uint32_t i = 0, hash = mix(work.seed, row_hash(j, index, sequence, step)); i < port->width;
                 i++) {
                uint32_t word = input_word(work, port, hash, i);
                memcpy(place_of(buffer, sequence, step, i), &word, egru_element_size(buffer));
            }
}

/* The tap gets room for as many steps as the first input has, which some values will find too little. */
static void add_tap(job *j, workload work, egru_buffer *tap)
{
    const egru_model *model = j->call.model;
    uint32_t value = j->call.tap_value = work.seed % (model->summary->value_count + 1);
    uint32_t width = value < model->summary->value_count ? model->values[value].width : 1;
    *tap = buffer_for(work, j->buffers[0].steps, width, 0, 0);
    j->call.tap = tap;
}

job open_job(const egru_model *model, workload work, uint32_t first_step, uint32_t steps, uint32_t dirt)
{
    job j = {.call = {.model = model, .batch = work.batch},
             .work = work,
             .first_step = first_step,
             .steps = steps};
    egru_call *call = &j.call;
    uint32_t inputs = call->input_count = model->summary->input_count, longest = 0;
    uint32_t ports = inputs + (call->output_count = model->summary->output_count);
    call->inputs = j.buffers = allocate((ports + 1) * sizeof *j.buffers, 0);
    call->outputs = j.buffers + inputs;
    for (uint32_t index = 0; index < inputs; index++) {
        fill_input(&j, work, index, steps);
        if (model->ports[index].clock != EGRU_PER_SEQUENCE && j.buffers[index].steps > longest)
            longest = j.buffers[index].steps;
    }
    for (uint32_t index = inputs; index < ports; index++)
        j.buffers[index] = buffer_for(work, egru_call_steps(call, model->ports[index].clock, 0),
                                      model->ports[index].width, work.flags & FIXED_OUTPUT, dirt);
    if (work.flags & TAPPED)
        add_tap(&j, work, j.buffers + ports);
    if (work.flags & RAGGED) {
        call->lengths = j.lengths = allocate(work.batch * sizeof *j.lengths, 0);
        for (uint32_t sequence = 0; sequence < work.batch; sequence++)
            j.lengths[sequence] =
                (uint32_t)egru_clamp((int32_t)(length_of(work, sequence) - first_step), 0, (int32_t)steps);
    }
    CHECK(!egru_state_size(model, work.batch, &call->state_size));
    CHECK(!egru_scratch_size(model, work.batch, longest, &call->scratch_size));
    call->state = allocate(call->state_size, dirt);
    call->scratch = allocate(call->scratch_size, dirt);
    CHECK(!egru_reset(model, work.batch, call->state, call->state_size));
    return j;
}

void close_job(job *j)
{
    for (uint32_t index = 0; index <= j->call.input_count + j->call.output_count; index++)
        free(j->buffers[index].data);
    free(j->buffers);
    free(j->lengths);
    free(j->call.state);
    free(j->call.scratch);
}

/* From this state, a stream with several rates gives just the steps that are ready. */
static void open_outputs(job *j, uint32_t dirt)
{
    const egru_model *model = j->call.model;
    j->is_open = 1;
    for (uint32_t index = j->call.input_count; index < j->call.input_count + j->call.output_count; index++) {
        free(j->buffers[index].data);
        j->buffers[index] = buffer_for(j->work, egru_call_steps(&j->call, model->ports[index].clock, 1),
                                       model->ports[index].width, j->work.flags & FIXED_OUTPUT, dirt);
    }
}

/* Every sequence alike, and all but the checksum, so that the call is not refused at once. */
static void scramble_state(job *j)
{
    uint32_t *state = j->call.state, words = j->call.model->summary->state_words;
    for (size_t i = 0; i < (size_t)j->call.batch * words; i++) {
        uint32_t hash = mix(mix(j->work.seed, j->first_step), (uint32_t)(i % words));
        if (i % words != words - 1 && hash % 4)
            state[i] = hash % 4 == 1 ? 1u << 31 : (uint32_t)((int32_t)hash >> mix(hash, 0) % 32);
    }
}

static int ends_here(const job *j, uint32_t sequence)
{
    uint32_t length = length_of(j->work, sequence);
    return length ? length - 1 - j->first_step < j->steps : !j->first_step;
}

uint32_t output_digest(const job *j)
{
    uint32_t digest = 0;
    for (uint32_t index = j->call.input_count; index < j->call.input_count + j->call.output_count; index++) {
        const egru_port_record *port = j->call.model->ports + index;
        for (uint32_t sequence = 0; sequence < j->call.batch; sequence++) {
            if (port->clock == EGRU_PER_SEQUENCE && !ends_here(j, sequence))
                continue;
            for (uint32_t step = 0; step < j->buffers[index].steps; step++) {
                uint32_t hash = row_hash(j, index, sequence, step);
                for (uint32_t i = 0, word = 0; i < port->width; i++) {
                    const egru_buffer *buffer = j->buffers + index;
                    memcpy(&word, place_of(buffer, sequence, step, i), egru_element_size(buffer));
                    hash = mix(hash, word);
                }
                digest += hash;
            }
        }
    }
    return digest;
}

static outcome run_whole(const egru_model *model, workload work, uint32_t dirt)
{
    job j = open_job(model, work, 0, work.steps, dirt);
    if (dirt) {
        j.call.from_start = 1;
        free(j.call.state);
        CHECK(!egru_state_size(model, work.batch < EGRU_TILE ? work.batch : EGRU_TILE, &j.call.state_size));
        j.call.state = allocate(j.call.state_size, dirt);
    }
    outcome found = {egru_run(&j.call), 0};
    found.digest = found.status ? 0 : output_digest(&j);
    close_job(&j);
    return found;
}

outcome run_workload(const egru_model *model, workload work, uint32_t chunk, uint32_t dirt)
{
    if (!chunk || !work.steps)
        return run_whole(model, work, dirt);
    outcome found = {EGRU_OK, 0};
    void *state = NULL;
    for (uint32_t done = 0, steps; done < work.steps && !found.status; done += steps) {
        steps = work.steps - done < chunk ? work.steps - done : chunk;
        job j = open_job(model, work, done, steps, dirt);
        if (state)
            memcpy(j.call.state, state, j.call.state_size);
        if (work.flags & BAD_STATE)
            scramble_state(&j);
        if (model->summary->can_stream == EGRU_AT_RATES)
            open_outputs(&j, dirt);
        found.status = egru_feed(&j.call);
        found.digest = found.status ? 0 : found.digest + output_digest(&j);
        free(state);
        state = copy_of(j.call.state, j.call.state_size);
        close_job(&j);
    }
    free(state);
    return found;
}

/* Leaves the model with just the memory that it asks for, from which it must give the same file back. */
static void *detach(egru_model *model)
{
#if EGRU_LEAN
    (void)model;
    return NULL;
#else
    const egru_header *original = model->header;
    size_t size;
    CHECK(!egru_kept_size(model, &size));
    void *kept = allocate(size, 1), *file = allocate(original->size, 1);
    CHECK(egru_detach(model, kept, size - 1) == EGRU_TOO_SMALL && !egru_detach(model, kept, size));
    CHECK(size == original->size || egru_use_backend(model, "scalar", NULL, 0) == EGRU_BAD_ARGUMENT);
    CHECK(egru_copy_file(model, file, original->size - 1) == EGRU_TOO_SMALL);
    CHECK(!egru_copy_file(model, file, original->size) && !memcmp(file, original, original->size));
    free(file);
    return kept;
#endif
}

outcome run_every_way(const egru_model *model, workload work, uint32_t chunk, int must_agree)
{
    egru_model copy = *model;
    const char *name;
    CHECK(!switch_backend(&copy, "scalar"));
    /* A stream with several rates lags behind a whole run, so it is held to one that is fed all at once. */
    int is_open = chunk && model->summary->can_stream == EGRU_AT_RATES && !(work.flags & RAGGED);
    outcome expected = run_workload(&copy, work, is_open ? work.steps : 0, 0);
    chunk = is_open || model->summary->can_stream == EGRU_STEP_FOR_STEP ? chunk : 0;
    must_agree &= !(work.flags & BAD_STATE);
    EACH_BACKEND(name)
    {
        copy = *model;
        void *packed = switch_backend(&copy, name), *kept = detach(&copy);
        outcome found = run_workload(&copy, work, chunk, work.seed | 1);
        /* Of two bad inputs, a stream may meet the other first. */
        if (must_agree && (!found.status != !expected.status || found.digest != expected.digest))
            fail(__FILE__, __LINE__, name);
        free(packed);
        free(kept);
    }
    return expected;
}
