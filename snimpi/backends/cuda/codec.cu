/* The twins of _core/codec/. A warp takes a row. */
#include "codec_rotation.cuh"
#include "codec_rounding.cuh"

/* Overwrites `out`. */
KERNEL score(const void *rows, bool rows_bf16, const int32_t *__restrict__ index,
             const void *forecast, bool forecast_bf16, const float *__restrict__ weights, int64_t count,
             int width, float *__restrict__ out)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    float sum = 0;
    for (int j = lane_number(); weights[i] != 0 && j < width; j += WARP) {
        float error = Values(rows, rows_bf16)[(int64_t)index[i] * width + j] -
                      Values(forecast, forecast_bf16)[i * width + j];
        sum += error * error;
    }
    sum = warp_sum(sum);
    if (lane_number() == 0)
        out[i] = weights[i] * sqrtf(sum);
}

INLINE float scale_of(uint32_t head) { return __uint_as_float(head >> CHANCE_BITS << SCALE_SHIFT); }

/* Leaves the record's values in the rotation's, turned back but not yet scaled. */
INLINE void read_direction(const uint8_t *record, int bits, Rotation &rotation)
{
    __syncwarp();
    for (int j = lane_number(); j < rotation.padded; j += WARP)
        rotation.values[j] = (float)(2 * field(record + HEAD_BYTES, j, bits) - ((1 << bits) - 1));
    rotation.backward();
}

/* Overwrites `payload` with the rounded values; returns the scale, short of the rotation's. */
INLINE float round_values(const float *values, int padded, int bits, float step, uint8_t *payload)
{
    int lane = lane_number(), top = (1 << bits) - 1;
    float energy = 0, agreement = 0;
    for (int j = lane; j < padded; j += WARP)
        energy += values[j] * values[j];
    energy = warp_sum(energy);
    float per_step = sqrtf((float)padded / energy) / step;
    for (int j = lane; j - lane < padded; j += WARP) {
        float value = j < padded ? values[j] : 0;
        int level = (int)fminf(fmaxf(value * per_step + (float)(1 << (bits - 1)), 0), (float)top);
        agreement += value * (float)(2 * level - top);
        store_field(level, j, bits, payload, padded * bits / 8);
    }
    return energy / warp_sum(agreement);
}

/* Completes the records that `draw` began, and adds their share to `forecast`. */
KERNEL encode(const void *rows, bool rows_bf16, const int32_t *index, uint16_t *forecast, const int32_t *chosen,
              const int64_t *places, const int64_t *ids, int64_t slots, int width, int padded,
              int bits, int rounds, int stages, float gain, uint64_t key, float *work, int warps,
              float step, uint8_t *message)
{
    int lane = lane_number();
    for (int64_t slot = warp_number(); warp_number() < warps && slot < slots; slot += warps) {
        uint8_t *record = message + places[slot];
        uint32_t head = record[0];
        if (head == NO_CHANCE) {
            for (int at = 1 + lane; at < HEAD_BYTES + padded * bits / 8; at += WARP)
                record[at] = 0;
            continue;
        }
        Values row = Values(rows, rows_bf16).from((int64_t)index[chosen[slot]] * width);
        uint16_t *guess = forecast + (int64_t)chosen[slot] * width;
        float *own = rotation_room(work, padded), unit = 0;
        Rotation rotation{padded, rounds, stages, random_row(key, ids[slot]), own, own + padded};
        for (int j = lane; j < width; j += WARP)
            own[j] = row[j] - widened(guess[j]), unit = fmaxf(unit, fabsf(own[j]));
        unit = warp_max(unit); /* dividing by it, no square overflows */
        for (int j = lane; j < padded; j += WARP)
            own[j] = j < width ? own[j] / unit : 0;

        rotation.forward();
        float scale = round_values(rotation.values, padded, bits, step, record + HEAD_BYTES);
        scale *= __uint_as_float((uint32_t)(127 - rounds * (stages + 3)) << 23);
        uint32_t dither = random_bits(rotation.draws, DRAW_SCALE) >> (32 - SCALE_SHIFT);
        uint32_t coded = isfinite(scale) ? __float_as_uint(scale * unit) + dither : MAGNITUDE;
        head |= coded >> SCALE_SHIFT << CHANCE_BITS;
        if (lane == 0)
            store16(head, record);

        read_direction(record, bits, rotation);
        float share = exact_multiply(gain, scale_of(head));
        for (int j = lane; share != 0 && j < width; j += WARP)
            guess[j] = changed(guess[j], exact_multiply(share, rotation.values[j]), (uint32_t)rotation.draws, j);
    }
}

