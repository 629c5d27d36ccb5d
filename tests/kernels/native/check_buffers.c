/* For each model on the input: sizes are exact, and a bad buffer gets a status and harms no state. */
#include "harness.h"

static const workload workloads[] = {{1, 0, 1, 1}, {2, RAGGED, 3, 5}, {3, 0, 1, 70}, {4, RAGGED, 34, 2}};

#define REFUSED(field, value, status)                                                                        \
    do {                                                                                                     \
        egru_call call = j->call;                                                                            \
        egru_buffer held = *buffer;                                                                          \
        field = (value);                                                                                     \
        CHECK(egru_run(&call) == (status));                                                                  \
        CHECK(!memcmp(j->call.state, state, j->call.state_size));                                            \
        *buffer = held;                                                                                      \
    } while (0)

static void *askew(const void *memory, size_t bytes)
{
    return (uint8_t *)memory + bytes;
}

static void check_refusals(const job *j, const void *state)
{
    egru_buffer *buffer = j->buffers;
    REFUSED(call.state_size, call.state_size - 1, EGRU_TOO_SMALL);
    REFUSED(call.scratch_size, call.scratch_size - 1, EGRU_TOO_SMALL);
    REFUSED(call.state, NULL, EGRU_BAD_ARGUMENT);
    REFUSED(call.scratch, NULL, EGRU_BAD_ARGUMENT);
    REFUSED(call.model, NULL, EGRU_BAD_ARGUMENT);
    REFUSED(call.inputs, NULL, EGRU_BAD_ARGUMENT);
    REFUSED(call.outputs, NULL, EGRU_BAD_ARGUMENT);
    REFUSED(call.input_count, call.input_count + 1, EGRU_BAD_ARGUMENT);
    REFUSED(call.output_count, call.output_count - 1, EGRU_BAD_ARGUMENT);
    REFUSED(call.batch, call.batch + 1, EGRU_TOO_SMALL);
    REFUSED(call.batch, UINT32_MAX, EGRU_TOO_LARGE);
    REFUSED(buffer->steps, EGRU_MAX_STEPS + 1, EGRU_TOO_LARGE);
    for (size_t bytes = 1; bytes < 4; bytes++) {
        REFUSED(call.state, askew(call.state, bytes), EGRU_MISALIGNED);
        REFUSED(call.scratch, askew(call.scratch, bytes), EGRU_MISALIGNED);
        REFUSED(call.lengths, askew(call.scratch, bytes), EGRU_MISALIGNED);
    }
    uint32_t *too_long = allocate(j->call.batch * sizeof *too_long, 0);
    too_long[j->call.batch - 1] = j->steps + 1;
    REFUSED(call.lengths, too_long, EGRU_BAD_LENGTH);
    free(too_long);
    for (; buffer < j->buffers + j->call.input_count + j->call.output_count; buffer++) {
        if (!buffer->size)
            continue;
        REFUSED(buffer->size, buffer->size - 1, EGRU_TOO_SMALL);
        REFUSED(buffer->data, NULL, EGRU_BAD_ARGUMENT);
        REFUSED(buffer->data, askew(buffer->data, 2), EGRU_MISALIGNED);
        REFUSED(buffer->number, (egru_number)(EGRU_SHORT + 1), EGRU_BAD_ARGUMENT);
        REFUSED(buffer->exponent, INT32_MIN, EGRU_BAD_ARGUMENT);
        if (j->call.batch > 1)
            REFUSED(buffer->batch_stride, SIZE_MAX / 2 + 1, EGRU_TOO_SMALL);
        if (buffer->steps > 1)
            REFUSED(buffer->step_stride, SIZE_MAX, EGRU_TOO_SMALL);
    }
}

/* The very last number is the bad one, so every earlier step could have changed the state. */
static void check_bad_input(const job *j, const void *state)
{
    const egru_buffer *input = j->buffers;
    ((uint32_t *)input->data)[input->size / sizeof(uint32_t) - 1] = 0x7fc00000;
    egru_call call = j->call;
    call.lengths = NULL;
    CHECK(egru_run(&call) == (call.model->ports[0].tokens ? EGRU_BAD_TOKEN : EGRU_NOT_FINITE));
    CHECK(!memcmp(call.state, state, call.state_size));
}

