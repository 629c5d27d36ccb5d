/* Chooses among a step's scores, in integers: the likeliest classes, or one token at random. */
#include "egru_numbers.h"

#define LOG2_E_Q16 94548
#define THOUSANDTHS 1000
#define ONE_Q16 65536
#define ROUNDING_Q16 (ONE_Q16 / 256) /* how far probabilities may be from their range */
#define ENDLESS (1 << 29)
#define MOST_LEADS 16
#define BIT(name) (UINT32_C(1) << EGRU_OP_##name)
#define PASS_ON                                                                                              \
    (BIT(COMBINE) | BIT(RELU) | BIT(RECIPROCAL) | BIT(REDUCE) | BIT(REMEMBER) | BIT(REPEAT) | BIT(SPREAD) |  \
     BIT(WINDOW))

typedef enum form {
    LOGITS,        /* log-probabilities are logits too */
    PROBABILITIES, /* a softmax's, or sigmoids that each stand alone */
    UNKNOWN
} form;

typedef struct scores {
    egru_buffer buffer;
    uint32_t count;
    form form;
    uint32_t negative_flips; /* the bits of a negative number that run backwards */
    const int16_t *table;
    int32_t best; /* the highest level */
    uint32_t scale_q16;
} scores;

/* Ordered as the numbers are. */
static uint32_t rank_of(const scores *given, uint32_t index)
{
    uint32_t word = egru_word_at(&given->buffer, index);
    return word ^ EGRU_SIGN_BIT ^ ((0 - (word >> 31)) & given->negative_flips);
}

static int32_t log2_q16(uint32_t bits)
{
    uint32_t mantissa_q15 = (uint32_t)egru_float_mantissa(bits) >> 15, fraction = 0;
    for (int bit = 0; bit < 16; bit++) {
        uint32_t square = mantissa_q15 * mantissa_q15, doubles = square >> 31;
        fraction = 2 * fraction + doubles;
        mantissa_q15 = square >> (15 + doubles);
    }
    return egru_float_exponent(bits) * 65536 + (int32_t)fraction;
}

/* A logit, or the base-2 logarithm of a probability, in Q16. */
static int32_t level_of(const scores *given, uint32_t index)
{
    uint32_t bits = egru_float_at(&given->buffer, index);
    if (given->form == LOGITS)
        return egru_float_to_fixed(bits, -16);
    return (int32_t)bits > 0 ? log2_q16(bits) : -INT32_MAX;
}

/* In Q30 of the best one's. */
static uint32_t weight_of(const scores *given, uint32_t index)
{
    uint32_t below = (uint32_t)given->best - (uint32_t)level_of(given, index);
    uint64_t halvings_q16 = (uint64_t)below * given->scale_q16 >> 16;
    if (halvings_q16 >= 30 << 16)
        return 0;
    egru_tail tail = egru_table_tail(given->table, (int32_t)halvings_q16, 1);
    return tail.mantissa << 14 >> tail.shift;
}

/* A value or a state that the first output is made of, and the span of it that keeps that from 0 to 1. */
typedef struct lead {
    uint32_t region, slot; /* which a slice shares with its whole; or EGRU_ABSENT and a state */
    int32_t low_q16, high_q16;
} lead;

typedef struct trail {
    lead leads[MOST_LEADS];
    uint32_t count;
    form form;
} trail;

static lead *find_lead(trail *open, uint32_t region, uint32_t slot)
{
    for (lead *each = open->leads; each < open->leads + open->count; each++)
        if (each->region == region && each->slot == slot)
            return each;
    return NULL;
}

static void add_lead(trail *open, lead span, uint32_t region, uint32_t slot)
{
    if ((span.low_q16 == -ENDLESS && span.high_q16 == ENDLESS) || find_lead(open, region, slot))
        return;
    if (open->count == MOST_LEADS)
        open->form = UNKNOWN;
    else
        open->leads[open->count++] = (lead){region, slot, span.low_q16, span.high_q16};
}

static void add_value(const egru_model *model, trail *open, lead span, uint32_t value)
{
    if (value < model->summary->value_count)
        add_lead(open, span, model->values[value].region, model->values[value].slot);
}

