/* Graph attention, fused: a batch of one row's edges is weighed, then summed in registers.
 *
 * Nothing is stored per edge. Each thread writes only its own rows, so results repeat exactly. */
#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "simd/exp.h"

#define NEGATIVE_SLOPE 0.2f

enum { MOST_HEADS = 64, BATCH = 128, PREFETCH_ROWS = 12, PREFETCH_SCALARS = 48, LINE_FLOATS = 16 };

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
    const float *rows;
    const float *scalars; /* the neighbours' scores or softmax */
};

struct attention {
    struct neighbours near, far; /* only `targets_backward` has two kinds */
    size_t heads, head_width;
    bool add;
    const float *own_rows, *own_scores;
    const uint8_t *own_present;
    float *softmax, *score_gradient, *out;
};

/* `columns` may be read ahead up to index `readable`. `values` is padded with zeros. */
struct batch {
    const int32_t *columns;
    int64_t readable;
    int count, padded;
    int32_t present_columns[BATCH];
    _Alignas(64) float values[BATCH];
    _Alignas(64) float scalars[SOFTMAX_FIELDS * MOST_HEADS][BATCH]; /* field, head, edge */
    _Alignas(64) float shares[MOST_HEADS][BATCH];                   /* the attention */
    _Alignas(64) float sloped[MOST_HEADS][BATCH];                   /* × LeakyReLU's slope */
};

/* One batch's sums over the neighbours' `rows`, by head:
 * `out = kept × out + Σ shares × row`, where `kept` is NULL to overwrite. Backward, also
 * `along_sloped += own · Σ sloped × row`, and without an `out`, `along += own · Σ shares × row`. */
struct sums {
    const float *rows, *own, *kept;
    float *out, *along, *along_sloped;
    size_t heads, head_width;
};

enum pass { ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD };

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
