/* What lies between two layers, in one pass over each row: bias, LayerNorm, ReLU, dropout. */
#include <math.h>

#include "cpu/random.h"
#include "simd/rows.h"

#define NORM_EPSILON 1e-5f

enum { PIECE = 1024 }; /* values */

struct norm {
    const float *gain; /* NULL for no LayerNorm */
    const float *shift;
    struct rows standardised;
    float *inverse_deviation;
};

#define SIMD_BODY "cpu/rows_body.h"
#include "simd/each_level.h"

#define activate_rows(level, ...) SIMD_PICK(level, activate_rows)(__VA_ARGS__)
#define activate_backward_rows(level, ...) SIMD_PICK(level, activate_backward_rows)(__VA_ARGS__)
#define copy_rows(level, ...) SIMD_PICK(level, copy_rows)(__VA_ARGS__)
#define combine_rows(level, ...) SIMD_PICK(level, combine_rows)(__VA_ARGS__)
#define dropout_rows(level, ...) SIMD_PICK(level, dropout_rows)(__VA_ARGS__)
