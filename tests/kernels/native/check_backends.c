/* Every backend that runs here against scalar: each primitive over awkward sizes and extreme values, then the
 * models on the input. Prints the backends' names, and a digest for each model that no CPU may change. */
#include "harness.h"

static const uint32_t sizes[] = {1,  2,  3,  4,  5,  7,  8,  9,  15, 16, 17, 24,
                                 31, 32, 33, 47, 48, 49, 63, 64, 65, 81, 130};
static const uint32_t counts[] = {1, 1, 1, 2, 3, 4, 5, 6, 7, 11, 19, EGRU_BLOCK_ROWS};
static const workload workloads[] = {{1, 0, 1, 9},
                                     {2, RAGGED | WILD_INPUT, 7, 4},
                                     {3, FIXED_INPUT | FIXED_OUTPUT, 2, 5},
                                     {4, RAGGED, 34, 2},
                                     {9, FIXED_INPUT | FIXED_OUTPUT | SHORTS, 2, 61},
                                     {10, WILD_INPUT, 1, 53}};

static const egru_backend *backends[2]; /* scalar, and the one on trial */
static uint32_t random_state;

#define BOTH(side) for (int side = 0; side < 2; side++)

static uint32_t below(uint32_t limit)
{
    return mix(0, random_state++) % limit;
}

static int32_t between(int32_t least, int32_t most)
{
    return least + (int32_t)below((uint32_t)(most - least + 1));
}

/* Of at most `bits` bits and a sign, and often at an edge. */
static int32_t number(int32_t bits)
{
    int32_t value = (int32_t)mix(1, random_state++);
    switch (below(8)) {
    case 0:
        return (value < 0 ? INT32_MIN : INT32_MAX) >> (31 - bits);
    case 1:
        return egru_left(value >> between(16, 31), 16) >> (31 - bits);
    case 2:
        return value >> between(31 - bits, 31);
    default:
        return value >> (31 - bits);
    }
}

/* The same rows for both sides, with different noise in their padding. */
typedef struct rows {
    int32_t *side[2];
    uint32_t count, width, stride;
} rows;

static rows random_rows(uint32_t count, uint32_t width, int32_t least_bits, int32_t most_bits)
{
    rows made = {{NULL, NULL}, count, width, egru_padded(width) + EGRU_ROW_WORDS * below(2)};
    size_t words = (count - 1) * made.stride + egru_padded(width);
    BOTH(side) made.side[side] = allocate(words * sizeof(int32_t), 1 + below(1000));
    for (uint32_t row = 0; row < count; row++)
        for (uint32_t i = 0, bits = (uint32_t)between(least_bits, most_bits); i < width; i++)
            made.side[0][row * made.stride + i] = made.side[1][row * made.stride + i] = number((int32_t)bits);
    return made;
}

static void expect_same(rows r, const char *primitive)
{
    for (uint32_t i = 0; i < r.count * r.stride; i++) {
        if (i % r.stride < r.width && r.side[0][i] != r.side[1][i]) {
            fprintf(stderr, "%s of %s, width %u: row %u of %u has %d at %u, not %d\n", primitive,
                    backends[1]->name, r.width, i / r.stride, r.count, r.side[1][i], i % r.stride,
                    r.side[0][i]);
            abort();
        }
    }
    BOTH(side) free(r.side[side]);
}

/* The weights come last, so that a read past them is an overrun. */
static uint8_t *random_matrix(egru_matrix *m, uint32_t height, uint32_t columns)
{
    *m = (egru_matrix){.rows = height, .columns = columns, .factor_step = below(2)};
    m->residual_start = below(2) * below(height + 1);
    m->residual_rows = below(2) * below(height - m->residual_start + 1);
    m->bias = below(4) ? 0 : EGRU_ABSENT;
    m->factors = height * 4;
    m->residual = egru_round_up(m->factors + height * 2, 4);
    m->weights = egru_round_up(m->residual + m->residual_rows * columns, 4);
    uint32_t size = m->weights + height * columns, is_extreme = !below(4);
    uint8_t *data = allocate(size, 0);
    for (uint32_t row = 0; row < height; row++) {
        ((int32_t *)data)[row] = number(31);
        ((int16_t *)(data + m->factors))[row] = (int16_t)(number(15) & INT16_MAX);
    }
    for (uint32_t i = m->residual; i < size; i++)
        data[i] = (uint8_t)(is_extreme ? 127 + below(2) : below(256));
    return data;
}

