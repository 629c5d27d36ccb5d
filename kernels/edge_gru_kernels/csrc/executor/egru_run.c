/* Runs a call: tile by tile, scan by scan, block by block, operation by operation. */
#include "egru_ops.h"

#define FUNCTION_OPS                                                                                         \
    (EGRU_BIT(SPREAD) | EGRU_BIT(RELU) | EGRU_BIT(SIGMOID) | EGRU_BIT(TANH) | EGRU_BIT(CURVE) |              \
     EGRU_BIT(EXP) | EGRU_BIT(RECIPROCAL) | EGRU_BIT(SOFTMAX) | EGRU_BIT(LOG_SOFTMAX) |                      \
     EGRU_BIT(NORMALIZE) | EGRU_BIT(AFFINE) | EGRU_BIT(RECTIFY) | EGRU_BIT(STEP) | EGRU_BIT(LOG) |           \
     EGRU_BIT(POWER) | EGRU_BIT(SINE))

enum { INPUTS_ONLY = 2 }; /* for `checks_inputs_first`, where nothing follows the check */

static int reads_input(const egru_op *op)
{
    return EGRU_IS(op, INPUT) || EGRU_IS(op, EMBEDDING);
}

static void emit_output(const egru_frame *frame, const egru_op *op)
{
    egru_emit(frame, op->a, frame->call->outputs + op->as.output.port);
}

static void reduce(const egru_frame *frame, const egru_op *op)
{
    if (frame->is_one_step)
        egru_begin_reduce(frame, op);
    egru_op_reduce(frame, op);
}

EGRU_MERGED static inline egru_status run_op(const egru_frame *frame, const egru_op *op)
{
#define CASE(name, function)                                                                                 \
    case EGRU_OP_##name:                                                                                     \
        if (EGRU_HAS(name))                                                                                  \
            function(frame, op);                                                                             \
        return EGRU_OK
    switch (op->code) {
    case EGRU_OP_SCAN:
    case EGRU_OP_LOOP:
        return EGRU_OK;
    case EGRU_OP_INPUT:
        return EGRU_HAS(INPUT) ? egru_op_input(frame, op) : EGRU_OK;
    case EGRU_OP_EMBEDDING:
        return EGRU_HAS(EMBEDDING) ? egru_op_embedding(frame, op) : EGRU_OK;
    case EGRU_OP_FRAMES:
        return EGRU_HAS(FRAMES) ? egru_op_frames(frame, op) : EGRU_OK;
        CASE(OUTPUT, emit_output);
        CASE(DENSE, egru_op_dense);
        CASE(GRU, egru_op_gru);
        CASE(SEED_GRU, egru_op_seed_gru);
        CASE(RECALL, egru_op_recall);
        CASE(REMEMBER, egru_op_remember);
        CASE(CONSTANT, egru_op_constant);
        CASE(COMBINE, egru_op_pair);
        CASE(HYPOT, egru_op_pair);
        CASE(DIVIDE, egru_op_pair);
        CASE(CONCAT, egru_op_concat);
        CASE(REDUCE, reduce);
        CASE(REPEAT, egru_op_repeat);
        CASE(WINDOW, egru_op_window);
        CASE(GATHER, egru_op_gather);
        CASE(BAND_DENSE, egru_op_band_dense);
        CASE(DEPTHWISE, egru_op_depthwise);
        CASE(MATMUL, egru_op_matmul);
        CASE(LSTM, egru_op_lstm);
        CASE(BAND_GRU, egru_op_band_gru);
        CASE(RELU_GRU, egru_op_relu_gru);
        CASE(BAND_FUNCTION, egru_op_band_function);
        CASE(RETAIN, egru_op_retain);
        CASE(UNPACK, egru_op_unpack);
        CASE(INTERPOLATE, egru_op_interpolate);
        CASE(FOURIER, egru_op_fourier);
        CASE(INVERSE_FOURIER, egru_op_fourier);
        CASE(FILTERBANK, egru_op_filterbank);
        CASE(MAGNITUDES, egru_op_magnitudes);
    default:
        if (EGRU_HAS_ANY(FUNCTION_OPS))
            egru_op_function(frame, op);
        return EGRU_OK;
    }
}

