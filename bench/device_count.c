/* Counts the instructions in a step of the bundled model "model", on QEMU's Cortex-M boards with -icount.
 * SysTick runs on the emulator's clock, which a loop of known length calibrates. */
#include <stdio.h>

#include "model.h"

#define SYSTICK ((volatile uint32_t *)0xe000e010)
enum { CONTROL, RELOAD, VALUE, ON_PROCESSOR_CLOCK = 5, MOST_TICKS = 0xffffff };
enum { STEPS = 32, TURNS = 1000000, INPUT_BITS = 15 };

static model_context context;
static int32_t x[STEPS][MODEL_INPUT_WIDTH], y[MODEL_OUTPUT_WIDTH];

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
            x[step][i] = ONE_HOT ? hot : (int32_t)random >> (31 - INPUT_BITS);
        }
    }
    SYSTICK[RELOAD] = MOST_TICKS;
    SYSTICK[CONTROL] = ON_PROCESSOR_CLOCK;
    egru_status status = model_init(&context);

    uint32_t start = SYSTICK[VALUE];
    __asm__ volatile(".syntax unified\n1:\n\tsubs %0, #1\n\tbne 1b" : "+l"(turns) : : "cc");
    uint32_t calibration = ticks_since(start);

    start = SYSTICK[VALUE];
    for (int step = 0; step < STEPS && !status; step++)
        status = model_step_fixed(&context, x[step], -INPUT_BITS, y, -INPUT_BITS);
    uint64_t ticks = ticks_since(start);
    printf("%lu\n", (unsigned long)(ticks * 2 * TURNS / calibration / STEPS));
    return (int)status;
}
