/* A libFuzzer target: loads a file, its checksum repaired, and runs whatever the loader accepts.
 *
 * An input is a `plan`, then the file. Any accepted file must run without undefined behaviour. One whose
 * program is a seed's, whatever its tensors hold, must also give the same bits in every way.
 * EGRU_FUZZ_SEEDS names a file that holds the seed models back to back. */
#include "harness.h"

enum { MOST_WORK = 1 << 16, MOST_SEEDS = 256 };

typedef struct plan {
    uint32_t seed;
    uint8_t flags, batch, steps, chunk;
} plan;

static uint32_t seed_programs[MOST_SEEDS], seed_count;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

/* All of a model but its tensors. Elsewhere, values may overlap or be read before they are written. */
static uint32_t program_digest(const egru_model *model)
{
    const egru_summary *s = model->summary;
    uint32_t hash = mix_bytes(0, s, sizeof *s);
    hash = mix_bytes(hash, model->ports, (s->input_count + s->output_count) * sizeof *model->ports);
    hash = mix_bytes(hash, model->clocks, s->clock_count * sizeof *model->clocks);
    hash = mix_bytes(hash, model->values, s->value_count * sizeof *model->values);
    for (const egru_op *op = model->ops; op < model->ops + s->op_count; op++) {
        hash = mix_bytes(hash, op, sizeof *op);
        if (op->code == EGRU_OP_CONCAT)
            hash = mix_bytes(hash, model->data + op->as.concat.values_at,
                             op->as.concat.count * sizeof(uint32_t));
        if (op->code == EGRU_OP_GATHER)
            hash = mix_bytes(hash, model->data + op->as.gather.moves_at,
                             op->as.gather.count * sizeof(egru_move));
    }
    return hash;
}

static int promises_equal_bits(const egru_model *model)
{
    for (uint32_t index = 0, digest = program_digest(model); index < seed_count; index++)
        if (seed_programs[index] == digest)
            return 1;
    return 0;
}

/* About how many numbers a workload touches. A valid file may ask for more than a fuzzer can wait for. */
static double cost(const egru_model *model, workload work)
{
    const egru_summary *s = model->summary;
    double row = 0, steps = 1, fixed = s->state_words;
    for (uint32_t index = 0; index < s->clock_count; index++)
        if (model->clocks[index].kind == EGRU_CLOCK_INPUT && model->clocks[index].limit > work.steps)
            work.steps = model->clocks[index].limit;
    for (uint32_t index = 0; index < s->clock_count; index++) {
        uint32_t length = egru_steps_on(model, index, work.steps, EGRU_MOST, NULL);
        if (model->clocks[index].kind == EGRU_CLOCK_EXPANDED) /* a stream neither cuts nor shortens it */
            steps += (double)model->clocks[index].stride *
                     egru_steps_on(model, model->clocks[index].parent, work.steps, EGRU_MOST, NULL);
        steps = length > steps ? length : steps;
        row += ((double)model->clocks[index].row_words + model->clocks[index].slots) / 8;
    }
    for (uint32_t index = 0; index < s->input_count + s->output_count; index++)
        row += model->ports[index].width;
    for (uint32_t index = 0; index < s->value_count; index++)
        row += model->values[index].width;
    for (uint32_t index = 0; index < s->matrix_count; index++)
        fixed += (double)model->matrices[index].rows * model->matrices[index].columns / 16;
    steps = steps > work.steps ? steps : work.steps;
    return (work.batch + 1) * steps * (row + fixed + s->op_count + s->operand_width);
}