/* One row of `count` bands, `stride` apart, and the words after it that a primitive may touch. */
static rows random_bands(uint32_t count, uint32_t width, uint32_t stride, int32_t bits)
{
    return random_rows(1, (count - 1) * stride + egru_padded(width), bits, bits);
}

/* Bands' windows overlap, and their results have no gaps. What follows the last must keep its value. */
/* Whole groups of four rows in the order of EGRU_PAIRED. */
static void pair_rows(uint8_t *weights, uint32_t height, uint32_t columns)
{
    for (; height >= 4; height -= 4, weights += 4 * columns) {
        uint8_t *plain = copy_of(weights, 4 * columns);
        for (uint32_t row = 0; row < 4; row++)
            for (uint32_t i = 0; i < columns; i++)
                weights[i < columns / 4 * 4 ? i / 2 * 8 + row / 2 * 4 + i % 2 * 2 + row % 2 : i * 4 + row] =
                    plain[row * columns + i] ^ (row % 2 ? 0 : 0x80);
        free(plain);
    }
}

/* Where each run begins at an even row, and on a word. */
static void pair_if_possible(egru_matrix *m, uint8_t *data)
{
    uint32_t edges[] = {0, m->residual_start, m->residual_start + m->residual_rows, m->rows};
    for (int i = 1; i < 3; i++)
        if (edges[i] != m->rows && (edges[i] % 2 || edges[i] * m->columns % 4))
            return;
    for (int i = 0; i < 3; i++)
        pair_rows(data + m->weights + edges[i] * m->columns, edges[i + 1] - edges[i], m->columns);
    pair_rows(data + m->residual, m->residual_rows, m->columns);
    m->layout = 2 * EGRU_PAIRED;
}

static void check_product(uint32_t height, uint32_t columns, uint32_t count, int is_banded)
{
    egru_matrix matrix;
    uint8_t *data = random_matrix(&matrix, height, columns);
    uint32_t stride = 1 + below(columns);
    rows in =
        is_banded ? random_bands(count, columns, stride, between(0, 31)) : random_rows(count, columns, 0, 31);
    rows out = is_banded ? random_bands(count, height, height, 31) : random_rows(count, height, 31, 31);
    rows shifts = random_rows(1, count, 0, 0);
    int32_t headroom = below(4) ? between(0, 1) : between(2, 14);
    matrix.headroom = (uint32_t)headroom;
    egru_operand operand = {.count = count, .width = columns, .bits = 15 - headroom};
    operand.least_shift = headroom + (below(3) ? between(0, 15) : 0);
    egru_product product = {.matrix = &matrix, .data = data, .backwards = !is_banded && below(2)};
    product.out_stride = is_banded ? height : out.stride;
    product.gap = below(8) ? between(-30, 5) : between(-3, 3) * 100;
    product.mode = is_banded ? EGRU_ADDING : (egru_mode)below(3);
    BOTH(side)
    {
        const egru_backend *backend = backends[side];
        if (!strcmp(backend->name, "dsp") && below(4))
            pair_if_possible(&matrix, data);
        uint8_t *packed = backend->pack ? allocate((size_t)backend->packed_size(&matrix), 1) : NULL;
        if (packed)
            backend->pack(&matrix, data, packed);
        operand.data = allocate(count * egru_padded(columns) * sizeof *operand.data, 1);
        operand.shifts = shifts.side[side];
        product.packed = packed;
        product.out = out.side[side];
        backend->narrow(&operand, in.side[side], is_banded ? stride : in.stride);
        backend->linear(&product, &operand);
        free(operand.data);
        free(packed);
    }
    expect_same(in, "narrow's input");
    expect_same(shifts, "narrow");
    expect_same(out, "linear");
    free(data);
}

/* Any cubics will do, so long as no partial sum comes to -32768, whose square does not fit Q15. */
static int16_t *random_table(void)
{
    int16_t *table = allocate(4 * EGRU_SEGMENTS * sizeof *table, 0);
    for (uint32_t i = 0; i < 4 * EGRU_SEGMENTS; i++)
        table[i] = (int16_t)(i < EGRU_SEGMENTS ? number(15) : between(-10000, 10000));
    return table;
}

