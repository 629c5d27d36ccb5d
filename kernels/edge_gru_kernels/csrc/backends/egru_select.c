/* The one place that chooses a backend. */
#include <string.h>

#include "egru_backends.h"
#include "egru_detach.h"
#include "egru_frame.h"

static const egru_backend *const fastest_first[] = {
#ifdef EGRU_CROSSED
    &egru_avx512_crossed_backend,
#endif
#ifdef EGRU_X86
    &egru_avx512_backend,
#ifdef EGRU_AVX_VNNI
    &egru_avx_vnni_backend,
#endif
    &egru_avx2_backend,
#endif
#ifdef EGRU_NEON_DOT
    &egru_neon_dot_backend,
#endif
#ifdef EGRU_NEON
    &egru_neon_backend,
#endif
#ifdef EGRU_RVV
    &egru_rvv_backend,
#endif
#ifdef EGRU_WASM
    &egru_wasm_backend,
#endif
#if defined(EGRU_HELIUM) /* which always runs, so that scalar would only waste flash */
    &egru_helium_backend,
#elif defined(EGRU_DSP)
    &egru_dsp_backend,
#else
    &egru_scalar_backend,
#endif
    NULL,
};

/* The first backend from `list` on that this CPU can run. */
static const egru_backend *const *usable(const egru_backend *const *list)
{
    while (*list && (*list)->runs_here && !(*list)->runs_here())
        list++;
    return list;
}

const egru_backend *egru_default_backend(void)
{
    const egru_backend *const *list = fastest_first;
    while ((*list)->pack || ((*list)->runs_here && !(*list)->runs_here()))
        list++;
    return *list;
}

const char *egru_backend_name(uint32_t index)
{
    const egru_backend *const *list = usable(fastest_first);
    while (*list && index--)
        list = usable(list + 1);
    return *list ? (*list)->name : NULL;
}

static const egru_backend *named(const char *name)
{
    const egru_backend *const *list = usable(fastest_first);
    while (*list && name && strcmp(name, (*list)->name))
        list = usable(list + 1);
    return *list;
}

/* Packed memory holds each matrix's offset, then the matrices. Fills it if given, and returns its size.
 * Embedding tables are read in place. */
static uint64_t pack(const egru_model *model, const egru_backend *backend, uint8_t *packed)
{
    uint32_t count = model->summary->matrix_count;
    uint64_t size = egru_padded(count) * sizeof(uint32_t);
    for (uint32_t index = 0; index < count; index++) {
        const egru_matrix *matrix = model->matrices + index;
        if (egru_purpose_of(matrix) == EGRU_LOOKED_UP)
            continue;
        if (packed) {
            ((uint32_t *)packed)[index] = (uint32_t)size;
            backend->pack(matrix, model->data, packed + size);
        }
        size += backend->packed_size(matrix);
    }
    return size;
}

egru_status egru_packed_size(const egru_model *model, const char *name, size_t *size)
{
    if (!egru_is_loaded(model) || !size)
        return EGRU_BAD_ARGUMENT;
    const egru_backend *backend = named(name);
    if (!backend)
        return EGRU_UNKNOWN_BACKEND;
    uint64_t needed = backend->pack ? pack(model, backend, NULL) : 0;
    *size = (size_t)needed;
    return needed > UINT32_MAX ? EGRU_TOO_LARGE : EGRU_OK;
}

egru_status egru_use_backend(egru_model *model, const char *name, void *packed, size_t size)
{
    size_t needed = 0;
    egru_status status = egru_packed_size(model, name, &needed);
#if !EGRU_LEAN
    if (!status && egru_is_detached(model))
        status = EGRU_BAD_ARGUMENT;
#endif
    if (!status)
        status = egru_check_memory(packed, size, needed);
    if (status)
        return status;
    model->backend = named(name);
    model->packed = needed ? packed : NULL;
    if (needed)
        pack(model, model->backend, packed);
    return EGRU_OK;
}
