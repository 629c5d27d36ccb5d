/* The operations that make steps of one clock from those of another. */
#include <string.h>

#include "egru_ops.h"

static int is_anchored(const egru_op *op, uint32_t anchor)
{
    return EGRU_IS(op, WINDOW) && op->as.window.anchor == anchor;
}

/* The source step that a window's first tap reads at step 0. */
static int64_t window_origin(const egru_op *op, uint32_t taps, int64_t length, int64_t steps)
{
    int64_t overhang =
        (steps - 1) * op->as.window.stride + (int64_t)(taps - 1) * op->as.window.dilation + 1 - length;
    if (is_anchored(op, EGRU_ANCHOR_END))
        return -overhang;
    if (is_anchored(op, EGRU_ANCHOR_CENTRE))
        return overhang > 0 ? -(overhang >> 1) : 0;
    return -(int64_t)op->as.window.before;
}

/* The real step that stands at `place`, or -1 for zeros. */
static int64_t padded_step(const egru_op *op, int64_t place, int64_t length)
{
    if (is_anchored(op, EGRU_ANCHOR_MIRROR))
        place = length - 1 - place;
    if (place >= 0 && place < length)
        return place;
    if (op->as.window.padding == EGRU_PAD_ZEROS || !length)
        return -1;
    if (op->as.window.padding == EGRU_PAD_CIRCULAR)
        return (place % length + length) % length;
    if (op->as.window.padding == EGRU_PAD_REFLECT) {
        place = place < 0 ? -place : place;
        place = place < length ? place : 2 * (length - 1) - place;
    }
    return place < 0 ? 0 : place < length ? place : length - 1;
}

/* The steps of a stream's earlier calls that RETAIN has kept, in a ring after the place of the oldest. */
typedef struct history {
    int32_t *place;
    uint32_t steps; /* 0 outside a stream */
    uint32_t oldest;
} history;

static history history_of(const egru_frame *frame, const egru_op *retain, uint32_t sequence)
{
    history found = {egru_state_of(frame, sequence) + retain->as.retain.state, retain->as.retain.steps, 0};
    found.oldest = (uint32_t)*found.place < found.steps ? (uint32_t)*found.place : 0;
    return found;
}

static history history_behind(const egru_frame *frame, const egru_op *window, uint32_t sequence)
{
    history none = {NULL, 0, 0};
    return egru_is_open(frame) && window->b != EGRU_ABSENT
               ? history_of(frame, frame->model->ops + window->b, sequence)
               : none;
}

/* Where the step `later` after the oldest lies. */
static uint32_t slot_of(const history *past, uint32_t later)
{
    return past->oldest + later - (past->oldest + later < past->steps ? 0 : past->steps);
}

/* How many of its parent's steps a clock has yet to answer, unless `other` is that parent's child. */
static int32_t lag_of(const egru_frame *frame, uint32_t clock, uint32_t other)
{
    const egru_clock *record = frame->model->clocks + other;
    return record->kind == EGRU_CLOCK_STREAMED && record->parent == clock
               ? 0
               : egru_waiting(frame->model, clock, frame->state);
}

/* The step of the `source` clock, counted from the call's first, that a window's first tap reads. */
static int64_t first_tap(const egru_frame *frame, const egru_op *op, uint32_t source, uint32_t taps,
                         uint32_t sequence, uint32_t step)
{
    int64_t origin =
        window_origin(op, taps, egru_lengths_on(frame, source)[sequence], frame->lengths[sequence]);
    if (egru_is_open(frame))
        origin += lag_of(frame, source, frame->clock) - lag_of(frame, frame->clock, source);
    return origin + (int64_t)step * op->as.window.stride;
}

/* One step of a value that is kept for all of them. */
static egru_vector step_of(const egru_frame *frame, uint32_t value, uint32_t sequence, uint32_t step)
{
    const uint32_t *lengths = egru_lengths_on(frame, frame->model->values[value].region);
    egru_rows in =
        egru_rows_from(frame, value, egru_rows_before(lengths, egru_sequences(frame), step) + sequence);
    return egru_vector_at(&in, 0);
}