/* As in a GRU, the three gates share a row, so the later ones start at any column. */
static void check_update(uint32_t width, uint32_t count)
{
    int32_t bits = below(4) ? between(14, 22) : 31, has_reset = below(3), is_clamped = !below(3);
    rows gates = random_rows(count, 2 * width + egru_padded(width), bits, bits);
    rows out = random_rows(count, width, bits, bits), state = random_rows(count, width, 24, 31);
    int16_t *table = random_table();
    egru_cell cell = {.table = table,
                      .gate_stride = gates.stride,
                      .out_stride = out.stride,
                      .state_stride = state.stride,
                      .width = width};
    cell.least_update = is_clamped ? -between(0, 1 << 19) : INT32_MIN;
    cell.most_update = is_clamped ? between(0, 1 << 19) : INT32_MAX;
    BOTH(side)
    {
        cell.reset = has_reset ? gates.side[side] : NULL;
        cell.update = gates.side[side] + width;
        cell.candidate = cell.update + width;
        cell.out = out.side[side];
        cell.state = state.side[side];
        backends[side]->update(&cell, count);
    }
    expect_same(gates, "update's gates");
    expect_same(out, "update's output");
    expect_same(state, "update's state");
    free(table);
}

static void check_activate(uint32_t width)
{
    rows values = random_rows(1, width, 14, below(4) ? 22 : 31);
    int16_t *table = random_table();
    egru_function function = (egru_function)below(3);
    BOTH(side) backends[side]->activate(values.side[side], width, table, function);
    expect_same(values, "activate");
    free(table);
}

static uint32_t float_near(int32_t biased, int32_t most)
{
    return ((uint32_t)number(31) & 0x807fffff) | (uint32_t)egru_clamp(biased + between(-12, 12), 0, most)
                                                     << 23;
}

static void check_from_floats(uint32_t width)
{
    size_t size = width * sizeof(uint32_t);
    uint32_t *in = allocate(size, 0), *offsets = allocate(size, 0), *scales = allocate(size, 0);
    int32_t biased = between(-5, 250), exponents[2];
    for (uint32_t i = 0; i < width; i++) {
        in[i] = float_near(biased, 255);
        offsets[i] = below(2) * float_near(biased, 254);
        offsets[i] *= is_plain_offset(offsets[i]);
        scales[i] = (uint32_t)(127 + between(-MOST_INPUT_SHIFT, MOST_INPUT_SHIFT)) << 23;
    }
    if (!below(8))
        in[below(width)] |= 0x7f800000;
    rows out = random_rows(1, width, 0, 0);
    BOTH(side) exponents[side] = backends[side]->from_floats(out.side[side], in, offsets, scales, width);
    CHECK(exponents[0] == exponents[1]);
    out.width *= exponents[0] != EGRU_INFINITE;
    expect_same(out, "from_floats");
    free(in), free(offsets), free(scales);
}

/* One word more than the width shows an overrun where there is no sanitizer. */
static void check_to_floats(uint32_t width)
{
    rows in = random_rows(1, width, 0, 31), out = {{NULL, NULL}, 1, width + 1, width + 1};
    int32_t exponent = below(8) ? between(-160, 130) : between(-1, 1) * EGRU_MAX_EXPONENT;
    BOTH(side)
    {
        out.side[side] = allocate(out.width * sizeof(float), 1);
        backends[side]->to_floats(out.side[side], in.side[side], width, exponent);
    }
    expect_same(in, "to_floats' input");
    expect_same(out, "to_floats");
}

static void check_lanes(uint32_t width)
{
    rows a = random_rows(1, width, 0, 31), b = random_rows(1, width, 0, 31);
    rows shifted = random_rows(1, width, 0, 0), combined = random_rows(1, width, 0, 0);
    rows widened = random_rows(1, width, 0, 0);
    int8_t *weights = allocate(width, 1 + below(1000)),
           *residual = allocate(below(2) * width, 1 + below(1000));
    int32_t addend = number(31), limit = number(31) & INT32_MAX, factor = number(15) & INT16_MAX;
    int32_t a_shift = between(-35, 31), b_shift = between(-35, 31), factor_q30 = number(31);
    egru_combination kind = (egru_combination)below(EGRU_MULTIPLY + 1);
    const egru_lanes *scalar = &backends[0]->lanes, *tried = &backends[1]->lanes;
    CHECK(egru_bit_length(scalar->magnitude(a.side[0], width)) ==
          egru_bit_length(tried->magnitude(a.side[1], width)));
    CHECK(scalar->largest(a.side[0], width) == tried->largest(a.side[1], width));
    CHECK(scalar->sum(a.side[0], width) == tried->sum(a.side[1], width));
    BOTH(side)
    {
        const egru_lanes *lanes = &backends[side]->lanes;
        lanes->shift(shifted.side[side], a.side[side], width, addend, -limit, limit, a_shift);
        lanes->combine(combined.side[side], a.side[side], a_shift, b.side[side], b_shift, width, kind);
        lanes->scale(b.side[side], b.side[side], width, factor_q30);
        lanes->widen(widened.side[side], weights, residual, width, factor);
    }
    expect_same(a, "the lanes' input");
    expect_same(b, "scale");
    expect_same(shifted, "shift");
    expect_same(combined, "combine");
    expect_same(widened, "widen");
    free(weights), free(residual);
}

