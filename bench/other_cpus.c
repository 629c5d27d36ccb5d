/* Runs the model on its input: other_cpus BACKEND BATCH STEPS SECONDS.
 * Makes one call for an emulator to count. Then repeats it for that long, and
 * prints the least time that a step of a sequence took, in microseconds. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "counter.h"
#include "egru.h"

enum { MOST_FILE_BYTES = 1 << 24, STEPS_IN_A_SAMPLE = 200 };

static void must(egru_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", egru_status_text(status));
        exit(1);
    }
}

static void *allocate(size_t size)
{
    return aligned_alloc(EGRU_BEST_ALIGNMENT, (size / EGRU_BEST_ALIGNMENT + 1) * EGRU_BEST_ALIGNMENT);
}

static egru_buffer noise(egru_port port, uint32_t batch, uint32_t steps)
{
    size_t count = (size_t)batch * steps * port.width;
    float *data = allocate(count * sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = (float)(4.0 * rand() / RAND_MAX - 2);
    return (egru_buffer){data, count * sizeof *data, steps * port.width, port.width, steps, EGRU_FLOAT, 0};
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    uint32_t batch = (uint32_t)atoi(argv[2]), steps = (uint32_t)atoi(argv[3]);
    void *file = allocate(MOST_FILE_BYTES);
    egru_model model;
    egru_port input, output;
    size_t packed_size;
    must(egru_load(&model, file, fread(file, 1, MOST_FILE_BYTES, stdin)));
    must(egru_packed_size(&model, argv[1], &packed_size));
    must(egru_use_backend(&model, argv[1], allocate(packed_size), packed_size));
    must(egru_input(&model, 0, &input));
    must(egru_output(&model, 0, &output));

    egru_buffer x = noise(input, batch, steps), y = noise(output, batch, steps);
    egru_call call = {&model, &x, &y, .input_count = 1, .output_count = 1, .batch = batch};
    must(egru_state_size(&model, batch, &call.state_size));
    must(egru_scratch_size(&model, batch, steps, &call.scratch_size));
    call.state = allocate(call.state_size);
    call.scratch = allocate(call.scratch_size);
    must(egru_reset(&model, batch, call.state, call.state_size));
    must(egru_run(&call)); /* the product with a fresh state's zeros would be skipped */

    start_counting();
    must(egru_run(&call));
    stop_counting();

    uint32_t calls = STEPS_IN_A_SAMPLE / (batch * steps) + 1;
    double least = 1e9;
    for (double start = now(), end = start + atof(argv[4]); start < end; start = now()) {
        for (uint32_t done = 0; done < calls; done++)
            must(egru_run(&call));
        double taken = now() - start;
        least = taken < least ? taken : least;
    }
    printf("%g\n", least * 1e6 / calls / batch / steps);
    return 0;
}