/* At least one. */
EGRU_APART egru_status egru_run_ops(const egru_frame *frame, const egru_op *op, const egru_op *end)
{
    egru_status status;
    do
        status = run_op(frame, op);
    while (!status && ++op != end);
    return status;
}

/* Hands the caller an inner value. A reduction's is whole only after its scan, so it has no tap. */
static egru_status tap(const egru_frame *frame, const egru_op *op, uint32_t clock)
{
    const egru_call *call = frame->call;
    if (!EGRU_WITH_TAP || !call->tap || op->out != call->tap_value || op->out == EGRU_ABSENT ||
        op->code == EGRU_OP_REDUCE)
        return EGRU_OK;
    uint32_t width = frame->model->values[op->out].width;
    egru_status status =
        egru_check_buffer(call->tap, call->batch, egru_call_steps(call, clock, egru_is_open(frame)), width);
    if (!status)
        egru_emit(frame, op->out, call->tap);
    return status;
}

/* Inputs stand outside loops, so only a tap can fail in one. */
static egru_status run_loop(const egru_frame *frame, const egru_op *loop, uint32_t clock)
{
    egru_frame inner = *frame;
    egru_status status = EGRU_OK;
    EGRU_EACH_STEP(frame, at)
    {
        egru_span step = {at.step, 1, at.count, frame->span.kept_row + at.row, at.row};
        inner.span = step;
        for (const egru_op *op = loop + 1; op <= loop + loop->as.loop.count && !status; op++) {
            egru_run_ops(&inner, op, op + 1);
            status = tap(&inner, op, clock);
        }
    }
    return status;
}

static egru_status run_block(const egru_frame *frame, const egru_op *scan, int inputs_only)
{
    egru_status status = EGRU_OK;
    for (const egru_op *op = scan + 1; op <= scan + scan->as.scan.count && !status; op++) {
        if (inputs_only && !reads_input(op))
            continue;
        if (EGRU_HAS(LOOP) && op->code == EGRU_OP_LOOP) {
            if (EGRU_LEAN) /* whose blocks are single steps already */
                continue;
            status = run_loop(frame, op, scan->as.scan.clock);
            op += op->as.loop.count;
        } else {
            status = egru_run_ops(frame, op, op + 1);
            status = status ? status : tap(frame, op, scan->as.scan.clock);
        }
    }
    return status;
}

/* A reverse scan that leaves nothing behind but each sequence's last step, as in `out[:, -1]` of a
 * bidirectional layer, can stop once it has passed the end of the shortest. */
EGRU_SMALL static uint32_t steps_needed(const egru_frame *frame, const egru_op *scan)
{
    uint32_t longest = frame->lengths[0], shortest = frame->lengths[egru_sequences(frame) - 1];
    if (!EGRU_HAS(REDUCE) || !frame->reverse || !shortest || !frame->call->from_start || frame->call->tap)
        return longest;
    for (const egru_op *op = scan + 1; op <= scan + scan->as.scan.count; op++) {
        if (op->code == EGRU_OP_REDUCE ? op->as.reduce.kind != EGRU_REDUCE_LAST
            : op->out == EGRU_ABSENT   ? op->code == EGRU_OP_OUTPUT || EGRU_IS(op, UNPACK)
                                       : op->code == EGRU_OP_INPUT || EGRU_IS(op, FRAMES) ||
                                             frame->model->values[op->out].region != EGRU_BLOCK)
            return longest;
    }
    return longest - shortest + 1;
}

