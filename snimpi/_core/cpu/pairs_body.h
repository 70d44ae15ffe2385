/* Overwrites entries `first` to `last` of `out` with the query times the rows that `columns` name. */
static void LEVEL(dot_products)(const float *query, const float *rows, size_t width, const int32_t *columns,
                                int64_t first, int64_t last, int64_t entries, float *out)
{
    for (int64_t e = first; e < last; e++) {
        const float *coming = rows + columns[e + PAIRS_AHEAD < entries ? e + PAIRS_AHEAD : e] * width;
        for (size_t j = 0; j < width; j += LINE_BYTES / 4)
            __builtin_prefetch(coming + j);
        const float *row = rows + columns[e] * width;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t j = 0; j < width; j++)
            sum += query[j] * row[j];
        out[e] = sum;
    }
}

/* Counts 2 for each score over `high`, and 1 for each from `low` to `high`. */
static int32_t LEVEL(halves_above)(const float *scores, int64_t count, float low, float high)
{
    int32_t halves = 0;
#pragma omp simd reduction(+ : halves)
    for (int64_t j = 0; j < count; j++)
        halves += (scores[j] >= low) + (scores[j] > high);
    return halves;
}
