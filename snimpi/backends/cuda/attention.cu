/* Graph attention. Each sum has one owner and a fixed order, and nothing is stored per edge. */
#include "quad.cuh"
#include "tasks.cuh"

constexpr float NEGATIVE_SLOPE = 0.2f, LOWEST = -3.402823466e38f;

/* A row's scores and its softmax are these fields, each with one value per head. */
enum { AS_SOURCE, AS_TARGET, SCORE_FIELDS };
enum { TARGET_SCORE, TOP, TOTAL, MEAN_PULL, SOFTMAX_FIELDS };
enum { ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD };
/* Sums over a row's edges. An edge's pull is gradient(target) . row(source). */
enum { PULL, SLOPED_PULL, SLOPE, DOT_FIELDS };

INLINE float slope(float score) { return score > 0 ? 1.0f : NEGATIVE_SLOPE; }

/* Never fused, so that every pass rounds a logit alike. */
INLINE float logit(float score) { return exact_multiply(score, slope(score)); }

/* Of some edges: their highest logit, and the total of their weights times exp(logit - top). */
struct Tally {
    float top = LOWEST, total = 0;

    INLINE void take(float next, float weight)
    {
        float higher = fmaxf(top, next);
        total = total * expf(top - higher) + weight * expf(next - higher);
        top = higher;
    }

    /* With all the lanes that are a multiple of `apart` away. */
    INLINE void join(int apart)
    {
        float own = top;
        for (int distance = apart; distance < WARP; distance *= 2)
            top = fmaxf(top, __shfl_xor_sync(WHOLE_WARP, top, distance));
        total *= expf(own - top);
        for (int distance = apart; distance < WARP; distance *= 2)
            total += __shfl_xor_sync(WHOLE_WARP, total, distance);
    }
};

/* A warp at one row's softmax. Neighbouring lanes take `span` heads, whose scores lie together. */
struct Normaliser {
    const float *scores;
    float *softmax, *out;
    int64_t row;
    int heads, head_width, span;
    bool add;

    INLINE float target(int head) const
    {
        return add ? softmax[(row * SOFTMAX_FIELDS + TARGET_SCORE) * heads + head]
                   : scores[(row * SCORE_FIELDS + AS_TARGET) * heads + head];
    }

    /* Overwrites the softmax of the heads from `first`, or adds to it and scales `out` to match. */
    INLINE void settle(int first, Tally tally) const
    {
        int lane = lane_number(), count = min(span, heads - first);
        float kept = 1;
        if (lane < count) {
            float *own = softmax + row * SOFTMAX_FIELDS * heads + first + lane;
            if (add) {
                float top = own[TOP * heads], total = own[TOTAL * heads];
                tally.take(top, total);
                kept = tally.total != 0 ? total * expf(top - tally.top) / tally.total : 1.0f;
            } else
                own[TARGET_SCORE * heads] = target(first + lane);
            own[TOP * heads] = tally.top, own[TOTAL * heads] = tally.total;
        }
        for (int column = lane; add && column - lane < count * head_width; column += WARP) {
            float factor = __shfl_sync(WHOLE_WARP, kept, column / head_width % WARP);
            if (column < count * head_width)
                out[(row * heads + first) * head_width + column] *= factor;
        }
    }
};

/* A warp per task. It settles a row, or overwrites a piece's tally of each head in `partial`. */
KERNEL normalise(const int64_t *tasks, int64_t count, int64_t pieces,
                 const int32_t *__restrict__ columns, const float *__restrict__ values,
                 const uint8_t *__restrict__ present, const float *scores, float *softmax,
                 float *out, int heads, int head_width, int span, bool add, float *partial)
{
    if (warp_number() >= count)
        return;
    Task task = ((const Task *)tasks)[warp_number()];
    Normaliser row{scores, softmax, out, task.row, heads, head_width, span, add};
    for (int first = 0; first < heads; first += span) {
        int head = min(first + lane_number() % span, heads - 1);
        float target = row.target(head);
        Tally tally;
        for (int e = lane_number() / span; e < task.length; e += WARP / span) {
            int64_t source = columns[task.start + e];
            float value = values[task.start + e];
            if (value > 0 && (!present || present[source]))
                tally.take(logit(target + scores[source * SCORE_FIELDS * heads + head]), value);
        }
        tally.join(span);
        if (warp_number() >= pieces)
            row.settle(first, tally);
        else if (lane_number() < min(span, heads - first))
            ((Tally *)partial)[warp_number() * heads + head] = tally;
    }
}

