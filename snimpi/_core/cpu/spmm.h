/* CSR matrix times dense rows. A tile of each output row stays in registers over all its edges. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spmm {
    const int64_t *starts;
    const int32_t *columns;
    const float *values;
    int64_t entries;
    const float *rows;
    const uint8_t *present; /* NULL if every row is */
    float *out;
    size_t width, out_stride;
    bool add;
};

/* The edges of one output row; `columns` may be read ahead up to index `readable`. */
struct edges {
    const int32_t *columns;
    const float *values;
    int64_t count, readable;
};

enum { TILE_VECTORS = 8, PREFETCH_EDGES = 24, LINE_FLOATS = 16, PRESENT_BATCH = 256 };

#define SIMD_BODY "cpu/spmm_body.h"
#include "simd/each_level.h"

/* Overwrites output rows `first` to `last`, or adds to them. */
static void spmm_rows(enum simd_level level, const struct spmm *job, int64_t first, int64_t last)
{
    /* A row must fill one vector. */
    enum simd_level fits = job->width >= 16 ? SIMD_AVX512 : job->width >= 8 ? SIMD_AVX2 : SIMD_BASELINE;
    SIMD_PICK(level < fits ? level : fits, spmm_rows)(*job, first, last);
}
