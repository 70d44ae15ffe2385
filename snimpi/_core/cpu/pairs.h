/* Dense products by AVX512-BF16, whose one instruction multiplies pairs of bf16 and sums in float32.
 *
 * The two values of a pair are neighbours along the axis that is summed. */
#include <string.h>

#include "simd/rows.h"

enum {
    PAIR_PANEL = 64, /* columns */
    PAIR_DEPTH = 64, /* pairs of a panel that stay in the first-level cache */
    PAIR_ROWS = 4,   /* of a tile */
};

#ifdef __x86_64__
#include <immintrin.h>
#define WITH_BF16 __attribute__((target("avx512f,avx512vl,avx512bw,avx512bf16")))

static bool multiplies_pairs(enum simd_level level)
{
    return level == SIMD_AVX512 && __builtin_cpu_supports("avx512bf16");
}

/* Overwrites `panels` with so many bf16 rows, paired: panels × pairs × PAIR_PANEL, padded by zeros. */
WITH_BF16 static void pair_rows(struct rows rows, int64_t first, int64_t count, uint32_t *panels)
{
    size_t depth = (size_t)(count + 1) / 2;
    for (size_t d = 0; d < depth; d++) {
        const uint16_t *even = row_of(rows, first + 2 * (int64_t)d), *odd = even + rows.stride;
        for (size_t j = 0; j < rows.width; j += 16) {
            __mmask16 used = (__mmask16)((1u << at_most(16, rows.width - j)) - 1);
            __mmask16 odd_used = 2 * d + 1 < (size_t)count ? used : 0;
            __m512i low = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(used, even + j));
            __m512i high = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(odd_used, odd + j));
            uint32_t *place = panels + (j / PAIR_PANEL * depth + d) * PAIR_PANEL + j % PAIR_PANEL;
            _mm512_storeu_si512(place, low | _mm512_slli_epi32(high, 16));
        }
    }
}

/* Row i of the left operand has its pair d at `pairs[i * across + d * down]`. Rows come in whole tiles. */
struct left_pairs {
    const uint32_t *pairs;
    size_t count, across, down;
};

/* One panel of `span` columns, which fill `vectors`: a constant once inlined. */
WITH_BF16 ALWAYS_INLINE void pair_tiles(int vectors, size_t span, struct left_pairs left, size_t depth,
                                        const uint32_t *panel, float *out, size_t stride, bool add)
{
#define EACH_SUM                                                  \
    _Pragma("GCC unroll 4") for (size_t r = 0; r < PAIR_ROWS; r++) \
        _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++)
#define USED (__mmask16)(i + r >= left.count ? 0 : v < vectors - 1 ? 0xffff : last)
    unsigned last = 0xffffu >> (16 * (size_t)vectors - span);
    for (size_t i = 0; i < left.count; i += PAIR_ROWS) {
        __m512 sums[PAIR_ROWS][PAIR_PANEL / 16];
        EACH_SUM sums[r][v] = add ? _mm512_maskz_loadu_ps(USED, out + (i + r) * stride + 16 * v)
                                  : _mm512_setzero_ps();
        for (size_t d = 0; d < depth; d++)
            EACH_SUM sums[r][v] = _mm512_dpbf16_ps(
                sums[r][v], (__m512bh)_mm512_loadu_si512(panel + d * PAIR_PANEL + 16 * v),
                (__m512bh)_mm512_set1_epi32((int)left.pairs[(i + r) * left.across + d * left.down]));
        EACH_SUM _mm512_mask_storeu_ps(out + (i + r) * stride + 16 * v, USED, sums[r][v]);
    }
#undef USED
#undef EACH_SUM
}

WITH_BF16 static void pair_product(struct left_pairs left, size_t depth, const uint32_t *panels,
                                   size_t width, float *out, bool add)
{
    for (size_t j = 0; j < width; j += PAIR_PANEL)
        for (size_t d = 0; d < depth; d += PAIR_DEPTH) {
            struct left_pairs some = left;
            some.pairs += d * left.down;
            size_t span = at_most(PAIR_PANEL, width - j), deep = at_most(PAIR_DEPTH, depth - d);
            const uint32_t *panel = panels + j * depth + d * PAIR_PANEL;
            switch ((span + 15) / 16) {
#define TILES(n) case n: pair_tiles(n, span, some, deep, panel, out + j, width, add || d); break;
                TILES(1) TILES(2) TILES(3) TILES(4)
#undef TILES
            }
        }
}

/* Overwrites `out` with so many rows times the paired weight, or adds. `buffer` starts as zeros. */
static void pair_matmul(struct rows rows, int64_t first, int64_t count, uint32_t *buffer,
                        const uint32_t *weight, size_t width, float *out, bool add)
{
    size_t depth = (rows.width + 1) / 2;
    for (int64_t i = 0; i < count; i++)
        memcpy(buffer + (size_t)i * depth, row_of(rows, first + i), 2 * rows.width);
    pair_product((struct left_pairs){buffer, (size_t)count, depth, 1}, depth, weight, width, out, add);
}

/* Adds `left.T @ right`, over so many rows, to `out`. */
static void pair_transposed_matmul(struct rows left, struct rows right, int64_t first, int64_t count,
                                   uint32_t *left_buffer, uint32_t *right_buffer, float *out)
{
    size_t depth = (size_t)(count + 1) / 2;
    pair_rows(left, first, count, left_buffer);
    pair_rows(right, first, count, right_buffer);
    for (size_t i = 0; i < left.width; i += PAIR_PANEL) {
        struct left_pairs panel = {left_buffer + i * depth, at_most(PAIR_PANEL, left.width - i), 1, PAIR_PANEL};
        pair_product(panel, depth, right_buffer, right.width, out + i * right.width, true);
    }
}

#else
#define multiplies_pairs(level) false
#define pair_rows(...) abort()
#define pair_matmul(...) abort()
#define pair_transposed_matmul(...) abort()
#endif