/* A warp per long row, which it settles from its pieces' tallies. */
KERNEL join_tallies(const int64_t *long_rows, const int64_t *first_piece, int64_t count,
                    const float *scores, float *softmax, float *out, int heads, int head_width,
                    int span, bool add, const float *partial)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    Normaliser row{scores, softmax, out, long_rows[i], heads, head_width, span, add};
    for (int first = 0; first < heads; first += span) {
        int head = min(first + lane_number() % span, heads - 1);
        Tally tally;
        for (int64_t at = first_piece[i] + lane_number() / span; at < first_piece[i + 1]; at += WARP / span) {
            Tally piece = ((const Tally *)partial)[at * heads + head];
            tally.take(piece.top, piece.total);
        }
        tally.join(span);
        row.settle(first, tally);
    }
}

struct Edges {
    const int32_t *columns;
    const float *values;
    const uint8_t *present;
    const float *scores, *softmax;
    const float *rows; /* of the other ends */
    int heads, head_width;
};

struct Edge {
    int other = -1;              /* its other end, if it counts */
    float share = 0, sloped = 0; /* its attention, and that times its slope */
};

struct Sums {
    Four shared, sloped; /* the other ends' rows, by those two weights */
    float slopes;        /* the latter, of this lane's edges; for a source, times each mean pull */
};

/* As on the CPU, slopes leave out what must add up to nothing: for a target its top edge's slope,
 * and any edge that has all the attention. */
template <int PASS> INLINE Edge weigh(Edges edges, Group group, int number, float &slopes)
{
    constexpr bool of_source = PASS == SOURCES_BACKWARD;
    if (number >= group.task.length)
        return {};
    int other = edges.columns[group.task.start + number], heads = edges.heads;
    int64_t source = of_source ? group.task.row : other, target = of_source ? other : group.task.row;
    float value = edges.values[group.task.start + number];
    if (value <= 0 || (edges.present && !edges.present[source]))
        return {};
    const float *softmax = edges.softmax + target * SOFTMAX_FIELDS * heads + group.share;
    float score = edges.scores[source * SCORE_FIELDS * heads + group.share];
    score += softmax[TARGET_SCORE * heads];
    float share = value * expf(logit(score) - softmax[TOP * heads]) / softmax[TOTAL * heads];
    float base = of_source ? 0.0f : slope(softmax[TOP * heads]);
    float sloped = share < 1 ? share * (slope(score) - base) : 0.0f;
    slopes += of_source ? sloped * softmax[MEAN_PULL * heads] : sloped;
    return {other, share, sloped};
}

/* Each lane weighs one edge, and then all of them add their columns of each of those edges. */
template <int PASS> INLINE Sums sum_part(Edges edges, Group group, Quad quad, bool has_columns)
{
    Sums sums = {};
    for (int done = 0; done < group.longest; done += group.lanes) {
        Edge edge = weigh<PASS>(edges, group, done + group.lane, sums.slopes);
        for (int from = 0; from < min(group.lanes, group.longest - done); from += IN_FLIGHT) {
            Four loaded[IN_FLIGHT];
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; e++) {
                int other = group.of_lane(edge.other, from + e);
                int64_t place = (int64_t)other * edges.heads + group.share;
                loaded[e] = other >= 0 && has_columns ? quad.load(edges.rows, place) : Four{};
            }
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; e++) {
                float share = group.of_lane(edge.share, from + e);
                float sloped = PASS == ATTEND ? 0.0f : group.of_lane(edge.sloped, from + e);
                for (int k = 0; k < 4; k++) {
                    sums.shared.at[k] += share * loaded[e].at[k];
                    sums.sloped.at[k] += sloped * loaded[e].at[k];
                }
            }
        }
    }
    return sums;
}