static egru_status run_scan(egru_frame *frame, const egru_op *scan, int inputs_only, uint32_t block_rows)
{
    const uint32_t *lengths = frame->lengths = egru_lengths_on(frame, frame->clock = scan->as.scan.clock);
    frame->reverse = scan->as.scan.reverse;
    for (const egru_op *op = scan + 1; EGRU_HAS(REDUCE) && op <= scan + scan->as.scan.count; op++)
        if (op->code == EGRU_OP_REDUCE)
            egru_begin_reduce(frame, op);

    egru_status status = EGRU_OK;
    egru_span *span = &frame->span;
    uint32_t most = lengths[0] > 1 ? block_rows / egru_sequences(frame) : 1;
    for (uint32_t done = 0, end = steps_needed(frame, scan); done < end && !status; done += span->steps) {
        span->steps = EGRU_MANY(end - done < most ? end - done : most);
        span->first_step = frame->reverse ? lengths[0] - done - span->steps : done;
        span->kept_row = egru_rows_before(lengths, egru_sequences(frame), span->first_step);
        span->rows =
            egru_rows_before(lengths, egru_sequences(frame), span->first_step + span->steps) - span->kept_row;
        span->block_row = 0;
        status = run_block(frame, scan, inputs_only);
    }
    for (const egru_op *op = scan + 1; egru_is_open(frame) && op <= scan + scan->as.scan.count; op++)
        if (EGRU_IS(op, REDUCE) && !inputs_only)
            egru_end_reduce(frame, op);
    return status;
}

static void swap_words(uint32_t *a, uint32_t *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t held = a[i];
        a[i] = b[i];
        b[i] = held;
    }
}

/* States move with their sequences, unless all are the start state. */
static void swap_sequences(const egru_frame *frame, uint32_t a, uint32_t b)
{
    swap_words(frame->order + a, frame->order + b, 1);
    if (!frame->call->from_start)
        swap_words((uint32_t *)egru_state_of(frame, a), (uint32_t *)egru_state_of(frame, b),
                   frame->model->summary->state_words);
}

static void sort_longest_first(const egru_frame *frame)
{
    const uint32_t *lengths = frame->call->lengths, *order = frame->order;
    for (uint32_t place = 0; place < egru_sequences(frame); place++) {
        uint32_t longest = place;
        for (uint32_t other = place + 1; other < egru_sequences(frame); other++)
            longest = lengths[order[other]] > lengths[order[longest]] ? other : longest;
        if (longest != place)
            swap_sequences(frame, place, longest);
    }
}

static void measure_sequences(const egru_frame *frame)
{
    const egru_call *call = frame->call;
    egru_counting counting = egru_is_open(frame) ? EGRU_READY : EGRU_WHOLE;
    for (uint32_t index = EGRU_PER_SEQUENCE; index < frame->model->summary->clock_count; index++) {
        const egru_clock *clock = frame->model->clocks + index;
        for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++) {
            uint32_t parent = 0;
            if (egru_is_derived(clock))
                parent = egru_lengths_on(frame, egru_parent_of(clock, counting))[sequence];
            else if (clock->kind == EGRU_CLOCK_INPUT)
                parent = call->lengths && index == frame->model->ports[0].clock
                             ? call->lengths[frame->order[sequence]]
                             : call->inputs[clock->parent].steps;
            egru_lengths_on(frame, index)[sequence] =
                egru_tick(frame->model, index, parent, counting, frame->state);
        }
    }
}

EGRU_SMALL static void begin_tile(egru_frame *frame, uint32_t first)
{
    const egru_call *call = frame->call;
    frame->state =
        (int32_t *)call->state + (call->from_start ? 0 : (size_t)first * frame->model->summary->state_words);
    if (call->from_start)
        egru_reset(frame->model, egru_sequences(frame), call->state, call->state_size);
    for (uint32_t sequence = 0; sequence < egru_sequences(frame); sequence++)
        frame->order[sequence] = first + sequence;
    if (!EGRU_LEAN && call->lengths)
        sort_longest_first(frame);
    measure_sequences(frame);
}

