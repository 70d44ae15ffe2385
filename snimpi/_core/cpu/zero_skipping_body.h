typedef float LEVEL(lanes) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define VECTOR(pointer) (*(LEVEL(lanes) *)(pointer))

/* `vectors` is a constant once inlined. They cover `span` columns, so the last may overlap. */
ALWAYS_INLINE void LEVEL(panel_product)(int vectors, size_t span, struct factors sparse,
                                        struct block full, float *out, bool add)
{
#define PLACE(v) ((v) == vectors - 1 ? span - LANES : (size_t)(v) * LANES)
#define EACH_VECTOR _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++)
    _Alignas(64) LEVEL(lanes) panel[DEPTH * PANEL_VECTORS];
    for (size_t k = 0; k < full.count; k++) {
        EACH_VECTOR panel[k * vectors + v] = VECTOR(full.values + k * full.width + PLACE(v));
    }
    for (size_t i = 0; i < sparse.count; i++, out += full.width) {
        LEVEL(lanes) sums[PANEL_VECTORS] = {0};
        if (add) {
            EACH_VECTOR sums[v] = VECTOR(out + PLACE(v));
        }
        fetch_some(sparse.next);
        for (uint64_t mask = sparse.masks[i]; mask; mask &= mask - 1) {
            size_t k = (size_t)__builtin_ctzll(mask);
            float factor = sparse.values[i * sparse.across + k * sparse.down];
            EACH_VECTOR sums[v] += factor * panel[k * vectors + v];
        }
        EACH_VECTOR VECTOR(out + PLACE(v)) = sums[v];
    }
#undef EACH_VECTOR
#undef PLACE
}

/* `full` has at most DEPTH rows. */
static void LEVEL(masked_product)(struct factors sparse, struct block full, float *out, bool add)
{
    size_t left = (full.width + LANES - 1) / LANES, done = 0;
    for (size_t panels = (left + PANEL_VECTORS - 1) / PANEL_VECTORS; panels; panels--) {
        size_t vectors = left / panels, span = panels > 1 ? vectors * LANES : full.width - done;
        switch (vectors) {
#define PANEL(n) case n: LEVEL(panel_product)(n, span, sparse, full, out + done, add); break;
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

/* Overwrites `out` with `sparse @ full`, or adds. `sparse` has at most ROW_BLOCK rows. */
static void LEVEL(sparse_matmul)(struct block sparse, struct block full, float *out, bool add)
{
    uint64_t masks[ROW_BLOCK];
    size_t inputs = sparse.count * sparse.width, outputs = sparse.count * full.width;
    size_t steps = sparse.count * pieces(sparse.width, DEPTH) * pieces(full.width, PANEL_VECTORS * LANES);
    struct upcoming next = upcoming(sparse.values + inputs, 4 * inputs, out + outputs, 4 * outputs, steps);
    for (size_t k = 0; k < sparse.width; k += DEPTH) {
        size_t depth = at_most(DEPTH, sparse.width - k);
        int low = (int)at_most(32, depth), high = (int)depth - low;
        for (size_t i = 0; i < sparse.count; i++) {
            const float *row = sparse.values + i * sparse.width + k;
            masks[i] = depth == DEPTH /* constant counts are unrolled */
                           ? LEVEL(nonzero)(row, 32) | LEVEL(nonzero)(row + 32, 32) << 32
                           : LEVEL(nonzero)(row, low) | LEVEL(nonzero)(row + low, high) << 32;
        }
        LEVEL(masked_product)((struct factors){masks, sparse.values + k, sparse.count, sparse.width, 1, &next},
                              (struct block){full.values + k * full.width, depth, full.width}, out,
                              add || k);
    }
}

/* Adds `sparse.T @ full` to `out`, for at most DEPTH rows and the first `columns` of `sparse`. */
static void LEVEL(add_transposed)(struct block sparse, size_t columns, struct block full, float *out,
                                  struct upcoming *next)
{
    enum { PADDED = ROW_BLOCK + 16 }; /* so that a column does not fall into one cache set */
    _Alignas(64) float values[DEPTH * PADDED];
    uint32_t halves[2][ROW_BLOCK] = {0};
    uint64_t masks[ROW_BLOCK];
    for (size_t k = 0; k < sparse.count; k++) {
        const float *row = sparse.values + k * sparse.width;
#pragma omp simd
        for (size_t j = 0; j < columns; j++) {
            values[k * PADDED + j] = row[j];
            halves[k / 32][j] |= (uint32_t)(row[j] != 0) << k % 32;
        }
    }
    for (size_t j = 0; j < columns; j++)
        masks[j] = halves[0][j] | (uint64_t)halves[1][j] << 32;
    LEVEL(masked_product)((struct factors){masks, values, columns, 1, PADDED, next}, full, out, true);
}

/* Adds `sparse.T @ full` to `out`. */
static void LEVEL(sparse_transposed_matmul)(struct block sparse, struct block full, float *out)
{
    for (size_t k = 0; k < sparse.count; k += DEPTH) {
        size_t depth = at_most(DEPTH, sparse.count - k);
        struct upcoming next = upcoming(sparse.values + (k + depth) * sparse.width, 4 * depth * sparse.width,
                                        full.values + (k + depth) * full.width, 4 * depth * full.width,
                                        sparse.width * pieces(full.width, PANEL_VECTORS * LANES));
        for (size_t j = 0; j < sparse.width; j += ROW_BLOCK)
            LEVEL(add_transposed)((struct block){sparse.values + k * sparse.width + j, depth, sparse.width},
                             at_most(ROW_BLOCK, sparse.width - j),
                             (struct block){full.values + k * full.width, depth, full.width},
                             out + j * full.width, &next);
    }
}

#undef VECTOR