/* What a window finds at `place`; no data for zeros. */
static egru_vector tap_at(const egru_frame *frame, const egru_op *op, uint32_t sequence, int64_t place)
{
    const egru_value *in = frame->model->values + op->a;
    history past = history_behind(frame, op, sequence);
    egru_vector found = {NULL, 0};
    if (EGRU_HAS(RETAIN) && place < 0 && -place <= past.steps) {
        found.data =
            past.place + 1 + (size_t)slot_of(&past, (uint32_t)(past.steps + place)) * (in->width + 1);
        found.exponent = egru_clamp(found.data[in->width], 0, 2 * EGRU_MAX_EXPONENT) - EGRU_MAX_EXPONENT;
        return found;
    }
    int64_t step = padded_step(op, place, egru_lengths_on(frame, in->region)[sequence]);
    return step < 0 ? found : step_of(frame, op->a, sequence, (uint32_t)step);
}

/* Whether a window lies where all of the tile's sequences have steps, so that its rows are evenly spaced. */
static int is_inside(const egru_frame *frame, const egru_op *op, uint32_t clock, int64_t first, uint32_t taps)
{
    uint32_t shortest = egru_lengths_on(frame, clock)[egru_sequences(frame) - 1];
    return !is_anchored(op, EGRU_ANCHOR_MIRROR) && first >= 0 &&
           first + (int64_t)(taps - 1) * op->as.window.dilation < shortest;
}

void egru_op_window(const egru_frame *frame, const egru_op *op)
{
    const egru_value *in = frame->model->values + op->a;
    egru_rows out = egru_span_rows(frame, op->out);
    uint32_t taps = out.width / in->width;
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            int32_t *row = egru_row(&out, at.row + sequence), exponent = -EGRU_MAX_EXPONENT;
            int64_t first = first_tap(frame, op, in->region, taps, sequence, at.step);
            if (!EGRU_LEAN && frame->backend->lanes.join && is_inside(frame, op, in->region, first, taps)) {
                egru_rows from = egru_rows_from(frame, op->a, (size_t)first * frame->count + sequence);
                size_t gap = (size_t)op->as.window.dilation * frame->count;
                out.exponents[at.row + sequence] = egru_exponent(frame->backend->lanes.join(
                    row, from.data, gap * from.stride, from.exponents, gap, from.width, taps));
                continue;
            }
            /* The first pass finds the exponent, and the second writes. */
            for (uint32_t pass = 0; pass < 2; pass++) {
                for (uint32_t tap = 0; tap < taps; tap++) {
                    egru_vector source =
                        tap_at(frame, op, sequence, first + (int64_t)tap * op->as.window.dilation);
                    if (!source.data)
                        memset(row + tap * in->width, 0, in->width * sizeof *row);
                    else if (pass)
                        egru_join(frame->backend, row, tap * in->width, source, in->width, exponent);
                    else
                        exponent = egru_max(exponent, egru_top(frame->backend, source, in->width) - 30);
                }
            }
            out.exponents[at.row + sequence] = egru_exponent(exponent);
        }
    }
}

/* Fills a frame with float32's bits, in runs that come from one place. */
static void gather_samples(const egru_frame *frame, const egru_op *op, int32_t *row, uint32_t size,
                           uint32_t sequence, int64_t place)
{
    const egru_buffer *buffer = frame->call->inputs + op->as.frames.port;
    int64_t length = egru_lengths_on(frame, frame->model->ports[op->as.frames.port].clock)[sequence];
    history past = history_behind(frame, op, sequence);
    for (uint32_t count; size; size -= count, row += count, place += count) {
        int64_t step = place < 0 && past.steps ? place : padded_step(op, place, length);
        int64_t most = step == place ? length - place : 1;
        step -= op->as.frames.lag;
        if (EGRU_HAS(RETAIN) && step < 0 && -step <= past.steps) {
            uint32_t slot = slot_of(&past, (uint32_t)(past.steps + step));
            count = (uint32_t)egru_min(egru_min((int32_t)-step, (int32_t)(past.steps - slot)), (int32_t)size);
            memcpy(row, past.place + 1 + slot, count * sizeof *row);
        } else if (step < 0) {
            count = 1, *row = 0;
        } else {
            count = most < size ? (uint32_t)most : size;
            egru_read_floats(frame, row, buffer, sequence, (uint32_t)step, count);
        }
    }
}

