/* CSR matrix times dense rows. A tile of each output row stays in registers over all its edges. */
#include "simd/rows.h"

struct spmm {
    const int64_t *starts;
    const int32_t *columns;
    const float *values, *row_scale, *column_scale; /* each NULL for all 1; a row scaled by 0 is skipped */
    bool loops;                                     /* whether the identity is added, before scaling */
    struct rows rows, out;
    const uint8_t *present; /* NULL if every row is */
    bool add;
};

/* The edges of one output row. `columns` may be read LINES_AHEAD further. */
struct edges {
    const int32_t *columns;
    const float *weights; /* by edge, or else by column */
    int64_t count;
    float scale;
};

enum { TILE_VECTORS = 8, LINES_AHEAD = 192, SPARSE_BLOCK = 128, BATCH = 4096 };

/* The edges of some rows without those that are skipped, so that prefetches go only to rows in use. */
struct batch {
    int32_t columns[BATCH + 1 + LINES_AHEAD];
    float values[BATCH + 1];
    int64_t count;
};

ALWAYS_INLINE bool weighs_by_column(const struct spmm *job) { return job->column_scale && !job->values; }

/* Appends the row's entries from `start` to `stop`, and its loop with the last of them. */
ALWAYS_INLINE void append(struct batch *restrict batch, const struct spmm *job, int64_t row,
                          int64_t start, int64_t stop)
{
    const int32_t *columns = job->columns;
    const uint8_t *present = job->present;
    const float *values = job->values, *scale = job->column_scale;
    int64_t count = batch->count;
    if (job->row_scale && job->row_scale[row] == 0)
        return;
    if (values)
        for (int64_t e = start; e < stop; e++) {
            batch->columns[count] = columns[e];
            batch->values[count] = scale ? scale[columns[e]] * values[e] : values[e];
            count += !present || present[columns[e]];
        }
    else if (present)
#pragma GCC unroll 4
        for (int64_t e = start; e < stop; e++) {
            batch->columns[count] = columns[e];
            count += present[columns[e]] != 0;
        }
    else {
        memcpy(batch->columns + count, columns + start, 4 * (size_t)(stop - start));
        count += stop - start;
    }
    if (job->loops && stop == job->starts[row + 1]) {
        batch->columns[count] = (int32_t)row;
        batch->values[count] = scale ? scale[row] : 1;
        count += !present || present[row];
    }
    for (int64_t e = batch->count; !values && !scale && e < count; e++)
        batch->values[e] = 1;
    batch->count = count;
}

ALWAYS_INLINE struct edges edges_in(const struct batch *batch, int64_t start, int64_t stop,
                                    const struct spmm *job, int64_t row)
{
    return (struct edges){batch->columns + start, weighs_by_column(job) ? job->column_scale : batch->values + start,
                          stop - start, job->row_scale ? job->row_scale[row] : 1};
}

#define SIMD_BODY "cpu/spmm_body.h"
#include "simd/each_level.h"

/* Overwrites output rows `first` to `last`, at most SPARSE_BLOCK, or adds to them. */
static void spmm_rows(enum simd_level level, const struct spmm *job, int64_t first, int64_t last)
{
    /* A row must fill one vector. */
    size_t bytes = job->rows.width * size_of(job->rows);
    enum simd_level fits = bytes >= 64 ? SIMD_AVX512 : bytes >= 32 ? SIMD_AVX2 : SIMD_BASELINE;
    SIMD_PICK(level < fits ? level : fits, spmm_rows)(job, first, last);
}