static void check_calls(const egru_model *model, workload work)
{
    job j = open_job(model, work, 0, work.steps, 1);
    CHECK(!egru_run(&j.call));
    void *state = copy_of(j.call.state, j.call.state_size);
    check_refusals(&j, state);
    check_bad_input(&j, state);
    CHECK(egru_reset(model, work.batch, state, j.call.state_size - 1) == EGRU_TOO_SMALL);
    CHECK(egru_reset(model, work.batch, askew(state, 1), j.call.state_size) == EGRU_MISALIGNED);
    CHECK(egru_reset(model, work.batch, NULL, j.call.state_size) == EGRU_BAD_ARGUMENT);
    CHECK(!memcmp(j.call.state, state, j.call.state_size));
    free(state);
    close_job(&j);
}

/* The other model has the same shape, and differs in one bit of one table. */
static void check_foreign_state(const egru_model *model)
{
    uint8_t *file = copy_of(model->header, model->header->size);
    file[model->data - (const uint8_t *)model->header + model->summary->sigmoid_table] ^= 1;
    repair_checksum(file, model->header->size);
    egru_model other;
    CHECK(!egru_load(&other, file, model->header->size));
    job j = open_job(model, workloads[1], 0, workloads[1].steps, 1);
    size_t one = j.call.state_size / j.call.batch;
    CHECK(!egru_reset(&other, 1, askew(j.call.state, j.call.state_size - one), one));
    CHECK(egru_run(&j.call) == EGRU_FOREIGN_STATE);
    memset(j.call.state, 0, j.call.state_size);
    CHECK(egru_run(&j.call) == EGRU_FOREIGN_STATE);
    close_job(&j);
    free(file);
}

/* Any multiple of 4 will do as an address. */
static void check_packing(const egru_model *model, const char *name)
{
    egru_model copy = *model;
    size_t size;
    CHECK(!egru_packed_size(model, name, &size));
    uint8_t *memory = allocate(size + 4, 1), *packed = memory + 4;
    if (size) {
        CHECK(egru_use_backend(&copy, name, packed, size - 1) == EGRU_TOO_SMALL);
        CHECK(egru_use_backend(&copy, name, packed - 1, size) == EGRU_MISALIGNED);
        CHECK(egru_use_backend(&copy, name, NULL, size) == EGRU_BAD_ARGUMENT);
    }
    CHECK(egru_use_backend(&copy, "none such", packed, size) == EGRU_UNKNOWN_BACKEND);
    CHECK(copy.backend == model->backend && copy.packed == model->packed);
    CHECK(!egru_use_backend(&copy, name, packed, size));
    check_calls(&copy, workloads[1]);
    free(memory);
}

static void check_unloaded(const egru_header *file)
{
    egru_model model;
    egru_port port;
    egru_call call = {.model = &model};
    size_t size;
    uint32_t steps;
    int32_t id;
    const char *name;
    CHECK(egru_load(NULL, file, file->size) == EGRU_BAD_ARGUMENT);
    CHECK(egru_load(&model, NULL, file->size) == EGRU_BAD_ARGUMENT);
    CHECK(egru_load(&model, askew(file, 1), file->size - 1) == EGRU_MISALIGNED);
    CHECK(egru_load(&model, file, file->size - 1) == EGRU_TRUNCATED);
    for (int is_null = 0; is_null < 2; is_null++) {
        egru_model *unloaded = is_null ? NULL : &model;
        const egru_status statuses[] = {egru_run(is_null ? NULL : &call),
                                        egru_feed(is_null ? NULL : &call),
                                        egru_state_size(unloaded, 1, &size),
                                        egru_scratch_size(unloaded, 1, 1, &size),
                                        egru_packed_size(unloaded, NULL, &size),
                                        egru_use_backend(unloaded, NULL, NULL, 0),
                                        egru_input(unloaded, 0, &port),
                                        egru_output(unloaded, 0, &port),
                                        egru_output_steps(unloaded, 0, 1, &steps),
                                        egru_clock_steps(unloaded, 0, 1, &steps),
                                        egru_reset(unloaded, 1, &id, sizeof id),
                                        egru_class_name(unloaded, 0, &name),
                                        egru_token_id(unloaded, "a", &id)};
        for (size_t i = 0; i < COUNT(statuses); i++)
            CHECK(statuses[i] == EGRU_BAD_ARGUMENT);
    }
}

int main(void)
{
    for (egru_header *file; (file = read_model(stdin)) != NULL; free(file)) {
        egru_model model;
        const char *name;
        check_unloaded(file);
        CHECK(!egru_load(&model, file, file->size));
        check_foreign_state(&model);
        EACH_BACKEND(name) check_packing(&model, name);
        for (size_t i = 0; i < COUNT(workloads); i++) {
            check_calls(&model, workloads[i]);
            CHECK(!run_every_way(&model, workloads[i], 0, 1).status);
        }
        puts("checked");
    }
    return 0;
}
