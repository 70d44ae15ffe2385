/* Systematic sampling as in _core/codec/choice_body.h. A block takes a peer. */
#include "block.cuh"
#include "codec_format.cuh"

constexpr int GRADES = 1 << (31 - GRADE_SHIFT), BARS = 1 << 15;

/* A warp's stretch of its peer's rows, which begins on a multiple of WARP. */
struct Stretch {
    int64_t first;  /* the peer's first row */
    int begin, end; /* counted from there */

    INLINE Stretch(const int64_t *rows) : first(rows[blockIdx.x])
    {
        int64_t count = rows[blockIdx.x + 1] - first;
        int64_t length = (count + blockDim.x - 1) / blockDim.x * WARP;
        begin = (int)min(own_warp() * length, count), end = (int)min(begin + length, count);
    }
};

/* The lowest bar at which the chances of the block's rows add up to no more than `slots`. */
INLINE int lowest_bar(const float *scores, Stretch own, int64_t slots, bool tracking)
{
    __shared__ int counts[GRADES];
    for (int grade = threadIdx.x; grade < GRADES; grade += blockDim.x)
        counts[grade] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = own.begin + lane_number(); i < own.end; i += WARP)
        atomicAdd(counts + grade_of(scores[i]), 1); /* a count is the same in any order */
    __syncthreads();
    int bar = BARS - 1;
    for (int step = BARS / 2; step; step /= 2) {
        int64_t total = 0;
        for (int grade = threadIdx.x; grade < GRADES; grade += blockDim.x)
            if (counts[grade])
                total += (int64_t)counts[grade] * chance(chance_code(grade, bar - step, tracking));
        bar -= block_sum(total).total <= slots * CERTAIN ? step : 0;
    }
    return bar;
}

/* Overwrites the bitmaps, the records' chances and `chosen`. */
KERNEL choose(const float *__restrict__ scores, const int64_t *rows, const int64_t *slots,
              const int64_t *marks, const int64_t *places, const int64_t *ids, int record_bytes,
              uint64_t key, bool tracking, uint8_t *message, int32_t *chosen)
{
    Stretch own(rows);
    int64_t first_slot = slots[blockIdx.x], slot_count = slots[blockIdx.x + 1] - first_slot, sum = 0;
    uint8_t *bitmap = message + marks[blockIdx.x], *records = message + places[first_slot];
    scores += own.first, chosen += first_slot;
    int lane = lane_number(), bar = lowest_bar(scores, own, slot_count, tracking);
#pragma unroll 4
    for (int i = own.begin + lane; i < own.end; i += WARP)
        sum += chance(chance_code(grade_of(scores[i]), bar, tracking));
    BlockSum chances = block_sum(sum);
    int64_t position = (int64_t)(random_row(~key, ids[first_slot]) % CERTAIN);
    int spare = (int)(slot_count - (position + chances.total) / CERTAIN);
    position += chances.before;

    float next = own.begin + lane < own.end ? scores[own.begin + lane] : 0;
    for (int i = own.begin + lane; i - lane < own.end; i += WARP) {
        int code = chance_code(grade_of(next), bar, tracking), reach = chance(code);
        next = i + WARP < own.end ? scores[i + WARP] : 0;
        for (int distance = 1; distance < WARP; distance *= 2) {
            int below = __shfl_up_sync(WHOLE_WARP, reach, distance);
            reach += lane >= distance ? below : 0;
        }
        int drawn_before = (int)((position + reach - chance(code)) / CERTAIN);
        bool drawn = (position + reach) / CERTAIN > drawn_before;
        bool taken = i < own.end && (drawn || i - drawn_before < spare);
        if (taken) {
            int64_t slot = drawn_before + min(spare, i - drawn_before);
            records[slot * record_bytes] = (uint8_t)(drawn ? code : NO_CHANCE);
            chosen[slot] = (int32_t)(own.first + i);
        }
        unsigned marked = __ballot_sync(WHOLE_WARP, taken);
        if (i < own.end && lane % 8 == 0)
            bitmap[i / 8] = (uint8_t)(marked >> lane);
        position += __shfl_sync(WHOLE_WARP, reach, WARP - 1);
    }
}

/* Overwrites `chosen` with the rows that the bitmaps mark. */
KERNEL read_marks(const uint8_t *__restrict__ message, const int64_t *rows, const int64_t *slots,
                  const int64_t *marks, int32_t *__restrict__ chosen)
{
    Stretch own(rows);
    const uint8_t *bitmap = message + marks[blockIdx.x];
    int lane = lane_number(), count = 0;
    for (int i = own.begin + 8 * lane; i < own.end; i += 8 * WARP)
        count += __popc(bitmap[i / 8]);
    int64_t slot = slots[blockIdx.x] + block_sum(count).before;
    for (int i = own.begin + lane; i - lane < own.end; i += WARP) {
        bool taken = i < own.end && (bitmap[i / 8] >> i % 8 & 1);
        unsigned marked = __ballot_sync(WHOLE_WARP, taken);
        if (taken)
            chosen[slot + __popc(marked & ((1u << lane) - 1))] = (int32_t)(own.first + i);
        slot += __popc(marked);
    }
}
