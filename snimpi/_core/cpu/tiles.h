/* Dense products under AVX-512 for tall, thin operands, which BLAS would first copy.
 *
 * They work on words. A word is a float32, or a pair of bf16 that are neighbours along the axis that
 * is summed, which one instruction of AVX512-BF16 multiplies and adds in float32. */
#include <string.h>

#include "cpu/upcoming.h"

enum {
    TILE_ROWS = 4,
    TILE_COLUMNS = 64, /* and so of a panel */
    PANEL_DEPTH = 64,  /* words of a panel's column that stay in the first-level cache */
    TILED_BLOCK = 128, /* rows */
    SKIPPING_DEPTH = 32,
};

#ifdef __x86_64__
#include <immintrin.h>
#define WITH_BF16 __attribute__((target("avx512f,avx512vl,avx512bw,avx512bf16")))

static bool multiplies_words(enum simd_level level, bool bf16)
{
    return level == SIMD_AVX512 && (!bf16 || __builtin_cpu_supports("avx512bf16"));
}

/* Overwrites `panels` with so many rows as words: panels × depth × TILE_COLUMNS, padded by zeros. */
WITH_BF16 static void lay_out(struct rows rows, int64_t first, int64_t count, uint32_t *panels)
{
    /* Word k of `low` picks value k of an even row and of the odd one, and `high` picks values 16 + k. */
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i low = lanes | _mm512_slli_epi32(lanes, 16) | _mm512_set1_epi32(32 << 16);
    const __m512i high = _mm512_add_epi16(low, _mm512_set1_epi16(16));
    size_t depth = pieces((size_t)count, rows.bf16 ? 2 : 1);
    for (size_t d = 0; d < depth; d++) {
        const void *row = row_of(rows, first + (int64_t)(rows.bf16 ? 2 * d : d));
        for (size_t j = 0; j < rows.width; j += 32) {
            uint32_t used = ~0u >> (32 - at_most(32, rows.width - j));
            uint32_t *words = panels + (j / TILE_COLUMNS * depth + d) * TILE_COLUMNS + j % TILE_COLUMNS;
            if (rows.bf16) {
                const uint16_t *halves = (const uint16_t *)row + j;
                __m512i even = _mm512_maskz_loadu_epi16(used, halves);
                __m512i odd = _mm512_maskz_loadu_epi16(2 * d + 1 < (size_t)count ? used : 0, halves + rows.stride);
                _mm512_storeu_si512(words, _mm512_permutex2var_epi16(even, low, odd));
                _mm512_storeu_si512(words + 16, _mm512_permutex2var_epi16(even, high, odd));
            } else
                for (size_t k = 0; k < 32; k += 16)
                    _mm512_storeu_si512(words + k, _mm512_maskz_loadu_epi32((__mmask16)(used >> k), (const float *)row + j + k));
        }
    }
}

typedef int32_t word __attribute__((aligned(2), may_alias));

/* Row i has its word d at `words[i * across + d * down]`. Rows come in whole tiles. */
struct left {
    const word *words;
    size_t count, depth, across, down;
    bool bf16, mostly_zero;
};

/* One panel of `span` columns, which fill `vectors`. That and `bf16` are constants once inlined. */
WITH_BF16 ALWAYS_INLINE void tiles(int vectors, bool bf16, size_t span, struct left left, const uint32_t *panel,
                                   float *out, size_t stride, bool add, struct upcoming *next)
{
#define EACH_SUM                                                   \
    _Pragma("GCC unroll 4") for (size_t r = 0; r < TILE_ROWS; r++) \
        _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++)
#define USED (__mmask16)(i + r >= left.count ? 0 : v < vectors - 1 ? 0xffff : last)
    unsigned last = 0xffffu >> (16 * (size_t)vectors - span);
    for (size_t i = 0; i < left.count; i += TILE_ROWS) {
        __m512 sums[TILE_ROWS][TILE_COLUMNS / 16];
        fetch_some(next);
        EACH_SUM sums[r][v] = _mm512_maskz_loadu_ps(add ? USED : 0, out + (i + r) * stride + 16 * v);
        for (size_t d = 0; d < left.depth; d++)
            EACH_SUM {
                __m512i a = _mm512_set1_epi32(left.words[(i + r) * left.across + d * left.down]);
                __m512i b = _mm512_load_si512(panel + d * TILE_COLUMNS + 16 * v);
                if (bf16)
                    sums[r][v] = _mm512_dpbf16_ps(sums[r][v], (__m512bh)b, (__m512bh)a);
                else
                    sums[r][v] = _mm512_fmadd_ps((__m512)b, (__m512)a, sums[r][v]);
            }
        EACH_SUM _mm512_mask_storeu_ps(out + (i + r) * stride + 16 * v, USED, sums[r][v]);
    }