/* Where `result_q16` comes from, if it is made by adding or multiplying by `by_q16`. */
static int32_t undone(int32_t result_q16, uint32_t kind, int32_t by_q16)
{
    if (result_q16 == ENDLESS || result_q16 == -ENDLESS)
        return result_q16;
    uint64_t size = kind == EGRU_MULTIPLY ? ((uint64_t)egru_max(result_q16, -result_q16) << 16) /
                                                (uint32_t)egru_max(by_q16, -by_q16)
                                          : 0;
    int64_t source_q16 = kind == EGRU_ADD ? (int64_t)result_q16 - by_q16
                         : result_q16 < 0 ? -(int64_t)size
                                          : (int64_t)size;
    return (int32_t)(source_q16 > ENDLESS ? ENDLESS : source_q16 < -ENDLESS ? -ENDLESS : source_q16);
}

/* The span of a COMBINE's other operand, if one is a constant. Its first element stands for them all. */
static lead before_constant(const egru_model *model, const egru_op *op, lead span)
{
    const egru_op *constant = op;
    while (constant->code != EGRU_OP_CONSTANT || (constant->out != op->a && constant->out != op->b))
        if (constant-- == model->ops)
            return span;
    int32_t mantissa = *(const int32_t *)(model->data + constant->as.constant.mantissas_at);
    int32_t by_q16 = egru_float_to_fixed(egru_float_bits(mantissa, constant->as.constant.exponent), -16);
    uint32_t kind = op->as.combine.kind;
    if (kind == EGRU_MULTIPLY && by_q16 < 0)
        span = (lead){0, 0, -span.high_q16, -span.low_q16};
    if (kind == EGRU_MAXIMUM && by_q16 >= span.low_q16)
        span.low_q16 = -ENDLESS;
    if (kind == EGRU_MINIMUM && by_q16 <= span.high_q16)
        span.high_q16 = ENDLESS;
    if (kind == EGRU_ADD || (kind == EGRU_MULTIPLY && by_q16)) {
        span.low_q16 = undone(span.low_q16, kind, by_q16);
        span.high_q16 = undone(span.high_q16, kind, by_q16);
    }
    return span;
}

/* From an operation's result to its operands, unless it squashes them. */
static void follow(const egru_model *model, const egru_op *op, lead span, trail *open)
{
    uint32_t code = op->code;
    if (code == EGRU_OP_SIGMOID || code == EGRU_OP_SOFTMAX || code == EGRU_OP_EXP ||
        code == EGRU_OP_CONSTANT || (code == EGRU_OP_REDUCE && op->as.reduce.kind == EGRU_REDUCE_COUNT) ||
        (code == EGRU_OP_TANH && span.low_q16 <= -ONE_Q16 && span.high_q16 >= ONE_Q16))
        return;
    if (code == EGRU_OP_RELU && span.low_q16 <= 0)
        span.low_q16 = -ENDLESS;
    if (code == EGRU_OP_COMBINE) {
        span = before_constant(model, op, span);
        add_value(model, open, span, op->b);
    }
    if (code == EGRU_OP_RECALL)
        add_lead(open, span, EGRU_ABSENT, op->as.recall.state);
    else if (code == EGRU_OP_CONCAT)
        for (uint32_t part = 0; part < op->as.concat.count; part++)
            add_value(model, open, span, ((const uint32_t *)(model->data + op->as.concat.values_at))[part]);
    else if (code < 32 && PASS_ON >> code & 1)
        add_value(model, open, span, op->a);
    else
        open->form = LOGITS;
}

