/* Graph attention. Each sum has one owner and a fixed order, and nothing is stored per edge. */
#include "quad.cuh"

constexpr float NEGATIVE_SLOPE = 0.2f, LOWEST = -3.402823466e38f;
constexpr int IN_FLIGHT = 4; /* rows that a thread asks for before it needs the first */

/* A row's scores and its softmax are these fields, each with one value per head. */
enum { AS_SOURCE, AS_TARGET, SCORE_FIELDS };
enum { TARGET_SCORE, TOP, TOTAL, MEAN_PULL, SOFTMAX_FIELDS };
enum { ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD };
/* Sums over a row's edges. An edge's pull is gradient(target) . row(source). */
enum { PULL, SLOPED_PULL, SLOPE, DOT_FIELDS };

INLINE float slope(float score) { return score > 0 ? 1.0f : NEGATIVE_SLOPE; }

/* Never fused, so that every pass rounds a logit alike. */
INLINE float logit(float score) { return exact_multiply(score, slope(score)); }

/* A warp per row: overwrites its softmax, or adds these edges and scales `out` down to match. */
KERNEL normalise(const int64_t *__restrict__ starts, const int32_t *__restrict__ columns,
                 const float *__restrict__ values, const uint8_t *__restrict__ present,
                 const float *__restrict__ scores, float *softmax, float *out, int64_t count,
                 int heads, int head_width, bool add)
{
    int64_t row = warp_number();
    if (row >= count || (add && starts[row] == starts[row + 1]))
        return;
    for (int head = 0; head < heads; head++) {
        float *own = softmax + row * SOFTMAX_FIELDS * heads + head;
        float target = add ? own[TARGET_SCORE * heads]
                           : scores[(row * SCORE_FIELDS + AS_TARGET) * heads + head];
        float old_top = add ? own[TOP * heads] : LOWEST, earlier = add ? own[TOTAL * heads] : 0.0f;
        float top = old_top, total = 0;
        for (int64_t e = starts[row] + lane_number(); e < starts[row + 1]; e += WARP) {
            if (values[e] <= 0 || (present && !present[columns[e]]))
                continue;
            float next = logit(target + scores[(int64_t)columns[e] * SCORE_FIELDS * heads + head]);
            float higher = fmaxf(top, next);
            total = total * expf(top - higher) + values[e] * expf(next - higher);
            top = higher;
        }
        float row_top = warp_max(top);
        earlier *= expf(old_top - row_top);
        total = earlier + warp_sum(total * expf(top - row_top));
        if (lane_number() == 0) {
            own[TARGET_SCORE * heads] = target;
            own[TOP * heads] = row_top, own[TOTAL * heads] = total;
        }
        for (int column = lane_number(); add && total != 0 && column < head_width; column += WARP)
            out[(row * heads + head) * head_width + column] *= earlier / total;
    }
}

struct Edges {
    const int32_t *columns;
    const float *values, *rows, *scores, *softmax;
    const uint8_t *present;
    int64_t row; /* whose edges they are: a source in `SOURCES_BACKWARD`, else a target */
    int count, heads, head;
};

struct Sums {
    Four shared, sloped; /* the other ends' rows, by attention and by attention times slope */
    float slopes;        /* the latter weights alone; for a source, times each mean pull */
};

/* As on the CPU, slopes leave out what must add up to nothing: for a target its top edge's slope,
 * and any edge that has all the attention. */
template <int PASS>
INLINE void add_edge(Sums &sums, Edges edges, int64_t other, float value, Four row)
{
    constexpr bool of_source = PASS == SOURCES_BACKWARD;
    int64_t source = of_source ? edges.row : other, target = of_source ? other : edges.row;
    int heads = edges.heads;
    const float *softmax = edges.softmax + target * SOFTMAX_FIELDS * heads + edges.head;
    float score = edges.scores[source * SCORE_FIELDS * heads + edges.head];
    score += softmax[TARGET_SCORE * heads];
    float share = value * expf(logit(score) - softmax[TOP * heads]) / softmax[TOTAL * heads];
    float base = of_source ? 0.0f : slope(softmax[TOP * heads]);
    float sloped = share < 1 ? share * (slope(score) - base) : 0.0f;
    for (int k = 0; k < 4; k++)
        sums.shared.at[k] += share * row.at[k], sums.sloped.at[k] += sloped * row.at[k];
    sums.slopes += of_source ? sloped * softmax[MEAN_PULL * heads] : sloped;
}

template <int PASS> INLINE Sums add_edges(Sums sums, Edges edges, Quad quad)
{
    for (int done = 0; done < edges.count; done += IN_FLIGHT) {
        int64_t others[IN_FLIGHT];
        float values[IN_FLIGHT];
        Four loaded[IN_FLIGHT];
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++) {
            others[e] = done + e < edges.count ? edges.columns[done + e] : 0;
            values[e] = done + e < edges.count ? edges.values[done + e] : 0.0f;
            if (edges.present && !edges.present[PASS == SOURCES_BACKWARD ? edges.row : others[e]])
                values[e] = 0;
        }
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++)
            if (values[e] > 0)
                loaded[e] = quad.load(edges.rows, others[e] * edges.heads + edges.head);
