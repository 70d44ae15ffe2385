/* CSR matrix times dense rows. Each sum has one owner and a fixed order, so runs repeat. */
#include "quad.cuh"

constexpr int IN_FLIGHT = 4; /* rows that a thread asks for before it needs the first */

INLINE Four add_edges(Four sums, Quad quad, int64_t start, int count,
                      const int32_t *__restrict__ columns, const float *__restrict__ values,
                      const float *__restrict__ rows, const uint8_t *__restrict__ present)
{
    for (int done = 0; done < count; done += IN_FLIGHT) {
        int sources[IN_FLIGHT];
        float weights[IN_FLIGHT];
        Four loaded[IN_FLIGHT];
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++) {
            sources[e] = done + e < count ? columns[start + done + e] : -1;
            weights[e] = done + e < count ? values[start + done + e] : 0.0f;
        }
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++) {
            bool counts = sources[e] >= 0 && (!present || present[sources[e]]);
            loaded[e] = counts ? quad.load(rows, sources[e]) : Four{};
        }
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++)
            for (int k = 0; k < 4; k++)
                sums.at[k] += weights[e] * loaded[e].at[k];
    }
    return sums;
}

/* Overwrites `out` or adds to it, but for rows longer than `longest`. Those come first, in pieces
 * given as (start, count), whose sums overwrite `partial`. */
KERNEL spmm(const int64_t *__restrict__ starts, const int32_t *__restrict__ columns,
            const float *__restrict__ values, const float *__restrict__ rows,
            const uint8_t *__restrict__ present, float *__restrict__ out, int64_t count, int width,
            bool add, int longest, const int64_t *__restrict__ pieces, int64_t piece_count,
            float *__restrict__ partial)
{
    Quad quad(width, rows_aligned(width, rows, out, partial));
    bool piece = quad.row < piece_count;
    int64_t task = piece ? quad.row : quad.row - piece_count;
    if (!piece && task >= count)
        return;
    int64_t start = piece ? pieces[2 * task] : starts[task];
    int64_t edges = piece ? pieces[2 * task + 1] : starts[task + 1] - start;
    if (edges > longest || (add && !edges))
        return;

    Four sums = add && !piece ? quad.load(out, task) : Four{};
    /* The same call twice, so that each copy of the loop is compiled for its kind of load. */
    if (quad.aligned)
        sums = add_edges(sums, {width, true}, start, (int)edges, columns, values, rows, present);
    else
        sums = add_edges(sums, {width, false}, start, (int)edges, columns, values, rows, present);
    quad.store(piece ? partial : out, task, sums);
}

/* Overwrites each long row of `out` with the sum of its pieces, or adds that. */
KERNEL join_pieces(const float *__restrict__ partial, const int64_t *__restrict__ first_piece,
                   const int64_t *__restrict__ long_rows, float *__restrict__ out, int64_t count,
                   int width, bool add)
{
    Quad quad(width, rows_aligned(width, partial, out));
    if (quad.row >= count)
        return;
    Four sums = add ? quad.load(out, long_rows[quad.row]) : Four{};
    for (int64_t piece = first_piece[quad.row]; piece < first_piece[quad.row + 1]; piece++) {
        Four part = quad.load(partial, piece);
        for (int k = 0; k < 4; k++)
            sums.at[k] += part.at[k];
    }
    quad.store(out, long_rows[quad.row], sums);
}
