/* A record holds a row's rotated error as odd integers, `bits` each, and the scale that makes them
 * an unbiased estimate of it. Slots are coded LANES at a time, and the last slot fills spare lanes.
 * `work` has room for twice as many padded rows. */

#define SLOT(first, lane) ((first) + (lane) < last ? (first) + (lane) : last - 1)

ALWAYS_INLINE struct LEVEL(batch) LEVEL(batch_of)(struct layout layout, struct code code, int64_t first,
                                                  int64_t last, float *work)
{
    uint32_t low[LANES], high[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t draws = random_row(code.key, layout.ids[SLOT(first, lane)]);
        low[lane] = (uint32_t)draws, high[lane] = (uint32_t)(draws >> 32);
    }
    return (struct LEVEL(batch)){(floats *)work, (floats *)work + code.padded, *(words *)low, *(words *)high};
}

/* Divides each row by its largest size, so that no square overflows, and returns those sizes. */
ALWAYS_INLINE floats LEVEL(to_units)(floats *values, int width)
{
    int32_t largest[LANES] = {0}; /* as bits, among which NaN is the largest of all */
    for (int j = 0; j < width; j++) {
        integers sizes = (integers)values[j] & INT32_MAX;
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            largest[lane] = sizes[lane] > largest[lane] ? sizes[lane] : largest[lane];
    }
    floats units = *(floats *)largest, per_unit = 1 / units;
    for (int j = 0; j < width; j++)
        values[j] *= per_unit;
    return units;
}

/* Rounds `values` in place and into `payload`, 16 bits a lane; returns the scales, short of the rotation's. */
ALWAYS_INLINE floats LEVEL(round_values)(floats *values, struct code code, integers *payload)
{
    floats squares[4] = {0}, agreement = {0}, per_step;
    for (int j = 0; j < code.padded; j += 4)
        EACH(k, 4) squares[k] += values[j + k] * values[j + k];
    floats energy = (squares[0] + squares[1]) + (squares[2] + squares[3]);
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++)
        per_step[lane] = sqrtf((float)code.padded / energy[lane]) / code.step;
    int32_t top = (1 << code.bits) - 1;
    for (int at = 0; at < code.padded * code.bits / 16; at++) {
        integers packed = {0};
        for (int shift = 0; shift < 16; shift += code.bits, values++) {
            floats place = *values * per_step + (float)(1 << (code.bits - 1));
            integers level = __builtin_convertvector(place, integers);
            level &= level > 0;
            level = (level | (level > top)) & top;
            floats rounded = __builtin_convertvector(2 * level - top, floats);
            agreement += *values * rounded;
            *values = rounded, packed |= level << shift;
        }
        payload[at] = packed;
    }
    return energy / agreement;
}

/* Overwrites `out`, which may be `guess`, with that forecast plus a share of the direction. */
ALWAYS_INLINE void LEVEL(correct)(const uint16_t *guess, float share, const float *direction,
                                  uint32_t dither, int width, uint16_t *out)
{
#define CORRECTED(at) LEVEL(changed)(guess, share * *(const floats *)(direction + at), dither, at, width)
    int last = LEVEL(last_of)(width);
    floats end = CORRECTED(last);
    for (int at = 0; at < last; at += LANES)
        LEVEL(write)(CORRECTED(at), out, at, width);
    LEVEL(write)(end, out, last, width);
#undef CORRECTED
}

