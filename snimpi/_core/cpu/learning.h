/* Losses that turn logits into their gradient in the same pass. */
#include <math.h>

#include "simd/exp.h"

#define EACH_LANE _Pragma("omp simd") for (int k = 0; k < LANES; k++)

#define SIMD_BODY "cpu/learning_body.h"
#include "simd/each_level.h"

#define softmax_rows(level, ...) SIMD_PICK(level, softmax_rows)(__VA_ARGS__)
#define sigmoid_rows(level, ...) SIMD_PICK(level, sigmoid_rows)(__VA_ARGS__)