/* Their results lie within longer rows, of which they may change nothing else. */
static void check_bands(uint32_t width, uint32_t count)
{
    uint32_t stride = below(2 * width), gap = below(3), taps = 1 + below(4), is_reversed = below(2);
    rows in = random_bands(count, taps * width + EGRU_ROW_WORDS, stride, 31);
    rows moved = random_bands(count, gap + width, width + gap, 31),
         summed = random_bands(count, width, width, 31);
    egru_move move = {0, is_reversed * (count - 1) * stride, gap, width, count, (int32_t)stride, width + gap};
    move.from_step *= is_reversed ? -1 : 1;
    egru_parameters shape = {.depthwise = {0, taps, width, stride}};
    int16_t *weights = allocate((taps * width + EGRU_ROW_WORDS) * sizeof *weights, 0);
    for (uint32_t i = 0; i < taps * width + EGRU_ROW_WORDS; i++)
        weights[i] = (int16_t)number(15);
    int32_t shift = below(2) ? 0 : between(-35, 31);
    BOTH(side)
    {
        backends[side]->lanes.move(moved.side[side], in.side[side], &move, shift);
        backends[side]->lanes.depthwise(summed.side[side], in.side[side], weights, &shape, count);
    }
    expect_same(in, "the bands' input");
    expect_same(moved, "move");
    expect_same(summed, "depthwise");
    free(weights);
}

static void check_matmul(uint32_t width, uint32_t count)
{
    egru_parameters shape = {.matmul = {count, 1 + below(9), width}};
    rows a = random_bands(count, shape.matmul.depth, shape.matmul.depth, 31),
         b = random_bands(shape.matmul.depth, width + EGRU_ROW_WORDS, width, 31),
         out = random_bands(count, width, width, 31);
    int32_t a_shift = between(0, 30), b_shift = between(-15, 29);
    BOTH(side)
    backends[side]->lanes.matmul(out.side[side], a.side[side], a_shift, b.side[side], b_shift, &shape);
    expect_same(a, "the left matrix");
    expect_same(b, "the right matrix");
    expect_same(out, "matmul");
}

static egru_pattern *random_pattern(void)
{
    uint32_t period = EGRU_ROW_WORDS * (1 + below(3));
    int32_t *words = allocate((2 + period) * sizeof *words, 0);
    words[0] = between(-30, 0), words[1] = (int32_t)period;
    for (uint32_t i = 0; i < period; i++)
        words[2 + i] = number(31);
    return (egru_pattern *)words;
}

static void check_maths(uint32_t width)
{
    enum { AFFINE, RECTIFY, HYPOT, FOURTH_NORM, DIVIDE, LOG2, EXP2, SINE, CURVE, FUNCTIONS };
    static const char *const names[] = {"affine", "rectify", "hypot", "4-norm", "divide",
                                        "log2",   "exp2",    "sine",  "curve"};
    rows a = random_rows(1, width, below(2) ? 30 : 0, 31), b = random_rows(1, width, below(2) ? 30 : 0, 31);
    rows out[FUNCTIONS];
    for (int function = 0; function < FUNCTIONS; function++)
        out[function] = random_rows(1, width, 18, 31);
    egru_pattern *first = random_pattern(), *second = random_pattern();
    int32_t a_shift = below(2) ? 0 : between(-35, 31), b_shift = below(2) ? 0 : between(-35, 31);
    int32_t word = number(31), other = number(31), exponent = between(-300, 300), exponents[2];
    int32_t cubics[4 * EGRU_CURVE_SEGMENTS], shifts[3];
    for (size_t i = 0; i < 4 * EGRU_CURVE_SEGMENTS; i++)
        cubics[i] = number(31);
    for (size_t i = 0; i < 3; i++)
        shifts[i] = below(2) ? 0 : between(0, 31);
    BOTH(side)
    {
        const egru_lanes *lanes = &backends[side]->lanes;
        const int32_t *x = a.side[side], *y = b.side[side];
        lanes->affine(out[AFFINE].side[side], x, a_shift, width, first, second, b_shift);
        lanes->rectify(out[RECTIFY].side[side], x, width, first);
        lanes->hypot(out[HYPOT].side[side], x, a_shift, y, b_shift, width, 0);
        lanes->hypot(out[FOURTH_NORM].side[side], x, a_shift, y, b_shift, width, 1);
        exponents[side] = lanes->divide(out[DIVIDE].side[side], x, y, width);
        lanes->log2(out[LOG2].side[side], x, width, exponent, word, other);
        lanes->exp2(out[EXP2].side[side], width, word >> 9);
        lanes->sine(out[SINE].side[side], width, a_shift, (uint32_t)word);
        lanes->curve(out[CURVE].side[side], x, width, cubics, shifts[0], shifts[1], shifts[2]);
    }
    CHECK(exponents[0] == exponents[1]);
    for (int function = 0; function < FUNCTIONS; function++)
        expect_same(out[function], names[function]);
    expect_same(a, "the first operand");
    expect_same(b, "the second operand");
    free(first), free(second);
}

