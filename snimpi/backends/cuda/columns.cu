/* Column slices: slice s of `count` x `length` x `width` values stands for the columns of `rows`
 * from `first + s * width` on. */
#include "common.cuh"

/* Where the value that this thread has in the slices lies in the rows. */
INLINE int64_t place_in_rows(int64_t length, int width, int first, int columns)
{
    int64_t line = thread_number() / width;
    return line % length * columns + first + line / length * width + thread_number() % width;
}

KERNEL split(const float *__restrict__ rows, float *__restrict__ slices, int64_t count,
             int64_t length, int width, int first, int columns)
{
    if (thread_number() < count * length * width)
        slices[thread_number()] = rows[place_in_rows(length, width, first, columns)];
}

KERNEL join(float *__restrict__ rows, const float *__restrict__ slices, int64_t count,
            int64_t length, int width, int first, int columns)
{
    if (thread_number() < count * length * width)
        rows[place_in_rows(length, width, first, columns)] = slices[thread_number()];
}
