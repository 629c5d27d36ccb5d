/* Opens a file's container: header, checksum and sections. */
#include <string.h>

#include "egru_ops.h"

#define TAG(a, b, c, d) ((uint32_t)(a) | (uint32_t)(b) << 8 | (uint32_t)(c) << 16 | (uint32_t)(d) << 24)

/* The CRC-32 remainder of each value of each nibble of a word. */
static const uint32_t crc_of_nibble[8][16] = {
    {0x00000000, 0xb8bc6765, 0xaa09c88b, 0x12b5afee, 0x8f629757, 0x37def032, 0x256b5fdc, 0x9dd738b9,
     0xc5b428ef, 0x7d084f8a, 0x6fbde064, 0xd7018701, 0x4ad6bfb8, 0xf26ad8dd, 0xe0df7733, 0x58631056},
    {0x00000000, 0x5019579f, 0xa032af3e, 0xf02bf8a1, 0x9b14583d, 0xcb0d0fa2, 0x3b26f703, 0x6b3fa09c,
     0xed59b63b, 0xbd40e1a4, 0x4d6b1905, 0x1d724e9a, 0x764dee06, 0x2654b999, 0xd67f4138, 0x866616a7},
    {0x00000000, 0x01c26a37, 0x0384d46e, 0x0246be59, 0x0709a8dc, 0x06cbc2eb, 0x048d7cb2, 0x054f1685,
     0x0e1351b8, 0x0fd13b8f, 0x0d9785d6, 0x0c55efe1, 0x091af964, 0x08d89353, 0x0a9e2d0a, 0x0b5c473d},
    {0x00000000, 0x1c26a370, 0x384d46e0, 0x246be590, 0x709a8dc0, 0x6cbc2eb0, 0x48d7cb20, 0x54f16850,
     0xe1351b80, 0xfd13b8f0, 0xd9785d60, 0xc55efe10, 0x91af9640, 0x8d893530, 0xa9e2d0a0, 0xb5c473d0},
    {0x00000000, 0x191b3141, 0x32366282, 0x2b2d53c3, 0x646cc504, 0x7d77f445, 0x565aa786, 0x4f4196c7,
     0xc8d98a08, 0xd1c2bb49, 0xfaefe88a, 0xe3f4d9cb, 0xacb54f0c, 0xb5ae7e4d, 0x9e832d8e, 0x87981ccf},
    {0x00000000, 0x4ac21251, 0x958424a2, 0xdf4636f3, 0xf0794f05, 0xbabb5d54, 0x65fd6ba7, 0x2f3f79f6,
     0x3b83984b, 0x71418a1a, 0xae07bce9, 0xe4c5aeb8, 0xcbfad74e, 0x8138c51f, 0x5e7ef3ec, 0x14bce1bd},
    {0x00000000, 0x77073096, 0xee0e612c, 0x990951ba, 0x076dc419, 0x706af48f, 0xe963a535, 0x9e6495a3,
     0x0edb8832, 0x79dcb8a4, 0xe0d5e91e, 0x97d2d988, 0x09b64c2b, 0x7eb17cbd, 0xe7b82d07, 0x90bf1d91},
    {0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4, 0x4db26158, 0x5005713c,
     0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c, 0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c}};

enum { SUMMARY, PORTS, CLOCKS, VALUES, MATRICES, OPS, DATA, KNOWN_SECTIONS };
static const uint32_t known_tags[KNOWN_SECTIONS] = {
    TAG('S', 'U', 'M', 'M'), TAG('P', 'O', 'R', 'T'), TAG('C', 'L', 'C', 'K'), TAG('V', 'A', 'L', 'U'),
    TAG('M', 'A', 'T', 'X'), TAG('O', 'P', 'E', 'R'), TAG('D', 'A', 'T', 'A')};

static uint32_t crc32(const uint32_t *words, const uint32_t *end)
{
    uint32_t crc = UINT32_MAX;
    while (words < end) {
        uint32_t word = crc ^ *words++;
        crc = 0;
        for (int nibble = 0; nibble < 8; nibble++)
            crc ^= crc_of_nibble[nibble][word >> 4 * nibble & 15];
    }
    return ~crc;
}

static const egru_section_record *sections_of(const egru_header *header)
{
    return (const egru_section_record *)(header + 1);
}

static egru_status open_container(egru_model *model, const egru_header *header, size_t size)
{
    if (size < sizeof header->magic || header->magic != TAG('E', 'G', 'R', 'U'))
        return EGRU_NOT_A_MODEL;
    if (size < sizeof *header)
        return EGRU_TRUNCATED;
    model->detail = header->version;
    if (header->version != EGRU_FORMAT_VERSION)
        return header->version ? EGRU_NEWER_FORMAT : EGRU_MALFORMED;
    if (header->size > size)
        return EGRU_TRUNCATED;
    if (header->size < sizeof *header || header->size % 4)
        return EGRU_MALFORMED;
    if (crc32(&header->section_count, (const uint32_t *)header + header->size / 4) != header->checksum)
        return EGRU_BAD_CHECKSUM;
    if (header->section_count > (header->size - sizeof *header) / sizeof(egru_section_record))
        return EGRU_MALFORMED;
    for (uint32_t index = 0; index < header->section_count; index++) {
        const egru_section_record *section = sections_of(header) + index;
        if (section->offset % 4 || section->offset > header->size ||
            section->size > header->size - section->offset)
            return EGRU_MALFORMED;
    }
    model->header = header;
    return EGRU_OK;
}

