/* Counts the instructions in STEPS steps of the bundled model "model". */
#include "counter.h"

#ifdef HIDDEN
#include "device_float.c"
#else
#include "model.h"
#endif

enum { INPUT_BITS = 15 };

static model_context context;
#if FLOAT_CALLS
static float x[STEPS][MODEL_INPUT_WIDTH], y[MODEL_OUTPUT_WIDTH];
#define NUMBER(fixed) ((float)(fixed) / (1 << INPUT_BITS))
#define STEP(in) model_step(&context, in, y)
#else
static int32_t x[STEPS][MODEL_INPUT_WIDTH], y[MODEL_OUTPUT_WIDTH];
#define NUMBER(fixed) (fixed)
#define STEP(in) model_step_fixed(&context, in, -INPUT_BITS, y, -INPUT_BITS)
#endif

int main(void)
{
    uint32_t random = 1;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < MODEL_INPUT_WIDTH; i++) {
            random = random * 1664525 + 1013904223;
            int32_t hot = (i == step * 7 % MODEL_INPUT_WIDTH) << INPUT_BITS;
            x[step][i] = NUMBER(ONE_HOT ? hot : (int32_t)random >> (31 - INPUT_BITS));
        }
    }
    int status = model_init(&context) || STEP(x[STEPS - 1]); /* the first step checks the call */
    start_counting();
    for (int step = 0; step < STEPS && !status; step++)
        status = STEP(x[step]);
    stop_counting();
    return status;
}
