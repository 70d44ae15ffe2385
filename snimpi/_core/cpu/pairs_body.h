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

/* Overwrites the scores with e^(score - top), and `total` with their sum. Returns that top score. */
static float LEVEL(exponentials)(float *scores, int64_t count, float *total)
{
    float top = scores[0], sum = 0;
#pragma omp simd reduction(max : top)
    for (int64_t j = 0; j < count; j++)
        top = scores[j] > top ? scores[j] : top;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < count; j++)
        sum += scores[j] = exp_nonpositive(scores[j] - top);
    *total = sum;
    return top;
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