#pragma unroll
        for (int e = 0; e < IN_FLIGHT; e++)
            if (values[e] > 0)
                add_edge<PASS>(sums, edges, others[e], values[e], loaded[e]);
    }
    return sums;
}

/* The long row that a piece belongs to. */
INLINE int64_t row_of_piece(int64_t piece, const int64_t *first_piece, const int64_t *long_rows,
                            int64_t long_count)
{
    int64_t low = 0, high = long_count;
    while (high - low > 1)
        (first_piece[(low + high) / 2] <= piece ? low : high) = (low + high) / 2;
    return long_rows[low];
}

/* `lanes` threads, a power of two, share one head of a row. They overwrite `out` and `dots`, either
 * of which may be null, or add to them. As in `spmm`, long rows come in pieces, into `partial`. */
KERNEL sum_edges(int pass, const int64_t *__restrict__ starts, const int32_t *__restrict__ columns,
                 const float *__restrict__ values, int64_t count, int longest,
                 const int64_t *__restrict__ pieces, int64_t piece_count,
                 const int64_t *__restrict__ first_piece, const int64_t *__restrict__ long_rows,
                 int64_t long_count, const uint8_t *__restrict__ present,
                 const float *__restrict__ scores, const float *__restrict__ softmax,
                 const float *__restrict__ rows, const float *__restrict__ own_rows, int heads,
                 int head_width, int lanes, bool add, float *out, float *partial, float *dots,
                 float *partial_dots)
{
    int64_t task = thread_number() / lanes / heads, start = 0, length = 0;
    int lane = (int)(thread_number() % lanes), head = (int)(thread_number() / lanes % heads);
    int64_t row = task - piece_count, place = row * heads + head;
    if (task < piece_count) {
        row = row_of_piece(task, first_piece, long_rows, long_count);
        start = pieces[2 * task], length = pieces[2 * task + 1], place = task * heads + head;
        out = out ? partial : nullptr, dots = dots ? partial_dots : nullptr, add = false;
    } else if (row < count)
        start = starts[row], length = starts[row + 1] - start;
    /* An idle thread stays, as the whole warp must take part in the shuffles. */
    bool busy = row < count && length <= longest && (length || !add);

    Edges edges = {columns + start, values + start, rows, scores, softmax, present, row,
                   (int)length, heads, head};
    Quad quad(head_width, rows_aligned(head_width, rows, own_rows, out));
    float found[DOT_FIELDS] = {};
    for (int part = lane; busy && part < (head_width + 3) / 4; part += lanes) {
        quad.first = quad.aligned ? 4 * part : part;
        Sums sums = {out && add ? quad.load(out, place) : Four{}, Four{}, 0};
        sums = pass == ATTEND             ? add_edges<ATTEND>(sums, edges, quad)
               : pass == TARGETS_BACKWARD ? add_edges<TARGETS_BACKWARD>(sums, edges, quad)
                                          : add_edges<SOURCES_BACKWARD>(sums, edges, quad);
        if (out)
            quad.store(out, place, sums.shared);
        bool absent = pass == SOURCES_BACKWARD && present && !present[row];
        Four own = dots && !absent ? quad.load(own_rows, row * heads + head) : Four{};
        for (int k = 0; k < 4; k++) {
            found[PULL] += own.at[k] * sums.shared.at[k];
            found[SLOPED_PULL] += own.at[k] * sums.sloped.at[k];
        }
        found[SLOPE] = sums.slopes;
    }
    if (pass == ATTEND)
        return;
    for (int distance = lanes / 2; distance; distance /= 2)
        for (int field = PULL; field <= SLOPED_PULL; field++)
            found[field] += __shfl_xor_sync(WHOLE_WARP, found[field], distance);
    for (int field = 0; busy && lane == 0 && field < DOT_FIELDS; field++) {
        float *dot = dots + place * DOT_FIELDS + field;
        *dot = found[field] + (add ? *dot : 0.0f);
    }
}

/* A thread per row and head. With a `softmax` it overwrites the mean pull and the target score's
 * gradient; without, the source score's. */
KERNEL score_gradients(const float *__restrict__ dots, float *softmax, float *score_gradient,
                       int64_t count, int heads)
{
    int64_t row = thread_number() / heads, head = thread_number() % heads;
    if (row >= count)
        return;
    const float *found = dots + thread_number() * DOT_FIELDS;
    if (softmax)
        softmax[(row * SOFTMAX_FIELDS + MEAN_PULL) * heads + head] = found[PULL];
    score_gradient[(row * SCORE_FIELDS + (softmax ? AS_TARGET : AS_SOURCE)) * heads + head] =
        found[SLOPED_PULL] - found[SLOPE] * (softmax ? found[PULL] : 1.0f);
}
