typedef float LEVEL(vector) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define VECTOR(pointer) (*(LEVEL(vector) *)(pointer))

/* `vectors` is a constant once inlined. The last vector starts at `last`, overlapping the one
 * before it where the width is no multiple of LANES: both then hold the same sums. */
ALWAYS_INLINE void LEVEL(tile)(int vectors, size_t last, struct edges edges, const float *rows,
                               size_t width, float *out, bool add)
{
#define PLACE(v) ((v) == vectors - 1 ? last : (size_t)(v) * LANES)
    LEVEL(vector) sums[TILE_VECTORS] = {0};
    if (add) {
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++)
            sums[v] = VECTOR(out + PLACE(v));
    }
    for (int64_t e = 0; e < edges.count; e++) {
        int64_t soon = e + PREFETCH_EDGES < edges.readable ? e + PREFETCH_EDGES : edges.readable;
        const float *coming = rows + (size_t)edges.columns[soon] * width;
#pragma GCC unroll 8
        for (int at = 0; at < vectors * LANES; at += LINE_FLOATS)
            __builtin_prefetch(coming + at);
        if (vectors < TILE_VECTORS) /* an odd width straddles one more line */
            __builtin_prefetch(coming + last + LANES - 1);

        const float *row = rows + (size_t)edges.columns[e] * width;
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++)
            sums[v] += edges.values[e] * VECTOR(row + PLACE(v));
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++)
        VECTOR(out + PLACE(v)) = sums[v];
#undef PLACE
}

ALWAYS_INLINE void LEVEL(sum_row)(struct edges edges, const float *rows, size_t width, float *out,
                                  bool add)
{
    if (width < LANES) {
        for (size_t column = 0; column < width; column++) {
            float sum = add ? out[column] : 0.0f;
            for (int64_t e = 0; e < edges.count; e++)
                sum += edges.values[e] * rows[(size_t)edges.columns[e] * width + column];
            out[column] = sum;
        }
        return;
    }
    for (size_t done = 0; done < width;) {
        size_t left = (width - done + LANES - 1) / LANES;
        /* Never leave one vector over: it could overlap a tile that is already stored. */
        size_t vectors = left <= TILE_VECTORS ? left : TILE_VECTORS - (left == TILE_VECTORS + 1);
        size_t last = vectors == left ? width - done - LANES : (vectors - 1) * LANES;
        switch (vectors) {
#define TILE(n) case n: LEVEL(tile)(n, last, edges, rows + done, width, out + done, add); break;
            TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) TILE(7) TILE(8)
#undef TILE
        }
        done += vectors * LANES;
    }
}

static void LEVEL(sum_present)(struct spmm job, struct edges all, float *out)
{
    int32_t columns[PRESENT_BATCH];
    float values[PRESENT_BATCH];
    int64_t e = 0;
    do {
        int64_t kept = 0;
        for (; e < all.count && kept < PRESENT_BATCH; e++) {
            columns[kept] = all.columns[e];
            values[kept] = all.values[e];
            kept += job.present[all.columns[e]] != 0;
        }
        struct edges batch = {columns, values, kept, kept - 1};
        if (kept || !job.add)
            LEVEL(sum_row)(batch, job.rows, job.width, out, job.add);
        job.add = true;
    } while (e < all.count);
}

static void LEVEL(spmm_rows)(struct spmm job, int64_t first, int64_t last)
{
    for (int64_t row = first; row < last; row++) {
        int64_t start = job.starts[row];
        struct edges edges = {job.columns + start, job.values + start, job.starts[row + 1] - start,
                              job.entries - 1 - start};
        float *out = job.out + (size_t)row * job.out_stride;
        if (job.present)
            LEVEL(sum_present)(job, edges, out);
        else if (edges.count || !job.add)
            LEVEL(sum_row)(edges, job.rows, job.width, out, job.add);
    }
}

#undef VECTOR
