typedef float LEVEL(vector) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define VECTOR(pointer) (*(LEVEL(vector) *)(pointer))

typedef uint32_t LEVEL(words) __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

/* Lanes from `first` on, of each in turn. */
ALWAYS_INLINE LEVEL(vector) LEVEL(interleaved)(LEVEL(vector) even, LEVEL(vector) odd, int first)
{
#ifdef __clang__
    LEVEL(vector) both;
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        both[j] = j % 2 ? odd[first + j / 2] : even[first + j / 2];
    return both;
#else /* GCC would move lane by lane */
    LEVEL(words) lanes = {0};
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        lanes[j] = (uint32_t)(j % 2 * LANES + first + j / 2);
    return __builtin_shuffle(even, odd, lanes);
#endif
}

/* `loads`, a value's `size` and `by_column` are constants once inlined. The last load starts at `last`,
 * overlapping the one before it where the width is no multiple of a load: both then hold the same sums.
 * A load of bf16 fills two sums, of its even and its odd columns, since a shift and a mask widen those. */
ALWAYS_INLINE void LEVEL(tile)(int loads, size_t size, bool by_column, size_t last, struct edges edges,
                               const char *rows, size_t width, float *out, bool add)
{
#define PLACE(v) ((v) == loads - 1 ? last : (size_t)(v) * LANES * 4 / size)
#define EACH_LOAD _Pragma("GCC unroll 8") for (int v = 0; v < loads; v++)
    const int ahead = LINES_AHEAD / ((loads * LANES * 4 + LINE_BYTES - 1) / LINE_BYTES);
    LEVEL(vector) sums[TILE_VECTORS] = {0}, odd[TILE_VECTORS] = {0};
    for (int64_t e = 0; e < edges.count; e++) {
        const char *coming = rows + (size_t)edges.columns[e + ahead] * width * size;
        fetch(coming, (size_t)loads * LANES * 4);
        if (loads < TILE_VECTORS * (int)size / 4) /* an odd width straddles one more line */
            fetch(coming + last * size + LANES * 4 - 1, 1);

        const char *row = rows + (size_t)edges.columns[e] * width * size;
        float weight = edges.weights[by_column ? edges.columns[e] : e];
        EACH_LOAD {
            LEVEL(words) words = *(const LEVEL(words) *)(row + PLACE(v) * size);
            sums[v] += weight * (LEVEL(vector))(size == 2 ? words << 16 : words);
            if (size == 2)
                odd[v] += weight * (LEVEL(vector))(words & 0xffff0000);
        }
    }
    EACH_LOAD {
        sums[v] *= edges.scale;
        odd[v] *= edges.scale;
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

ALWAYS_INLINE void LEVEL(sum_row)(struct edges edges, const char *rows, size_t size, bool by_column,
                                  size_t width, float *out, bool add)
{
    const size_t step = LANES * 4 / size, most = TILE_VECTORS * size / 4;
    if (width < step) {
        for (size_t column = 0; column < width; column++) {
            float sum = 0;
            for (int64_t e = 0; e < edges.count; e++) {
                const void *at = rows + ((size_t)edges.columns[e] * width + column) * size;
                float value = size == 2 ? widened(*(const uint16_t *)at) : *(const float *)at;
                sum += edges.weights[by_column ? edges.columns[e] : e] * value;
            }
            out[column] = edges.scale * sum + (add ? out[column] : 0.0f);
        }
        return;
    }
    for (size_t done = 0; done < width;) {
        size_t left = (width - done + step - 1) / step;
        /* Never leave one load over: it could overlap a tile that is already stored. */
        size_t loads = left <= most ? left : most - (left == most + 1);
        size_t last = loads == left ? width - done - step : (loads - 1) * step;
        switch (loads) {
#define TILE(n) case n: LEVEL(tile)(n, size, by_column, last, edges, rows + done * size, width, out + done, add); break;
            TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) TILE(7) TILE(8)
#undef TILE
        }
        done += loads * step;
    }
}

static void LEVEL(sum_edges)(const struct edges *edges, const struct spmm *job, float *out, bool add)
{
    switch (size_of(job->rows) + weighs_by_column(job)) {
#define KIND(size, by_column) \
    case size + by_column: LEVEL(sum_row)(*edges, job->rows.values, size, by_column, job->rows.width, out, add); break;
        KIND(2, false) KIND(2, true) KIND(4, false) KIND(4, true)
#undef KIND
    }
}

static void LEVEL(spmm_rows)(const struct spmm *job, int64_t row, int64_t last)
{
    const int64_t *starts = job->starts;
    const size_t kept = job->add ? job->out.width : 0;
    struct batch batch;
    int64_t ends[SPARSE_BLOCK + 1] = {0};
    ROW_BUFFER(buffer, job->out);
    while (row < last) {
        int64_t first = row;
        for (batch.count = 0; row < last && batch.count + starts[row + 1] - starts[row] <= BATCH; row++) {
            append(&batch, job, row, starts[row], starts[row + 1]);
            ends[row - first + 1] = batch.count;
        }
        memset(batch.columns + batch.count, 0, 4 * LINES_AHEAD);
        for (int64_t i = first; i < row; i++) {
            struct edges edges = edges_in(&batch, ends[i - first], ends[i - first + 1], job, i);
            if (job->add && !edges.count)
                continue;
            float *out = load(job->out, i, kept, buffer);
            LEVEL(sum_edges)(&edges, job, out, job->add);
            store(job->out, i, job->out.width, out);
        }
        if (row > first)
            continue;
        float *out = load(job->out, row, kept, buffer); /* a row that is longer than a batch */
        for (int64_t start = starts[row], stop; start < starts[row + 1]; start = stop) {
            stop = start + BATCH < starts[row + 1] ? start + BATCH : starts[row + 1];
            batch.count = 0;
            append(&batch, job, row, start, stop);
            memset(batch.columns + batch.count, 0, 4 * LINES_AHEAD);
            struct edges edges = edges_in(&batch, 0, batch.count, job, row);
            LEVEL(sum_edges)(&edges, job, out, job->add || start > starts[row]);
        }
        store(job->out, row++, job->out.width, out);
    }
}

#undef VECTOR
