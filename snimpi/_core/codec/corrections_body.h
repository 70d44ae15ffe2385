/* A record holds a row's rotated error as odd integers, `bits` each, and the scale that makes them
 * an unbiased estimate of it. `work` has room for two padded rows. */

#define FIELDS(bits) ((integers){0, 1, 2, 3, 0, 1, 2, 3} * (bits))
#define SUM(x) (((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7])))

/* Rounds `values` in place and into `payload`; returns the scale, short of the rotation's. */
ALWAYS_INLINE float LEVEL(round_values)(floats *values, struct code code, int bits,
                                        uint8_t *payload)
{
    floats squares = {0}, agreement = {0};
    for (int v = 0; v < code.padded / 8; v++)
        squares += values[v] * values[v];
    float energy = SUM(squares), per_step = sqrtf((float)code.padded / energy) / code.step;
    int32_t top = (1 << bits) - 1;
    for (int v = 0; v < code.padded / 8; v++) {
        floats place = values[v] * per_step + (float)(1 << (bits - 1));
        integers level = __builtin_convertvector(place, integers);
        level &= level > 0;
        level = (level | (level > top)) & top;
        floats rounded = __builtin_convertvector(2 * level - top, floats);
        agreement += values[v] * rounded;
        values[v] = rounded;
        level <<= FIELDS(bits);
        level |= LANES_OF(integers, level, 1, 0, 3, 2, 5, 4, 7, 6);
        level |= LANES_OF(integers, level, 2, 3, 0, 1, 6, 7, 4, 5);
        uint64_t word = (uint32_t)level[0] | (uint64_t)(uint32_t)level[4] << 4 * bits;
        memcpy(payload + v * bits, &word, (size_t)bits);
    }
    return energy / SUM(agreement);
}

/* The record's values, rotated back but not yet scaled. */
ALWAYS_INLINE const float *LEVEL(direction)(const uint8_t *record, struct code code, int bits,
                                            uint64_t draws, floats *work)
{
    int32_t top = (1 << bits) - 1;
    for (int v = 0; v < code.padded / 8; v++) {
        uint64_t word = 0;
        memcpy(&word, record + HEAD_BYTES + v * bits, (size_t)bits);
        int32_t low = (int32_t)word, high = (int32_t)(word >> 4 * bits);
        integers level = (integers){low, low, low, low, high, high, high, high} >> FIELDS(bits);
        work[v] = __builtin_convertvector(2 * (level & top) - top, floats);
    }
    LEVEL(unrotate)(work, &code, draws);
    return (const float *)work;
}

ALWAYS_INLINE float LEVEL(scale_of)(const uint8_t *record)
{
    return float_of(load16(record) >> CHANCE_BITS << SCALE_SHIFT);
}

ALWAYS_INLINE void LEVEL(encode)(const float *row, float *restrict forecast, struct code code,
                                 int bits, uint64_t draws, uint8_t *record, floats *work)
{
    float *error = (float *)work;
    int32_t largest = 0; /* as bits, among which NaN is the largest of all */
    work[code.padded / 8 - 2] = work[code.padded / 8 - 1] = (floats){0};
    for (int j = 0; j < code.width; j++) {
        error[j] = row[j] - forecast[j];
        int32_t size = (int32_t)(bits_of(error[j]) & INT32_MAX);
        largest = size > largest ? size : largest;
    }
    float unit = float_of((uint32_t)largest), per_unit = 1 / unit; /* so that no square overflows */
    for (int v = 0; v < code.padded / 8; v++)
        work[v] *= per_unit;

    LEVEL(rotate)(work, &code, draws);
    float scale = LEVEL(round_values)(work, code, bits, record + HEAD_BYTES);
    scale *= float_of((uint32_t)(127 - code.rounds * (code.stages + 3)) << 23);
    uint32_t dither = random_bits(draws, DRAW_SCALE) >> (32 - SCALE_SHIFT);
    uint32_t coded = isfinite(unit) ? bits_of(scale * unit) + dither : INT32_MAX;
    store16(coded >> SCALE_SHIFT << CHANCE_BITS | record[0], record);

    LEVEL(unrotate)(work, &code, draws);
    const float *direction = (const float *)work;
    float share = code.gain * LEVEL(scale_of)(record);
    for (int j = 0; j < code.width; j++)
        forecast[j] += share * direction[j];
}

ALWAYS_INLINE void LEVEL(decode)(const uint8_t *record, struct code code, int bits, uint64_t draws,
                                 float *restrict row, float *restrict renewed, floats *work)
{
    const float *direction = LEVEL(direction)(record, code, bits, draws, work);
    float scale = LEVEL(scale_of)(record), share = code.gain * scale, boost = code.use * scale;
    if (!code.tracking)
        boost *= (float)CERTAIN / (float)chance(record[0] & NO_CHANCE);
    for (int j = 0; renewed && j < code.width; j++)
        renewed[j] = row[j] + share * direction[j];
    for (int j = 0; j < code.width; j++)
        row[j] += boost * direction[j];
}

/* `bits` is a constant in each copy of the call. */
#define FOR_BITS(call) (code.bits == 1 ? call(1) : code.bits == 2 ? call(2) : code.bits == 4 ? call(4) : call(8))

/* Completes the records that `choose_rows` began, and adds their share to `forecast`. */
static void LEVEL(encode_slots)(const float *rows, const int32_t *index, float *forecast,
                                const int32_t *chosen, struct layout layout, struct code code,
                                int64_t first, int64_t last, uint8_t *message, float *work)
{
    for (int64_t slot = first; slot < last; slot++) {
        int64_t i = chosen[slot], soon = chosen[slot + PREFETCH_ROWS < last ? slot + PREFETCH_ROWS : slot];
        prefetch_row(rows + (int64_t)index[soon] * code.width, code.width);
        prefetch_row(forecast + soon * code.width, code.width);
        uint8_t *record = message + layout.places[slot];
        if (record[0] == NO_CHANCE) {
            memset(record + 1, 0, (size_t)(HEAD_BYTES - 1 + code.padded / 8 * code.bits));
            continue;
        }
#define ENCODE(bits)                                                                             \
    LEVEL(encode)(rows + (int64_t)index[i] * code.width, forecast + i * code.width, code, bits, \
                  random_row(code.key, layout.ids[slot]), record, (floats *)work)
        FOR_BITS(ENCODE);
#undef ENCODE
    }
}

/* Adds the corrections to `rows`; overwrites a row of any `renewed`. */
static void LEVEL(decode_slots)(const uint8_t *message, const int32_t *chosen, struct layout layout,
                                struct code code, int64_t first, int64_t last, float *rows,
                                float *renewed, float *work)
{
    for (int64_t slot = first; slot < last; slot++) {
        int64_t i = chosen[slot], soon = chosen[slot + PREFETCH_ROWS < last ? slot + PREFETCH_ROWS : slot];
        prefetch_row(rows + soon * code.width, code.width);
        if (message[layout.places[slot]] == NO_CHANCE) {
            if (renewed)
                memcpy(renewed + slot * code.width, rows + i * code.width, code.width * sizeof *rows);
            continue;
        }
#define DECODE(bits)                                                                              \
    LEVEL(decode)(message + layout.places[slot], code, bits, random_row(code.key, layout.ids[slot]), \
                  rows + i * code.width, renewed ? renewed + slot * code.width : NULL, (floats *)work)
        FOR_BITS(DECODE);
#undef DECODE
    }
}

#undef FOR_BITS
#undef SUM
#undef FIELDS
