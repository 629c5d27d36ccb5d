/* Counts the instructions in a step of the bundled model "model", on QEMU's Cortex-M boards with -icount.
 * SysTick runs on the emulator's clock, which a loop of known length calibrates. */
#include <stdint.h>
#include <stdio.h>

#ifdef HIDDEN
#include "device_float.c"
#else
#include "model.h"
#endif

#define SYSTICK ((volatile uint32_t *)0xe000e010)
enum { CONTROL, RELOAD, VALUE, ON_PROCESSOR_CLOCK = 5, MOST_TICKS = 0xffffff };
enum { STEPS = 32, TURNS = 1000000, INPUT_BITS = 15 };

static model_context context;
#if FLOATS
static float x[STEPS][MODEL_INPUT_WIDTH], y[MODEL_OUTPUT_WIDTH];
#define NUMBER(fixed) ((float)(fixed) / (1 << INPUT_BITS))
#define STEP(in) model_step(&context, in, y)
#else
static int32_t x[STEPS][MODEL_INPUT_WIDTH], y[MODEL_OUTPUT_WIDTH];
#define NUMBER(fixed) (fixed)
#define STEP(in) model_step_fixed(&context, in, -INPUT_BITS, y, -INPUT_BITS)
#endif

static uint32_t ticks_since(uint32_t start)
{
    return (start - SYSTICK[VALUE]) & MOST_TICKS;
}

int main(void)
{
    uint32_t random = 1, turns = TURNS;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < MODEL_INPUT_WIDTH; i++) {
            random = random * 1664525 + 1013904223;
            int32_t hot = (i == step * 7 % MODEL_INPUT_WIDTH) << INPUT_BITS;
            x[step][i] = NUMBER(ONE_HOT ? hot : (int32_t)random >> (31 - INPUT_BITS));
        }
    }
    SYSTICK[RELOAD] = MOST_TICKS;
    SYSTICK[CONTROL] = ON_PROCESSOR_CLOCK;
    int status = model_init(&context) || STEP(x[STEPS - 1]); /* the first step checks the call */

    uint32_t start = SYSTICK[VALUE];
    __asm__ volatile(".syntax unified\n1:\n\tsubs %0, #1\n\tbne 1b" : "+l"(turns) : : "cc");
    uint32_t calibration = ticks_since(start);

    start = SYSTICK[VALUE];
    for (int step = 0; step < STEPS && !status; step++)
        status = STEP(x[step]);
    uint64_t ticks = ticks_since(start);
    printf("%lu\n", (unsigned long)(ticks * 2 * TURNS / calibration / STEPS));
    return status;
}