EGRU_SMALL static void clear_padding(const egru_frame *frame)
{
    const egru_call *call = frame->call;
    for (uint32_t index = 0; index < call->output_count; index++) {
        const egru_port_record *port = frame->model->ports + call->input_count + index;
        egru_clear_padding(frame, port, call->outputs + index,
                           egru_call_steps(call, port->clock, egru_is_open(frame)));
    }
}

/* A bad sample is refused even where no frame of this call reads it: a stream would keep it. */
static egru_status check_framed_inputs(const egru_frame *frame)
{
    const egru_model *model = frame->model;
    egru_status status = EGRU_OK;
    for (const egru_op *op = model->ops; op < model->ops + model->summary->op_count && !status; op++)
        if (op->code == EGRU_OP_FRAMES)
            status = egru_check_samples(frame, op->as.frames.port);
    return status;
}

static egru_status run_tile(egru_frame *frame, uint32_t first, int inputs_only)
{
    egru_status status = EGRU_OK;
    begin_tile(frame, first);
    if (EGRU_HAS(FRAMES) && (inputs_only || !frame->checks_inputs_first))
        status = check_framed_inputs(frame);
    for (const egru_op *scan = frame->model->ops;
         scan < frame->model->ops + frame->model->summary->op_count && !status;
         scan += 1 + scan->as.scan.count)
        status = run_scan(frame, scan, inputs_only, frame->regions[EGRU_BLOCK].capacity);

    if (!status && !inputs_only && egru_is_open(frame))
        egru_advance(frame);
    else if (!status && !inputs_only && (frame->call->lengths || EGRU_HAS(UNPACK)))
        clear_padding(frame);
    if (frame->call->lengths) {
        for (uint32_t place = 0; !EGRU_LEAN && place < egru_sequences(frame); place++)
            while (frame->order[place] != first + place)
                swap_sequences(frame, place, frame->order[place] - first);
    }
    return status;
}

/* Whether the call reads all its input before it changes any state. */
static int reads_input_first(const egru_call *call, uint32_t steps)
{
    const egru_op *scan = call->model->ops;
    if (call->batch > EGRU_TILE || steps > EGRU_BLOCK_STEPS ||
        call->batch * steps > EGRU_MANY(EGRU_BLOCK_ROWS))
        return 0;
    if (EGRU_LEAN)
        return call->input_count == 1 && reads_input(scan + 1);
    uint32_t read = 0;
    for (const egru_op *op = scan + 1; read < scan->as.scan.count && reads_input(op); op++, read++)
        if ((op->code == EGRU_OP_INPUT ? op->as.input.port : op->as.embedding.port) != read)
            break;
    return read == call->input_count;
}

/* Sets the frame for good, if the call is one tile's single step on every clock. */
static int settle_on_one_step(egru_frame *frame)
{
    const egru_call *call = frame->call;
    if (frame->checks_inputs_first || call->from_start || call->lengths || call->tap || !call->batch ||
        call->batch != EGRU_MANY(call->batch))
        return 0;
    frame->count = call->batch;
    begin_tile(frame, 0);
    for (uint32_t clock = EGRU_PER_SEQUENCE; clock < frame->model->summary->clock_count; clock++)
        if (*egru_lengths_on(frame, clock) != 1 || egru_is_derived(frame->model->clocks + clock))
            return 0;
    egru_span step = {0, 1, frame->count, 0, 0};
    frame->span = step;
    frame->lengths = egru_lengths_on(frame, frame->clock = EGRU_PER_SEQUENCE);
    frame->reverse = frame->turns = 0;
    return 1;
}

