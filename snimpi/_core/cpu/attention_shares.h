/* The attention of a batch of edges, for four heads at a time or else for one.
 * GCC leaves loops with choices in them scalar, so these use vectors and masks. */
typedef float quad __attribute__((vector_size(16)));
typedef int32_t quad_mask __attribute__((vector_size(16)));

#define FOUR(value) ((value) - (quad){0})

ALWAYS_INLINE quad choose(quad_mask which, quad yes, quad no)
{
    return (quad)((which & (quad_mask)yes) | (~which & (quad_mask)no));
}

/* The choice keeps a multiply-add from fusing, so that every pass rounds a logit alike. */
ALWAYS_INLINE quad logit(quad score) { return choose(score > 0, score, NEGATIVE_SLOPE * score); }
ALWAYS_INLINE quad slope(quad score) { return choose(score > 0, FOUR(1), FOUR(NEGATIVE_SLOPE)); }

/* From here on, `group` is 1 or 4 and a constant once inlined. */
ALWAYS_INLINE quad read_heads(int group, const float *place)
{
    return group == 1 ? FOUR(*place) : (quad){place[0], place[1], place[2], place[3]};
}

ALWAYS_INLINE void write_heads(int group, float *place, quad values) { memcpy(place, &values, 4 * (size_t)group); }

#define AT(field) (batch->field + (size_t)e * heads + h)
#define READ(place) read_heads(group, place)
#define WRITE(place, values) write_heads(group, place, values)

/* Memory would idle while edges are weighed, so that loop asks for half of each coming row. */
ALWAYS_INLINE void fetch_coming(const struct batch *batch, int e, const struct neighbours *from, size_t width,
                                size_t stride)
{
    fetch(from->scalars + coming(batch, e + PREFETCH_SCALARS) * stride, 4);
    fetch(from->rows + coming(batch, e + PREFETCH_ROWS) * width, early_bytes(width));
}

/* Raises the top logits of the heads from `h` to the batch's. Sets its weights as shares, its exponents and `kept`. */
ALWAYS_INLINE void raise_top(int group, size_t h, const struct attention *job, struct batch *restrict batch, float *softmax)
{
    size_t heads = job->heads, stride = SCORE_FIELDS * heads, end = (size_t)batch->count * heads;
    quad target = READ(softmax + TARGET_SCORE * heads + h), old_top = READ(softmax + TOP * heads + h), top = old_top;
    for (int e = 0; e < batch->count; e++) {
        if (!h)
            fetch_coming(batch, e, &job->near, heads * job->head_width, stride);
        quad own = logit(target + READ(job->near.scalars + (size_t)batch->columns[e] * stride + h));
        WRITE(AT(exponents), own), WRITE(AT(shares), FOUR(batch->values[e]));
        top = choose(own > top, own, top);
    }
    for (size_t at = h; at < end; at += heads)
        WRITE(batch->exponents + at, READ(batch->exponents + at) - top);
    WRITE(softmax + TOP * heads + h, top), WRITE(batch->kept + h, old_top - top);
}

/* Then adds the shares to those heads' totals, and sets the factors for `sums`. */
ALWAYS_INLINE void add_up(int group, size_t h, size_t heads, struct batch *restrict batch, float *softmax)
{
    quad earlier = READ(softmax + TOTAL * heads + h), total = {0};
    for (int k = 0; k < group; k++)
        if (earlier[k] != 0)
            earlier[k] *= exp_nonpositive(batch->kept[h + (size_t)k]);
    for (int e = 0; e < batch->count; e++)
        total += READ(AT(shares));
    total += earlier;
    WRITE(softmax + TOTAL * heads + h, total), WRITE(batch->kept + h, earlier), WRITE(batch->scale + h, 1 / total);
}

/* Sets each edge's exponent, its weight over its target's total, and its slope. `own` is the row's
 * softmax or, `of_source`, its score.
 *
 * A slope common to a target's edges adds up to nothing. Taking the top edge's away makes that
 * exactly nothing, where Adam would blow rounding errors up into steps. */
ALWAYS_INLINE void reweigh(int group, bool of_source, size_t h, const struct attention *job, const struct neighbours *from,
                           struct batch *restrict batch, const float *restrict own)
{
    size_t heads = job->heads, stride = (of_source ? SOFTMAX_FIELDS : SCORE_FIELDS) * heads;
    quad base = of_source ? FOUR(0) : slope(READ(own + TOP * heads + h));
    for (int e = 0; e < batch->count; e++) {
        if (!h)
            fetch_coming(batch, e, from, heads * job->head_width, stride);
        const float *other = from->scalars + (size_t)batch->columns[e] * stride;
        const float *softmax = (of_source ? other : own) + h;
        quad score = READ(softmax + TARGET_SCORE * heads) + READ((of_source ? own : other) + h);
        WRITE(AT(exponents), logit(score) - READ(softmax + TOP * heads));
        WRITE(AT(shares), batch->values[e] / READ(softmax + TOTAL * heads));
        WRITE(AT(sloped), slope(score) - base);
    }
}

/* Adds the sloped attention to `sums`, each times its target's mean pull if there is a `softmax`. */
ALWAYS_INLINE void add_sloped(int group, size_t h, size_t heads, const struct batch *batch, const float *softmax, float *sums)
{
    quad sum = READ(sums + h);
    for (int e = 0; e < batch->count; e++) {
        quad sloped = READ(AT(sloped));
        size_t pull = ((size_t)batch->columns[e] * SOFTMAX_FIELDS + MEAN_PULL) * heads + h;
        sum += softmax ? choose(sloped != 0, sloped * READ(softmax + pull), FOUR(0)) : sloped;
    }
    WRITE(sums + h, sum);
}

#undef AT
#undef WRITE
#undef READ
#undef FOUR

#define EACH_GROUP(function, ...)                             \
    for (size_t h = 0; h < heads; h += heads % 4 ? 1 : 4)     \
        heads % 4 ? function(1, __VA_ARGS__) : function(4, __VA_ARGS__)
