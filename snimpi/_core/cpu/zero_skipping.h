/* Dense products in which one operand is mostly zero, as rows are after ReLU and dropout.
 *
 * The full operand is cut into panels of DEPTH rows, which fit the first-level cache. A mask says
 * which of a panel's rows an output row needs, and the others cost nothing. */
#include "cpu/upcoming.h"

enum {
    DEPTH = 64,
    PANEL_VECTORS = 8,
    ROW_BLOCK = 256,  /* output rows for which a panel is laid out once */
    LEAST_WIDTH = 16,  /* of the full operand, whose row must fill the widest vector */
};

struct block {
    const float *values;
    size_t count, width;
};

/* Output row i takes the panel's row k, if masks[i] has bit k, times values[i * across + k * down]. */
struct factors {
    const uint64_t *masks;
    const float *values;
    size_t count, across, down;
    struct upcoming *next;
};

#define SIMD_BODY "cpu/zero_skipping_body.h"
#include "simd/each_level.h"

#define sparse_matmul(level, ...) SIMD_PICK(level, sparse_matmul)(__VA_ARGS__)
#define sparse_transposed_matmul(level, ...) SIMD_PICK(level, sparse_transposed_matmul)(__VA_ARGS__)