static void describe(const egru_model *model, uint32_t index)
{
    egru_port port;
    const char *name;
    int32_t id;
    uint32_t steps;
    size_t size;
    CHECK(!egru_input(model, index, &port) == (index < model->summary->input_count));
    CHECK(!egru_output(model, index, &port) == (index < model->summary->output_count));
    CHECK((egru_output_steps(model, index, EGRU_MAX_STEPS, &steps) != EGRU_BAD_ARGUMENT) ==
          (index < model->summary->output_count));
    egru_ready_steps(model, NULL, index, EGRU_MAX_STEPS, &steps);
    egru_scratch_size(model, UINT32_MAX, EGRU_MAX_STEPS, &size);
    egru_lean_scratch_size(model, EGRU_MAX_STEPS, &size);
    egru_state_size(model, UINT32_MAX, &size);
    egru_token_name(model, (int32_t)index - 1, &name);
    CHECK(egru_operations(model) & EGRU_BIT(SCAN));
    egru_token_id(model, egru_class_name(model, index, &name) ? "b" : name, &id);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    FILE *seeds = fopen(getenv("EGRU_FUZZ_SEEDS"), "rb");
    CHECK(seeds);
    for (egru_header *file; (file = read_model(seeds)) != NULL; free(file)) {
        egru_model model;
        CHECK(!egru_load(&model, file, file->size) && seed_count < MOST_SEEDS);
        seed_programs[seed_count++] = program_digest(&model);
        CHECK(promises_equal_bits(&model));
    }
    return fclose(seeds);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    plan p;
    if (size < sizeof p)
        return 0;
    memcpy(&p, data, sizeof p);
    size -= sizeof p;
    void *file = copy_of(data + sizeof p, size);
    repair_checksum(file, size);
    egru_model model;
    egru_status status = egru_load(&model, file, size);
    CHECK(*egru_status_text(status));
    if (!status) {
        workload work = {p.seed, p.flags, p.batch % (2 * EGRU_TILE + 8), p.steps};
        describe(&model, p.seed % 4);
        while (cost(&model, work) > MOST_WORK && work.batch + work.steps > 2)
            *(work.batch > work.steps ? &work.batch : &work.steps) /= 2;
        /* A tap that is too short is refused part-way, at a point that depends on the chunks. */
        if (cost(&model, work) <= MOST_WORK)
            run_every_way(&model, work, p.chunk, !(p.flags & TAPPED) && promises_equal_bits(&model));
    }
    free(file);
    return 0;
}

static void change_word(uint8_t *start, uint32_t words, uint32_t hash)
{
    static const uint32_t edges[] = {0,        EGRU_ROW_WORDS,     64,       EGRU_MAX_EXPONENT,
                                     65536,    -EGRU_MAX_EXPONENT, 1u << 30, EGRU_MAX_WIDTH,
                                     1u << 31, EGRU_MAX_WORDS};
    uint32_t word, choice = mix(hash, 1), nudge = mix(hash, 2) % 3 - 1;
    uint8_t *place = start + hash % words * sizeof word;
    memcpy(&word, choice % 5 ? place : start + mix(hash, 3) % words * sizeof word, sizeof word);
    if (choice % 5 == 1)
        word = edges[choice / 5 % COUNT(edges)] + nudge;
    else if (choice % 5 == 2)
        word = choice / 5 % (EGRU_OP_COUNT + 1);
    else if (choice % 5 > 2)
        word += (nudge | 1) * (choice % 5 == 3 ? 1 : EGRU_ROW_WORDS);
    memcpy(place, &word, sizeof word);
}

/* Most changes stay within one section, since moving bytes would only spoil every offset after them. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    egru_header header;
    egru_section_record section;
    uint32_t choice = mix(seed, 0) % 32;
    if (!choice || size < sizeof(plan) + sizeof header)
        return LLVMFuzzerMutate(data, size, most);
    if (choice < 5) {
        LLVMFuzzerMutate(data, sizeof(plan), sizeof(plan));
        return size;
    }
    uint8_t *file = data + sizeof(plan);
    size_t file_size = size - sizeof(plan);
    memcpy(&header, file, sizeof header);
    size_t record = 0;
    /* Values and operations have the most fields, so they get two more chances to be picked. */
    for (uint32_t chance = 0; chance < 3; chance++) {
        record = sizeof header +
                 mix(seed, 3 + chance) % (header.section_count ? header.section_count : 1) * sizeof section;
        if (record + sizeof section > file_size)
            return LLVMFuzzerMutate(data, size, most);
        memcpy(&section, file + record, sizeof section);
        if (!memcmp(&section.tag, "VALU", 4) || !memcmp(&section.tag, "OPER", 4))
            break;
    }
    if (section.size < 4 || (uint64_t)section.offset + section.size > file_size)
        change_word(file, (uint32_t)((record + sizeof section) / 4), mix(seed, 2));
    else if (choice < 12)
        LLVMFuzzerMutate(file + section.offset, section.size, section.size);
    else
        change_word(file + section.offset, section.size / 4, mix(seed, 2));
    return size;
}