egru_status egru_op_frames(const egru_frame *frame, const egru_op *op)
{
    const egru_buffer *buffer = frame->call->inputs + op->as.frames.port;
    uint32_t clock = frame->model->ports[op->as.frames.port].clock;
    egru_rows out = egru_span_rows(frame, op->out);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            int32_t *row = egru_row(&out, at.row + sequence), exponent;
            int64_t first = first_tap(frame, op, clock, out.width, sequence, at.step);
            /* PCM needs no detour through floats, which would give the same bits. */
            if (buffer->number == EGRU_SHORT && egru_abs(buffer->exponent) < 32 &&
                first >= op->as.frames.lag && first + out.width <= egru_lengths_on(frame, clock)[sequence]) {
                exponent = egru_read_shorts(frame, row, buffer, sequence, (uint32_t)first - op->as.frames.lag,
                                            out.width);
            } else {
                gather_samples(frame, op, row, out.width, sequence, first);
                exponent = frame->backend->lanes.unfloat(row, out.width);
            }
            if (exponent == EGRU_INFINITE)
                return EGRU_NOT_FINITE;
            out.exponents[at.row + sequence] = (int16_t)exponent;
        }
    }
    return EGRU_OK;
}

/* It stands in a scan of one step, after the windows that read its history. */
void egru_op_retain(const egru_frame *frame, const egru_op *op)
{
    const egru_model *model = frame->model;
    int is_port = op->a == EGRU_ABSENT;
    uint32_t clock = is_port ? model->ports[op->as.retain.port].clock : model->values[op->a].region;
    for (uint32_t sequence = 0; egru_is_open(frame) && sequence < egru_sequences(frame); sequence++) {
        history past = history_of(frame, op, sequence);
        uint32_t length = egru_lengths_on(frame, clock)[sequence], count = 1;
        for (uint32_t step = length > past.steps ? length - past.steps : 0; step < length; step += count) {
            if (is_port) {
                count = (uint32_t)egru_min((int32_t)(length - step), (int32_t)(past.steps - past.oldest));
                egru_read_floats(frame, past.place + 1 + past.oldest,
                                 frame->call->inputs + op->as.retain.port, sequence, step, count);
            } else {
                size_t width = model->values[op->a].width;
                int32_t *kept = past.place + 1 + past.oldest * (width + 1);
                egru_vector newest = step_of(frame, op->a, sequence, step);
                memcpy(kept, newest.data, width * sizeof *kept);
                kept[width] = newest.exponent + EGRU_MAX_EXPONENT;
            }
            past.oldest = slot_of(&past, count);
        }
        *past.place = (int32_t)past.oldest;
    }
}

/* Each of the scan's steps holds several of an output's. A stream cannot wait to drop any, so it lags. */
static void unpack_to_port(const egru_frame *frame, const egru_op *op)
{
    const egru_port_record *port = frame->model->ports + frame->call->input_count + op->as.unpack.port;
    egru_rows in = egru_span_rows(frame, op->a);
    uint32_t hop = in.width / port->width;
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            int64_t start = (int64_t)at.step * hop - (egru_is_open(frame) ? 0 : op->as.unpack.before);
            int64_t length = egru_lengths_on(frame, port->clock)[sequence];
            int64_t first = start < 0 ? 0 : start, end = start + hop < length ? start + hop : length;
            if (first >= end)
                continue;
            egru_vector steps = egru_vector_at(&in, at.row + sequence);
            steps.data += (size_t)(first - start) * port->width;
            egru_write_steps(frame, frame->call->outputs + op->as.unpack.port, sequence, (uint32_t)first,
                             (uint32_t)(end - first), steps, port->width);
        }
    }
}

static void clear_row(const egru_rows *out, uint32_t row)
{
    memset(egru_row(out, row), 0, out->width * sizeof *out->data);
    out->exponents[row] = -EGRU_MAX_EXPONENT;
}