/* Each primitive works on what the one before has left. */
static void check_cells(uint32_t width, uint32_t count)
{
    int32_t bits = below(4) ? between(14, 22) : 31, excess[3];
    rows gates = random_rows(count, 3 * width + egru_padded(width), bits, bits);
    rows out = random_rows(count, width, 24, 31), states = random_rows(2 * count, width, 20, 31);
    rows kept = random_rows(1, width, 0, 0);
    int16_t *table = random_table();
    for (uint32_t i = 0; i < count; i++)
        excess[i] = below(2) ? between(11, 13) : between(0, 32);
    egru_relu_cell relu = {.table = table,
                           .candidate_shift = between(-35, 8),
                           .out_shift = between(-35, 8),
                           .state_shift = between(-35, 0),
                           .width = width};
    relu.least_update = below(2) ? -between(0, 1 << 19) : INT32_MIN;
    relu.most_update = below(2) ? between(0, 1 << 19) : INT32_MAX;
    uint32_t has_reset = below(2);
    BOTH(side)
    {
        const egru_lanes *lanes = &backends[side]->lanes;
        int32_t *memory = states.side[side] + count * states.stride;
        egru_lstm_cell lstm = {
            table,  gates.side[side], gates.stride, out.side[side], out.stride, states.side[side],
            memory, states.stride,    excess,       width};
        lanes->lstm(&lstm, count);
        lanes->reset(kept.side[side], gates.side[side], memory, width, table);
        relu.reset = has_reset ? gates.side[side] : NULL;
        relu.update = gates.side[side] + width;
        relu.candidate = relu.update + width;
        relu.out = out.side[side];
        relu.state = memory;
        lanes->relu_gru(&relu);
    }
    expect_same(gates, "the cells' gates");
    expect_same(kept, "reset");
    expect_same(out, "the cells' output");
    expect_same(states, "the cells' states");
    free(table);
}

static void check_primitives(void)
{
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (size_t k = 0; k < COUNT(sizes); k++) {
            check_product(sizes[i], sizes[k], counts[below(COUNT(counts) - (sizes[i] * sizes[k] > 600))],
                          !below(3));
            check_update(sizes[i], 1 + below(3));
            check_activate(sizes[i]);
            check_from_floats(sizes[i]);
            check_to_floats(sizes[i]);
            check_lanes(sizes[i]);
        }
        for (uint32_t turn = 0; turn < 6; turn++) {
            check_bands(sizes[i], 1 + below(9));
            check_matmul(sizes[i], 1 + below(9));
            check_maths(sizes[i]);
            check_cells(sizes[i], 1 + below(3));
        }
    }
    for (uint32_t count = 1; count < 7; count++)
        check_product(33, 2051, count, 0); /* long enough for sums to wrap */
}

int main(void)
{
    const char *name;
    egru_model model;
    egru_header *file = read_model(stdin);
    CHECK(file && !egru_load(&model, file, file->size));
    backends[0] = &egru_scalar_backend;
    EACH_BACKEND(name)
    {
        free(switch_backend(&model, name));
        backends[1] = model.backend;
        if (backends[1] != backends[0])
            check_primitives();
        printf("%s ", name);
    }
    for (; file; free(file), file = read_model(stdin)) {
        uint32_t digest = 0;
        CHECK(!egru_load(&model, file, file->size));
        for (uint32_t i = 0; i < COUNT(workloads); i++) {
            outcome found = run_every_way(&model, workloads[i], 1 + i, 1);
            CHECK(!found.status);
            digest = mix(digest, found.digest);
        }
        printf("\n%08x", digest);
    }
    return 0;
}
