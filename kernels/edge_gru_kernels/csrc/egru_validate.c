/* Proves, once, that no operation of a model can reach outside the file, the state or the scratch, and that
 * its scales are ones that every backend reads alike. */
#include "egru_backends.h"
#include "egru_frame.h"

#define MAX_STRIDE 65536 /* for a clock's growth too; with EGRU_MAX_STEPS, no length can overflow */
#ifdef EGRU_DSP
#define LAST_LAYOUT EGRU_PAIRED
#else
#define LAST_LAYOUT EGRU_LOOKUP
#endif

typedef struct context {
    const egru_model *model;
    uint32_t data_size;
    uint32_t clock;
    int in_loop;
} context;

/* Whether DATA holds `count` items of `size` bytes at `offset`. */
static int holds(const context *c, uint32_t offset, uint32_t count, uint32_t size)
{
    return offset % 4 == 0 && offset <= c->data_size && (uint64_t)count * size <= c->data_size - offset;
}

static int fits_state(const context *c, uint32_t offset, uint64_t words)
{
    return offset + words < c->model->summary->state_words;
}

static int is_exponent(int32_t exponent)
{
    return egru_exponent(exponent) == exponent;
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
    if (EGRU_HAS(WINDOW) && clock->kind == EGRU_CLOCK_RESAMPLED)
        return clock->parent > EGRU_PER_SEQUENCE && clock->parent < index && clock->stride &&
               egru_abs(clock->grow) <= MAX_STRIDE;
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

static int valid_matrix(const context *c, uint32_t index)
{
    const egru_matrix *m = c->model->matrices + index;
    uint32_t end = m->residual_start + m->residual_rows;
    return m->rows - 1 < EGRU_MAX_WORDS && m->columns - 1 < EGRU_MAX_COLUMNS &&
           holds(c, m->weights, m->rows, m->columns) && m->residual_start <= m->rows &&
           m->residual_rows <= m->rows - m->residual_start &&
           holds(c, m->residual, m->residual_rows, m->columns) && m->factor_step <= 1 &&
           holds(c, m->factors, m->factor_step ? m->rows : 1, 2) &&
           (m->bias == EGRU_ABSENT || holds(c, m->bias, m->rows, 4)) && is_exponent(m->exponent) &&
           is_exponent(m->bias_exponent) && m->headroom < 15 && has_no_negative_factor(c, m) &&
           (m->layout != EGRU_PAIRED ||
            (starts_word(m, m->residual_start) && (end == m->rows || starts_word(m, end))));
}

/* A value's width if it lives in `region`, and otherwise 0. */
static uint32_t width_in(const context *c, uint32_t number, uint32_t region)
{
    if (number >= c->model->summary->value_count)
        return 0;
    const egru_value *value = c->model->values + number;
    return value->region == region ? value->width : 0;
}

static uint32_t width_here(const context *c, uint32_t number)
{
    return width_in(c, number, c->clock) | width_in(c, number, EGRU_BLOCK);
}

static int is_product(const context *c, uint32_t number, uint32_t rows, uint32_t columns)
{
    const egru_model *model = c->model;
    return number < model->summary->matrix_count && model->matrices[number].layout != EGRU_LOOKUP &&
           model->matrices[number].rows == rows && model->matrices[number].columns == columns &&
           columns <= model->summary->operand_width;
}

static int is_port(const context *c, uint32_t first, uint32_t count, uint32_t index, uint32_t width)
{
    return index < count && c->model->ports[first + index].clock == c->clock &&
           c->model->ports[first + index].width == width;
}

/* Within these limits no denormal can reach a result, so CPUs that flush them give the same bits. */
static int valid_input_tables(const context *c, const uint32_t *arg, uint32_t width)
{
    enum { BIAS = 127, LEAST_OFFSET = BIAS - 100, MOST_SHIFT = 40 };
    if (!holds(c, arg[1], width, 4) || !holds(c, arg[2], width, 4))
        return 0;
    const uint32_t *offsets = (const uint32_t *)(c->model->data + arg[1]);
    const uint32_t *scales = (const uint32_t *)(c->model->data + arg[2]);
    for (uint32_t i = 0; i < width; i++) {
        uint32_t size = offsets[i] << 1;
        if ((size && (size >> 24) - LEAST_OFFSET >= 255 - LEAST_OFFSET) || scales[i] << 9 ||
            (scales[i] >> 23) - (BIAS - MOST_SHIFT) > 2 * MOST_SHIFT)
            return 0;
    }
    return 1;
}

static int valid_concat(const context *c, const uint32_t *arg, uint32_t width)
{
    if (!holds(c, arg[1], arg[0], 4) || arg[0] > width)
        return 0;
    for (uint32_t part = 0; part < arg[0]; part++) {
        uint32_t taken = width_here(c, ((const uint32_t *)(c->model->data + arg[1]))[part]);
        if (!taken || taken > width)
            return 0;
        width -= taken;
    }
    return !width;
}

static int valid_window(const context *c, const egru_op *op, uint32_t out)
{
    if (op->a >= c->model->summary->value_count)
        return 0;
    const egru_value *in = c->model->values + op->a;
    return in->region != EGRU_BLOCK && out % in->width == 0 && op->arg[0] <= MAX_STRIDE &&
           op->arg[1] <= MAX_STRIDE && op->arg[3] <= EGRU_PAD_CIRCULAR && op->arg[4] <= EGRU_ANCHOR_MIRROR;
}

static int valid_op(const context *c, const egru_op *op)
{
    const egru_model *model = c->model;
    const egru_summary *summary = model->summary;
    const uint32_t *arg = op->arg;
    uint32_t code = UINT32_C(1) << op->code & EGRU_OPS, a = width_here(c, op->a);
    uint32_t out = code & EGRU_BIT(REDUCE) ? width_in(c, op->out, EGRU_PER_SEQUENCE) : width_here(c, op->out);
    int one_step = c->in_loop || c->clock == EGRU_PER_SEQUENCE;
    /* Only a value that starts its own storage has padding to write into. */
    if (code & (EGRU_BIT(OUTPUT) | EGRU_BIT(SEED_GRU) | EGRU_BIT(REMEMBER))
            ? op->out != EGRU_ABSENT || !a
            : !out || model->values[op->out].column)
        return 0;
    if (code & EGRU_BIT(INPUT))
        return !c->in_loop && is_port(c, 0, summary->input_count, arg[0], out) &&
               valid_input_tables(c, arg, out);
    if (code & EGRU_BIT(OUTPUT))
        return is_port(c, summary->input_count, summary->output_count, arg[0], a);
    if (code & EGRU_BIT(EMBEDDING))
        return !c->in_loop && is_port(c, 0, summary->input_count, arg[2], 1) &&
               arg[0] < summary->matrix_count && model->matrices[arg[0]].columns == out;
    if (code & EGRU_BIT(DENSE))
        return is_product(c, arg[0], out, a) && arg[2] <= 15;
    if (code & EGRU_BIT(GRU))
        return arg[2] <= EGRU_RESET_NONE && a == (arg[2] == EGRU_RESET_NONE ? 2 : 3) * out &&
               !model->values[op->a].column && is_product(c, arg[0], a - out, out) &&
               is_product(c, arg[0] + 1, out, out) && fits_state(c, arg[1], egru_padded(out));
    if (code & EGRU_BIT(SEED_GRU))
        return c->clock == EGRU_PER_SEQUENCE && fits_state(c, arg[0], egru_padded(a));
    if (code & (EGRU_BIT(RECALL) | EGRU_BIT(REMEMBER)))
        return one_step && arg[1] && fits_state(c, arg[0], egru_delay_words(out ? out : a, arg[1]));
    if (code & EGRU_BIT(CONSTANT))
        return holds(c, arg[0], out, 4);
    if (code & EGRU_BIT(COMBINE))
        return a == out && width_here(c, op->b) == out && arg[0] <= EGRU_MULTIPLY;
    if (code & EGRU_BIT(SPREAD))
        return a == 1;
    if (code & EGRU_BIT(CONCAT))
        return valid_concat(c, arg, out);
    if (code & EGRU_BIT(CURVE))
        return a == out && holds(c, arg[0], EGRU_CURVE_SEGMENTS, 16);
    if (code & EGRU_BIT(REDUCE))
        return a && arg[0] <= EGRU_REDUCE_COUNT && out == (arg[0] == EGRU_REDUCE_COUNT ? 1 : a);
    if (code & EGRU_BIT(REPEAT))
        return width_in(c, op->a, EGRU_PER_SEQUENCE) == out;
    if (code & EGRU_BIT(WINDOW))
        return valid_window(c, op, out);
    return a == out;
}

static egru_status validate_ops(context *c, egru_model *model)
{
    uint32_t scan_left = 0, loop_left = 0;
    for (uint32_t index = 0, count = model->summary->op_count; index < count; index++) {
        const egru_op *op = model->ops + index;
        model->detail = op->code;
        if (op->code >= EGRU_OP_COUNT || egru_bits_of(op) & ~EGRU_OPS)
            return EGRU_UNKNOWN_OPERATION;
        c->in_loop = loop_left > 0;
        int valid;
        if (!scan_left) {
            scan_left = op->arg[0];
            c->clock = op->arg[1];
            valid = op->code == EGRU_OP_SCAN && op->out == EGRU_ABSENT && scan_left < count - index &&
                    c->clock - 1 < model->summary->clock_count - 1;
        } else if (op->code == EGRU_OP_LOOP) {
            loop_left = op->arg[0];
            valid = !c->in_loop && op->out == EGRU_ABSENT && loop_left < scan_left--;
        } else {
            scan_left--;
            loop_left -= (uint32_t)c->in_loop;
            valid = op->code != EGRU_OP_SCAN && valid_op(c, op);
        }
        if (!valid)
            return EGRU_MALFORMED;
    }
    return EGRU_OK;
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
    for (uint32_t index = 0; index < summary->matrix_count; index++)
        if ((model->detail = model->matrices[index].layout) > LAST_LAYOUT)
            return EGRU_UNKNOWN_LAYOUT;
    model->detail = EGRU_OP_WINDOW; /* whose code also counts a resampled clock's steps */
    for (uint32_t index = 0; !EGRU_HAS(WINDOW) && index < summary->clock_count; index++)
        if (model->clocks[index].kind == EGRU_CLOCK_RESAMPLED)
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
    return valid ? validate_ops(&c, model) : EGRU_MALFORMED;
}