/* Adds the corrections to `rows`; overwrites a row of any `renewed`. */
KERNEL decode(const uint8_t *message, const int32_t *chosen, const int64_t *places,
              const int64_t *ids, int64_t slots, int width, int padded, int bits, int rounds,
              int stages, float gain, uint64_t key, float *work, int warps, float use,
              bool tracking, uint16_t *rows, uint16_t *renewed)
{
    for (int64_t slot = warp_number(); warp_number() < warps && slot < slots; slot += warps) {
        const uint8_t *record = message + places[slot];
        float *own = rotation_room(work, padded);
        uint16_t *row = rows + (int64_t)chosen[slot] * width;
        Rotation rotation{padded, rounds, stages, random_row(key, ids[slot]), own, own + padded};
        read_direction(record, bits, rotation);
        int odds = chance(record[0] & NO_CHANCE);
        float scale = scale_of(load16(record)), share = exact_multiply(gain, scale);
        float boost = exact_multiply(use, scale);
        if (!tracking)
            boost = odds ? boost * ((float)CERTAIN / (float)odds) : 0;
        for (int j = lane_number(); j < width; j += WARP) {
            auto corrected = [&](float by) {
                return changed(row[j], exact_multiply(by, rotation.values[j]), (uint32_t)rotation.draws, j);
            };
            if (renewed)
                renewed[slot * width + j] = share != 0 ? corrected(share) : row[j];
            if (share != 0)
                row[j] = corrected(boost);
        }
    }
}

/* Adds to `forecast` each row's move. The owner, who has `rows`, first writes it into the message,
 * and afterwards overwrites `scores`. */
KERNEL move(const void *rows, bool rows_bf16, const int32_t *index, uint16_t *forecast, const int64_t *places,
            const int32_t *peers, const float *masses, const int64_t *shapes, const float *weights,
            int64_t count, int width, uint64_t key, uint8_t *message, float *scores)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    Rounded mean(message + shapes[2 * peers[i]], SHAPE_BITS);
    Rounded direction(message + shapes[2 * peers[i] + 1], SHAPE_BITS);
    Values row = Values(rows, rows_bf16).from(rows ? (int64_t)index[i] * width : 0);
    uint16_t *guess = forecast + i * width;
    uint32_t dither = (uint32_t)random_row(key, places[i] - shapes[2 * peers[i]]);
    float along = 0, left = 0;
    for (int j = lane_number(); rows && j < width; j += WARP)
        along += (row[j] - widened(guess[j]) - masses[i] * mean[j]) * direction[j];
    uint32_t code = rows ? coded_move(warp_sum(along)) : message[places[i]];
    for (int j = lane_number(); j < width; j += WARP) {
        float own = exact_multiply(move_of(code), direction[j]);
        guess[j] = changed(guess[j], exact_add(exact_multiply(masses[i], mean[j]), own), dither, j);
        float error = rows ? row[j] - widened(guess[j]) : 0;
        left += error * error;
    }
    left = warp_sum(left);
    if (rows && lane_number() == 0)
        message[places[i]] = (uint8_t)code, scores[i] = weights[i] * sqrtf(left);
}

/* Overwrites the rows' records. */
KERNEL quantize(const float *rows, const int32_t *index, const uint8_t *row_bits,
                const int64_t *places, int64_t count, int width, uint64_t key, uint8_t *message)
{
    int64_t i = warp_number();
    if (i < count)
        store_rounded(rows + (int64_t)index[i] * width, width, row_bits[i], random_row(key, i),
                      message + places[i]);
}

/* Overwrites `out`. */
KERNEL dequantize(const uint8_t *message, const uint8_t *row_bits, const int64_t *places,
                  int64_t count, int width, float *out)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    Rounded row(message + places[i], row_bits[i]);
    for (int j = lane_number(); j < width; j += WARP)
        out[i * width + j] = row[j];
}

/* Overwrites `out`. */
KERNEL pick(const int64_t *starts, const int32_t *columns, const float *values, const int32_t *index,
            const float *scales, const void *rows, bool rows_bf16, int64_t count, int width, float *out)
{
    int64_t i = thread_number() / width, j = thread_number() % width;
    if (i >= count)
        return;
    float sum = 0;
    for (int64_t e = starts[index[i]]; e < starts[index[i] + 1]; e++)
        sum += values[e] * Values(rows, rows_bf16)[(int64_t)columns[e] * width + j];
    out[thread_number()] = scales[i] * sum;
}

/* Adds to `out`. */
KERNEL add_along(const float *rows, const float *dots, int64_t count, float *out)
{
    int64_t i = thread_number();
    if (i < count && dots[1] != 0)
        out[i] += dots[0] / dots[1] * rows[i];
}
