/* CSR matrix times dense rows. Each sum has one owner and a fixed order, so runs repeat. */
#include "quad.cuh"
#include "tasks.cuh"

/* Every load is of 16 aligned bytes. If rows are SHIFTED against those, a lane's four values begin
 * up to three columns early. It sums these apart, and hands them to the lane before at the end;
 * the last lane of a group is there only for that. */
template <bool SHIFTED>
INLINE void multiply(Group group, const int32_t *__restrict__ columns,
                     const float *__restrict__ values, const float *__restrict__ rows,
                     const uint8_t *__restrict__ present, int width, bool add, float *out)
{
    constexpr int EARLY = SHIFTED ? 3 : 0;
    int first = 4 * (group.share * (group.lanes - SHIFTED) + group.lane);
    unsigned offset = (unsigned)((uint64_t)rows / sizeof(float));
    float sums[EARLY + 4] = {};
    for (int done = 0; done < group.longest; done += group.lanes) {
        int source = -1;
        float weight = 0;
        if (done + group.lane < group.task.length) {
            source = columns[group.task.start + done + group.lane];
            weight = values[group.task.start + done + group.lane];
            source = present && !present[source] ? -1 : source;
        }
        for (int from = 0; from < min(group.lanes, group.longest - done); from += IN_FLIGHT) {
            float4 loaded[IN_FLIGHT];
            int shifts[IN_FLIGHT];
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; e++) {
                int row = group.of_lane(source, from + e);
                shifts[e] = SHIFTED ? (int)((offset + (unsigned)row * (unsigned)width) % 4) : 0;
                loaded[e] = make_float4(0, 0, 0, 0);
                if (row >= 0 && first - shifts[e] < width)
                    loaded[e] = __ldg((const float4 *)(rows + (int64_t)row * width + (first - shifts[e])));
            }
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; e++) {
                float factor = group.of_lane(weight, from + e);
                float four[] = {loaded[e].x, loaded[e].y, loaded[e].z, loaded[e].w};
#pragma unroll
                for (int shift = 0; shift <= EARLY; shift++)
                    for (int k = 0; k < 4; k++) {
                        float &sum = sums[EARLY - shift + k];
                        sum = shift == shifts[e] ? fmaf(factor, four[k], sum) : sum;
                    }
            }
        }
    }
    for (int k = 0; k < EARLY; k++)
        sums[4 + k] += __shfl_down_sync(WHOLE_WARP, sums[k], 1);
    if (!group.busy || first >= width || group.lane == group.lanes - SHIFTED)
        return;
    out += group.place * width + first;
    if constexpr (SHIFTED) {
        for (int k = 0; k < 4; k++)
            if (first + k < width)
                out[k] = sums[EARLY + k] + (add ? out[k] : 0.0f);
    } else {
        float4 old = add ? *(const float4 *)out : make_float4(0, 0, 0, 0);
        *(float4 *)out = make_float4(old.x + sums[0], old.y + sums[1], old.z + sums[2], old.w + sums[3]);
    }
}

/* Overwrites `out` or adds to it; pieces overwrite `partial`. A group takes a tile of columns. */
KERNEL spmm(const int64_t *tasks, int64_t count, int64_t pieces, int tiles, int lanes,
            const int32_t *columns, const float *values, const float *rows, const uint8_t *present,
            int width, bool add, float *out, float *partial)
{
    Group group(tasks, count, pieces, tiles, lanes);
    multiply<false>(group, columns, values, rows, present, width, add && !group.piece,
                    group.piece ? partial : out);
}

/* The same, for any width and address. */
KERNEL spmm_shifted(const int64_t *tasks, int64_t count, int64_t pieces, int tiles, int lanes,
                    const int32_t *columns, const float *values, const float *rows,
                    const uint8_t *present, int width, bool add, float *out, float *partial)
{
    Group group(tasks, count, pieces, tiles, lanes);
    multiply<true>(group, columns, values, rows, present, width, add && !group.piece,
                   group.piece ? partial : out);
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
