/* CSR matrix times dense rows. Each sum has one owner and a fixed order, so runs repeat. */
#include "quad.cuh"
#include "tasks.cuh"

/* An entry's weight is the product of these, each null for all 1. A scale of 0 drops the entry. */
struct Entries {
    const int32_t *columns;
    const float *values, *row_scale, *column_scale;
    const uint8_t *present;
};

/* Every load is of four aligned values. If rows are SHIFTED against those, a lane's values begin
 * up to three columns early. It sums these apart, and hands them to the lane before at the end;
 * the last lane of a group is there only for that. */
template <bool SHIFTED, bool BF16>
INLINE void multiply(Group group, Entries entries, const void *rows, int width, bool add, Values out)
{
    constexpr int EARLY = SHIFTED ? 3 : 0;
    int first = 4 * (group.share * (group.lanes - SHIFTED) + group.lane);
    unsigned offset = (unsigned)((uint64_t)rows / (BF16 ? 2 : 4));
    float row_scale = entries.row_scale && group.busy ? entries.row_scale[group.task.row] : 1.0f;
    float sums[EARLY + 4] = {};
    for (int done = 0; done < group.longest; done += group.lanes) {
        int source = -1;
        float weight = 0;
        if (done + group.lane < group.task.length) {
            int64_t at = group.task.start + done + group.lane;
            source = entries.columns[at];
            float scale = entries.column_scale ? entries.column_scale[source] : 1.0f;
            weight = scale * (entries.values ? row_scale * entries.values[at] : row_scale);
            source = scale == 0 || (entries.present && !entries.present[source]) ? -1 : source;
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
                    loaded[e] = Values(rows, BF16).four((int64_t)row * width + (first - shifts[e]));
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
    out = out.from(group.place * width + first);
    if constexpr (SHIFTED) {
        for (int k = 0; k < 4; k++)
            if (first + k < width)
                out.set(k, sums[EARLY + k] + (add ? out[k] : 0.0f));
    } else {
        float4 old = add ? out.four(0) : make_float4(0, 0, 0, 0);
        out.set_four(0, make_float4(old.x + sums[0], old.y + sums[1], old.z + sums[2], old.w + sums[3]));
    }
}

template <bool SHIFTED>
INLINE void multiply(Group group, Entries entries, Values rows, int width, bool add, Values out, float *partial)
{
    add = add && !group.piece, out = group.piece ? partial : out;
    if (rows.bf16)
        multiply<SHIFTED, true>(group, entries, rows.start, width, add, out);
    else
        multiply<SHIFTED, false>(group, entries, rows.start, width, add, out);
}

/* Overwrites `out` or adds to it; pieces overwrite `partial`. A group takes a tile of columns. */
KERNEL spmm(const int64_t *tasks, int64_t count, int64_t pieces, int tiles, int lanes,
            const int32_t *columns, const float *values, const float *row_scale,
            const float *column_scale, const uint8_t *present, const void *__restrict__ rows,
            bool rows_bf16, int width, bool add, void *__restrict__ out, bool out_bf16,
            float *__restrict__ partial)
{
    multiply<false>({tasks, count, pieces, tiles, lanes}, {columns, values, row_scale, column_scale, present},
                   {rows, rows_bf16}, width, add, {out, out_bf16}, partial);
}

/* The same, for any width and address. */
KERNEL spmm_shifted(const int64_t *tasks, int64_t count, int64_t pieces, int tiles, int lanes,
                    const int32_t *columns, const float *values, const float *row_scale,
                    const float *column_scale, const uint8_t *present, const void *__restrict__ rows,
                    bool rows_bf16, int width, bool add, void *__restrict__ out, bool out_bf16,
                    float *__restrict__ partial)
{
    multiply<true>({tasks, count, pieces, tiles, lanes}, {columns, values, row_scale, column_scale, present},
                   {rows, rows_bf16}, width, add, {out, out_bf16}, partial);
}

/* Overwrites each long row of `out` with the sum of its pieces, or adds that. */
KERNEL join_pieces(const float *__restrict__ partial, const int64_t *__restrict__ first_piece,
                   const int64_t *__restrict__ long_rows, void *out, bool out_bf16, int64_t count,
                   int width, bool add)
{
    Quad quad(width, rows_aligned(width, partial, out));
    if (quad.row >= count)
        return;
    Four sums = add ? quad.load({out, out_bf16}, long_rows[quad.row]) : Four{};
    for (int64_t piece = first_piece[quad.row]; piece < first_piece[quad.row + 1]; piece++) {
        Four part = quad.load(partial, piece);
        for (int k = 0; k < 4; k++)
            sums.at[k] += part.at[k];
    }
    quad.store({out, out_bf16}, long_rows[quad.row], sums);
}
