/* A GRU and a Linear in plain float, as one would write them by hand: the peer of a tiny network. It has the
 * calls of a bundle named "model". Define MODEL_INPUT_WIDTH, HIDDEN and MODEL_OUTPUT_WIDTH. */
#include <math.h>

typedef struct model_context {
    float state[HIDDEN];
    float input_weights[3 * HIDDEN][MODEL_INPUT_WIDTH], input_bias[3 * HIDDEN];
    float state_weights[3 * HIDDEN][HIDDEN], state_bias[3 * HIDDEN];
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

__attribute__((noipa)) static int model_step(model_context *c, const float *x, float *y)
{
    float given[3 * HIDDEN], recalled[3 * HIDDEN];
    multiply(given, *c->input_weights, c->input_bias, x, 3 * HIDDEN, MODEL_INPUT_WIDTH);
    multiply(recalled, *c->state_weights, c->state_bias, c->state, 3 * HIDDEN, HIDDEN);
    for (int i = 0; i < HIDDEN; i++) {
        float reset = sigmoid(given[i] + recalled[i]),
              keep = sigmoid(given[HIDDEN + i] + recalled[HIDDEN + i]);
        float fresh = 2 * sigmoid(2 * (given[2 * HIDDEN + i] + reset * recalled[2 * HIDDEN + i])) - 1;
        c->state[i] = fresh + keep * (c->state[i] - fresh);
    }
    multiply(y, *c->output_weights, c->output_bias, c->state, MODEL_OUTPUT_WIDTH, HIDDEN);
    return 0;
}