/* Probabilities, if every score is squashed on its way to the first output. Version 0.1 wrote no PROB. */
static form form_by_operations(const egru_model *model)
{
    trail open;
    open.count = 0;
    open.form = PROBABILITIES;
    for (int pass = 0; !pass || (pass == 1 && open.count); pass++) /* a REMEMBER comes after its RECALL */
        for (const egru_op *op = model->ops + model->summary->op_count;
             open.form != LOGITS && op > model->ops;) {
            lead *found = NULL;
            if ((--op)->code == EGRU_OP_OUTPUT && !op->as.output.port && !pass)
                add_value(model, &open, (lead){0, 0, -ROUNDING_Q16, ONE_Q16 + ROUNDING_Q16}, op->a);
            else if (op->code == EGRU_OP_REMEMBER)
                found = find_lead(&open, EGRU_ABSENT, op->as.remember.state);
            else if (op->out < model->summary->value_count)
                found = find_lead(&open, model->values[op->out].region, model->values[op->out].slot);
            if (found) {
                lead span = *found;
                *found = open.leads[--open.count];
                follow(model, op, span, &open);
            }
        }
    return open.form;
}

/* The values must bear it out. Percentages, or sums of probabilities, show no class's share. */
static form form_of(const egru_model *model, const scores *given)
{
    const void *section;
    size_t size;
    form found = egru_section(model, "PROB", &section, &size) ? form_by_operations(model) : PROBABILITIES;
    for (uint32_t index = 0; found != LOGITS && index < given->count; index++) {
        int32_t share_q24 = egru_float_to_fixed(egru_float_at(&given->buffer, index), -24);
        if (share_q24 < 0 || share_q24 > EGRU_ONE_Q24 + (ROUNDING_Q16 << 8))
            return UNKNOWN;
    }
    return found;
}

static egru_status open_scores(const egru_model *model, const egru_buffer *output, scores *given)
{
    egru_port port;
    egru_status status =
        output && output->number != EGRU_SHORT ? egru_output(model, 0, &port) : EGRU_BAD_ARGUMENT;
    if (status || (status = egru_check_buffer(output, 1, 1, port.width)))
        return status;
    given->buffer = *output;
    given->count = port.width;
    given->negative_flips = output->number == EGRU_FLOAT ? ~EGRU_SIGN_BIT : 0;
    int32_t largest = 0;
    for (uint32_t index = 0; output->number == EGRU_FLOAT && index < port.width; index++)
        largest = egru_max(largest, egru_float_exponent(egru_word_at(output, index)));
    if (largest > 127)
        return EGRU_NOT_FINITE;
    given->form = form_of(model, given);
    given->table = (const int16_t *)(model->data + model->summary->sigmoid_table);
    return given->form == UNKNOWN ? EGRU_BAD_ARGUMENT : EGRU_OK;
}

/* Readies `weight_of`, and returns the first of the best. */
static uint32_t weigh(scores *given, uint32_t temperature)
{
    uint32_t best = 0, highest = 0;
    for (uint32_t index = 0; index < given->count; index++) {
        uint32_t rank = rank_of(given, index);
        highest = rank > highest ? rank : highest;
    }
    while (rank_of(given, best) != highest)
        best++;
    given->best = level_of(given, best);
    given->scale_q16 =
        temperature ? (given->form == LOGITS ? LOG2_E_Q16 : 65536) * THOUSANDTHS / temperature : 0;
    return best;
}

/* A lone output is the share of the second of two classes. */
static void make_two(scores *given, uint32_t pair[2])
{
    pair[1] = egru_float_at(&given->buffer, 0);
    pair[0] =
        given->form == LOGITS ? 0 : egru_float_bits(EGRU_ONE_Q30 - egru_float_to_fixed(pair[1], -30), -30);
    given->buffer.data = pair;
    given->buffer.number = EGRU_FLOAT;
    given->negative_flips = ~EGRU_SIGN_BIT;
    given->count = 2;
}

static void name_class(const egru_model *model, const scores *given, uint64_t total, egru_class *entry)
{
    uint32_t bits = egru_float_at(&given->buffer, entry->index);
    if (given->form == LOGITS)
        bits = egru_float_bits((int32_t)(((uint64_t)weight_of(given, entry->index) << 30) / total), -30);
    memcpy(&entry->probability, &bits, sizeof bits);
    entry->thousandths = (uint32_t)(egru_float_to_fixed(bits, -20) * THOUSANDTHS + (1 << 19)) >> 20;
    const char *token; /* tokens are the names if there are just as many */
    if (egru_class_name(model, entry->index, &entry->name) &&
        !egru_token_name(model, (int32_t)given->count - 1, &token) &&
        egru_token_name(model, (int32_t)given->count, &token))
        egru_token_name(model, (int32_t)entry->index, &entry->name);
}