void egru_op_unpack(const egru_frame *frame, const egru_op *op)
{
    if (op->out == EGRU_ABSENT) {
        unpack_to_port(frame, op);
        return;
    }
    const egru_value *in = frame->model->values + op->a;
    egru_rows out = egru_span_rows(frame, op->out);
    uint32_t hop = in->width / out.width;
    EGRU_EACH_STEP(frame, at)
    {
        uint32_t place = at.step + op->as.unpack.before;
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            if (place / hop >= egru_lengths_on(frame, in->region)[sequence]) {
                clear_row(&out, at.row + sequence);
                continue;
            }
            egru_vector part = step_of(frame, op->a, sequence, place / hop);
            part.data += place % hop * out.width;
            egru_copy(frame, &out, at.row + sequence, part);
        }
    }
}

/* The nearest number that has a float32's 24 bits; of two, the even one. */
static uint64_t as_float(uint64_t x)
{
    uint64_t unit = 1;
    while (x >> 24 >= unit)
        unit <<= 1;
    return unit == 1 ? x : (x + (unit >> 1) - !(x & unit)) & ~(unit - 1);
}

/* a / b as float32 rounds it, times 2 to the power that is added to `shift`. Neither may be zero. */
static uint64_t float_quotient(uint64_t a, uint64_t b, uint32_t *shift)
{
    for (; a >> 25 < b; a <<= 1)
        ++*shift;
    return as_float(a / b | (a % b != 0));
}

/* PyTorch and ONNX Runtime find the nearest step in float32, each in its own way, and often fall one short.
 */
static uint32_t nearest_by_floats(uint32_t kind, uint64_t at, uint64_t steps, uint64_t length)
{
    uint32_t shift = 0, further = 0;
    uint64_t place = 0, from = as_float(length), to = as_float(steps);
    if (kind == EGRU_NEAREST_PRODUCT) {
        uint64_t scale = float_quotient(from, to, &shift);
        place = as_float(as_float(at) * scale) >> shift;
    } else if (at) {
        uint64_t scale = float_quotient(to, from, &shift);
        place = float_quotient(as_float(at), scale, &further);
        place = further > shift ? place >> (further - shift) : place << (shift - further);
    }
    return (uint32_t)(place < length ? place : length - 1);
}

/* Where step `at` of `steps` falls among `length`: the step before it, and the share of the next in Q30. */
static uint32_t locate(uint32_t kind, uint64_t at, uint64_t steps, uint64_t length, int32_t *share)
{
    uint64_t place = at * length, unit = steps;
    if (kind >= EGRU_NEAREST_PRODUCT) {
        *share = 0;
        return nearest_by_floats(kind, at, steps, length);
    }
    if (kind == EGRU_CORNERS)
        place = at * (length - 1), unit = steps > 1 ? steps - 1 : 1;
    else if (kind == EGRU_LINEAR)
        place = 2 * place + length > steps ? 2 * place + length - steps : 0, unit = 2 * steps;
    *share = kind == EGRU_NEAREST || place / unit + 1 >= length ? 0 : (int32_t)((place % unit << 30) / unit);
    return (uint32_t)(place / unit);
}

void egru_op_interpolate(const egru_frame *frame, const egru_op *op)
{
    const egru_backend *backend = frame->backend;
    const uint32_t *lengths = egru_lengths_on(frame, frame->model->values[op->a].region);
    egru_rows out = egru_span_rows(frame, op->out);
    EGRU_EACH_STEP(frame, at)
    {
        for (uint32_t sequence = 0; sequence < at.count; sequence++) {
            if (!lengths[sequence]) {
                clear_row(&out, at.row + sequence);
                continue;
            }
            int32_t share, *row = egru_row(&out, at.row + sequence);
            uint32_t step =
                locate(op->as.interpolate.kind, at.step, frame->lengths[sequence], lengths[sequence], &share);
            egru_vector early = step_of(frame, op->a, sequence, step);
            egru_vector late = step_of(frame, op->a, sequence, step + (share != 0));
            egru_vector change = {row, egru_combine(backend, row, late, early, out.width, EGRU_SUBTRACT)};
            backend->lanes.scale(row, row, out.width, share);
            out.exponents[at.row + sequence] =
                egru_exponent(egru_combine(backend, row, change, early, out.width, EGRU_ADD));
        }
    }
}
