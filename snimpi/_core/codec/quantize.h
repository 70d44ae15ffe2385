/* Stochastic rounding of each row between its own extremes. */
#include "codec/format.h"

struct quantized {
    const uint8_t *bits;   /* per row: 2, 4, 8 or 16 */
    const int64_t *places; /* each row's first byte */
    uint8_t *message;
    int width;
};

/* The nearest bfloat16 that is no smaller, or no larger. */
ALWAYS_INLINE uint32_t bfloat_outward(float value, bool up)
{
    uint32_t bits = bits_of(value);
    return (bits >> 16) + ((bits & 0xffff) && up == (value > 0));
}

#define SIMD_BODY "codec/quantize_body.h"
#include "simd/each_level.h"

#define quantize_rows(level, ...) SIMD_PICK(level, quantize_rows)(__VA_ARGS__)
#define dequantize_rows(level, ...) SIMD_PICK(level, dequantize_rows)(__VA_ARGS__)