/* A group takes one head of a task. It overwrites or adds to what the pass has of `out` and `dots`. */
template <int PASS, bool ALIGNED>
INLINE void sum_edges(Edges edges, Group group, const float *own_rows, bool add, float *out, float *dots)
{
    int64_t place = group.place * edges.heads + group.share;
    int parts = (edges.head_width + 3) / 4;
    float found[DOT_FIELDS] = {};
    Quad quad(edges.head_width, ALIGNED);
    for (int part = group.lane; part - group.lane < parts; part += group.lanes) {
        quad.first = ALIGNED ? 4 * part : part;
        Sums sums = sum_part<PASS>(edges, group, quad, part < parts);
        found[SLOPE] = sums.slopes;
        if (!group.busy || part >= parts)
            continue;
        bool absent = PASS == SOURCES_BACKWARD && edges.present && !edges.present[group.task.row];
        if (PASS != ATTEND && !absent) {
            Four own = quad.load(own_rows, (int64_t)group.task.row * edges.heads + group.share);
            for (int k = 0; k < 4; k++) {
                found[PULL] += own.at[k] * sums.shared.at[k];
                found[SLOPED_PULL] += own.at[k] * sums.sloped.at[k];
            }
        }
        if (PASS != TARGETS_BACKWARD) {
            Four total = add ? quad.load(out, place) : Four{};
            for (int k = 0; k < 4; k++)
                total.at[k] += sums.shared.at[k];
            quad.store(out, place, total);
        }
    }
    for (int field = 0; PASS != ATTEND && field < DOT_FIELDS; field++) {
        float dot = group.sum(found[field]);
        if (group.busy && group.lane == 0)
            dots[place * DOT_FIELDS + field] = dot + (add ? dots[place * DOT_FIELDS + field] : 0.0f);
    }
}

/* A kernel for each pass, so that none holds another's registers. Pieces go to the `partial`s. */
template <int PASS>
INLINE void run_pass(Edges edges, Group group, const float *own_rows, bool add, float *out,
                     float *partial, float *dots, float *partial_dots)
{
    bool aligned = rows_aligned(edges.head_width, edges.rows, own_rows, out);
    if (group.piece)
        out = partial, dots = partial_dots, add = false;
    if (aligned)
        sum_edges<PASS, true>(edges, group, own_rows, add, out, dots);
    else
        sum_edges<PASS, false>(edges, group, own_rows, add, out, dots);
}

KERNEL attend(const int64_t *tasks, int64_t count, int64_t pieces, int heads, int lanes,
              const int32_t *columns, const float *values, const uint8_t *present,
              const float *scores, const float *softmax, const float *rows, int head_width,
              bool add, float *out, float *partial)
{
    run_pass<ATTEND>({columns, values, present, scores, softmax, rows, heads, head_width},
                     {tasks, count, pieces, heads, lanes}, nullptr, add, out, partial, nullptr, nullptr);
}

KERNEL targets_backward(const int64_t *tasks, int64_t count, int64_t pieces, int heads, int lanes,
                        const int32_t *columns, const float *values, const uint8_t *present,
                        const float *scores, const float *softmax, const float *rows, int head_width,
                        const float *gradient, bool add, float *dots, float *partial_dots)
{
    run_pass<TARGETS_BACKWARD>({columns, values, present, scores, softmax, rows, heads, head_width},
                               {tasks, count, pieces, heads, lanes}, gradient, add, nullptr, nullptr,
                               dots, partial_dots);
}

KERNEL sources_backward(const int64_t *tasks, int64_t count, int64_t pieces, int heads, int lanes,
                        const int32_t *columns, const float *values, const uint8_t *present,
                        const float *scores, const float *softmax, const float *gradient,
                        int head_width, const float *rows, float *out, float *partial, float *dots,
                        float *partial_dots)
{
    run_pass<SOURCES_BACKWARD>({columns, values, present, scores, softmax, gradient, heads, head_width},
                               {tasks, count, pieces, heads, lanes}, rows, false, out, partial, dots,
                               partial_dots);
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
