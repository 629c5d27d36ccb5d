/* Proves that each operation stays within the values, state and data that it names. */
#include "egru_cheap_products.h"
#include "egru_validate.h"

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
    return number < model->summary->matrix_count &&
           egru_purpose_of(model->matrices + number) == EGRU_MULTIPLIED &&
           model->matrices[number].rows == rows && model->matrices[number].columns == columns &&
           columns <= model->summary->operand_width;
}

static int is_port(const context *c, uint32_t first, uint32_t count, uint32_t index, uint32_t width)
{
    return index < count && c->model->ports[first + index].clock == c->clock &&
           c->model->ports[first + index].width == width;
}

/* Within these limits no denormal can reach a result, so CPUs that flush them give the same bits. */
static int valid_input_tables(const context *c, const egru_op *op, uint32_t width)
{
    enum { BIAS = 127, LEAST_OFFSET = BIAS - 100, MOST_SHIFT = 46 };
    if (!holds(c, op->as.input.offsets_at, width, 4) || !holds(c, op->as.input.scales_at, width, 4))
        return 0;
    const uint32_t *offsets = (const uint32_t *)(c->model->data + op->as.input.offsets_at);
    const uint32_t *scales = (const uint32_t *)(c->model->data + op->as.input.scales_at);
    for (uint32_t i = 0; i < width; i++) {
        uint32_t size = offsets[i] << 1;
        if ((size && (size >> 24) - LEAST_OFFSET >= 255 - LEAST_OFFSET) || scales[i] << 9 ||
            (scales[i] >> 23) - (BIAS - MOST_SHIFT) > 2 * MOST_SHIFT)
            return 0;
    }
    return 1;
}

static int valid_concat(const context *c, const egru_op *op, uint32_t width)
{
    if (!holds(c, op->as.concat.values_at, op->as.concat.count, 4) || op->as.concat.count > width)
        return 0;
    for (uint32_t part = 0; part < op->as.concat.count; part++) {
        uint32_t taken = width_here(c, ((const uint32_t *)(c->model->data + op->as.concat.values_at))[part]);
        if (!taken || taken > width)
            return 0;
        width -= taken;
    }
    return !width;
}

/* The width of a value that is kept for every step, and otherwise 0. */
static uint32_t kept_width(const context *c, uint32_t number)
{
    const egru_model *model = c->model;
    return number < model->summary->value_count && model->values[number].region != EGRU_BLOCK
               ? model->values[number].width
               : 0;
}

static int is_sample_port(const context *c, uint32_t index)
{
    return index < c->model->summary->input_count && c->model->ports[index].width == 1;
}

/* That RETAIN is proved in its turn. */
static int valid_window(const context *c, const egru_op *op)
{
    return op->as.window.stride <= MAX_STRIDE && op->as.window.dilation <= MAX_STRIDE &&
           op->as.window.padding <= EGRU_PAD_CIRCULAR &&
           (op->b == EGRU_ABSENT ||
            (op->b < c->model->summary->op_count && EGRU_IS(c->model->ops + op->b, RETAIN) &&
             c->model->ops[op->b].a == op->a));
}

static int valid_retain(const context *c, const egru_op *op)
{
    int is_port = op->a == EGRU_ABSENT;
    return op->out == EGRU_ABSENT && c->clock == EGRU_PER_SEQUENCE && op->as.retain.steps &&
           (is_port ? is_sample_port(c, op->as.retain.port) : kept_width(c, op->a) != 0) &&
           fits_state(c, op->as.retain.state,
                      (uint64_t)op->as.retain.steps * (kept_width(c, op->a) + 1) + EGRU_ROW_WORDS);
}

static int valid_unpack(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    const egru_summary *summary = c->model->summary;
    if (op->as.unpack.before > MAX_STRIDE)
        return 0;
    if (op->out != EGRU_ABSENT)
        return out && !c->model->values[op->out].column && kept_width(c, op->a) &&
               kept_width(c, op->a) % out == 0;
    return a && op->as.unpack.port < summary->output_count &&
           a % c->model->ports[summary->input_count + op->as.unpack.port].width == 0;
}

static int is_transformable(uint32_t points)
{
    while (egru_radix(points))
        points /= egru_radix(points);
    return points == 1;
}

