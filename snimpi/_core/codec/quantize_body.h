/* `levels` has room for a row and three more values. */

ALWAYS_INLINE void LEVEL(pack)(const int32_t *levels, int width, int bits, uint8_t *restrict bytes)
{
    for (int at = 0; at < (width * bits + 7) / 8; at++) {
        int32_t byte = bits == 16 ? levels[at / 2] >> at % 2 * 8 : 0;
        for (int k = 0; k < 8 / bits; k++)
            byte |= levels[at * (8 / bits) + k] << k * bits;
        bytes[at] = (uint8_t)byte;
    }
}

ALWAYS_INLINE void LEVEL(unpack)(const uint8_t *bytes, int width, int bits, int32_t *restrict levels)
{
    for (int j = 0; bits == 16 && j < width; j++)
        levels[j] = (int32_t)load16(bytes + 2 * j);
    for (int at = 0; bits < 16 && at < (width * bits + 7) / 8; at++)
        for (int k = 0; k < 8 / bits; k++)
            levels[at * (8 / bits) + k] = bytes[at] >> k * bits & ((1 << bits) - 1);
}

/* `bits` is a constant in each copy of the call. */
#define FOR_BITS(name, from, to)                     \
    (bits == 2   ? LEVEL(name)(from, width, 2, to)   \
     : bits == 4 ? LEVEL(name)(from, width, 4, to)   \
     : bits == 8 ? LEVEL(name)(from, width, 8, to)   \
                 : LEVEL(name)(from, width, 16, to))

/* Overwrites the rows' records. */
static void LEVEL(quantize_rows)(const float *rows, const int32_t *index, struct quantized job,
                                 uint64_t key, int64_t first, int64_t last, int32_t *levels)
{
    int width = job.width;
    levels[width] = levels[width + 1] = levels[width + 2] = 0;
    for (int64_t i = first; i < last; i++) {
        const float *row = rows + (int64_t)index[i] * width;
        float low = INFINITY, high = -INFINITY, poison = 0; /* NaN if a value is not finite */
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : poison)
        for (int j = 0; j < width; j++) {
            low = row[j] < low ? row[j] : low;
            high = row[j] > high ? row[j] : high;
            poison += row[j] * 0;
        }
        int bits = job.bits[i];
        float top = (float)((1 << bits) - 1);
        uint8_t *record = job.message + job.places[i];
        store16(bfloat_outward(low, false), record);
        low = float_of(load16(record) << 16);
        store16(bfloat_outward(high / top - low / top + poison, true), record + 2);
        float step = float_of(load16(record + 2) << 16), per_step = step > 1e-37f ? 1 / step : 0;

        uint64_t draws = random_row(key, i);
#pragma omp simd
        for (int j = 0; j < width; j++) {
            float dither = (float)(int32_t)(random_bits(draws, (uint32_t)j) >> 8) * 0x1p-24f;
            float place = (row[j] - low) * per_step + dither;
            levels[j] = (int32_t)(place < top ? place : top);
        }
        FOR_BITS(pack, levels, record + RANGE_BYTES);
    }
}

/* Overwrites `out`. */
static void LEVEL(dequantize_rows)(struct quantized job, int64_t first, int64_t last, float *out,
                                   int32_t *levels)
{
    int width = job.width;
    for (int64_t i = first; i < last; i++) {
        const uint8_t *record = job.message + job.places[i];
        float low = float_of(load16(record) << 16), step = float_of(load16(record + 2) << 16);
        int bits = job.bits[i];
        FOR_BITS(unpack, record + RANGE_BYTES, levels);
#pragma omp simd
        for (int j = 0; j < width; j++)
            out[i * width + j] = low + step * (float)levels[j];
    }
}

#undef FOR_BITS
