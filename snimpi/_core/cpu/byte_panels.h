/* Panels of bytes. Two vectors of bf16 become one: the first gives each 16 bits their low byte, and the second their high one. */
typedef uint16_t LEVEL(halves) __attribute__((vector_size(4 * LANES)));
typedef int32_t LEVEL(integers) __attribute__((vector_size(4 * LANES)));
#define HALVES LEVEL(halves)

/* Raises each column's top to the largest size of its scaled bf16 values, or to NaN. Sizes compare as their bits do.
 * It reads on into the next row rather than end on part of a vector, so `tops` is padded by a line. */
static void LEVEL(raise_tops)(const struct spmm *job, int64_t first, int64_t last, uint32_t *restrict tops)
{
    const size_t padded = (job->rows.width + 2 * LANES - 1) / (2 * LANES) * 2 * LANES;
    const uint16_t *end = row_of(job->rows, job->rows.count);
    for (int64_t i = first; i < last; i++) {
        const uint16_t *row = row_of(job->rows, i);
        float scale = job->column_scale ? job->column_scale[i] : 1;
        size_t width = job->present && !job->present[i] ? 0 : row + padded > end ? job->rows.width : padded;
        fetch(row_of(job->rows, i + 2 * ROWS_AHEAD), 2 * padded);
#pragma omp simd
        for (size_t j = 0; j < width; j++) {
            uint32_t size = (union float_bits){.value = scale * widened(row[j])}.bits & 0x7fffffff;
            tops[j] = size > tops[j] ? size : tops[j];
        }
    }
}

/* The steps of the panel's vector of bf16 number `k / 2`: those of its even columns, and then those of its odd ones. */
ALWAYS_INLINE FLOATS LEVEL(steps_of)(struct panel panel, size_t k)
{
    FLOATS steps = {0};
    for (size_t j = 0; j < LANES; j++)
        steps[j] = panel.steps[panel.column + k / 2 * 2 * LANES + 2 * j + k % 2];
    return steps;
}

/* Rounds up or down at random, without bias. The row's number and its values key the draws, so a run repeats.
 * `per_step` is 256 over each step. */
ALWAYS_INLINE WORDS LEVEL(as_bytes)(const WORDS *two, float scale, const FLOATS *per_step, int64_t row)
{
    WORDS draws = two[0] + (two[1] << 8 | two[1] >> 24) + (uint32_t)random_row(0, row), bytes = {0};
    draws = (draws ^ draws >> 16) * 0x85ebca6bu;
    draws = (draws ^ draws >> 13) * 0xc2b2ae35u;
    draws ^= draws >> 16;
    EACH(4) {
        int shift = v % 2 * 16 + v / 2 * 8;
        FLOATS values = v % 2 ? LEVEL(odds)(two[v / 2]) : LEVEL(evens)(two[v / 2], true);
        FLOATS in_256ths = scale * values * per_step[v] + (256 * ZERO_LEVEL + 0.5f);
        WORDS level = (WORDS)__builtin_convertvector(in_256ths, LEVEL(integers)) + (draws >> shift & 0xff);
        bytes |= (level >> 8 & 0xff) << shift;
    }
    return bytes;
}

/* Moves the sums of `count` vectors of bytes into floats. `both` summed 16 bits at a time, and `high` their high bytes. */
ALWAYS_INLINE void LEVEL(empty_sums)(HALVES *both, HALVES *high, int64_t count, FLOATS *evens, FLOATS *odds)
{
    WORDS sums[2] = {(WORDS)(*both - (*high << 8)), (WORDS)*high};
    EACH(2) {
        evens[v] += __builtin_convertvector((LEVEL(integers))(sums[v] & 0xffff) - ZERO_LEVEL * (int32_t)count, FLOATS);
        odds[v] += __builtin_convertvector((LEVEL(integers))(sums[v] >> 16) - ZERO_LEVEL * (int32_t)count, FLOATS);
    }
    *both = *high = (HALVES){0};
}
