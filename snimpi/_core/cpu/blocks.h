/* Widens and narrows blocks of rows around a dense product, while they are in the cache. */
#include "simd/rows.h"

#define SIMD_BODY "cpu/blocks_body.h"
#include "simd/each_level.h"

#define load_block(level, ...) SIMD_PICK(level, load_block)(__VA_ARGS__)
#define store_block(level, ...) SIMD_PICK(level, store_block)(__VA_ARGS__)
