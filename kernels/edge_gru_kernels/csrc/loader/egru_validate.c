/* Proves, once, that no operation of a model can reach outside the file, the state or the scratch, and that
 * its scales are ones that every backend reads alike. */
#include "egru_validate.h"
#include "egru_backends.h"
#include "egru_cheap_products.h"

#ifdef EGRU_DSP
#define READS_PAIRED 1
#else
#define READS_PAIRED 0
#endif

/* Scratch is laid out for EGRU_MOST steps, which a stream's expansion can pass. So that one holds no values.
 */
static int valid_derived_clock(const context *c, uint32_t index)
{
    const egru_clock *clocks = c->model->clocks, *clock = clocks + index;
    int streams = c->model->summary->can_stream != 0;
    if (clock->parent <= EGRU_PER_SEQUENCE || clock->parent >= index || !clock->stride ||
        egru_abs(clock->grow) > MAX_STRIDE || (streams && clocks[clock->parent].kind == EGRU_CLOCK_EXPANDED))
        return 0;
    if (clock->kind == EGRU_CLOCK_STREAMED)
        return EGRU_STREAMS_RATES && clock->stride <= MAX_STRIDE && index < c->model->summary->state_words &&
               clock->grow - (int32_t)clock->limit < (int32_t)clock->stride;
    if (clock->kind != EGRU_CLOCK_EXPANDED)
        return clock->kind == EGRU_CLOCK_RESAMPLED;
    uint32_t root = clock->parent;
    while (egru_is_derived(clocks + root) && clocks[root].parent < root)
        root = clocks[root].parent;
    return EGRU_HAS(UNPACK) && !(streams && clock->slots) && (!clock->limit || clock->limit == root);
}

static int valid_clock(const context *c, uint32_t index)
{
    const egru_model *model = c->model;
    const egru_clock *clock = model->clocks + index;
    if (clock->row_words > EGRU_MAX_WORDS || clock->row_words % EGRU_ROW_WORDS ||
        clock->slots > EGRU_MAX_WORDS || clock->limit > EGRU_MAX_WIDTH)
        return 0;
    if (index <= EGRU_PER_SEQUENCE)
        return clock->kind == EGRU_CLOCK_FIXED && clock->limit == 1 && (index || clock->slots);
    if (clock->kind == EGRU_CLOCK_INPUT)
        return clock->parent < model->summary->input_count && model->ports[clock->parent].clock == index;
    if (egru_is_derived(clock))
        return valid_derived_clock(c, index);
    return clock->kind == EGRU_CLOCK_FIXED;
}

static int valid_port(const context *c, uint32_t index)
{
    const egru_model *model = c->model;
    const egru_port_record *port = model->ports + index;
    return port->width - 1 < EGRU_MAX_WIDTH && port->clock - 1 < model->summary->clock_count - 1 &&
           (index >= model->summary->input_count || port->clock == EGRU_PER_SEQUENCE ||
            model->clocks[port->clock].kind == EGRU_CLOCK_INPUT);
}

static int valid_value(const context *c, uint32_t index)
{
    const egru_value *value = c->model->values + index;
    if (value->region >= c->model->summary->clock_count)
        return 0;
    const egru_clock *region = c->model->clocks + value->region;
    return value->slot < region->slots && value->stride <= region->row_words &&
           value->offset <= region->row_words - value->stride &&
           (value->offset | value->stride) % EGRU_ROW_WORDS == 0 && value->width - 1 < EGRU_MAX_WIDTH &&
           value->width <= value->stride && value->column <= value->stride - value->width;
}

static int has_no_negative_factor(const context *c, const egru_matrix *m)
{
    for (uint32_t row = 0; row < (m->factor_step ? m->rows : 1); row++)
        if (egru_factor(m, c->model->data, row) < 0)
            return 0;
    return 1;
}

/* Whether a row's weights and its factor both do. */
static int starts_word(const egru_matrix *matrix, uint32_t row)
{
    return row % 2 == 0 && row * matrix->columns % 4 == 0;
}

