/* The product of tiles.h for bf16 after ReLU and dropout, where over half of the left words are two zeros.
 * One row at a time takes two panels, whose sums are enough to hide the instruction's latency. */

/* Sets a bit of each row's mask for each of its words that is not zero. */
WITH_BF16 ALWAYS_INLINE void mark_words(struct left left, uint32_t *masks)
{
    const __m512i sizes = _mm512_set1_epi32(0x7fff7fff);
    for (size_t i = 0; i < left.count && left.down == 1; i++) {
        uint32_t used = ~0u >> (32 - left.depth);
        __m512i low = _mm512_maskz_loadu_epi32((__mmask16)used, left.words + i * left.across);
        __m512i high = _mm512_maskz_loadu_epi32((__mmask16)(used >> 16), left.words + i * left.across + 16);
        masks[i] = _mm512_test_epi32_mask(low, sizes) | (uint32_t)_mm512_test_epi32_mask(high, sizes) << 16;
    }
    for (size_t i = 0; i < left.count && left.down != 1; i += 16) {
        __m512i bits = {0};
        for (size_t d = 0; d < left.depth; d++) {
            __mmask16 set = _mm512_test_epi32_mask(_mm512_loadu_si512(left.words + i + d * left.down), sizes);
            bits = _mm512_mask_or_epi32(bits, set, bits, _mm512_set1_epi32((int)(1u << d)));
        }
        _mm512_storeu_si512(masks + i, bits);
    }
}

/* `span` columns, which fill `vectors`, a constant once inlined. The second panel lies `apart` from the first. */
WITH_BF16 ALWAYS_INLINE void skipping_rows(int vectors, size_t span, struct left left, const uint32_t *masks,
                                           const uint32_t *panel, size_t apart, float *out, size_t stride, bool add,
                                           struct upcoming *next)
{
#define EACH_SUM _Pragma("GCC unroll 8") for (int v = 0; v < vectors; v++)
#define USED (__mmask16)(v < vectors - 1 ? 0xffff : 0xffffu >> (16 * (size_t)vectors - span))
    for (size_t i = 0; i < left.count; i++, out += stride) {
        __m512 sums[8];
        fetch_some(next);
        EACH_SUM sums[v] = _mm512_maskz_loadu_ps(add ? USED : 0, out + 16 * v);
        for (uint32_t mask = masks[i]; mask; mask &= mask - 1) {
            size_t d = (size_t)__builtin_ctz(mask);
            __m512i a = _mm512_set1_epi32(left.words[i * left.across + d * left.down]);
            EACH_SUM {
                __m512i b = _mm512_load_si512(panel + v / 4 * apart + d * TILE_COLUMNS + v % 4 * 16);
                sums[v] = _mm512_dpbf16_ps(sums[v], (__m512bh)b, (__m512bh)a);
            }
        }
        EACH_SUM _mm512_mask_storeu_ps(out + 16 * v, USED, sums[v]);
    }
#undef USED
#undef EACH_SUM
}

/* Returns how many columns skip zeros. The last ones are left to the tiles if they are too few.
 * So are all on a Zen 5, where multiplying a zero costs less than finding it. */
static size_t skipping_columns(size_t width, bool mostly_zero)
{
    size_t rest = width % (2 * TILE_COLUMNS);
    if (!mostly_zero || is_zen5())
        return 0;
    return rest > 80 ? width : width - rest;
}

/* Returns how many columns it has done. */
WITH_BF16 static size_t skipping_product(struct left left, const uint32_t *panels, size_t width, float *out, bool add,
                                         struct upcoming *next)
{
    size_t done = skipping_columns(width, left.mostly_zero);
    uint32_t masks[TILED_BLOCK];
    for (size_t d = 0; done && d < left.depth; d += SKIPPING_DEPTH) {
        struct left some = left;
        some.words += d * left.down;
        some.depth = at_most(SKIPPING_DEPTH, left.depth - d);
        mark_words(some, masks);
        for (size_t j = 0; j < done; j += 2 * TILE_COLUMNS) {
            size_t span = at_most(2 * TILE_COLUMNS, done - j), apart = left.depth * TILE_COLUMNS;
            const uint32_t *panel = panels + j * left.depth + d * TILE_COLUMNS;
            switch (pieces(span, 16)) {
#define ROWS(n) case n: skipping_rows(n, span, some, masks, panel, apart, out + j, width, add || d, next); break;
                ROWS(6) ROWS(7) ROWS(8)
#undef ROWS
            }
        }
    }
    return done;
}