#undef USED
#undef EACH_SUM
}

#include "cpu/skipping_pairs.h"

/* Returns how many times a product stops to prefetch some of the next block. */
static size_t step_count(size_t rows, size_t depth, size_t width, bool mostly_zero)
{
    size_t skipping = skipping_columns(width, mostly_zero);
    return rows * pieces(depth, SKIPPING_DEPTH) * pieces(skipping, 2 * TILE_COLUMNS) +
           pieces(rows, TILE_ROWS) * pieces(depth, PANEL_DEPTH) * pieces(width - skipping, TILE_COLUMNS);
}

WITH_BF16 static void product(struct left left, const uint32_t *panels, size_t width, float *out, bool add,
                              struct upcoming *next)
{
    size_t done = skipping_product(left, panels, width, out, add, next);
    for (size_t j = done; j < width; j += TILE_COLUMNS)
        for (size_t d = 0; d < left.depth; d += PANEL_DEPTH) {
            struct left some = left;
            some.words += d * left.down;
            some.depth = at_most(PANEL_DEPTH, left.depth - d);
            size_t span = at_most(TILE_COLUMNS, width - j);
            const uint32_t *panel = panels + j * left.depth + d * TILE_COLUMNS;
            switch (2 * pieces(span, 16) + left.bf16) {
#define TILES(n, bf16) case 2 * n + bf16: tiles(n, bf16, span, some, panel, out + j, width, add || d, next); break;
                TILES(1, 0) TILES(2, 0) TILES(3, 0) TILES(4, 0) TILES(1, 1) TILES(2, 1) TILES(3, 1) TILES(4, 1)
#undef TILES
            }
        }
}

static struct upcoming after(struct rows a, struct rows b, int64_t first, size_t steps)
{
    return upcoming(row_of(a, first), TILED_BLOCK * a.stride * size_of(a), row_of(b, first),
                    TILED_BLOCK * b.stride * size_of(b), steps);
}

/* Overwrites `sums`, which stand for so many rows of `out`, with those of `rows` times the laid-out
 * weight, or adds. `buffer` starts as zeros. */
static void tiled_matmul(struct rows rows, int64_t first, int64_t count, uint32_t *buffer,
                         const uint32_t *weight, struct rows out, float *sums, bool add, bool mostly_zero)
{
    size_t bytes = rows.width * size_of(rows), depth = pieces(bytes, 4);
    struct left left = {row_of(rows, first), (size_t)count, depth, depth, 1, rows.bf16, mostly_zero};
    if (bytes % 4 || count % TILE_ROWS) {
        for (int64_t i = 0; i < count; i++)
            memcpy(buffer + (size_t)i * depth, row_of(rows, first + i), bytes);
        left.words = (const word *)buffer;
    }
    struct upcoming next = after(rows, out, first + count, step_count(left.count, depth, out.width, mostly_zero));
    product(left, weight, out.width, sums, add, &next);
}

/* Adds `left.T @ right`, over so many rows, to `out`. */
static void tiled_transposed_matmul(struct rows left, struct rows right, int64_t first, int64_t count,
                                    uint32_t *left_buffer, uint32_t *right_buffer, float *out, bool mostly_zero)
{
    size_t depth = pieces((size_t)count * size_of(left), 4);
    struct upcoming next = after(left, right, first + count, step_count(left.width, depth, right.width, mostly_zero));
    lay_out(left, first, count, left_buffer);
    lay_out(right, first, count, right_buffer);
    for (size_t i = 0; i < left.width; i += TILE_COLUMNS) {
        struct left panel = {(const word *)left_buffer + i * depth, at_most(TILE_COLUMNS, left.width - i),
                             depth, 1, TILE_COLUMNS, left.bf16, mostly_zero};
        product(panel, right_buffer, right.width, out + i * right.width, true, &next);
    }
}

#else
#define multiplies_words(level, bf16) false
#define lay_out(...) abort()
#define tiled_matmul(...) abort()
#define tiled_transposed_matmul(...) abort()
#endif