/* No twiddle is so large that a backend could not multiply by four times as much. They may be stored shifted
 * left by `zeros`. */
static int valid_twiddles(const context *c, uint32_t offset, uint32_t count, uint32_t zeros)
{
    if (!holds(c, offset, count, 4))
        return 0;
    for (const int32_t *twiddle = (const int32_t *)(c->model->data + offset); count--; twiddle++)
        if (egru_abs(*twiddle) > UINT32_C(1) << (EGRU_TWIDDLE_BITS + zeros) || *twiddle % (1 << zeros))
            return 0;
    return 1;
}

static int valid_fourier(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t size = op->as.fourier.size, points = size / 2, count = 2 * (points - 1) + 2 * (points / 2 + 1);
    return size >= 4 && size <= EGRU_MAX_FOURIER && size % 2 == 0 && is_transformable(points) &&
           egru_fourier_words(size) <= c->model->values[op->out].stride &&
           (op->code == EGRU_OP_FOURIER ? a && a <= size && out == size + 2 : a == size + 2 && out == size) &&
           holds(c, op->as.fourier.twiddles_at, count + EGRU_ROW_WORDS, 4) &&
           valid_twiddles(c, op->as.fourier.twiddles_at, count, 0);
}

/* Each place is a point of a run that is transformed. */
static int valid_magnitudes(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t size = op->as.magnitudes.size;
    if (!a || a > size || size > EGRU_MAX_FOURIER || size % 16 || !is_transformable(size / 16) ||
        out > size / 2 + 1 || egru_magnitudes_words(size) > c->model->values[op->out].stride ||
        !holds(c, op->as.magnitudes.places_at, out, 4))
        return 0;
    egru_runs runs = egru_runs_of(size);
    for (const uint32_t *place = (const uint32_t *)(c->model->data + op->as.magnitudes.places_at); out--;
         place++)
        if (*place / 16 / runs.length * 16 + *place % 16 >= runs.count)
            return 0;
    uint32_t twiddles = EGRU_FOLDED_ROWS * (runs.in_row - 1) + egru_padded(runs.count) * (runs.length - 1);
    return valid_twiddles(c, op->as.magnitudes.factors_at, egru_padded(a) + 2 * twiddles, 2) &&
           is_exponent(op->as.magnitudes.exponent);
}

static int valid_filterbank(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    if (!a || !holds(c, op->as.filterbank.filters_at, out, sizeof(egru_filter)))
        return 0;
    const egru_filter *filters = (const egru_filter *)(c->model->data + op->as.filterbank.filters_at);
    uint32_t weights = EGRU_ROW_WORDS;
    for (uint32_t row = 0; row < out; weights += filters[row++].count)
        if (filters[row].first > a || filters[row].count > a - filters[row].first || weights > EGRU_MAX_WORDS)
            return 0;
    return holds(c, op->as.filterbank.weights_at, weights, 4) && is_exponent(op->as.filterbank.exponent);
}

/* The columns of a matrix that can be multiplied, and otherwise 0. */
static uint32_t columns_of(const context *c, uint32_t number)
{
    if (number >= c->model->summary->matrix_count)
        return 0;
    const egru_matrix *matrix = c->model->matrices + number;
    return is_product(c, number, matrix->rows, matrix->columns) ? matrix->columns : 0;
}

/* Moves past a cell's basis, if it has a sound one. Returns the columns that its other matrices must have. */
static uint32_t pass_basis(const context *c, uint32_t *number, uint32_t hidden)
{
    if (!EGRU_HAS(BASES) || !columns_of(c, *number) || !egru_is_basis(c->model->matrices + *number))
        return hidden;
    const egru_matrix *basis = c->model->matrices + (*number)++;
    return basis->columns == hidden && basis->rows <= hidden ? basis->rows : 0;
}

static int has_gru_matrices(const context *c, const egru_op *op, uint32_t hidden)
{
    uint32_t reset = op->as.gru.reset, matrix = op->as.gru.matrix, columns = pass_basis(c, &matrix, hidden);
    return reset <= EGRU_RESET_NONE && !c->model->values[op->a].column &&
           is_product(c, matrix, (reset == EGRU_RESET_NONE ? 1 : 2) * hidden, columns) &&
           is_product(c, matrix + 1, hidden, columns) &&
           egru_takes_bytes(c->model->matrices + matrix) == egru_takes_bytes(c->model->matrices + matrix + 1);
}