static egru_status find_sections(egru_model *model, uint32_t sizes[KNOWN_SECTIONS])
{
    const void *starts[KNOWN_SECTIONS] = {0};
    for (uint32_t index = 0; index < model->header->section_count; index++) {
        const egru_section_record *section = sections_of(model->header) + index;
        int known = 0;
        while (known < KNOWN_SECTIONS && known_tags[known] != section->tag)
            known++;
        if (known < KNOWN_SECTIONS) {
            if (starts[known])
                return EGRU_MALFORMED;
            starts[known] = (const uint8_t *)model->header + section->offset;
            sizes[known] = section->size;
        } else if (section->required) {
            model->detail = section->tag;
            return EGRU_UNKNOWN_SECTION;
        }
    }
    model->summary = starts[SUMMARY];
    model->ports = starts[PORTS];
    model->clocks = starts[CLOCKS];
    model->values = starts[VALUES];
    model->matrices = starts[MATRICES];
    model->ops = starts[OPS];
    model->data = starts[DATA];
    return EGRU_OK;
}

static egru_status check_counts(const egru_model *model, const uint32_t sizes[KNOWN_SECTIONS])
{
    const egru_summary *summary = model->summary;
    uint32_t ports = sizes[PORTS] / sizeof *model->ports;
    int fits = sizes[SUMMARY] >= sizeof *summary && summary->input_count <= ports &&
               summary->output_count <= ports - summary->input_count &&
               summary->clock_count <= sizes[CLOCKS] / sizeof *model->clocks &&
               summary->value_count <= sizes[VALUES] / sizeof *model->values &&
               summary->matrix_count <= sizes[MATRICES] / sizeof *model->matrices &&
               summary->op_count <= sizes[OPS] / sizeof *model->ops;
    return fits ? EGRU_OK : EGRU_MALFORMED;
}

EGRU_SMALL egru_status egru_load(egru_model *model, const void *file, size_t size)
{
    if (!model)
        return EGRU_BAD_ARGUMENT;
    memset(model, 0, sizeof *model);
    if (!file)
        return EGRU_BAD_ARGUMENT;
    if ((uintptr_t)file % sizeof(uint32_t))
        return EGRU_MISALIGNED;
    uint32_t sizes[KNOWN_SECTIONS] = {0};
    egru_status status = open_container(model, file, size);
    if (!status)
        status = find_sections(model, sizes);
    if (!status)
        status = check_counts(model, sizes);
    if (!status)
        status = egru_validate(model, sizes[DATA]);
    if (!status)
        model->backend = egru_default_backend();
    return status;
}

EGRU_SMALL egru_status egru_load_known(egru_model *model, const void *file, uint64_t operations)
{
    if (!model || !file)
        return EGRU_BAD_ARGUMENT;
    uint32_t sizes[KNOWN_SECTIONS];
    model->header = file;
    model->backend = NULL;
    model->packed = NULL;
    /* The runtime may be another bundle's. */
    egru_status status =
        model->header->version == EGRU_FORMAT_VERSION ? find_sections(model, sizes) : EGRU_NEWER_FORMAT;
    if (!status && operations & ~EGRU_COMPILED_OPS)
        status = EGRU_UNKNOWN_OPERATION;
    if (!status)
        model->backend = egru_default_backend();
    return status;
}

egru_status egru_load_trusted(egru_model *model, const void *file)
{
    egru_status status = egru_load_known(model, file, 0);
    return status ? status : egru_load_known(model, file, egru_operations(model));
}

EGRU_SMALL uint64_t egru_operations(const egru_model *model)
{
    uint64_t bits = 0;
    for (uint32_t index = 0; index < model->summary->op_count; index++)
        bits |= egru_bits_of(model->ops + index);
    for (uint32_t index = 0; index < model->summary->matrix_count; index++)
        bits |= egru_matrix_bits(model->matrices + index);
    /* A model may take a window's length and none of its values. */
    for (uint32_t index = 0; index < model->summary->clock_count; index++)
        if (model->clocks[index].kind == EGRU_CLOCK_RESAMPLED)
            bits |= EGRU_BIT(WINDOW);
    return bits;
}

egru_status egru_section(const egru_model *model, const char *tag, const void **data, size_t *size)
{
    if (!model || !model->header || !tag || strlen(tag) != 4 || !data || !size)
        return EGRU_BAD_ARGUMENT;
    for (uint32_t index = 0; index < model->header->section_count; index++) {
        const egru_section_record *section = sections_of(model->header) + index;
        if (!memcmp(&section->tag, tag, 4)) {
            if (!EGRU_LEAN && section->offset + section->size > model->header->size)
                return EGRU_NOT_FOUND; /* a detached model's DATA */
            *data = (const uint8_t *)model->header + section->offset;
            *size = section->size;
            return EGRU_OK;
        }
    }
    return EGRU_NOT_FOUND;
}
