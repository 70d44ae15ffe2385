/* Corrections to a forecast: choose rows by their error, rotate, round and scale. */
#include "codec/format.h"

/* Eight lanes at every level, so that all of them add the same values in the same order. */
typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(32), aligned(4), may_alias));

#define LANES_OF(type, x, a, b, c, d, e, f, g, h) (type){x[a], x[b], x[c], x[d], x[e], x[f], x[g], x[h]}

enum { PREFETCH_ROWS = 4 };

ALWAYS_INLINE void prefetch_row(const float *row, int width)
{
    for (int at = 0; at < width + 15; at += 16)
        __builtin_prefetch(row + at);
}

#define SIMD_BODY "codec/rotation_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/choice_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/corrections_body.h"
#include "simd/each_level.h"
#define SIMD_BODY "codec/moves_body.h"
#include "simd/each_level.h"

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
