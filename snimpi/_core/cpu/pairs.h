/* Scores of pairs of rows, and how many candidates outscore a pair. */
#include "simd/exp.h"

enum { PAIRS_AHEAD = 12 };

#define SIMD_BODY "cpu/pairs_body.h"
#include "simd/each_level.h"

#define dot_products(level, ...) SIMD_PICK(level, dot_products)(__VA_ARGS__)
#define exponentials(level, ...) SIMD_PICK(level, exponentials)(__VA_ARGS__)
#define halves_above(level, ...) SIMD_PICK(level, halves_above)(__VA_ARGS__)