static uint32_t gate_count(const egru_op *op)
{
    return op->as.gru.reset == EGRU_RESET_NONE ? 2 : 3;
}

static int fits_delay(const context *c, uint32_t offset, uint32_t width)
{
    return fits_state(c, offset, egru_delay_words(width, 1));
}

/* Whether the result is whole bands, with room for the states that run across them. */
static int valid_bands(const context *c, const egru_op *op, uint32_t hidden, uint32_t states)
{
    const egru_value *out = c->model->values + op->out;
    int runs_across = op->as.gru.state == EGRU_ABSENT;
    return hidden && out->width % hidden == 0 &&
           (hidden % EGRU_ROW_WORDS == 0 || (hidden == out->width && !runs_across)) &&
           (runs_across ? states * hidden <= out->stride - out->width
                        : fits_delay(c, op->as.gru.state, out->width));
}

static int valid_lstm(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t matrix = op->as.lstm.matrix, hidden = columns_of(c, matrix);
    uint32_t columns = pass_basis(c, &matrix, hidden);
    return a == 4 * out && !c->model->values[op->a].column && valid_bands(c, op, hidden, 2) &&
           is_product(c, matrix, 4 * hidden, columns) &&
           (op->as.lstm.state == EGRU_ABSENT || fits_delay(c, op->as.lstm.cell_state, out));
}

/* Whether `count` runs of `length`, `step` apart from `first` on, lie within `width`. */
static int runs_fit(uint32_t first, uint32_t count, int64_t step, uint64_t length, uint32_t width)
{
    int64_t last = first + (int64_t)(count - 1) * step;
    return count - 1 < EGRU_MAX_WIDTH && length && length <= width && first <= width - length && last >= 0 &&
           (uint64_t)last <= width - length;
}

/* Together the moves write no more than the result holds, which bounds their time. */
static int valid_gather(const context *c, const egru_op *op, uint32_t out)
{
    if (!op->as.gather.count || !holds(c, op->as.gather.moves_at, op->as.gather.count, sizeof(egru_move)))
        return 0;
    const egru_move *move = (const egru_move *)(c->model->data + op->as.gather.moves_at);
    uint64_t written = 0;
    for (uint32_t left = op->as.gather.count; left--; move++) {
        written += (uint64_t)move->count * move->length;
        if (written > out || egru_abs(move->from_step) > EGRU_MAX_WIDTH || move->to_step > EGRU_MAX_WIDTH ||
            !runs_fit(move->from, move->count, move->from_step, move->length, width_here(c, move->value)) ||
            !runs_fit(move->to, move->count, move->to_step, move->length, out))
            return 0;
    }
    return 1;
}

static int valid_band_dense(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t columns = columns_of(c, op->as.band_dense.matrix);
    uint32_t rows = columns ? c->model->matrices[op->as.band_dense.matrix].rows : 0;
    return rows && out % rows == 0 && runs_fit(0, out / rows, op->as.band_dense.stride, columns, a) &&
           op->as.band_dense.stride <= EGRU_MAX_WIDTH && op->as.band_dense.least_shift <= 15;
}

static int valid_depthwise(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t channels = op->as.depthwise.channels;
    uint64_t window = (uint64_t)op->as.depthwise.taps * channels;
    return channels && out % channels == 0 &&
           runs_fit(0, out / channels, op->as.depthwise.stride, window, a) &&
           holds(c, op->as.depthwise.weights_at, (uint32_t)window + EGRU_ROW_WORDS, 2);
}

static int valid_matmul(const context *c, const egru_op *op, uint32_t a, uint32_t out)
{
    uint32_t rows = op->as.matmul.rows, depth = op->as.matmul.depth, columns = op->as.matmul.columns;
    if (!rows || !columns || out % rows || out / rows % columns || depth - 1 >= EGRU_MOST_MATMUL_DEPTH)
        return 0;
    return a == (uint64_t)(out / columns) * depth && width_here(c, op->b) == (uint64_t)(out / rows) * depth;
}