static int is_known_layout(const egru_matrix *m)
{
    uint32_t encoding = egru_encoding_of(m);
    if (m->layout >= 2 * EGRU_IS_BASIS || egru_matrix_bits(m) & ~EGRU_COMPILED_OPS)
        return 0;
    return encoding == EGRU_PAIRED ? READS_PAIRED && egru_purpose_of(m) == EGRU_MULTIPLIED
                                   : encoding < EGRU_ENCODING_COUNT;
}

/* No matrix has more than one of low-bit weights, byte operands and a residual. */
static int holds_weights(const context *c, const egru_matrix *m)
{
    if (egru_is_low_bit(m) + egru_takes_bytes(m) + (m->residual_rows > 0) > 1)
        return 0;
    if (!egru_is_low_bit(m))
        return holds(c, m->weights, m->rows, m->columns);
    uint32_t blocks = (m->rows + EGRU_LOW_BIT_ROWS - 1) / EGRU_LOW_BIT_ROWS;
    uint64_t size = (uint64_t)blocks * (m->columns * egru_encoding_of(m)) + EGRU_LOW_BIT_SLACK;
    return size <= UINT32_MAX && holds(c, m->weights, (uint32_t)size, 1);
}

static int valid_matrix(const context *c, uint32_t index)
{
    const egru_matrix *m = c->model->matrices + index;
    uint32_t end = m->residual_start + m->residual_rows;
    if (is_packed(c, m))
        return 1;
    return m->rows - 1 < EGRU_MAX_WORDS && m->columns - 1 < EGRU_MAX_COLUMNS && holds_weights(c, m) &&
           m->residual_start <= m->rows && m->residual_rows <= m->rows - m->residual_start &&
           holds(c, m->residual, m->residual_rows, m->columns) && m->factor_step <= 1 &&
           holds(c, m->factors, m->factor_step ? m->rows : 1, 2) &&
           (m->bias == EGRU_ABSENT || holds(c, m->bias, m->rows, 4)) && is_exponent(m->exponent) &&
           is_exponent(m->bias_exponent) && m->headroom < 15 && has_no_negative_factor(c, m) &&
           (egru_encoding_of(m) != EGRU_PAIRED ||
            (starts_word(m, m->residual_start) && (end == m->rows || starts_word(m, end))));
}

static int all(const context *c, uint32_t count, int (*valid)(const context *, uint32_t))
{
    while (count)
        if (!valid(c, --count))
            return 0;
    return 1;
}

EGRU_SMALL egru_status egru_validate(egru_model *model, uint32_t data_size)
{
    const egru_summary *summary = model->summary;
    context c = {model, data_size, 0, 0};
    for (uint32_t index = 0; index < summary->matrix_count; index++) {
        model->detail = model->matrices[index].layout;
        if (!is_known_layout(model->matrices + index))
            return EGRU_UNKNOWN_LAYOUT;
    }
    model->detail = EGRU_OP_WINDOW; /* whose code also counts a resampled clock's steps */
    for (uint32_t index = 0; !EGRU_HAS_RATES && index < summary->clock_count; index++)
        if (model->clocks[index].kind >= EGRU_CLOCK_RESAMPLED)
            return EGRU_UNKNOWN_OPERATION;
    int valid =
        summary->input_count && summary->output_count && summary->op_count >= 2 &&
        summary->clock_count - 2 <= EGRU_MAX_CLOCKS - 2 && summary->operand_width <= EGRU_MAX_COLUMNS &&
        summary->state_words - 1 < EGRU_MAX_WORDS &&
        (summary->start_state == EGRU_ABSENT || holds(&c, summary->start_state, summary->state_words, 4)) &&
        holds(&c, summary->sigmoid_table, 4 * EGRU_SEGMENTS, 2) &&
        all(&c, summary->clock_count, valid_clock) &&
        all(&c, summary->input_count + summary->output_count, valid_port) &&
        all(&c, summary->value_count, valid_value) && all(&c, summary->matrix_count, valid_matrix);
    return valid ? egru_validate_ops(&c, model) : EGRU_MALFORMED;
}
