/* The next block's rows, fetched a little at a time while a product works on this block's. */
#ifndef SNIMPI_UPCOMING_H
#define SNIMPI_UPCOMING_H

#include "simd/rows.h"

struct upcoming {
    const char *at[2], *end[2];
    size_t lines[2]; /* per step */
};

/* The so many bytes at each of two places, within so many steps. They need not exist. */
ALWAYS_INLINE struct upcoming upcoming(const void *a, size_t a_bytes, const void *b, size_t b_bytes, size_t steps)
{
    size_t step = LINE_BYTES * (steps ? steps : 1);
    return (struct upcoming){{a, b},
                             {(const char *)a + a_bytes, (const char *)b + b_bytes},
                             {(a_bytes + step - 1) / step, (b_bytes + step - 1) / step}};
}

ALWAYS_INLINE void fetch_some(struct upcoming *next)
{
    for (int k = 0; k < 2; k++) {
        const char *at = next->at[k];
        for (size_t line = 0; line < next->lines[k] && at < next->end[k]; line++, at += LINE_BYTES)
            __builtin_prefetch(at, 0, 2);
        next->at[k] = at;
    }
}

ALWAYS_INLINE size_t pieces(size_t size, size_t piece) { return (size + piece - 1) / piece; }

#endif