static int valid_band_function(const context *c, const egru_op *op, uint32_t out)
{
    uint32_t code = op->as.band_function.code, width = op->as.band_function.band_width;
    return (code == EGRU_OP_NORMALIZE || code == EGRU_OP_SOFTMAX || code == EGRU_OP_LOG_SOFTMAX) && width &&
           out % width == 0 && out - width + egru_padded(width) <= c->model->values[op->out].stride;
}

static int valid_pattern(const context *c, uint32_t offset, int32_t least_exponent, int32_t most_exponent)
{
    if (!holds(c, offset, 1, sizeof(egru_pattern)))
        return 0;
    const egru_pattern *pattern = (const egru_pattern *)(c->model->data + offset);
    return pattern->exponent >= least_exponent && pattern->exponent <= most_exponent && pattern->period &&
           pattern->period % EGRU_ROW_WORDS == 0 &&
           holds(c, offset + (uint32_t)sizeof *pattern, pattern->period, 4);
}

static int valid_op(const context *c, const egru_op *op)
{
    const egru_model *model = c->model;
    const egru_summary *summary = model->summary;
    const egru_parameters *as = &op->as;
    uint32_t a = width_here(c, op->a);
    uint32_t out = EGRU_IS(op, REDUCE) ? width_in(c, op->out, EGRU_PER_SEQUENCE) : width_here(c, op->out);
    int one_step = c->in_loop || c->clock == EGRU_PER_SEQUENCE;
    if (EGRU_IS(op, RETAIN))
        return valid_retain(c, op);
    if (EGRU_IS(op, UNPACK))
        return valid_unpack(c, op, a, out);
    /* Only a value that starts its own storage has padding to write into. */
    if (EGRU_IS(op, OUTPUT) || EGRU_IS(op, SEED_GRU) || EGRU_IS(op, REMEMBER)
            ? op->out != EGRU_ABSENT || !a
            : !out || model->values[op->out].column)
        return 0;
    if (EGRU_IS(op, INPUT))
        return !c->in_loop && is_port(c, 0, summary->input_count, as->input.port, out) &&
               valid_input_tables(c, op, out);
    if (EGRU_IS(op, OUTPUT))
        return is_port(c, summary->input_count, summary->output_count, as->output.port, a);
    if (EGRU_IS(op, EMBEDDING))
        return !c->in_loop && is_port(c, 0, summary->input_count, as->embedding.port, 1) &&
               as->embedding.matrix < summary->matrix_count &&
               model->matrices[as->embedding.matrix].columns == out &&
               !is_packed(c, model->matrices + as->embedding.matrix);
    if (EGRU_IS(op, DENSE))
        return is_product(c, as->dense.matrix, out, a) && as->dense.least_shift <= 15;
    if (EGRU_IS(op, GRU))
        return a == gate_count(op) * out && has_gru_matrices(c, op, out) &&
               fits_state(c, as->gru.state, egru_padded(out));
    if (EGRU_IS(op, BAND_GRU))
        return a == gate_count(op) * out && valid_bands(c, op, columns_of(c, as->gru.matrix), 1) &&
               has_gru_matrices(c, op, columns_of(c, as->gru.matrix));
    if (EGRU_IS(op, RELU_GRU))
        return a == (gate_count(op) - 1) * out && width_here(c, op->b) == out &&
               has_gru_matrices(c, op, out) && fits_delay(c, as->gru.state, out);
    if (EGRU_IS(op, LSTM))
        return valid_lstm(c, op, a, out);
    if (EGRU_IS(op, GATHER))
        return valid_gather(c, op, out);
    if (EGRU_IS(op, BAND_DENSE))
        return valid_band_dense(c, op, a, out);
    if (EGRU_IS(op, DEPTHWISE))
        return valid_depthwise(c, op, a, out);
    if (EGRU_IS(op, MATMUL))
        return valid_matmul(c, op, a, out);
    if (EGRU_IS(op, BAND_FUNCTION))
        return a == out && valid_band_function(c, op, out);
    if (EGRU_IS(op, AFFINE))
        return a == out && valid_pattern(c, as->affine.scales_at, -EGRU_MAX_EXPONENT, EGRU_MAX_EXPONENT) &&
               valid_pattern(c, as->affine.shifts_at, -EGRU_MAX_EXPONENT, EGRU_MAX_EXPONENT);
    if (EGRU_IS(op, RECTIFY))
        return a == out && valid_pattern(c, as->rectify.slopes_at, -30, 0);
    if (EGRU_IS(op, HYPOT) || EGRU_IS(op, DIVIDE))
        return a == out && width_here(c, op->b) == out;
    if (EGRU_IS(op, POWER))
        return a == out && egru_abs(as->power.power) <= EGRU_ONE_Q30;
    if (EGRU_IS(op, SEED_GRU))
        return c->clock == EGRU_PER_SEQUENCE && fits_state(c, as->seed_gru.state, egru_padded(a));
    if (EGRU_IS(op, RECALL) || EGRU_IS(op, REMEMBER))
        return one_step && as->recall.steps &&
               fits_state(c, as->recall.state, egru_delay_words(out ? out : a, as->recall.steps));
    if (EGRU_IS(op, CONSTANT))
        return holds(c, as->constant.mantissas_at, out, 4);
    if (EGRU_IS(op, COMBINE))
        return a == out && width_here(c, op->b) == out && as->combine.kind <= EGRU_MULTIPLY;
    if (EGRU_IS(op, SPREAD))
        return a == 1;
    if (EGRU_IS(op, CONCAT))
        return valid_concat(c, op, out);
    if (EGRU_IS(op, CURVE))
        return a == out && holds(c, as->curve.cubics_at, EGRU_CURVE_SEGMENTS, 16);
    if (EGRU_IS(op, REDUCE))
        return a && as->reduce.kind <= EGRU_REDUCE_COUNT &&
               out == (as->reduce.kind == EGRU_REDUCE_COUNT ? 1 : a) &&
               (!EGRU_STREAMS_RATES || !as->reduce.state || fits_delay(c, as->reduce.state - 1, out));
    if (EGRU_IS(op, REPEAT))
        return width_in(c, op->a, EGRU_PER_SEQUENCE) == out;
    if (EGRU_IS(op, WINDOW))
        return kept_width(c, op->a) && out % kept_width(c, op->a) == 0 &&
               as->window.anchor <= EGRU_ANCHOR_MIRROR && valid_window(c, op);
    if (EGRU_IS(op, FRAMES))
        return !c->in_loop && op->a == EGRU_ABSENT && is_sample_port(c, as->frames.port) &&
               as->frames.lag <= MAX_STRIDE && valid_window(c, op);
    if (EGRU_IS(op, INTERPOLATE))
        return kept_width(c, op->a) == out && as->interpolate.kind <= EGRU_NEAREST_QUOTIENT;
    if (EGRU_IS(op, FOURIER) || EGRU_IS(op, INVERSE_FOURIER))
        return valid_fourier(c, op, a, out);
    if (EGRU_IS(op, FILTERBANK))
        return valid_filterbank(c, op, a, out);
    if (EGRU_IS(op, MAGNITUDES))
        return valid_magnitudes(c, op, a, out);
    return a == out;
}

egru_status egru_validate_ops(context *c, egru_model *model)
{
    uint32_t scan_left = 0, loop_left = 0;
    for (uint32_t index = 0, count = model->summary->op_count; index < count; index++) {
        const egru_op *op = model->ops + index;
        model->detail = op->code;
        if (op->code >= EGRU_OP_COUNT || op->code == EGRU_OP_POOLING || op->code == EGRU_OP_RESET_BEFORE ||
            egru_bits_of(op) & ~EGRU_COMPILED_OPS)
            return EGRU_UNKNOWN_OPERATION;
        c->in_loop = loop_left > 0;
        int valid;
        if (!scan_left) {
            scan_left = op->as.scan.count;
            c->clock = op->as.scan.clock;
            valid = op->code == EGRU_OP_SCAN && op->out == EGRU_ABSENT && scan_left < count - index &&
                    c->clock - 1 < model->summary->clock_count - 1;
        } else if (op->code == EGRU_OP_LOOP) {
            loop_left = op->as.loop.count;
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