/* Completes the records that `choose_rows` began, and adds their share to `forecast`. */
static void LEVEL(encode_slots)(struct rows rows, const int32_t *index, uint16_t *forecast,
                                const int32_t *chosen, struct layout layout, struct code code,
                                int64_t first, int64_t last, uint8_t *message, float *work)
{
    const int width = code.width, end = LEVEL(last_of)(width);
    for (; first < last; first += LANES) {
        struct LEVEL(batch) batch = LEVEL(batch_of)(layout, code, first, last, work);
        for (int lane = 0; lane < LANES; lane++) {
            int64_t i = chosen[SLOT(first, lane)], soon = chosen[SLOT(first + LANES, lane)];
            prefetch_row(row_of(rows, index[soon]), width * (int)size_of(rows));
            prefetch_row(forecast + soon * width, 2 * width);
            const void *row = row_of(rows, index[i]);
            float *error = (float *)batch.room + lane * code.padded;
            memset(error + code.padded - 16, 0, 16 * sizeof *error);
            for (int at = 0; at < end; at += LANES)
                *(floats *)(error + at) = LEVEL(error)(row, rows.bf16, forecast + i * width, at, width);
            *(floats *)(error + end) = LEVEL(error)(row, rows.bf16, forecast + i * width, end, width);
        }
        for (int v = 0; v < code.padded / LANES; v++)
            LEVEL(transpose)(batch.room + v, code.padded / LANES, batch.values + v * LANES, 1);
        floats units = LEVEL(to_units)(batch.values, width);
        LEVEL(rotate)(&batch, &code);
        integers *payload = (integers *)batch.room;
        floats scales = LEVEL(round_values)(batch.values, code, payload);
        scales *= float_of((uint32_t)(127 - code.rounds * (code.stages + 3)) << 23);
        words coded = (words)(scales * units) + (LEVEL(draw)(&batch, DRAW_SCALE) >> (32 - SCALE_SHIFT));
        for (int lane = 0; lane < LANES && first + lane < last; lane++) {
            uint8_t *record = message + layout.places[first + lane];
            uint32_t scale = isfinite(units[lane]) ? coded[lane] : INT32_MAX;
            uint32_t kept = record[0] == NO_CHANCE ? 0 : UINT32_MAX;
            store16((scale & kept) >> SCALE_SHIFT << CHANCE_BITS | record[0], record);
            for (int at = 0; at < code.padded * code.bits / 16; at++)
                store16((uint32_t)payload[at][lane] & kept, record + HEAD_BYTES + 2 * at);
        }

        LEVEL(unrotate)(&batch, &code);
        for (int lane = 0; lane < LANES && first + lane < last; lane++) {
            uint16_t *guess = forecast + (int64_t)chosen[first + lane] * width;
            float share = code.gain * scale_of(message + layout.places[first + lane]);
            if (share != 0)
                LEVEL(correct)(guess, share, (float *)batch.values + lane * code.padded, batch.low[lane], width, guess);
        }
    }
}

/* Adds the corrections to `rows`; overwrites a row of any `renewed`. */
static void LEVEL(decode_slots)(const uint8_t *message, const int32_t *chosen, struct layout layout,
                                struct code code, int64_t first, int64_t last, uint16_t *rows,
                                uint16_t *renewed, float *work)
{
    const int width = code.width, top = (1 << code.bits) - 1, pieces = code.padded * code.bits / 16;
    for (; first < last; first += LANES) {
        struct LEVEL(batch) batch = LEVEL(batch_of)(layout, code, first, last, work);
        for (int lane = 0; lane < LANES; lane++) {
            prefetch_row(rows + (int64_t)chosen[SLOT(first, lane)] * width, 2 * width);
            const uint8_t *payload = message + layout.places[SLOT(first, lane)] + HEAD_BYTES;
            for (int at = 0; at < pieces; at++)
                ((uint32_t *)batch.room)[at * LANES + lane] = load16(payload + 2 * at);
        }
        floats *values = batch.values;
        for (int at = 0; at < pieces; at++)
            for (int shift = 0; shift < 16; shift += code.bits)
                *values++ = __builtin_convertvector(2 * ((integers)batch.room[at] >> shift & top) - top, floats);

        LEVEL(unrotate)(&batch, &code);
        for (int lane = 0; lane < LANES && first + lane < last; lane++) {
            const uint8_t *record = message + layout.places[first + lane];
            const float *direction = (float *)batch.values + lane * code.padded;
            uint16_t *row = rows + (int64_t)chosen[first + lane] * width;
            float share = code.gain * scale_of(record), boost = code.use * scale_of(record);
            if (renewed && share != 0)
                LEVEL(correct)(row, share, direction, batch.low[lane], width, renewed + (first + lane) * width);
            else if (renewed)
                memcpy(renewed + (first + lane) * width, row, 2 * (size_t)width);
            if (!code.tracking)
                boost *= (float)CERTAIN / (float)chance(record[0] & NO_CHANCE);
            if (share != 0)
                LEVEL(correct)(row, boost, direction, batch.low[lane], width, row);
        }
    }
}

#undef SLOT
