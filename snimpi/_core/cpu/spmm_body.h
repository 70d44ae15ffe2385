typedef float LEVEL(vector) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define VECTOR(pointer) (*(LEVEL(vector) *)(pointer))

typedef uint32_t LEVEL(words) __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

/* Lanes from `first` on, of each in turn. */
ALWAYS_INLINE LEVEL(vector) LEVEL(interleaved)(LEVEL(vector) even, LEVEL(vector) odd, int first)
{
    LEVEL(vector) both;
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        both[j] = j % 2 ? odd[first + j / 2] : even[first + j / 2];
    return both;
}

/* `loads` and a value's `size` are constants once inlined. The last load starts at `last`,
 * overlapping the one before it where the width is no multiple of a load: both then hold the same sums.
 * A load of bf16 fills two sums, of its even and its odd columns, since a shift and a mask widen those. */
ALWAYS_INLINE void LEVEL(tile)(int loads, size_t size, size_t last, struct edges edges,
                               const char *rows, size_t width, float *out, bool add)
{
#define PLACE(v) ((v) == loads - 1 ? last : (size_t)(v) * LANES * 4 / size)
#define EACH_LOAD _Pragma("GCC unroll 8") for (int v = 0; v < loads; v++)
    LEVEL(vector) sums[TILE_VECTORS] = {0}, odd[TILE_VECTORS] = {0};
    for (int64_t e = 0; e < edges.count; e++) {
        int64_t soon = e + PREFETCH_EDGES < edges.readable ? e + PREFETCH_EDGES : edges.readable;
        const char *coming = rows + (size_t)edges.columns[soon] * width * size;
#pragma GCC unroll 8
        for (size_t at = 0; at < (size_t)loads * LANES * 4; at += LINE_BYTES)
            __builtin_prefetch(coming + at);
        if (loads < TILE_VECTORS * (int)size / 4) /* an odd width straddles one more line */
            __builtin_prefetch(coming + last * size + LANES * 4 - 1);

        const char *row = rows + (size_t)edges.columns[e] * width * size;
        EACH_LOAD {
            LEVEL(words) words = *(const LEVEL(words) *)(row + PLACE(v) * size);
            sums[v] += edges.values[e] * (LEVEL(vector))(size == 2 ? words << 16 : words);
            if (size == 2)
                odd[v] += edges.values[e] * (LEVEL(vector))(words & 0xffff0000);
        }
    }
    if (size == 2) {
        EACH_LOAD {
            LEVEL(vector) even = sums[v];
            sums[v] = LEVEL(interleaved)(even, odd[v], 0);
            odd[v] = LEVEL(interleaved)(even, odd[v], LANES / 2);
        }
    }
    if (add) {
        EACH_LOAD {
            sums[v] += VECTOR(out + PLACE(v));
            if (size == 2)
                odd[v] += VECTOR(out + PLACE(v) + LANES);
        }
    }
    EACH_LOAD {
        VECTOR(out + PLACE(v)) = sums[v];
        if (size == 2)
            VECTOR(out + PLACE(v) + LANES) = odd[v];
    }
#undef EACH_LOAD
#undef PLACE
}

ALWAYS_INLINE void LEVEL(sum_row)(struct edges edges, const char *rows, size_t size, size_t width,
                                  float *out, bool add)
{
    const size_t step = LANES * 4 / size, most = TILE_VECTORS * size / 4;
    if (width < step) {
        for (size_t column = 0; column < width; column++) {
            float sum = add ? out[column] : 0.0f;
            for (int64_t e = 0; e < edges.count; e++) {
                const void *at = rows + ((size_t)edges.columns[e] * width + column) * size;
                sum += edges.values[e] * (size == 2 ? widened(*(const uint16_t *)at) : *(const float *)at);
            }
            out[column] = sum;
        }
        return;
    }
    for (size_t done = 0; done < width;) {
        size_t left = (width - done + step - 1) / step;
        /* Never leave one load over: it could overlap a tile that is already stored. */
        size_t loads = left <= most ? left : most - (left == most + 1);
        size_t last = loads == left ? width - done - step : (loads - 1) * step;
        switch (loads) {
#define TILE(n) case n: LEVEL(tile)(n, size, last, edges, rows + done * size, width, out + done, add); break;
            TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) TILE(7) TILE(8)
#undef TILE
        }
        done += loads * step;
    }
}

