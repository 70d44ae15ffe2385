/* Systematic sampling as in _core/codec/choice_body.h. A warp takes a chunk of one peer's rows. */
#include "codec_format.cuh"

constexpr int CHUNK = 512, HIGHEST_BAR = WARP * WARP * WARP - 1;

INLINE int64_t first_chunk(const int64_t *rows, int peer) { return rows[peer] / CHUNK + peer; }

struct Chunk {
    int peer = 0;
    int64_t first, count; /* of the peer's rows */
    int64_t begin, end;   /* among those */

    INLINE Chunk(const int64_t *rows, int peers)
    {
        for (int step = 1 << 20; step; step /= 2)
            if (peer + step < peers && first_chunk(rows, peer + step) <= warp_number())
                peer += step;
        first = rows[peer], count = rows[peer + 1] - first;
        begin = (warp_number() - first_chunk(rows, peer)) * CHUNK, end = min(begin + CHUNK, count);
    }
};

/* Overwrites `out`. */
KERNEL score(const float *__restrict__ rows, const int32_t *__restrict__ index,
             const float *__restrict__ forecast, const float *__restrict__ weights, int64_t count,
             int width, float *__restrict__ out)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    float sum = 0;
    for (int j = lane_number(); weights[i] != 0 && j < width; j += WARP) {
        float error = rows[(int64_t)index[i] * width + j] - forecast[i * width + j];
        sum += error * error;
    }
    sum = warp_sum(sum);
    if (lane_number() == 0)
        out[i] = weights[i] * sqrtf(sum);
}

/* Each lane tries a bar, `step` below the lane before; overwrites the chunk's `totals` of chance. */
KERNEL try_bars(const float *scores, const int64_t *rows, int peers, const int32_t *falls, int step,
                bool tracking, int64_t *totals)
{
    if (warp_number() >= first_chunk(rows, peers))
        return;
    Chunk chunk(rows, peers);
    int bar = HIGHEST_BAR - falls[chunk.peer] - lane_number() * step;
    int64_t total = 0;
    for (int64_t i = chunk.begin; i < chunk.end; i++)
        total += chance(chance_code(scores[chunk.first + i], bar, tracking));
    totals[thread_number()] = total;
}

/* Adds to `falls` the furthest of those whose chances still fit the peer's slots. */
KERNEL lower_bars(const int64_t *totals, const int64_t *rows, const int64_t *slots, int peers,
                  int step, int32_t *falls)
{
    int peer = (int)warp_number();
    if (peer >= peers)
        return;
    int64_t total = 0;
    for (int64_t chunk = first_chunk(rows, peer); chunk < first_chunk(rows, peer + 1); chunk++)
        total += totals[chunk * WARP + lane_number()];
    int fits = __popc(__ballot_sync(WHOLE_WARP, total <= (slots[peer + 1] - slots[peer]) * CERTAIN));
    if (lane_number() == 0)
        falls[peer] += (fits - 1) * step;
}

/* Overwrites the bitmaps, the records' chances and `chosen`. `totals` are those of step 1. */
KERNEL draw(const float *scores, const int64_t *rows, const int64_t *slots, const int64_t *marks,
            const int64_t *places, const int64_t *ids, int peers, const int32_t *falls,
            const int64_t *totals, uint64_t key, bool tracking, uint8_t *message, int32_t *chosen)
{
    Chunk chunk(rows, peers);
    if (chunk.begin >= chunk.count)
        return;
    int peer = chunk.peer, lane = lane_number();
    int64_t before = 0, total = 0;
    for (int64_t at = first_chunk(rows, peer) + lane; at < first_chunk(rows, peer + 1); at += WARP) {
        total += totals[at * WARP + falls[peer] % WARP];
        before += at < warp_number() ? totals[at * WARP + falls[peer] % WARP] : 0;
    }
    int64_t position = (int64_t)(random_row(~key, ids[slots[peer]]) % CERTAIN);
    int64_t spare = slots[peer + 1] - slots[peer] - (position + warp_sum(total)) / CERTAIN;
    position += warp_sum(before);

    for (int64_t i = chunk.begin + lane; i - lane < chunk.end; i += WARP) {
        bool inside = i < chunk.end;
        float score = inside ? scores[chunk.first + i] : 0;
        int code = chance_code(score, HIGHEST_BAR - falls[peer], tracking);
        int reach = chance(code);
        for (int distance = 1; distance < WARP; distance *= 2) {
            int below = __shfl_up_sync(WHOLE_WARP, reach, distance);
            reach += lane >= distance ? below : 0;
        }
        int64_t drawn_before = (position + reach - chance(code)) / CERTAIN;
        bool drawn = (position + reach) / CERTAIN > drawn_before;
        bool taken = inside && (drawn || i - drawn_before < spare);
        if (taken) {
            int64_t slot = slots[peer] + drawn_before + min(spare, i - drawn_before);
            message[places[slot]] = (uint8_t)(drawn ? code : NO_CHANCE);
            chosen[slot] = (int32_t)(chunk.first + i);
        }
        unsigned marked = __ballot_sync(WHOLE_WARP, taken);
        if (inside && lane % 8 == 0)
            message[marks[peer] + i / 8] = (uint8_t)(marked >> lane);
        position += __shfl_sync(WHOLE_WARP, reach, WARP - 1);
    }
}

/* Overwrites `chosen` with the rows that the bitmaps mark. */
KERNEL read_marks(const uint8_t *message, const int64_t *rows, const int64_t *slots,
                  const int64_t *marks, int peers, int32_t *chosen)
{
    Chunk chunk(rows, peers);
    if (chunk.begin >= chunk.count)
        return;
    const uint8_t *bitmap = message + marks[chunk.peer];
    int lane = lane_number(), before = 0;
    for (int64_t at = lane; at < chunk.begin / 8; at += WARP)
        before += __popc(bitmap[at]);
    int64_t slot = slots[chunk.peer] + warp_sum(before);
    for (int64_t i = chunk.begin + lane; i - lane < chunk.end; i += WARP) {
        bool taken = i < chunk.end && (bitmap[i / 8] >> i % 8 & 1);
        unsigned marked = __ballot_sync(WHOLE_WARP, taken);
        if (taken)
            chosen[slot + __popc(marked & ((1u << lane) - 1))] = (int32_t)(chunk.first + i);
        slot += __popc(marked);
    }
}