/* With one step, scans and loops have nothing to repeat. */
static egru_status run_one_step(egru_frame *frame)
{
    const egru_op *op = frame->model->ops + 1, *end = frame->model->ops + frame->model->summary->op_count;
    if (EGRU_LEAN || !EGRU_HAS(GRU) || frame->turns++ % 2 == 0)
        return egru_run_ops(frame, op, end);
    egru_status status = EGRU_OK;
    for (; op != end && !status; op++) {
        if (op->code == EGRU_OP_DENSE && op + 1 != end && egru_run_gru_backwards(frame, op))
            op++;
        else
            status = run_op(frame, op);
    }
    return status;
}

EGRU_SMALL static egru_status run_tiles(egru_frame *frame)
{
    uint32_t batch = frame->call->batch;
    egru_status status = EGRU_OK;
    /* A first pass reads only the inputs, so that a bad one is refused while the state is whole. */
    int passes = EGRU_STREAMS_RATES && frame->checks_inputs_first == INPUTS_ONLY ? 1 : 2;
    for (int pass = !frame->checks_inputs_first; pass < passes; pass++) {
        for (uint32_t first = 0; first < batch && !status; first += frame->count) {
            uint32_t left = batch - first;
            /* The last two tiles share their sequences evenly, since a small tile is slow. */
            frame->count = EGRU_MANY(left <= EGRU_TILE ? left : left < 2 * EGRU_TILE ? left / 2 : EGRU_TILE);
            status = run_tile(frame, first, !pass);
        }
    }
    return status;
}

EGRU_SMALL static egru_status prepare(egru_frame *frame, const egru_call *call, int is_open)
{
    if (!frame)
        return EGRU_BAD_ARGUMENT;
    uint32_t steps;
    egru_status status = egru_check_call(call, is_open, &steps);
    frame->call = status ? NULL : call;
    if (status)
        return status;
    frame->model = call->model;
    frame->is_open = (uint32_t)is_open;
    frame->backend = call->model->backend;
    frame->scratch = (int32_t *)call->scratch;
    egru_lay_out(call->model, call->batch, steps, 0, frame);
    frame->checks_inputs_first = !call->from_start && !reads_input_first(call, steps);
    frame->is_one_step = steps == 1 && !egru_is_open(frame) && settle_on_one_step(frame);
    return EGRU_OK;
}

egru_status egru_prepare(egru_prepared *prepared, const egru_call *call)
{
    return prepare(prepared, call, 0);
}

egru_status egru_run_prepared(egru_prepared *frame)
{
    if (!frame || !frame->call)
        return EGRU_BAD_ARGUMENT;
    const egru_call *call = frame->call;
    const int32_t *state = (const int32_t *)call->state;
    for (uint32_t left = call->from_start ? 0 : call->batch; left; left--) {
        if (!egru_owns_state(frame->model, state))
            return EGRU_FOREIGN_STATE;
        state += frame->model->summary->state_words;
    }
    return frame->is_one_step ? run_one_step(frame) : run_tiles(frame);
}

static egru_status run(const egru_call *call, int is_open)
{
    egru_prepared prepared;
    egru_status status = prepare(&prepared, call, is_open);
    return status ? status : egru_run_prepared(&prepared);
}

egru_status egru_run(const egru_call *call)
{
    return run(call, 0);
}

egru_status egru_check_feed(const egru_call *call)
{
    if (!call || !egru_is_loaded(call->model))
        return EGRU_BAD_ARGUMENT;
    if (!EGRU_STREAMS_RATES || call->model->summary->can_stream != EGRU_AT_RATES)
        return EGRU_CANNOT_STREAM;
    egru_prepared prepared;
    egru_status status = prepare(&prepared, call, 1);
    prepared.checks_inputs_first = INPUTS_ONLY;
    return status ? status : egru_run_prepared(&prepared);
}

egru_status egru_feed(const egru_call *call)
{
    if (!call || !egru_is_loaded(call->model))
        return EGRU_BAD_ARGUMENT;
    if (!call->model->summary->can_stream)
        return EGRU_CANNOT_STREAM;
    return run(call, EGRU_STREAMS_RATES && call->model->summary->can_stream == EGRU_AT_RATES);
}
