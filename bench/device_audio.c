/* Counts the instructions that the bundled model "model" takes for STEPS steps of noise: as one clip, or with
 * STREAMED, a hop at a time. With PCM they are 16-bit samples, and otherwise floats. */
#include "counter.h"
#include "model.h"

#if PCM
static int16_t x[STEPS];
#define RUN model_run_pcm
#else
static float x[STEPS * MODEL_INPUT_WIDTH];
#define RUN model_run
#endif

static model_context context;

static int take_input(void)
{
#if STREAMED
    static int16_t y[MODEL_OUTPUT_MOST_STEPS(MODEL_HOP)];
    int status = 0;
    for (int step = 0; step < STEPS && !status; step += MODEL_HOP)
        status = model_feed_pcm(&context, x + step, MODEL_HOP, y, NULL);
    return status;
#else
    static float y[STEPS]; /* no model here gives more numbers than it takes steps */
    return RUN(&context, x, STEPS, y);
#endif
}

int main(void)
{
    uint32_t random = 1;
    for (size_t i = 0; i < sizeof x / sizeof *x; i++) {
        random = random * 1664525 + 1013904223;
        x[i] = (int16_t)((int32_t)random >> (PCM ? 19 : 28));
    }
    int status = model_init(&context) || (STREAMED && take_input()); /* which fills a stream's history */
    start_counting();
    status = status || take_input();
    stop_counting();
    return status;
}
