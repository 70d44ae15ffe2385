/* Graph attention, fused: a batch of one row's edges is weighed, then summed in registers.
 *
 * Nothing is stored per edge. Each thread writes only its own rows, so results repeat exactly. */
#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "simd/exp.h"

#define NEGATIVE_SLOPE 0.2f

enum { MOST_HEADS = 64, BATCH = 128, PREFETCH_ROWS = 32, PREFETCH_SCALARS = 96 };

/* A row's scores and its softmax are these fields, each with one value per head. */
enum { AS_SOURCE, AS_TARGET, SCORE_FIELDS };
enum { TARGET_SCORE, TOP, TOTAL, MEAN_PULL, SOFTMAX_FIELDS };

/* The edges of each row, and what lies at their other ends. */
struct neighbours {
    const int64_t *starts; /* NULL if there are none */
    const int32_t *columns;
    const float *values;
    int64_t entries;
    const uint8_t *present; /* NULL if every neighbour is */
    struct rows rows;
    const float *scalars; /* the neighbours' scores or softmax */
    bool all_count;       /* whether every edge at hand is present and has a positive weight */
};

struct attention {
    struct neighbours near, far; /* only `targets_backward` has two kinds */
    size_t heads, head_width;
    bool add;
    struct rows own_rows, out;
    const float *own_scores;
    const uint8_t *own_present;
    float *softmax, *score_gradient;
};

/* Some edges of one row. `columns` may be read PREFETCH_SCALARS further. */
struct batch {
    const int32_t *columns;
    const float *values;
    int count;
    int32_t present_columns[BATCH + PREFETCH_SCALARS];
    float present_values[BATCH];
    float kept[MOST_HEADS], scale[MOST_HEADS];
    _Alignas(64) float exponents[BATCH * MOST_HEADS];
    _Alignas(64) float shares[BATCH * MOST_HEADS]; /* the attention, by edge and head */
    _Alignas(64) float sloped[BATCH * MOST_HEADS]; /* × LeakyReLU's slope */
};

/* Fills the batch from entry `*next` on, without edges that do not count. Returns false once none is left. */
ALWAYS_INLINE bool next_batch(struct batch *batch, const struct neighbours *from, int64_t *next, int64_t end)
{
    int count = 0;
    if (from->all_count && end + PREFETCH_SCALARS <= from->entries) {
        count = end - *next < BATCH ? (int)(end - *next) : BATCH;
        batch->columns = from->columns + *next, batch->values = from->values + *next;
        *next += count;
    } else {
        for (; *next < end && count < BATCH; ++*next) {
            batch->present_columns[count] = from->columns[*next];
            batch->present_values[count] = from->values[*next];
            count += from->values[*next] > 0 && (!from->present || from->present[from->columns[*next]]);
        }
        batch->columns = batch->present_columns, batch->values = batch->present_values;
        memset(batch->present_columns + count, 0, sizeof(int32_t) * PREFETCH_SCALARS);
    }
    return (batch->count = count) > 0;
}

/* One batch's sums over the neighbours' `rows`, by head:
 * `out = scale × (kept × out + Σ shares × row)`, or without the old `out` unless `add`. Backward, both factors are 1,
 * and also `along_sloped += own · Σ sloped × row`, and without an `out`, `along += own · Σ shares × row`. */
struct sums {
    struct rows rows;
    const float *own;
    bool add;
    float *out, *along, *along_sloped;
    size_t heads, head_width;
};

enum pass { ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD };

ALWAYS_INLINE bool all_count(const struct neighbours *from, int64_t first, int64_t last)
{
    if (!from->starts || from->present)
        return false;
    int positive = 1;
#pragma omp simd reduction(& : positive)
    for (int64_t e = from->starts[first]; e < from->starts[last]; e++)
        positive &= from->values[e] > 0;
    return positive;
}

#include "cpu/attention_shares.h"

#define SIMD_BODY "cpu/attention_body.h"
#define LANES 1
#define LEVEL(name) name##_scalar
#include SIMD_BODY
#undef LANES
#undef LEVEL
#include "simd/each_level.h"

static void attention_rows(enum simd_level level, enum pass pass, const struct attention *job,
                           int64_t first, int64_t last)
{
    /* A head must fill one vector. */
    size_t width = job->head_width;
    enum simd_level fits = width >= 16 ? SIMD_AVX512 : width >= 8 ? SIMD_AVX2 : SIMD_BASELINE;
    if (width < 4)
        attention_rows_scalar(pass, job, first, last);
    else
        SIMD_PICK(level < fits ? level : fits, attention_rows)(pass, job, first, last);
}
