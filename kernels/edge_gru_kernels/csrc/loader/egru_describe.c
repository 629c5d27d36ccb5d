/* What a program can ask about a model: its ports, class names and tokens, and what a status means. */
#include <string.h>

#include "egru_frame.h"

static egru_status describe(const egru_model *model, int is_output, uint32_t index, egru_port *port)
{
    if (!egru_is_loaded(model) || !port)
        return EGRU_BAD_ARGUMENT;
    if (index >= (is_output ? model->summary->output_count : model->summary->input_count))
        return EGRU_NOT_FOUND;
    const egru_port_record *record = model->ports + (is_output ? model->summary->input_count : 0) + index;
    port->width = record->width;
    port->tokens = record->tokens;
    port->is_sequence = record->clock != EGRU_PER_SEQUENCE;
    return EGRU_OK;
}

egru_status egru_input(const egru_model *model, uint32_t index, egru_port *port)
{
    return describe(model, 0, index, port);
}

egru_status egru_output(const egru_model *model, uint32_t index, egru_port *port)
{
    return describe(model, 1, index, port);
}

/* A section of names, each ending in a zero byte. Finds the one at *index, or the index of *name if given. */
static egru_status find_name(const egru_model *model, const char *tag, uint32_t *index, const char **name)
{
    const void *section;
    size_t size;
    egru_status status = egru_section(model, tag, &section, &size);
    if (status)
        return status;
    const char *next = section, *end = next + size;
    if (size && end[-1])
        return EGRU_MALFORMED;
    for (uint32_t place = 0; next < end; place++, next += strlen(next) + 1) {
        if (*name ? !strcmp(next, *name) : place == *index) {
            *index = place;
            *name = next;
            return EGRU_OK;
        }
    }
    return EGRU_NOT_FOUND;
}

static egru_status name_at(const egru_model *model, const char *tag, uint32_t index, const char **name)
{
    if (!name)
        return EGRU_BAD_ARGUMENT;
    *name = NULL;
    return find_name(model, tag, &index, name);
}

egru_status egru_class_name(const egru_model *model, uint32_t index, const char **name)
{
    return name_at(model, "CLAS", index, name);
}

egru_status egru_token_name(const egru_model *model, int32_t id, const char **token)
{
    return name_at(model, "VOCB", (uint32_t)id, token);
}

egru_status egru_token_id(const egru_model *model, const char *token, int32_t *id)
{
    return token && id ? find_name(model, "VOCB", (uint32_t *)id, &token) : EGRU_BAD_ARGUMENT;
}

const char *egru_status_text(egru_status status)
{
    static const char *const texts[] = {
        [EGRU_OK] = "no error",
        [EGRU_BAD_ARGUMENT] = "an argument is null or out of range",
        [EGRU_MISALIGNED] = "a buffer is not aligned to 4 bytes",
        [EGRU_TOO_SMALL] = "a buffer is too small",
        [EGRU_TOO_LARGE] = "the batch or the sequence is too large for one call",
        [EGRU_NOT_A_MODEL] = "it is not an .egru file",
        [EGRU_NEWER_FORMAT] = "its format is newer than this runtime; upgrade edge-gru",
        [EGRU_TRUNCATED] = "it is cut short",
        [EGRU_BAD_CHECKSUM] = "it is damaged (its checksum does not match)",
        [EGRU_MALFORMED] = "its contents are inconsistent",
        [EGRU_UNKNOWN_SECTION] = "it needs a section that this runtime lacks",
        [EGRU_UNKNOWN_OPERATION] = "it needs an operation that this runtime lacks",
        [EGRU_UNKNOWN_LAYOUT] = "its weights are laid out in a way that this runtime lacks",
        [EGRU_UNKNOWN_BACKEND] = "this CPU or build has no such backend",
        [EGRU_FOREIGN_STATE] = "the state was not reset for this model",
        [EGRU_BAD_LENGTH] = "a sequence's length does not suit the model or the buffer",
        [EGRU_BAD_TOKEN] = "a token id is outside the vocabulary",
        [EGRU_NOT_FINITE] = "an input is NaN, infinite or too large",
        [EGRU_CANNOT_STREAM] = "the model needs the whole sequence at once",
        [EGRU_NOT_FOUND] = "the model has no such entry",
        [EGRU_OUT_OF_STEP] = "the sequences of a batch are not equally far into a frame",
    };
    return (size_t)status < sizeof texts / sizeof *texts ? texts[status] : "unknown status";
}
