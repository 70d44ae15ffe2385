/* CSR matrix times dense rows. A tile of each output row stays in registers over all its edges. */
#include "cpu/packed.h"

struct spmm {
    const int64_t *starts;
    const int32_t *columns;
    int64_t entries;
    const float *values, *row_scale, *column_scale; /* each NULL for all 1; a scale of 0 skips */
    bool loops;                                     /* whether the identity is added, before scaling */
    struct rows rows, out;
    const uint8_t *present; /* NULL if every row is */
    bool add;
    struct packed packed; /* if it has slots, it stands for `rows` times `column_scale` */
};

/* The edges of one output row; `columns` may be read ahead up to index `readable`. */
struct edges {
    const int32_t *columns;
    const float *values;
    int64_t count, readable;
};

enum { TILE_VECTORS = 8, PREFETCH_EDGES = 24, SPARSE_BLOCK = 64, BATCH = 2048 };

/* The edges of some rows, multiplied out and without those that are skipped. */
struct batch {
    int32_t columns[BATCH + 1];
    float values[BATCH + 1];
    int64_t count;
};

ALWAYS_INLINE void append(struct batch *batch, int64_t *count, const struct spmm *job,
                          int32_t column, float value)
{
    if (job->packed.slots) {
        batch->columns[*count] = job->packed.slots[column];
        batch->values[*count] = value;
        *count += job->packed.slots[column] != job->packed.slots[column + 1];
        return;
    }
    float scale = job->column_scale ? job->column_scale[column] : 1.0f;
    batch->columns[*count] = column;
    batch->values[*count] = scale * value;
    *count += (scale != 0) & (!job->present || job->present[column]);
}

/* Appends the row's entries from `start` to `stop`, and its loop with the last of them. */
static void expand(struct batch *restrict batch, struct spmm job, int64_t row, int64_t start, int64_t stop)
{
    int64_t count = batch->count;
    float scale = job.row_scale ? job.row_scale[row] : 1.0f;
    if (scale == 0)
        return;
    for (int64_t e = start; e < stop; e++)
        append(batch, &count, &job, job.columns[e], job.values ? scale * job.values[e] : scale);
    if (job.loops && stop == job.starts[row + 1])
        append(batch, &count, &job, (int32_t)row, scale);
    batch->count = count;
}

#define SIMD_BODY "cpu/spmm_body.h"
#include "simd/each_level.h"

/* Overwrites output rows `first` to `last`, at most SPARSE_BLOCK, or adds to them. */
static void spmm_rows(enum simd_level level, const struct spmm *job, int64_t first, int64_t last)
{
    /* A row must fill one vector. */
    size_t bytes = job->rows.width * size_of(job->rows);
    enum simd_level fits = bytes >= 64 ? SIMD_AVX512 : bytes >= 32 ? SIMD_AVX2 : SIMD_BASELINE;
    SIMD_PICK(level < fits || job->packed.slots ? level : fits, spmm_rows)(job, first, last);
}
