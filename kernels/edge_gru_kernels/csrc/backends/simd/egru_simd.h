/* All that the packing vector backends share.
 *
 * Besides what egru_vector.h asks for, a backend defines `multiplier`, FACTOR_SHIFT, GROUP_PANELS,
 * COLUMN_STEP, ROW_RUN and TERMS before including this, and `linear` afterwards. */
#ifndef EGRU_SIMD_H
#define EGRU_SIMD_H

#include "egru_vector_rows.h"

#ifndef PIN /* which holds a vector in its register */
#define PIN(vector) (void)0
#endif

INLINE vec load_first(const void *from, uint32_t count); /* fewer than EGRU_LANES words, then zeros */
INLINE vec subtract_floats(vec a, vec b);
INLINE vec multiply_floats(vec a, vec b);
INLINE vec truncated(vec floats);
INLINE vec nearest_floats(vec value);

INLINE multiplier multiplier_of(vec factors);            /* which come shifted left by FACTOR_SHIFT */
INLINE vec mul_high(vec value, multiplier by);           /* egru_mul_high */
INLINE void store_narrowed(int16_t *to, const vec *row); /* EGRU_ROW_WORDS numbers, saturated */

INLINE uint32_t any_high_bits(vec value, uint32_t bits); /* which run down from the top one */

#include "egru_simd_floats.h"
#include "egru_simd_gates.h"

#include "egru_simd_panels.h"
#include "egru_vector_ops.h"

#include "egru_simd_bytes.h"
#include "egru_simd_narrow.h"

#define SIMD_BACKEND(backend_name, cpu_test) SIMD_BACKEND_WITH(backend_name, cpu_test, narrow, linear)
#define SIMD_BACKEND_WITH(backend_name, cpu_test, narrowing, product)                                        \
    {.name = backend_name,                                                                                   \
     .runs_here = cpu_test,                                                                                  \
     .packed_size = packed_size,                                                                             \
     .pack = pack,                                                                                           \
     .narrow = narrowing,                                                                                    \
     .linear = product,                                                                                      \
     .update = update,                                                                                       \
     .activate = activate,                                                                                   \
     .from_floats = from_floats,                                                                             \
     .to_floats = to_floats,                                                                                 \
     .lanes = EGRU_LANES_TABLE,                                                                              \
     .narrow_bytes = EGRU_IF(EGRU_BIT(BYTE_OPERANDS), narrow_bytes),                                         \
     .linear_bytes = LINEAR_BYTES,                                                                           \
     .from_grid = from_grid,                                                                                 \
     .to_grid = to_grid,                                                                                     \
     .unpack = unpack,                                                                                       \
     .unpack_bias = unpack_bias}

#endif
