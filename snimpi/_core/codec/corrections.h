/* Corrections to a forecast: choose rows by their error, rotate, round and scale. */
#include "codec/format.h"
#include "simd/rows.h"

#define floats LEVEL(floats)
#define integers LEVEL(integers)
#define words LEVEL(words)
#define halves LEVEL(halves)
#define NUMBERS (*(const integers *)(const int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

enum { PREFETCH_ROWS = 8 };

ALWAYS_INLINE void prefetch_row(const void *row, int bytes)
{
    for (int at = 0; at < bytes + LINE_BYTES - 1; at += LINE_BYTES)
        __builtin_prefetch((const char *)row + at, 0, 2);
}

#define SIMD_BODY "codec/lanes_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/rotation_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/choice_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/corrections_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/moves_body.h"
#include "simd/each_level.h"
#undef halves
#undef words
#undef integers
#undef floats

#define move_rows(level, ...) SIMD_PICK(level, move_rows)(__VA_ARGS__)
#define score_rows(level, ...) SIMD_PICK(level, score_rows)(__VA_ARGS__)
#define choose_rows(level, ...) SIMD_PICK(level, choose_rows)(__VA_ARGS__)
#define encode_slots(level, ...) SIMD_PICK(level, encode_slots)(__VA_ARGS__)
#define decode_slots(level, ...) SIMD_PICK(level, decode_slots)(__VA_ARGS__)

/* Overwrites a peer's slots in `chosen` with the rows that its bitmap marks. */
static void read_marks(struct layout layout, int64_t peer, const uint8_t *message, int32_t *chosen)
{
    const uint8_t *marks = message + layout.marks[peer];
    int64_t first = layout.rows[peer], count = layout.rows[peer + 1] - first;
    int64_t slot = layout.slots[peer], end = layout.slots[peer + 1];
    for (int64_t i = 0; i < count && slot < end; i++) {
        chosen[slot] = (int32_t)(first + i);
        slot += marks[i / 8] >> i % 8 & 1;
    }
}
