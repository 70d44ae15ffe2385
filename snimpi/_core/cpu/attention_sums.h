/* The weighted sums of one batch, in tiles that stay in registers over all its edges. */
typedef float LEVEL(vector) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t LEVEL(mask) __attribute__((vector_size(4 * LANES)));

#define FLOATS LEVEL(vector)
#define VECTOR(pointer) (*(FLOATS *)(pointer))
#define TILE_VECTORS (LANES == 16 ? 8 : 4) /* backward, twice as many fill half the registers */

/* A vector of a row's values, from its column `at`. */
ALWAYS_INLINE FLOATS LEVEL(values_at)(bool bf16, const void *row, size_t at)
{
    if (!bf16)
        return VECTOR((const float *)row + at);
    const void *halves = (const uint16_t *)row + at;
#if LANES == 16 /* GCC would widen half a vector at a time */
    return (FLOATS)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)), 16);
#elif LANES == 8
    return (FLOATS)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)), 16);
#else
    typedef uint16_t narrow __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    typedef uint32_t wide __attribute__((vector_size(4 * LANES)));
    return (FLOATS)(__builtin_convertvector(*(const narrow *)halves, wide) << 16);
#endif
}

/* Σ own × sums, without the lanes that the last vector shares with the one before it. */
ALWAYS_INLINE float LEVEL(dot)(int vectors, size_t last, const float *own, const FLOATS *sums)
{
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    LEVEL(mask) lane;
    memcpy(&lane, numbers, sizeof lane);
    FLOATS dot = VECTOR(own + last) * sums[vectors - 1];
    dot = (FLOATS)((LEVEL(mask))dot & (lane >= (vectors - 1) * LANES - (int32_t)last));
#pragma GCC unroll 8
    for (int v = 0; v < vectors - 1; v++)
        dot += VECTOR(own + v * LANES) * sums[v];
    quad quads[(LANES + 3) / 4] = {0};
    memcpy(quads, &dot, sizeof dot);
    for (int i = 1; i < LANES / 4; i++)
        quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

/* `vectors` of each of `group` heads, from column `at`; the first four are constants once inlined.
 * A head's last vector starts at `last`, and may overlap the one before it. */
ALWAYS_INLINE void LEVEL(tile)(bool backward, bool bf16, int group, int vectors, size_t head, size_t at,
                               size_t last, const struct batch *batch, struct sums job)
{
#define EACH_VECTOR \
    _Pragma("GCC unroll 8") for (int k = 0; k < group * vectors; k++)
#define HEAD (head + (size_t)(k / vectors))
#define PLACE \
    ((size_t)(k / vectors) * job.head_width + \
     (k % vectors == vectors - 1 ? last : (size_t)(k % vectors) * LANES))
    FLOATS sums[8] = {0}, sloped[8] = {0};
    job.rows.bf16 = bf16;
    struct rows rows = from_column(job.rows, at);
    const float *shares = batch->shares + head, *slopes = batch->sloped + head;
    if (job.add) {
        EACH_VECTOR sums[k] = (backward ? 1 : batch->kept[HEAD]) * VECTOR(job.out + at + PLACE);
    }
    const int32_t *columns = batch->columns;
    const size_t bytes = ((size_t)(group - 1) * job.head_width + last + LANES) * size_of(rows);
    for (int e = 0, count = batch->count; e < count; e++, shares += job.heads, slopes += job.heads) {
        const char *row = row_of(rows, columns[e]), *coming = row_of(rows, columns[e + PREFETCH_ROWS]);
        fetch(coming, (size_t)(group * vectors) * LANES * size_of(rows));
        fetch(coming + bytes - 1, 1); /* an odd width straddles one more line */
        EACH_VECTOR {
            FLOATS values = LEVEL(values_at)(bf16, row, PLACE);
            sums[k] += shares[k / vectors] * values;
            if (backward)
                sloped[k] += slopes[k / vectors] * values;
        }
    }
    if (job.out) {
        EACH_VECTOR VECTOR(job.out + at + PLACE) = (backward ? 1 : batch->scale[HEAD]) * sums[k];
    }
    if (!backward)
        return;
#pragma GCC unroll 8
    for (int k = 0; k < group * vectors; k += vectors) {
        const float *own = job.own + at + (size_t)(k / vectors) * job.head_width;
        job.along_sloped[HEAD] += LEVEL(dot)(vectors, last, own, sloped + k);
        if (!job.out)
            job.along[HEAD] += LEVEL(dot)(vectors, last, own, sums + k);
    }
#undef EACH_VECTOR
#undef HEAD
#undef PLACE
}

/* A tile holds several narrow heads, or a piece of a wide one. */
ALWAYS_INLINE void LEVEL(sum_tiles)(bool backward, bool bf16, const struct batch *batch, struct sums job)
{
    size_t per_head = (job.head_width + LANES - 1) / LANES, group = TILE_VECTORS;
    for (size_t head = 0; head < job.heads; head += group) {
        while (group > 1 && (group * per_head > TILE_VECTORS || head + group > job.heads))
            group /= 2;
        for (size_t done = 0, left = per_head; left;) {
            /* Never leave one vector over: it could overlap a tile that is already stored. */
            size_t vectors = left <= TILE_VECTORS ? left : TILE_VECTORS - (left == TILE_VECTORS + 1);
            size_t last = vectors == left ? job.head_width - done - LANES : (vectors - 1) * LANES;
            size_t at = head * job.head_width + done;
            switch (group * 8 + vectors) {
#define TILE(g, n) \
    case g * 8 + n: \
        if (g * n <= TILE_VECTORS) \
            LEVEL(tile)(backward, bf16, g, n, head, at, last, batch, job); \
        break;
                TILE(1, 1) TILE(1, 2) TILE(1, 3) TILE(1, 4) TILE(1, 5) TILE(1, 6) TILE(1, 7)
                TILE(1, 8) TILE(2, 1) TILE(2, 2) TILE(2, 3) TILE(2, 4) TILE(4, 1) TILE(4, 2)
                TILE(8, 1)
#undef TILE
            }
            done += vectors * LANES, left -= vectors;
        }
    }
}

static void LEVEL(sum_forward)(const struct batch *batch, struct sums job)
{
    job.rows.bf16 ? LEVEL(sum_tiles)(false, true, batch, job) : LEVEL(sum_tiles)(false, false, batch, job);
}

static void LEVEL(sum_backward)(const struct batch *batch, struct sums job)
{
    job.rows.bf16 ? LEVEL(sum_tiles)(true, true, batch, job) : LEVEL(sum_tiles)(true, false, batch, job);
}

#undef TILE_VECTORS
#undef VECTOR
#undef FLOATS
