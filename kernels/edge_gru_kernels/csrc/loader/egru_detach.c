/* Frees a model from its file, whose end holds nothing but what the backend has packed. */
#include "egru_detach.h"

#include <string.h>

#include "egru_cheap_products.h"
#include "egru_frame.h"

#if !EGRU_LEAN
/* The furthest that any section but the one at `except` reaches. */
static uint32_t end_of_sections(const egru_model *model, const uint8_t *except)
{
    const egru_header *header = model->header;
    const egru_section_record *section = (const egru_section_record *)(header + 1);
    uint32_t end = (uint32_t)(sizeof *header + header->section_count * sizeof *section);
    for (uint32_t left = header->section_count; left; left--, section++) {
        int is_left_out =
            (const uint8_t *)header + section->offset == except && !memcmp(&section->tag, "DATA", 4);
        if (!is_left_out && section->offset + section->size > end)
            end = section->offset + section->size;
    }
    return end;
}

int egru_is_detached(const egru_model *model)
{
    return end_of_sections(model, NULL) > model->header->size;
}

/* Moves `end` back over a tensor, if only zeros lie between the two: up to `slack`, then to a whole word. */
static void pass_over(const uint8_t *data, uint32_t *end, uint32_t start, uint32_t size, uint32_t slack)
{
    uint32_t next = start + size;
    if (egru_round_up(next + slack, 4) != *end)
        return;
    while (next < *end && !data[next])
        next++;
    if (next == *end)
        *end = start;
}

/* Nothing packs the rows that fill up the last block. */
static int has_blank_spare_rows(const egru_matrix *m, const uint8_t *data)
{
    for (uint32_t row = m->rows; row % EGRU_LOW_BIT_ROWS; row++)
        for (size_t column = 0; column < m->columns; column++)
            if (egru_low_bit_weight(m, data, row, column))
                return 0;
    return 1;
}

/* Where the part of DATA begins that unpacking would give back exactly. */
static uint32_t start_of_packed(const egru_model *model, uint32_t end)
{
    for (uint32_t index = model->summary->matrix_count; index--;) {
        const egru_matrix *m = model->matrices + index;
        uint32_t blocks = (m->rows + EGRU_LOW_BIT_ROWS - 1) / EGRU_LOW_BIT_ROWS;
        if (egru_purpose_of(m) != EGRU_MULTIPLIED)
            continue;
        if (m->bias != EGRU_ABSENT)
            pass_over(model->data, &end, m->bias, m->rows * 4, 0);
        pass_over(model->data, &end, m->factors, (m->factor_step ? m->rows : 1) * 2, 0);
        pass_over(model->data, &end, m->residual, m->residual_rows * m->columns, 0);
        if (!egru_is_low_bit(m))
            pass_over(model->data, &end, m->weights, m->rows * m->columns, 0);
        else if (has_blank_spare_rows(m, model->data))
            pass_over(model->data, &end, m->weights, blocks * m->columns * egru_encoding_of(m),
                      EGRU_LOW_BIT_SLACK);
    }
    return end;
}

egru_status egru_kept_size(const egru_model *model, size_t *size)
{
    if (!egru_is_loaded(model) || !size)
        return EGRU_BAD_ARGUMENT;
    *size = model->header->size;
    if (!model->packed || end_of_sections(model, NULL) != *size)
        return EGRU_OK;
    uint32_t data_start = (uint32_t)(model->data - (const uint8_t *)model->header);
    uint32_t data_size = start_of_packed(model, model->header->size - data_start);
    egru_model trial = *model;
    if (end_of_sections(model, model->data) <= data_start && !egru_validate(&trial, data_size))
        *size = data_start + data_size;
    return EGRU_OK;
}

egru_status egru_detach(egru_model *model, void *kept, size_t size)
{
    size_t needed = 0;
    egru_status status = egru_kept_size(model, &needed);
    if (!status)
        status = egru_check_memory(kept, size, needed);
    if (status)
        return status;
    const egru_model before = *model;
    memmove(kept, model->header, needed);
    ((egru_header *)kept)->size = (uint32_t)needed;
    status = egru_load_trusted(model, kept);
    model->backend = before.backend;
    model->packed = before.packed;
    return status;
}

egru_status egru_file_size(const egru_model *model, size_t *size)
{
    if (!egru_is_loaded(model) || !size)
        return EGRU_BAD_ARGUMENT;
    *size = egru_is_detached(model) ? end_of_sections(model, NULL) : model->header->size;
    return EGRU_OK;
}

egru_status egru_copy_file(const egru_model *model, void *file, size_t size)
{
    size_t needed = 0;
    egru_status status = egru_file_size(model, &needed);
    if (!status)
        status = egru_check_memory(file, size, needed);
    if (status)
        return status;
    size_t kept = model->header->size;
    uint8_t *data = (uint8_t *)file + (model->data - (const uint8_t *)model->header);
    memcpy(file, model->header, kept);
    memset((uint8_t *)file + kept, 0, needed - kept);
    ((egru_header *)file)->size = (uint32_t)needed;
    for (uint32_t index = 0; kept < needed && index < model->summary->matrix_count; index++) {
        const egru_matrix *m = model->matrices + index;
        if (egru_purpose_of(m) != EGRU_MULTIPLIED)
            continue;
        model->backend->unpack(m, egru_packed_matrix(model, m), data);
        if (m->bias != EGRU_ABSENT)
            model->backend->unpack_bias(m, egru_packed_matrix(model, m), (int32_t *)(data + m->bias));
    }
    return EGRU_OK;
}
#endif
