/* Recurrent layers and a Linear in plain float, as one would write them by hand: the peer of a tiny network.
 * It has the calls of a bundle named "model". Define MODEL_INPUT_WIDTH, HIDDEN, MODEL_OUTPUT_WIDTH, LAYERS (1
 * or 2) and GATES: 1 for a plain RNN, 3 for a GRU and 4 for an LSTM. */
#include <math.h>

enum { ROWS = GATES * HIDDEN };

typedef struct cell {
    float state[HIDDEN], memory[HIDDEN];
    float input_bias[ROWS], state_weights[ROWS][HIDDEN], state_bias[ROWS];
} cell;

typedef struct model_context {
    cell cells[LAYERS];
    float input_weights[ROWS][MODEL_INPUT_WIDTH], inner_weights[ROWS][HIDDEN];
    float output_weights[MODEL_OUTPUT_WIDTH][HIDDEN], output_bias[MODEL_OUTPUT_WIDTH];
} model_context;

/* expf's cost depends on its argument, so the weights are of a trained network's size. */
static int model_init(model_context *context)
{
    uint32_t random = 1;
    for (float *number = (float *)context; number != (float *)(context + 1); number++) {
        random = random * 1664525 + 1013904223;
        *number = (float)(int32_t)random / 0x1p31f / sqrtf(HIDDEN);
    }
    return 0;
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static void multiply(float *out, const float *weights, const float *bias, const float *x, int rows,
                     int columns)
{
    for (int row = 0; row < rows; row++) {
        float sum = bias[row];
        for (int i = 0; i < columns; i++)
            sum += weights[row * columns + i] * x[i];
        out[row] = sum;
    }
}

static float tangent(float x)
{
    return 2 * sigmoid(2 * x) - 1;
}

static inline void step_cell(cell *c, const float *weights, const float *x, int columns)
{
    float given[ROWS], recalled[ROWS];
    multiply(given, weights, c->input_bias, x, ROWS, columns);
    multiply(recalled, *c->state_weights, c->state_bias, c->state, ROWS, HIDDEN);
#define SUM(gate) (given[gate * HIDDEN + i] + recalled[gate * HIDDEN + i])
    for (int i = 0; i < HIDDEN; i++) {
#if GATES == 1
        c->state[i] = tangent(SUM(0));
#elif GATES == 3
        float reset = sigmoid(SUM(0)), keep = sigmoid(SUM(1));
        float fresh = tangent(given[2 * HIDDEN + i] + reset * recalled[2 * HIDDEN + i]);
        c->state[i] = fresh + keep * (c->state[i] - fresh);
#else
        c->memory[i] = sigmoid(SUM(1)) * c->memory[i] + sigmoid(SUM(0)) * tangent(SUM(2));
        c->state[i] = sigmoid(SUM(3)) * tangent(c->memory[i]);
#endif
    }
}

__attribute__((noipa)) static int model_step(model_context *c, const float *x, float *y)
{
    step_cell(c->cells, *c->input_weights, x, MODEL_INPUT_WIDTH);
#if LAYERS == 2
    step_cell(c->cells + 1, *c->inner_weights, c->cells[0].state, HIDDEN);
#endif
    multiply(y, *c->output_weights, c->output_bias, c->cells[LAYERS - 1].state, MODEL_OUTPUT_WIDTH, HIDDEN);
    return 0;
}