#if LANES > 4
/* The edges' columns are slots. `vectors` is a constant once inlined. */
ALWAYS_INLINE void LEVEL(sum_packed)(int vectors, struct edges edges, struct packed packed,
                                     size_t width, float *out, bool add)
{
    LEVEL(vector) sums[TILE_VECTORS] = {0};
    for (int64_t e = 0; e < edges.count; e++) {
        int64_t soon = e + PREFETCH_EDGES < edges.readable ? e + PREFETCH_EDGES : edges.readable;
        for (int line = 0; line < packed.typical; line++)
            __builtin_prefetch(packed.lines + ((size_t)edges.columns[soon] + (size_t)line) * LINE_BYTES);
        const char *slot = packed.lines + (size_t)edges.columns[e] * LINE_BYTES;
        const float *values = (const float *)(slot + SLOT_HEAD);
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++) {
#if LANES == 16
            unsigned mask = ((const uint16_t *)slot)[v];
            __m512 lanes = _mm512_maskz_expandloadu_ps((__mmask16)mask, values);
#else
            unsigned mask = ((const uint8_t *)slot)[v];
            __m256i places = _mm256_load_si256((const __m256i *)expansions[mask]);
            __m256 lanes = _mm256_permutevar8x32_ps(_mm256_loadu_ps(values), places);
            lanes = _mm256_blendv_ps(lanes, _mm256_setzero_ps(), (__m256)places);
#endif
            sums[v] += edges.values[e] * (LEVEL(vector))lanes;
            values += __builtin_popcount(mask);
        }
    }
    float totals[TILE_VECTORS * LANES];
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++)
        VECTOR(totals + v * LANES) = sums[v];
    for (size_t j = 0; j < width; j++)
        out[j] = totals[j] + (add ? out[j] : 0.0f);
}
#endif

static void LEVEL(sum_edges)(struct edges edges, const struct spmm *job, float *out, bool add)
{
    struct rows rows = job->rows;
#if LANES > 4
    if (job->packed.slots && rows.width <= 4 * LANES)
        LEVEL(sum_packed)(4, edges, job->packed, rows.width, out, add);
    else if (job->packed.slots)
        LEVEL(sum_packed)(8, edges, job->packed, rows.width, out, add);
    else
#endif
    if (rows.bf16)
        LEVEL(sum_row)(edges, rows.values, 2, rows.width, out, add);
    else
        LEVEL(sum_row)(edges, rows.values, 4, rows.width, out, add);
}

/* One output row, whose edges may be read ahead into the next rows'. */
static void LEVEL(finish_row)(const struct spmm *job, int64_t row, struct edges edges)
{
    if (job->add && !edges.count)
        return;
    ROW_BUFFER(buffer, job->out);
    float *out = load(job->out, row, job->add ? job->out.width : 0, buffer);
    LEVEL(sum_edges)(edges, job, out, job->add);
    store(job->out, row, job->out.width, out);
}

static void LEVEL(long_row)(const struct spmm *job, int64_t row, struct batch *batch)
{
    ROW_BUFFER(buffer, job->out);
    float *out = load(job->out, row, job->add ? job->out.width : 0, buffer);
    int64_t first = job->starts[row], last = job->starts[row + 1];
    for (int64_t start = first; start < last; start += BATCH) {
        batch->count = 0;
        expand(batch, *job, row, start, start + BATCH < last ? start + BATCH : last);
        struct edges edges = {batch->columns, batch->values, batch->count, batch->count - 1};
        LEVEL(sum_edges)(edges, job, out, job->add || start > first);
    }
    store(job->out, row, job->out.width, out);
}

static void LEVEL(spmm_rows)(const struct spmm *job, int64_t row, int64_t last)
{
    const int64_t *starts = job->starts;
    if (job->values && !job->row_scale && !job->column_scale && !job->loops && !job->present &&
        !job->packed.slots)
        for (; row < last; row++) {
            int64_t at = starts[row];
            struct edges edges = {job->columns + at, job->values + at, starts[row + 1] - at,
                                  job->entries - 1 - at};
            LEVEL(finish_row)(job, row, edges);
        }
    struct batch batch;
    int64_t ends[SPARSE_BLOCK + 1] = {0};
    while (row < last) {
        int64_t first = row;
        for (batch.count = 0; row < last && batch.count + starts[row + 1] - starts[row] <= BATCH; row++) {
            expand(&batch, *job, row, starts[row], starts[row + 1]);
            ends[row - first + 1] = batch.count;
        }
        for (int64_t i = 0; i < row - first; i++) {
            struct edges edges = {batch.columns + ends[i], batch.values + ends[i],
                                  ends[i + 1] - ends[i], batch.count - 1 - ends[i]};
            LEVEL(finish_row)(job, first + i, edges);
        }
        if (row == first)
            LEVEL(long_row)(job, row++, &batch);
    }
}

#undef VECTOR
