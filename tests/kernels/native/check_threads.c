/* Threads load each model on the input, pack it and run it at once, sharing all that they may. */
#include <pthread.h>

#include "harness.h"

enum { THREADS = 8 };

typedef struct task {
    const egru_model *shared;
    workload work;
    outcome on_shared, on_own;
} task;

static void *perform(void *argument)
{
    task *t = argument;
    egru_model own;
    t->on_shared =
        run_workload(t->shared, t->work, t->shared->summary->can_stream == EGRU_STEP_FOR_STEP ? 2 : 0, 1);
    CHECK(!egru_load(&own, t->shared->header, t->shared->header->size));
    void *packed = switch_backend(&own, NULL);
    t->on_own = run_workload(&own, t->work, 0, 1);
    free(packed);
    return NULL;
}

static void run_together(const egru_model *model)
{
    pthread_t threads[THREADS];
    task tasks[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        tasks[i] = (task){.shared = model, .work = {i, i % 2 * RAGGED, 1 + i % 3, 4}};
        CHECK(!pthread_create(threads + i, NULL, perform, tasks + i));
    }
    for (uint32_t i = 0; i < THREADS; i++) {
        CHECK(!pthread_join(threads[i], NULL));
        outcome alone = run_workload(model, tasks[i].work, 0, 0);
        CHECK(!alone.status && alone.digest == tasks[i].on_shared.digest &&
              alone.digest == tasks[i].on_own.digest);
    }
}

int main(void)
{
    for (egru_header *file; (file = read_model(stdin)) != NULL; free(file)) {
        egru_model model;
        const char *name;
        CHECK(!egru_load(&model, file, file->size));
        EACH_BACKEND(name)
        {
            void *packed = switch_backend(&model, name);
            run_together(&model);
            free(packed);
        }
        puts("checked");
    }
    return 0;
}
