/* The SpMM by panels, for a matrix that reads each row many times.
 *
 * A few columns of every row are first copied side by side, already scaled and on whole cache lines.
 * More of a row's neighbours then stay in the caches, and an edge costs only an addition. */
#include "cpu/random.h"
#include "simd/rows.h"

enum { PANEL_BLOCK = 1024, PANEL_ROW_VECTORS = 4, PANEL_LINES_AHEAD = 256 };
enum { ZERO_LEVEL = 128, BYTES_IN_A_SUM = 256 }; /* the byte that stands for 0, and the bytes that a 16-bit sum can take */

enum panel_type { OF_FLOATS, OF_BF16, OF_BYTES };

/* Row i has the job's `count` columns from `column` on, padded to `words`, at `values + i * words`.
 * With `steps`, the panel holds each bf16 value as a byte, in units of its column's step. */
struct panel {
    uint32_t *values;
    size_t column, count, words;
    const float *steps;
};

/* The scout walks ahead of the sums, over the edges of the rows that are not skipped. */
struct scout {
    int64_t row, edge, stop;
};

ALWAYS_INLINE bool is_skipped(const struct spmm *job, int64_t row) { return job->row_scale && job->row_scale[row] == 0; }

/* Returns how many of the next `wanted` edges lie side by side. Past row `last`, any edges will do. */
ALWAYS_INLINE int64_t scouted(struct scout *scout, const struct spmm *job, int64_t last, int64_t wanted)
{
    while (scout->edge == scout->stop && scout->row < last) {
        scout->edge = job->starts[scout->row];
        while (scout->row < last && !is_skipped(job, scout->row))
            scout->row++;
        scout->stop = job->starts[scout->row++];
    }
    if (scout->edge == scout->stop)
        scout->edge = 0, scout->stop = job->starts[job->out.count];
    return wanted < scout->stop - scout->edge ? wanted : scout->stop - scout->edge;
}

#define SIMD_BODY "cpu/panels_body.h"
#include "simd/each_level.h"

#define raise_tops(level, ...) SIMD_PICK(level, raise_tops)(__VA_ARGS__)
#define fill_panel(level, ...) SIMD_PICK(level, fill_panel)(__VA_ARGS__)
#define sum_panel(level, ...) SIMD_PICK(level, sum_panel)(__VA_ARGS__)
