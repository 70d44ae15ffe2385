/* Rows shared out four columns to a thread, which moves them in one 16-byte access if it can. */
#pragma once
#include "bf16.cuh"

struct Four {
    float at[4];
};

/* Whether every row of these arrays starts on a multiple of 16 bytes. */
template <typename... Pointers> INLINE bool rows_aligned(int width, Pointers... arrays)
{
    return width % 4 == 0 && ((uint64_t)arrays | ...) % 16 == 0;
}

/* One thread's row and columns, in a launch of `rows * quads(width)` threads. */
struct Quad {
    int64_t row;
    int width, first, step;
    bool aligned;

    INLINE Quad(int width, bool aligned) : width(width), aligned(aligned)
    {
        int threads = (width + 3) / 4;
        row = thread_number() / threads;
        int place = (int)(thread_number() - row * threads);
        /* Either way, neighbouring threads touch neighbouring memory. */
        first = aligned ? 4 * place : place;
        step = aligned ? 1 : threads;
    }

    INLINE int column(int k) const { return first + k * step; }

    /* This thread's columns of row `number`; zeros past the row's end. */
    INLINE Four load(Values rows, int64_t number) const
    {
        int64_t start = number * width;
        if (aligned) {
            float4 values = rows.four(start + first);
            return {{values.x, values.y, values.z, values.w}};
        }
        Four values;
        for (int k = 0; k < 4; k++)
            values.at[k] = column(k) < width ? rows[start + column(k)] : 0.0f;
        return values;
    }

    INLINE void store(Values rows, int64_t number, Four values) const
    {
        int64_t start = number * width;
        if (aligned) {
            rows.set_four(start + first, make_float4(values.at[0], values.at[1], values.at[2], values.at[3]));
            return;
        }
        for (int k = 0; k < 4; k++)
            if (column(k) < width)
                rows.set(start + column(k), values.at[k]);
    }
};