egru_status egru_likeliest(const egru_model *model, const egru_buffer *output, egru_class *top,
                           uint32_t count)
{
    scores given;
    uint32_t pair[2];
    egru_status status = open_scores(model, output, &given);
    if (status)
        return status;
    if (given.count == 1)
        make_two(&given, pair);
    if (!top || count > given.count)
        return EGRU_BAD_ARGUMENT;
    weigh(&given, THOUSANDTHS);
    uint64_t total = 0;
    for (uint32_t index = 0; index < given.count; index++) {
        uint32_t place = index < count ? index : count, rank = rank_of(&given, index);
        for (; place && rank > rank_of(&given, top[place - 1].index); place--)
            if (place < count)
                top[place].index = top[place - 1].index;
        if (place < count)
            top[place].index = index;
        total += given.form == LOGITS ? weight_of(&given, index) : 0;
    }
    for (uint32_t place = 0; place < count; place++)
        name_class(model, &given, total ? total : 1, top + place);
    return EGRU_OK;
}

/* The tokens that may be drawn: those above a rank, and the first `ties` that have it. */
typedef struct cutoff {
    uint32_t rank, ties;
} cutoff;

static uint32_t count_above(const scores *given, uint32_t rank)
{
    uint32_t count = 0;
    for (uint32_t index = 0; index < given->count; index++)
        count += rank_of(given, index) > rank;
    return count;
}

/* Bit by bit, so that it needs no memory however large `top_k` is. */
static cutoff cutoff_for(const scores *given, uint32_t top_k)
{
    cutoff cut = {0, 0};
    if (!top_k || top_k >= given->count)
        return cut;
    for (uint32_t bit = EGRU_SIGN_BIT; bit; bit >>= 1) {
        uint32_t above = count_above(given, (cut.rank | bit) - 1);
        if (above == top_k)
            return (cutoff){(cut.rank | bit) - 1, 0};
        cut.rank |= above > top_k ? bit : 0;
    }
    cut.ties = top_k - count_above(given, cut.rank);
    return cut;
}

/* Sums the weights until they pass `target`, and gives the token at which they do. */
static uint64_t sum_until(const scores *given, cutoff cut, uint64_t target, int32_t *id)
{
    uint64_t sum = 0;
    for (uint32_t index = 0; index < given->count; index++) {
        uint32_t rank = rank_of(given, index);
        if (rank < cut.rank || (rank == cut.rank && !cut.ties))
            continue;
        cut.ties -= rank == cut.rank;
        sum += weight_of(given, index);
        if (sum > target) {
            *id = (int32_t)index;
            break;
        }
    }
    return sum;
}

/* A counter, mixed as MurmurHash3 ends. */
static uint32_t next_random(uint32_t *seed)
{
    uint32_t mixed = *seed += UINT32_C(0x9e3779b9);
    mixed = (mixed ^ mixed >> 16) * UINT32_C(0x85ebca6b);
    mixed = (mixed ^ mixed >> 13) * UINT32_C(0xc2b2ae35);
    return mixed ^ mixed >> 16;
}

egru_status egru_sample(const egru_model *model, const egru_buffer *output, egru_sampler *sampler,
                        int32_t *id)
{
    scores given;
    egru_status status = sampler && id && sampler->temperature <= EGRU_MAX_TEMPERATURE
                             ? open_scores(model, output, &given)
                             : EGRU_BAD_ARGUMENT;
    if (status)
        return status;
    *id = (int32_t)weigh(&given, sampler->temperature);
    if (sampler->temperature) {
        cutoff cut = cutoff_for(&given, sampler->top_k);
        uint64_t total = sum_until(&given, cut, UINT64_MAX, id), random = next_random(&sampler->seed);
        sum_until(&given, cut, (total >> 32) * random + ((total & UINT32_MAX) * random >> 32), id);
    }
    return EGRU_OK;
}
