typedef float LEVEL(lanes) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define VECTOR(pointer) (*(LEVEL(lanes) *)(pointer))

/* `vectors` is a constant once inlined. They cover `span` columns, so the last may overlap. */
ALWAYS_INLINE void LEVEL(panel_product)(int vectors, size_t span, struct factors thin,
                                        struct block full, float *out, bool add)
{
#define PLACE(v) ((v) == vectors - 1 ? span - LANES : (size_t)(v) * LANES)
#define EACH_VECTOR _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++)
    _Alignas(64) LEVEL(lanes) panel[DEPTH * PANEL_VECTORS];
    for (size_t k = 0; k < full.count; k++) {
        EACH_VECTOR panel[k * vectors + v] = VECTOR(full.values + k * full.width + PLACE(v));
    }
    for (size_t i = 0; i < thin.count; i++, out += full.width) {
        LEVEL(lanes) sums[PANEL_VECTORS] = {0};
        if (add) {
            EACH_VECTOR sums[v] = VECTOR(out + PLACE(v));
        }
        EACH_VECTOR __builtin_prefetch(out + ROWS_AHEAD * full.width + PLACE(v), 1);
        for (uint64_t mask = thin.masks[i]; mask; mask &= mask - 1) {
            size_t k = (size_t)__builtin_ctzll(mask);
            float factor = thin.values[i * thin.across + k * thin.down];
            EACH_VECTOR sums[v] += factor * panel[k * vectors + v];
        }
        EACH_VECTOR VECTOR(out + PLACE(v)) = sums[v];
    }
#undef EACH_VECTOR
#undef PLACE
}

/* `full` has at most DEPTH rows. */
static void LEVEL(masked_product)(struct factors thin, struct block full, float *out, bool add)
{
    size_t left = (full.width + LANES - 1) / LANES, done = 0;
    for (size_t panels = (left + PANEL_VECTORS - 1) / PANEL_VECTORS; panels; panels--) {
        size_t vectors = left / panels, span = panels > 1 ? vectors * LANES : full.width - done;
        switch (vectors) {
#define PANEL(n) case n: LEVEL(panel_product)(n, span, thin, full, out + done, add); break;
            PANEL(1) PANEL(2) PANEL(3) PANEL(4) PANEL(5) PANEL(6) PANEL(7) PANEL(8)
#undef PANEL
        }
        full.values += span;
        done += span;
        left -= vectors;
    }
}

/* A bit for each of up to 32 values that is not zero. A NaN is not. */
ALWAYS_INLINE uint64_t LEVEL(nonzero)(const float *values, int count)
{
    uint32_t mask = 0;
#pragma omp simd reduction(| : mask)
    for (int j = 0; j < count; j++)
        mask |= (uint32_t)(values[j] != 0) << j;
    return mask;
}

/* Overwrites `out` with `thin @ full`, or adds. `thin` has at most THIN_BLOCK rows. */
static void LEVEL(thin_times)(struct block thin, struct block full, float *out, bool add)
{
    uint64_t masks[THIN_BLOCK];
    for (size_t k = 0; k < thin.width; k += DEPTH) {
        size_t depth = at_most(DEPTH, thin.width - k);
        int low = (int)at_most(32, depth), high = (int)depth - low;
        for (size_t i = 0; i < thin.count; i++) {
            const float *row = thin.values + i * thin.width + k;
            masks[i] = depth == DEPTH /* constant counts are unrolled */
                           ? LEVEL(nonzero)(row, 32) | LEVEL(nonzero)(row + 32, 32) << 32
                           : LEVEL(nonzero)(row, low) | LEVEL(nonzero)(row + low, high) << 32;
        }
        LEVEL(masked_product)((struct factors){masks, thin.values + k, thin.count, thin.width, 1},
                              (struct block){full.values + k * full.width, depth, full.width}, out,
                              add || k);
    }
}

/* Adds `thin.T @ full` to `out`, for at most DEPTH rows and the first `columns` of `thin`. */
static void LEVEL(add_outer)(struct block thin, size_t columns, struct block full, float *out)
{
    enum { PADDED = THIN_BLOCK + 16 }; /* so that a column does not fall into one cache set */
    _Alignas(64) float values[DEPTH * PADDED];
    uint32_t halves[2][THIN_BLOCK] = {0};
    uint64_t masks[THIN_BLOCK];
    for (size_t k = 0; k < thin.count; k++) {
        const float *row = thin.values + k * thin.width;
#pragma omp simd
        for (size_t j = 0; j < columns; j++) {
            values[k * PADDED + j] = row[j];
            halves[k / 32][j] |= (uint32_t)(row[j] != 0) << k % 32;
        }
    }
    for (size_t j = 0; j < columns; j++)
        masks[j] = halves[0][j] | (uint64_t)halves[1][j] << 32;
    LEVEL(masked_product)((struct factors){masks, values, columns, 1, PADDED}, full, out, true);
}

/* Overwrites `out` with `thin.T @ full`. */
static void LEVEL(thin_outer_sum)(struct block thin, struct block full, float *out)
{
    memset(out, 0, sizeof *out * thin.width * full.width);
    for (size_t k = 0; k < thin.count; k += DEPTH) {
        size_t depth = at_most(DEPTH, thin.count - k);
        for (size_t j = 0; j < thin.width; j += THIN_BLOCK)
            LEVEL(add_outer)((struct block){thin.values + k * thin.width + j, depth, thin.width},
                             at_most(THIN_BLOCK, thin.width - j),
                             (struct block){full.values + k * full.width, depth, full.width},
                             out + j * full.width);
    }
}

#undef VECTOR
