/* Rows that are mostly zero, packed so that an SpMM fetches fewer cache lines of each.
 *
 * A slot starts on a line, with a bit for each column, and goes on with the values that are not 0. */
#include "simd/rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { LINE_BYTES = 64, PACKED_WIDTH = 128 /* at most */, SLOT_HEAD = PACKED_WIDTH / 8 };

struct packed {
    const int32_t *slots; /* each row's first line, and one more; a row of zeros has none */
    char *lines;
    int typical; /* lines of a slot, which are prefetched */
};

/* For AVX2: where each of 8 lanes finds its value under a mask; negative for a zero. */
static _Alignas(32) int32_t expansions[256][8];

__attribute__((constructor)) static void list_expansions(void)
{
    for (int mask = 0; mask < 256; mask++)
        for (int lane = 0, taken = 0; lane < 8; lane++)
            expansions[mask][lane] = mask >> lane & 1 ? taken++ : -1;
}

#define SIMD_BODY "cpu/packed_body.h"
#include "simd/each_level.h"

#define count_lines(level, ...) SIMD_PICK(level, count_lines)(__VA_ARGS__)
#define pack_row(level, ...) SIMD_PICK(level, pack_row)(__VA_ARGS__)
