/* The tasks of tasks.py, each shared out among groups of neighbouring lanes. */
#pragma once
#include "common.cuh"

#ifndef IN_FLIGHT
#define IN_FLIGHT 4 /* rows that a thread asks for before it needs the first */
#endif

struct alignas(16) Task {
    int64_t start;
    int32_t length, row;
};

/* Each lane loads one entry, and passes it round. So all of a warp's lanes stay, and go on for as
 * long as its `longest` task. `lanes` is a power of two, and at least IN_FLIGHT. */
struct Group {
    int lanes, lane;
    int share; /* which of the task's groups this is */
    int longest;
    bool busy, piece;
    int64_t place; /* the result's row: among the pieces, or else in the matrix */
    Task task;

    INLINE Group(const int64_t *tasks, int64_t count, int64_t pieces, int shares, int lanes)
        : lanes(lanes), lane(lane_number() & (lanes - 1))
    {
        int64_t group = thread_number() >> __popc(lanes - 1), number = group / shares;
        share = (int)(group - number * shares), busy = number < count, piece = number < pieces;
        task = busy ? ((const Task *)tasks)[number] : Task{};
        place = piece ? number : task.row, longest = task.length;
        for (int distance = lanes; distance < WARP; distance *= 2)
            longest = max(longest, __shfl_xor_sync(WHOLE_WARP, longest, distance));
    }

    template <typename Number> INLINE Number of_lane(Number value, int from) const
    {
        return __shfl_sync(WHOLE_WARP, value, from, lanes);
    }

    INLINE float sum(float value) const
    {
        for (int distance = lanes / 2; distance; distance /= 2)
            value += __shfl_xor_sync(WHOLE_WARP, value, distance);
        return value;
    }
};
